"""Batches across ranks: how long ranks wait for each other, and what evening that out costs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np
from timing import Row, cpu_milliseconds, medians, tenfold

import unisample as us

SMALL, LARGE = 100_000, 1_000_000


def lengths_of(size: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(5, 0.9, size).astype(int) + 1


def figures(plan: us.Buckets, ranks: int) -> tuple[float, float, int]:
    """The slowest rank's cost over the mean, the percentage of padding, and the batches."""
    batches = us.batch_sampler(plan, backend="numpy", rank=0, world_size=1)
    costs = np.array([plan.lengths[batch].max() * len(batch) for batch in batches])
    steps = costs[: len(costs) // ranks * ranks].reshape(-1, ranks)
    slowest = steps.max(axis=1).sum() / steps.mean(axis=1).sum()
    return slowest, 100 * (1 - plan.lengths.sum() / costs.sum()), len(costs)


def evenness() -> Iterator[Row]:
    for size, ranks in ((SMALL, 8), (SMALL, 64), (20_000, 64)):
        plans = (us.Buckets(lengths_of(size), batch_size=32, run_length=n) for n in (ranks, 1))
        slowest, padding, batches = zip(*(figures(plan, ranks) for plan in plans), strict=True)
        names = (f"`Buckets` of {size:,}, `run_length={ranks}`", "without")
        yield Row(*names, "slowest over mean", *slowest, slowest[1] / 1.1, "at most 1.1")
        yield Row(*names, "% padding", *padding, padding[1] / (padding[1] + 2), "+2 points")
        yield Row(*names, "batches", *batches, None)


def second_batch(ranks: int) -> float:
    weights = np.random.default_rng(0).random(SMALL)
    drawn = us.Weighted(weights, 32, replacement=False, num_samples=2000)
    plan = us.Mix([us.Source(SMALL, 1, plan=drawn), us.Source(10**9, 1)], 32, until=10**9)
    batches = iter(us.batch_sampler(plan, backend="numpy", rank=0, world_size=ranks))
    next(batches)
    return cpu_milliseconds(lambda: next(batches))()


def epochs(size: int) -> dict[str, Callable[[], object]]:
    """Making each plan, and going through one epoch of it."""
    seconds = np.random.default_rng(0).lognormal(1.5, 0.9, size)
    multi_hot = np.random.default_rng(0).random((size, 20)) < np.geomspace(0.5, 0.001, 20)

    def epoch(make: Callable[[], us.Plan]) -> int:
        return sum(map(len, us.batch_sampler(make(), backend="numpy")))

    return {
        "`Buckets` in runs": lambda: epoch(
            lambda: us.Buckets(seconds, batch_size=32, run_length=64)
        ),
        "multi-hot `balanced`": lambda: epoch(lambda: us.Weighted.balanced(multi_hot, 32)),
    }


def measure(rounds: int) -> Iterator[Row]:
    yield from evenness()
    times = medians(rounds, *(functools.partial(second_batch, ranks) for ranks in (512, 1)))
    yield Row("a mix's second batch, 512 ranks", "on 1", "ms", *times, 1 / 1.5)
    large, small = epochs(LARGE), epochs(SMALL)
    for name in large:
        pair = [large[name], small[name]]
        names = (f"{name}, an epoch of {LARGE:,}", f"of {SMALL:,}")
        yield from tenfold(names, pair, rounds, cpu_milliseconds)
