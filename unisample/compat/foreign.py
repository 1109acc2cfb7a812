"""The caller's own sampler or batch sampler, as a plan.

Such an object has an order only by being iterated, so each epoch is read from it once and kept.
A state from the middle of an epoch records that epoch's order, and is refused if it has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.compat.ordered import Order
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.chunk import Chunk
from unisample.plans.fingerprint import shorten
from unisample.plans.plan import Plan

SetEpoch = Callable[[int], None]


def is_sampler(value: Any) -> bool:
    """Whether this gives indices when iterated, and is not simply a collection of them."""
    is_collection = hasattr(value, "__getitem__") or isinstance(value, (Mapping, Set))
    return hasattr(value, "__iter__") and hasattr(value, "__len__") and not is_collection


class ForeignOrder(Order):
    """What a sampler yields. `size` is None where no dataset is known."""

    def __init__(
        self, name: str, sampler: Any, size: int | None, set_epoch: SetEpoch | None = None
    ) -> None:
        if not (hasattr(sampler, "__iter__") and hasattr(sampler, "__len__")):
            raise InvalidTypeError(
                f"{name} gave {checks.show(sampler)}, not a sampler. It needs __iter__ and __len__."
            )
        super().__init__(size or 0, len(sampler))
        self._name, self._sampler, self._set_epoch = name, sampler, set_epoch
        self._highest = checks.LARGEST if size is None else size - 1
        self._latest: tuple[int, Ints] | None = None

    def indices(self, epoch: int) -> Ints:
        if self._latest is None or self._latest[0] != epoch:
            if self._set_epoch is not None:
                self._set_epoch(epoch)
            indices = per_sample.integers(self._name, list(self._sampler), self._highest)
            if len(indices) != self.total:
                raise InvalidValueError(
                    f"{self._name} gave {len(indices)} indices in epoch {epoch}, and its len() was "
                    f"{self.total}. Make it give that many in every epoch."
                )
            self._latest = (epoch, indices)
        return self._latest[1]

    def evidence(self, epoch: int) -> Ints:
        return self.indices(epoch)

    def fits(self, length: int) -> bool:
        return self._highest in (checks.LARGEST, length - 1)

    def advice(self, world_size: int) -> str | None:
        if world_size == 1:
            return None
        return (
            f"The {world_size} ranks share out the order of a {type(self._sampler).__name__}, and "
            "overlap unless it is the same on each. Seed that sampler alike on all ranks."
        )

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "order": type(self._sampler).__name__}


class ForeignBatches(Plan):
    """What a batch sampler yields.

    `rank` is given if those are one rank's batches already. Its workers are then seeded apart
    from the other ranks', and its state leaves their order out, so that all ranks can load it.
    """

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
            fingerprint["the epoch's order"] = shorten(np.concatenate([lengths, *batches]))
        return fingerprint

    def _batches(self, epoch: int) -> list[Ints]:
        return self.cached("batches", lambda: self._read(epoch), epoch)

    def _read(self, epoch: int) -> list[Ints]:
        if self._set_epoch is not None:
            self._set_epoch(epoch)
        if hasattr(self._batch_sampler, "set_epoch"):
            self._batch_sampler.set_epoch(epoch)
        name = f"a batch from {self._name}"
        batches = [per_sample.integers(name, batch, self.size - 1) for batch in self._batch_sampler]
        if not all(map(len, batches)):
            raise InvalidValueError(f"{self._name} gave an empty batch. Leave those out.")
        self._counts[epoch] = len(batches)
        return batches
