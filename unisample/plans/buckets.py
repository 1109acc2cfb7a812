"""Batches of samples of similar length, and runs of such batches that cost about the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Floats, Ints
from unisample.data.labels import number_labels
from unisample.errors import InvalidValueError, warn
from unisample.order import hashing
from unisample.order.indexing import spans, stable_order, starts_of
from unisample.order.permutation import permute, shuffled
from unisample.plans.chunk import Chunk
from unisample.plans.plan import MOST_SUBSTITUTES, Plan
from unisample.protocols import Array

# Lengths within this fraction of each other count as alike.
_ALIKE = 32
# With more than this many times the batches, they are not the size that was asked for.
_MANY_MORE = 1.5
# Runs are even enough when a costliest batch is this many times its run's mean.
_EVEN = 1.06
# What more batches must take off that figure, to be worth having.
_LEAST_GAIN = 0.01


class Padding(NamedTuple):
    """An epoch's real tokens, its padding, and the padding of as many random batches."""

    tokens: float
    padding: float
    random_padding: float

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
        lengths: each sample's length: a count, or a float such as seconds.
        max_tokens: the most that a batch's longest length times its count may be.
        batch_size: the most samples in a batch. Give this, `max_tokens`, or both.
        groups: a hashable value for each sample; a batch never has two.
        run_length: how many batches in a row cost about the same, by longest length times count.
            Set it to the world size, and no rank waits for another. Some batches get smaller for
            that, above all those of the longest samples. That adds a few percent of batches to an
            epoch of 50 steps or more, and may double those of a short one; above 1.5 times there is
            a warning. A run may hold several groups. As a source, give the `Mix` `by="batch"` and
            the same `run_length`. A state loads only under the same one.
        shuffle: if False, every epoch goes through each group from longest to shortest, or with a
            `run_length`, from the costliest batch to the cheapest.
        seed: picks the orders.

    >>> plan = Buckets([9, 1, 8, 2, 1, 2], max_tokens=18, shuffle=False)
    >>> [plan.batch(j).tolist() for j in range(plan.num_batches())]
    [[0, 2], [3, 5, 1, 4]]
    """

    _stored_name = "Buckets"

    def __init__(
        self,
        lengths: Iterable[float],
        *,
        max_tokens: float | None = None,
        batch_size: int | None = None,
        groups: Iterable[Hashable] | None = None,
        run_length: int = 1,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> None:
        self.lengths = per_sample.amounts("lengths", lengths, 2**31 - 1)
        if max_tokens is None and batch_size is None:
            raise InvalidValueError("Buckets has no limit. Pass max_tokens, batch_size, or both.")
        self.max_tokens = None if max_tokens is None else _budget(max_tokens)
        self._most = None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        self.run_length = checks.integer("run_length", run_length, 1)
        self.shuffle = checks.flag("shuffle", shuffle)
        self._groups = None if groups is None else number_labels("groups", groups).numbers
        self._check_samples()
        self._sorted = self._sort()
        sizes = [len(self.lengths)] if self._groups is None else np.bincount(self._groups).tolist()
        pools_within = functools.partial(self._pool, -self.lengths[self._sorted], sizes)
        pools = pools_within(self.max_tokens)
        cut = _Cut.of_pools(*pools)
        fewest = len(cut.counts)
        if self.run_length > 1:
            budget = _even_budget(
                lambda most: _Cut.of_pools(*pools_within(most)), cut, self.run_length
            )
            pools = pools_within(budget)
            cut = _in_whole_runs(_Cut.of_pools(*pools), self.run_length)
        self._pools, self._pool_starts = pools[0], starts_of(pools[0])
        self._pool_of, self._offsets, self._counts, _ = cut
        same = self._counts.min() == self._counts.max()
        super().__init__(len(self.lengths), int(self._counts[0]) if same else None, seed)
        self._warn_of_small_batches(fewest)

    def num_batches(self, epoch: int = 0) -> int:
        return len(self._counts)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        if self.shuffle:
            numbers = self._shuffle(numbers, epoch)
        counts, pools = self._counts[numbers], self._pool_of[numbers]
        places = spans(self._offsets[numbers], counts)
        if self.shuffle:
            keys = np.repeat(hashing.extend_all(self.key("pools", epoch), pools), counts)
            places = permute(places, np.repeat(self._pools[pools], counts), keys)
        return Chunk(self._sorted[places + np.repeat(self._pool_starts[pools], counts)], counts)

    def padding(self, epoch: int = 0) -> Padding:
        """The padding in an epoch, and what it saves against as many random batches."""
        epoch = checks.integer("epoch", epoch)
        numbers = np.arange(self.num_batches(), dtype=np.int64)
        even = np.diff(np.append(numbers * self.size // len(numbers), self.size))
        random = Chunk(shuffled(self.size, self.key("random", epoch)), even)
        tokens = self.lengths.sum().item()
        own, other = (self._padding_of(chunk) for chunk in (self.chunk(numbers, epoch), random))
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

    def advice(self, world_size: int) -> str | None:
        if self.run_length == 1 or self.run_length % world_size == 0:
            return None
        return (
            f"Buckets with run_length={self.run_length} gives the {world_size} ranks batches of "
            f"different runs at the same step, so some wait. Pass run_length={world_size}, unless "
            "a saved state has to load."
        )

    def settings(self) -> dict[str, object]:
        return {
            "lengths": self.lengths,
            "max_tokens": self.max_tokens,
            "batch_size": self._most,
            "groups": self._groups,
            "shuffle": self.shuffle,
            **({"run_length": self.run_length} if self.run_length > 1 else {}),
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

    def _warn_of_small_batches(self, fewest: int) -> None:
        if (count := len(self._counts)) > _MANY_MORE * fewest:
            warn(
                f"Buckets has few samples for run_length={self.run_length}: to make whole and even "
                f"runs, it cuts {count:,} batches in place of {fewest:,}, with "
                f"{self.size / count:.3g} samples on average in place of {self.size / fewest:.3g}. "
                "Lower batch_size or max_tokens until an epoch has many steps, use fewer ranks and "
                "a run_length to match, or leave run_length out."
            )

    def _padding_of(self, chunk: Chunk) -> float:
        lengths = self.lengths[chunk.indices]
        longest = np.maximum.reduceat(lengths, starts_of(chunk.lengths))
        padding: float = (np.repeat(longest, chunk.lengths) - lengths).sum().item()
        return padding

    def _shuffle(self, numbers: Ints, epoch: int) -> Ints:
        """Which batch stands at each of these places of an epoch. Runs stay together."""
        length, key = self.run_length, self.key("batches", epoch)
        if length == 1:
            return permute(numbers, len(self._counts), key)
        full, rest = divmod(len(self._counts), length)
        runs, within = np.divmod(numbers, length)
        is_short = runs == full
        # A short run comes last, where it may be dropped, so each epoch cuts it out elsewhere.
        gap = self.key("short run", epoch) % (full + 1)
        runs = permute(np.where(is_short, 0, runs), max(full, 1), key)
        firsts = np.where(is_short, gap * length, runs * length + rest * (runs >= gap))
        # Or the first rank would always have the costliest.
        keys = hashing.extend_all(self.key("runs", epoch), firsts)
        shuffled_numbers: Ints = firsts + permute(within, np.where(is_short, rest, length), keys)
        return shuffled_numbers

    def _sort(self) -> Ints:
        """The samples by group, then from longest to shortest."""
        ranks = self.lengths
        if ranks.dtype.kind == "f":
            ranks = np.unique(ranks, return_inverse=True)[1].astype(np.int64)
        highest = int(ranks.max())
        keys = highest - ranks
        if self._groups is not None:
            keys += self._groups * (highest + 1)
        return stable_order(keys)

    def _pool(
        self, rising: Array, sizes: list[int], budget: float | None
    ) -> tuple[Ints, Ints, Floats]:
        """The samples in each pool and in each of its batches, and its longest length.

        `rising` is minus the sorted lengths, and `sizes` are those of the groups.
        """
        pools, start, is_whole = [], 0, rising.dtype.kind != "f"
        for size in sizes:
            end = start + size
            while start < end:
                longest = -rising.item(start)
                fitting = _fitting(budget, longest) if budget and longest else size
                count = min(fitting, self._most or size)
                slack = longest // _ALIKE if is_whole else longest / _ALIKE
                alike = int(rising[start:end].searchsorted(slack - longest, "right"))
                # One batch to a pool would never change; unshuffled, none does anyway.
                taken = max(2 if self.shuffle and count > 1 else 1, alike // count) * count
                if start + taken > end or start + alike == end:
                    taken = end - start
                pools.append((taken, count))
                start += taken
        samples, counts = np.array(pools, dtype=np.int64).T
        return samples, counts, -rising[starts_of(samples)].astype(np.float64)


def _budget(max_tokens: float) -> float:
    """`max_tokens` as an int if it is whole, else as a float."""
    if not isinstance(max_tokens, (float, np.floating)) or float(max_tokens).is_integer():
        return checks.count("max_tokens", max_tokens, 1)
    if not per_sample.LEAST_AMOUNT <= float(max_tokens) < np.inf:
        raise InvalidValueError(
            f"max_tokens={checks.show(max_tokens)} can't be used. Pass a finite number above 0."
        )
    return float(max_tokens)


def _fitting(budget: float, longest: float) -> int:
    """The highest count whose product with `longest` is within `budget`, and at least 1."""
    count = int(budget / longest) if isinstance(longest, float) else int(budget) // longest
    # A quotient of floats is rounded, to either side of a whole number.
    count += (count + 1) * longest <= budget
    count -= count * longest > budget
    return max(1, count)


class _Cut(NamedTuple):
    """For each batch: its pool, its start there, its samples, and that pool's longest length."""

    pools: Ints
    offsets: Ints
    counts: Ints
    longest: Floats

    @staticmethod
    def of_pools(sizes: Ints, counts: Ints, longest: Floats) -> _Cut:
        """Pools of these sizes, each cut into batches of its count."""
        batches = -(-sizes // counts)
        pools = np.repeat(np.arange(len(sizes), dtype=np.int64), batches)
        offsets = spans(np.zeros_like(batches), batches) * counts[pools]
        own = np.minimum(counts[pools], sizes[pools] - offsets)
        return _Cut(pools, offsets, own, longest[pools])

    @property
    def costs(self) -> Floats:
        """The most that each batch can cost, whichever samples of its pool it gets."""
        return self.longest * self.counts

    def taken(self, numbers: Ints) -> _Cut:
        """These batches, in this order."""
        pools, offsets, counts, longest = self
        return _Cut(pools[numbers], offsets[numbers], counts[numbers], longest[numbers])

    def by_cost(self) -> _Cut:
        """The same batches, from the costliest to the cheapest."""
        return self.taken(np.argsort(-self.costs, kind="stable"))


def _even_budget(cut_within: Callable[[float], _Cut], loosest: _Cut, run_length: int) -> float:
    """The most that a batch may cost, for the batches to fill whole runs, and even ones.

    Sorting by cost is not enough: the few longest samples would make the first run's slowest batch
    many times its mean. So their batches get smaller, which adds up to half as many runs again.
    """
    fewest, top = -(-len(loosest.counts) // run_length), float(loosest.costs.max())
    best, least, extra = top, np.inf, 0
    while least > _EVEN and 2 * extra <= fewest:
        top = _tightest(cut_within, top, (fewest + extra) * run_length)
        unevenness = _unevenness(_in_whole_runs(cut_within(top), run_length), run_length)
        if unevenness < least - _LEAST_GAIN:
            best, least = top, unevenness
        extra += 1 + extra // 4
    return best


def _in_whole_runs(cut: _Cut, run_length: int) -> _Cut:
    """The batches by cost, with the cheapest halved until the last run is full, or none can be."""
    cut = cut.by_cost()
    while (lacking := -len(cut.counts) % run_length) and cut.counts.max() > 1:
        halved, count = np.flatnonzero(cut.counts > 1)[-lacking:], len(cut.counts)
        cut = cut.taken(np.append(np.arange(count), halved))
        cut.counts[count:] //= 2
        cut.counts[halved] -= cut.counts[count:]
        cut.offsets[count:] += cut.counts[halved]
        cut = cut.by_cost()
    return cut


def _tightest(cut_within: Callable[[float], _Cut], high: float, batches: int) -> float:
    """About the least budget that makes no more than `batches`. `high` is one that doesn't."""
    low = high / 2**32
    while high - low > high / 256:
        middle = (low + high) / 2
        if len(cut_within(middle).counts) <= batches:
            high = middle
        else:
            low = middle
    return high


def _unevenness(cut: _Cut, run_length: int) -> float:
    """The costliest batch over the mean: in the average run or over all, whichever is worse."""
    costs = cut.costs[cut.costs > 0]
    if not len(costs):
        return 1.0
    # A running sum and bincount add in one order on every machine, which `sum` does not promise.
    runs = np.arange(len(costs)) // run_length
    waited, worked = costs[::run_length] * np.bincount(runs), np.bincount(runs, costs)
    overall = np.cumsum(waited)[-1] / np.cumsum(worked)[-1]
    return float(max(overall, np.cumsum(waited / worked)[-1] / len(worked)))
