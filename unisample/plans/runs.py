"""Cutting batches so that they fall into whole runs of about equal cost."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unisample.checks import Floats, Ints
from unisample.order.spans import spans

# Runs are even enough when a costliest batch is this many times its run's mean.
_EVEN = 1.06
# What more batches must take off that figure, to be worth having.
_LEAST_GAIN = 0.01


class Cut(NamedTuple):
    """For each batch: its pool, its start there, its samples, and that pool's longest length."""

    pools: Ints
    offsets: Ints
    counts: Ints
    longest: Floats

    @staticmethod
    def of_pools(sizes: Ints, counts: Ints, longest: Floats) -> Cut:
        """Pools of these sizes, each cut into batches of its count."""
        batches = -(-sizes // counts)
        pools = np.repeat(np.arange(len(sizes), dtype=np.int64), batches)
        offsets = spans(np.zeros_like(batches), batches) * counts[pools]
        own = np.minimum(counts[pools], sizes[pools] - offsets)
        return Cut(pools, offsets, own, longest[pools])

    @property
    def costs(self) -> Floats:
        """The most that each batch can cost, whichever samples of its pool it gets."""
        return self.longest * self.counts

    def taken(self, numbers: Ints) -> Cut:
        """These batches, in this order."""
        pools, offsets, counts, longest = self
        return Cut(pools[numbers], offsets[numbers], counts[numbers], longest[numbers])

    def by_cost(self) -> Cut:
        """The same batches, from the costliest to the cheapest."""
        return self.taken(np.argsort(-self.costs, kind="stable"))


def even_budget(cut_within: Callable[[float], Cut], loosest: Cut, run_length: int) -> float:
    """The most that a batch may cost, for the batches to fill whole runs, and even ones.

    Sorting by cost is not enough: the few longest samples would make the first run's slowest batch
    many times its mean. So their batches get smaller, which adds up to half as many runs again.
    """
    fewest, top = -(-len(loosest.counts) // run_length), float(loosest.costs.max())
    best, least, extra = top, np.inf, 0
    while least > _EVEN and 2 * extra <= fewest:
        top = _tightest(cut_within, top, (fewest + extra) * run_length)
        unevenness = _unevenness(in_whole_runs(cut_within(top), run_length), run_length)
        if unevenness < least - _LEAST_GAIN:
            best, least = top, unevenness
        extra += 1 + extra // 4
    return best


def in_whole_runs(cut: Cut, run_length: int) -> Cut:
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


def _tightest(cut_within: Callable[[float], Cut], high: float, batches: int) -> float:
    """About the least budget that makes no more than `batches`. `high` is one that doesn't."""
    low = high / 2**32
    while high - low > high / 256:
        middle = (low + high) / 2
        if len(cut_within(middle).counts) <= batches:
            high = middle
        else:
            low = middle
    return high


def _unevenness(cut: Cut, run_length: int) -> float:
    """The costliest batch over the mean: in the average run or over all, whichever is worse."""
    costs = cut.costs[cut.costs > 0]
    if not len(costs):
        return 1.0
    # A running sum and bincount add in one order on every machine, which `sum` does not promise.
    runs = np.arange(len(costs)) // run_length
    waited, worked = costs[::run_length] * np.bincount(runs), np.bincount(runs, costs)
    overall = np.cumsum(waited)[-1] / np.cumsum(worked)[-1]
    return float(max(overall, np.cumsum(waited / worked)[-1] / len(worked)))
