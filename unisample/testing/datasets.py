"""The suite's datasets. None inherits from a framework, and spawned workers can load them."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from unisample.streams.shard import Shard


class Indices:
    """Each sample is its own index; for `MultiScale`, an array of width, height and index."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return np.array(index) if isinstance(index, tuple) else index


class Records(Indices):
    """Every kind of sample at once."""

    def __getitem__(self, index: int) -> Any:
        return {
            "image": np.full((2, 3), index, dtype=np.uint8),
            "pair": (np.array([index / 2], dtype=np.float32), index),
            "list": [index + 0.25, index % 2 == 0],
            "nested": {"name": f"é{index}", "scalar": np.int32(index)},
        }


class RecordError(Exception):
    """Frameworks tend to rebuild an exception from its message, which this one does not allow."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(f"record {index}: {reason}")
        self.index = index


class Failing(Indices):
    """Raises at one index."""

    def __init__(self, size: int, bad: int, kind: type[Exception]) -> None:
        super().__init__(size)
        self._bad, self._kind = bad, kind

    def __getitem__(self, index: int) -> int:
        if index == self._bad:
            raise self._kind(index, "damaged")
        return index


class Noisy(Indices):
    """Each sample is a number from each global generator, as text so that no digit is lost."""

    def __init__(self, size: int, draw: Callable[[], float] | None) -> None:
        super().__init__(size)
        self._draws = [] if draw is None else [draw]

    def __getitem__(self, index: int) -> list[str]:
        numbers = [random.random(), np.random.random(), *(draw() for draw in self._draws)]
        return [repr(float(number)) for number in numbers]


class Processes(Indices):
    """Each sample is the id of the process that loaded it."""

    def __getitem__(self, index: int) -> int:
        return os.getpid()


def sharded_numbers(shard: Shard) -> Iterator[int]:
    """A callable source of the numbers below 24."""
    return iter(range(shard.number, 24, shard.total))


def describe(samples: list[Any]) -> dict[str, Any]:
    """A `collate_fn` whose batch has no array."""
    return {"text": "+".join(map(str, samples))}
