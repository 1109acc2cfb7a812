"""Batches of samples of similar length."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.data.labels import number_labels
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.permutation import permute, shuffled
from unisample.order.sorting import stable_order
from unisample.order.spans import spans, starts_of
from unisample.plans.chunk import Chunk
from unisample.plans.plan import MOST_SUBSTITUTES, Plan

# Lengths within this fraction of each other count as alike.
_ALIKE = 32


class Padding(NamedTuple):
    """An epoch's real tokens, its padding, and the padding of as many random batches."""

    tokens: int
    padding: int
    random_padding: int

    @property
    def saved(self) -> float:
        """The fraction of the random batches' padding that is saved."""
        return 1 - self.padding / self.random_padding if self.random_padding else 0.0

    def __str__(self) -> str:
        own, other = (n / ((self.tokens + n) or 1) for n in (self.padding, self.random_padding))
        return f"{own:.1%} padding, against {other:.1%} in random batches: {self.saved:.1%} saved"


class Buckets(Plan):
    """Batches of similar length, by a count or by a token budget. Each sample comes once an epoch.

    The samples are sorted by length and cut into pools of at least two batches. An epoch shuffles
    inside each pool and then shuffles the batches, so batches change while their number does not.

    Args:
        lengths: each sample's length.
        max_tokens: the most that a batch's longest length times its count may be.
        batch_size: the most samples in a batch. Give this, `max_tokens`, or both.
        groups: a hashable value for each sample; a batch never has two.
        shuffle: if False, every epoch goes through each group from longest to shortest.
        seed: picks the orders.

    >>> plan = Buckets([9, 1, 8, 2, 1, 2], max_tokens=18, shuffle=False)
    >>> [plan.batch(j).tolist() for j in range(plan.num_batches())]
    [[0, 2], [3, 5, 1, 4]]
    """

    def __init__(
        self,
        lengths: Iterable[float],
        *,
        max_tokens: float | None = None,
        batch_size: int | None = None,
        groups: Iterable[Hashable] | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        self.lengths = per_sample.integers("lengths", lengths, 2**31 - 1)
        if max_tokens is None and batch_size is None:
            raise InvalidValueError("Buckets has no limit. Pass max_tokens, batch_size, or both.")
        self.max_tokens = None if max_tokens is None else checks.count("max_tokens", max_tokens, 1)
        self._most = None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        self.shuffle = checks.flag("shuffle", shuffle)
        self._groups = None if groups is None else number_labels("groups", groups).numbers
        self._check_samples()
        # Sorted by group, then from longest to shortest.
        longest = int(self.lengths.max())
        keys = longest - self.lengths
        if self._groups is not None:
            keys += self._groups * (longest + 1)
        self._sorted = stable_order(keys)
        pools, counts = np.array(self._cut(), dtype=np.int64).T
        batches = -(-pools // counts)
        self._pools, self._pool_starts = pools, starts_of(pools)
        self._pool_of = np.repeat(np.arange(len(pools), dtype=np.int64), batches)
        self._offsets = spans(np.zeros_like(batches), batches) * counts[self._pool_of]
        self._counts = np.minimum(counts[self._pool_of], pools[self._pool_of] - self._offsets)
        same = self._counts.min() == self._counts.max()
        super().__init__(len(self.lengths), int(self._counts[0]) if same else None, seed)

    def num_batches(self, epoch: int = 0) -> int:
        return len(self._counts)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        if self.shuffle:
            numbers = permute(numbers, len(self._counts), self.key("batches", epoch))
        counts, pools = self._counts[numbers], self._pool_of[numbers]
        places = spans(self._offsets[numbers], counts)
        if self.shuffle:
            keys = np.repeat(hashing.extend_all(self.key("pools", epoch), pools), counts)
            places = permute(places, np.repeat(self._pools[pools], counts), keys)
        return Chunk(self._sorted[places + np.repeat(self._pool_starts[pools], counts)], counts)

    def padding(self, epoch: int = 0) -> Padding:
        """The padding in an epoch, and what it saves against as many random batches."""
        epoch, numbers = (
            checks.integer("epoch", epoch),
            np.arange(self.num_batches(), dtype=np.int64),
        )
        even = np.diff(np.append(numbers * self.size // len(numbers), self.size))
        random = Chunk(shuffled(self.size, self.key("random", epoch)), even)
        tokens = int(self.lengths.sum())
        own, other = (
            int(np.maximum.reduceat(self.lengths[indices], starts_of(counts)) @ counts) - tokens
            for indices, counts in (self.chunk(numbers, epoch), random)
        )
        return Padding(tokens, own, other)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        # Shorter ones of its group, then longer ones of its pool: all keep within max_tokens.
        place = int(np.argmax(self._sorted == index))
        start = self._pool_starts[self._pool_starts.searchsorted(place, "right") - 1]
        shorter = self._sorted[place + 1 : place + 1 + MOST_SUBSTITUTES // 2]
        if self._groups is not None:
            shorter = shorter[self._groups[shorter] == self._groups[index]]
        longer = self._sorted[max(start, place - MOST_SUBSTITUTES) : place][::-1]
        yield from (*shorter.tolist(), *longer.tolist())

    def settings(self) -> dict[str, Any]:
        return {
            "lengths": self.lengths,
            "max_tokens": self.max_tokens,
            "batch_size": self._most,
            "groups": self._groups,
            "shuffle": self.shuffle,
        }

    def _check_samples(self) -> None:
        if not len(self.lengths):
            raise InvalidValueError("lengths is empty. Pass one length for each sample.")
        if self._groups is not None and len(self._groups) != len(self.lengths):
            raise InvalidValueError(
                f"groups has {len(self._groups)} values for {len(self.lengths)} lengths. "
                "Pass one for each sample."
            )
        if self.max_tokens is not None and self.lengths.max() > self.max_tokens:
            over = np.flatnonzero(self.lengths > self.max_tokens)
            raise InvalidValueError(
                f"Sample {over[0]} has length {self.lengths[over[0]]}, more than "
                f"max_tokens={self.max_tokens} ({len(over)} in all). Raise max_tokens to "
                f"{self.lengths.max()}, or cut or leave out the long samples."
            )

    def _cut(self) -> list[tuple[int, int]]:
        """The samples in each pool, and in each of its batches."""
        rising = -self.lengths[self._sorted]
        sizes = [len(rising)] if self._groups is None else np.bincount(self._groups).tolist()
        pools, start = [], 0
        for size in sizes:
            end = start + size
            while start < end:
                longest = -int(rising[start])
                fitting = self.max_tokens // longest if self.max_tokens and longest else size
                count = min(fitting, self._most or size)
                alike = int(rising[start:end].searchsorted(longest // _ALIKE - longest, "right"))
                # One batch to a pool would never change; unshuffled, none does anyway.
                taken = max(2 if self.shuffle and count > 1 else 1, alike // count) * count
                if start + taken > end or start + alike == end:
                    taken = end - start
                pools.append((taken, count))
                start += taken
        return pools
