"""The suite's datasets. None inherits from a framework, and spawned workers can load them."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator

import numpy as np

from unisample.protocols import Key
from unisample.streams.shard import Shard


class _Sized:
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size


class Indices(_Sized):
    """Each sample is its own index; for `MultiScale`, an array of width, height and index."""

    def __getitem__(self, index: Key) -> object:
        return np.array(index) if isinstance(index, tuple) else index


class Records(_Sized):
    """Every kind of sample at once."""

    def __getitem__(self, index: int) -> dict[str, object]:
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


class Failing(_Sized):
    """Raises at one index."""

    def __init__(self, size: int, bad: int, kind: type[Exception]) -> None:
        super().__init__(size)
        self._bad, self._kind = bad, kind

    def __getitem__(self, index: int) -> int:
        if index == self._bad:
            raise self._kind(index, "damaged")
        return index


class Noisy(_Sized):
    """Each sample is a number from each global generator, as text so that no digit is lost."""

    def __init__(self, size: int, draw: Callable[[], float] | None) -> None:
        super().__init__(size)
        self._draws = [] if draw is None else [draw]

    def __getitem__(self, index: int) -> list[str]:
        numbers = [random.random(), np.random.random(), *(draw() for draw in self._draws)]
        return [repr(float(number)) for number in numbers]


class Processes(_Sized):
    """Each sample is the id of the process that loaded it."""

    def __getitem__(self, index: int) -> int:
        return os.getpid()


def sharded_numbers(shard: Shard) -> Iterator[int]:
    """A callable source of the numbers below 24."""
    return iter(range(shard.number, 24, shard.total))


def describe(samples: list[object]) -> dict[str, str]:
    """A `collate_fn` whose batch has no array."""
    return {"text": "+".join(map(str, samples))}
