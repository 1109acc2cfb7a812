"""The caller's own batch sampler, as a plan.

Such an object has an order only by being iterated, so each epoch is read from it once and kept.
A state from the middle of an epoch records that epoch's order, and is refused if it has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.chunk import Chunk
from unisample.plans.fingerprint import shorten
from unisample.plans.plan import Plan

SetEpoch = Callable[[int], None]


def is_sampler(value: Any) -> bool:
    """Whether this gives indices when iterated, and is not simply a collection of them."""
    is_collection = hasattr(value, "__getitem__") or isinstance(value, (Mapping, Set))
    return hasattr(value, "__iter__") and hasattr(value, "__len__") and not is_collection


class ForeignBatches(Plan):
    """What a batch sampler yields.

    `rank` is given if those are one rank's batches already. Its workers are then seeded apart
    from the other ranks', and its state leaves their order out, so that all ranks can load it.
    """

    _stored_name = "ForeignBatches"

    def __init__(
        self,
        name: str,
        batch_sampler: Any,
        size: int,
        seed: int,
        set_epoch: SetEpoch | None,
        rank: int | None,
    ) -> None:
        if not hasattr(batch_sampler, "__iter__"):
            raise InvalidTypeError(
                f"{name} gave {checks.show(batch_sampler)}, not a batch sampler. It needs __iter__."
            )
        super().__init__(size, None, seed)
        self._name, self._batch_sampler = name, batch_sampler
        self._set_epoch, self._rank = set_epoch, rank
        self._counts: dict[int, int] = {}

    def num_batches(self, epoch: int = 0) -> int:
        return self._counts[epoch] if epoch in self._counts else len(self._batches(epoch))

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        batches = self._batches(epoch)
        picked = [batches[number] for number in numbers.tolist()]
        return Chunk(np.concatenate(picked), np.array(list(map(len, picked)), dtype=np.int64))

    def key(self, *words: int | str) -> int:
        return super().key(*words, self._rank or 0)

    def settings(self) -> dict[str, Any]:
        return {"batch_sampler": type(self._batch_sampler).__name__}

    def fingerprint(self, epoch: int, position: int) -> dict[str, Any]:
        fingerprint = super().fingerprint(epoch, position)
        if self._rank is None and 0 < position < self.num_batches(epoch):
            batches = self._batches(epoch)
            lengths = np.array(list(map(len, batches)))
            fingerprint["the epoch's order"] = shorten(np.concatenate([lengths, *batches], None))
        return fingerprint

    def _batches(self, epoch: int) -> list[Ints]:
        return self.cached("batches", lambda: self._read(epoch), epoch)

    def _read(self, epoch: int) -> list[Ints]:
        if self._set_epoch is not None:
            self._set_epoch(epoch)
        if hasattr(self._batch_sampler, "set_epoch"):
            self._batch_sampler.set_epoch(epoch)
        return self._listed(epoch)

    def _listed(self, epoch: int) -> list[Ints]:
        batches: list[Ints] = []
        left = self._most_indices()
        for batch in self._batch_sampler:
            batches.append(self._indices(batch))
            if (left := left - len(batches[-1])) < 0:
                raise InvalidValueError(
                    f"{self._name} has given over {self._most_indices():,} indices, and an epoch "
                    "is read whole. Make it end after one, and start a new loop for the next."
                )
        self._counts[epoch] = len(batches)
        return batches

    def _most_indices(self) -> int:
        """Beyond this it is taken to be endless."""
        return max(10**7, 100 * self.size)

    def _indices(self, batch: Any) -> Ints:
        name = f"a batch from {self._name}"
        if checks.is_integer(batch):
            raise InvalidValueError(
                f"{self._name} gives single indices, such as {batch}, not batches. "
                "Pass batch_size with it."
            )
        if type(batch) is list and batch and type(batch[0]) is tuple:  # (width, height, index)
            *sizes, last = zip(*batch, strict=True)
            columns = [per_sample.integers(name, column) for column in sizes]
            return np.column_stack([*columns, per_sample.integers(name, last, self.size - 1)])
        if not len(indices := per_sample.integers(name, batch, self.size - 1)):
            raise InvalidValueError(f"{self._name} gave an empty batch. Leave those out.")
        return indices
