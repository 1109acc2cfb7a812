"""Batches in which no value stands twice, for losses with in-batch negatives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.keys import number_keys
from unisample.errors import InvalidValueError, warn
from unisample.order.permutation import permute
from unisample.order.sorting import stable_order
from unisample.order.spans import spans, starts_of
from unisample.plans.chunk import Chunk
from unisample.plans.dealing.deal import deal, first_deal
from unisample.plans.dealing.shared import SharedValues, random_order
from unisample.plans.dealing.swaps import swapped_at_random, swapped_in_groups
from unisample.plans.plan import Plan

# Rounds of swaps after an epoch's own deal, and after the first deal where that must serve again.
_SWAPS, _SWAPS_OF_THE_FIRST_DEAL = 3, 12
_SUBSTITUTES_AT_ONCE = 1024


class Distinct(Plan):
    """No two samples of a batch share a value, in any column. Each sample comes once an epoch.

    The batches change from epoch to epoch, and their number and sizes do not. If a value is too
    common for full batches, a warning names it, and the batches are made evenly shorter.

    Args:
        keys: a hashable value for each sample, or several columns of them: a mapping or a list of
            columns, a table, or a 2-D array with a row for each sample. Tuples are values only
            inside a column, as in `{"pair": tuples}`.
        batch_size: the most samples in a batch, on each rank.
        drop_last: whether to give full batches only. Other samples are left out in each epoch,
            with a warning if they would fill a batch.
        seed: picks the batches.

    Attributes:
        left_out: how many samples `drop_last` leaves out of each epoch.

    >>> plan = Distinct({"anchor": ["a", "a", "b", "c"], "positive": ["x", "y", "x", "z"]}, 2)
    >>> sorted(sorted(plan.batch(j).tolist()) for j in range(plan.num_batches()))
    [[0, 3], [1, 2]]
    """

    _stored_name = "Distinct"

    def __init__(
        self,
        keys: Iterable[Any] | Mapping[Any, Iterable[Any]],
        batch_size: int,
        *,
        drop_last: bool = False,
        seed: int = 0,
    ) -> None:
        self._most = checks.integer("batch_size", batch_size, 1)
        self.drop_last, seed = checks.flag("drop_last", drop_last), checks.seed(seed)
        self._keys, names = number_keys("keys", keys)
        self._shared = shared = SharedValues(self._keys)
        commonest = (
            f"the commonest value, {checks.show(names[shared.counts.argmax()])}, "
            f"is in {shared.counts.max():,} of the {shared.size:,} samples"
        )
        found = first_deal(shared, self._most, self.drop_last)
        if found is None:
            raise InvalidValueError(
                f"No batch of batch_size={self._most} samples without a common value was found in "
                f"keys: {commonest}. Lower batch_size, or pass drop_last=False."
            )
        self._sizes, self._first_deal = found
        self._starts = starts_of(self._sizes)
        self.left_out = shared.size - int(self._sizes.sum())
        super().__init__(shared.size, self._most if self._sizes[-1] == self._most else None, seed)
        self._warn_of_short_batches(commonest)

    def num_batches(self, epoch: int = 0) -> int:
        return len(self._sizes)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        order, sizes = self.cached("order", lambda: self._order(epoch), epoch), self._sizes[numbers]
        return Chunk(order[spans(self._starts[numbers], sizes)], sizes)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        taken = self._keys[[other for other in batch if other != index]]
        key = self.key("substitutes", epoch, index)
        for start in range(0, self.size, _SUBSTITUTES_AT_ONCE):
            stop = min(start + _SUBSTITUTES_AT_ONCE, self.size)
            others = permute(np.arange(start, stop, dtype=np.int64), self.size, key)
            fits = ~np.isin(self._keys[others], taken).any(axis=1)
            yield from others[fits & (others != index)].tolist()

    def settings(self) -> dict[str, Any]:
        return {"keys": self._keys, "batch_size": self._most, "drop_last": self.drop_last}

    def _clashes(self, index: int, others: Sequence[int]) -> bool:
        return bool(np.isin(self._keys[index], self._keys[list(others)]).any())

    def _order(self, epoch: int) -> Ints:
        """An epoch's batches end to end, and then the samples that it leaves out."""
        shared, count = self._shared, len(self._sizes)
        batch_of = deal(shared, self._sizes, self.key("deal", epoch))
        if batch_of is None:
            # The first deal shows that these sizes can be had, so every epoch has them.
            batch_of = self._first_deal
            for n in range(_SWAPS_OF_THE_FIRST_DEAL):
                batch_of = swapped_in_groups(shared, batch_of, self.key("groups", epoch, n))
                batch_of = swapped_at_random(shared, batch_of, self.key("others", epoch, n))
        for n in range(_SWAPS):
            batch_of = swapped_at_random(shared, batch_of, self.key("swaps", epoch, n))
        # A deal gives neighbouring batches the same values, so those of one size change numbers.
        batches = random_order(count, self.key("batches", epoch))
        batches = batches[stable_order(self._most - self._sizes[batches])]
        numbers = np.append(batches, count).take(batch_of, mode="clip")
        samples = random_order(self.size, self.key("samples", epoch))
        order: Ints = samples[stable_order(numbers[samples])]
        return order

    def _warn_of_short_batches(self, commonest: str) -> None:
        count, largest, smallest = len(self._sizes), self._sizes[0], self._sizes[-1]
        if self.left_out >= self._most:
            outcome = (
                f"drop_last=True leaves {self.left_out:,} samples out of each epoch, which has "
                f"{count:,} batches. Pass drop_last=False for shorter batches, lower"
            )
        elif (self._sizes[:-1] < self._most).any():
            sizes = str(largest) if largest == smallest else f"{smallest} or {largest}"
            outcome = f"An epoch has {count:,} batches of {sizes} samples. Lower"
        else:
            return
        warn(
            f"The values of keys repeat too often for full batches of batch_size={self._most}: "
            f"{commonest}. {outcome} batch_size, or remove samples with common values."
        )
