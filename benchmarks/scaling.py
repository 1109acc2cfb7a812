"""unisample beside itself: what a larger dataset costs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np
from timing import Row, medians, milliseconds, peak_megabytes, tenfold

import unisample as us

BATCH = 256
SMALL, LARGE = 500_000, 5_000_000


def first_batch(size: int, fraction: float) -> None:
    sources = [us.Source(size * n // 10, weight) for n, weight in ((5, 0.7), (3, 0.2), (2, 0.1))]
    sampler = us.batch_sampler(us.Mix(sources, BATCH, until=size), backend="numpy")
    if fraction:
        position = int(size * fraction) // BATCH * BATCH
        sampler.load_state_dict({**sampler.state_dict(), "position": position})
    next(iter(sampler))


def epochs(size: int) -> dict[str, Callable[[], object]]:
    """Making each plan that builds a table, and going through one epoch of it."""
    random = np.random.default_rng(0)
    labels, weights = random.integers(0, size // 5, size), random.random(size)
    lengths = random.lognormal(4, 0.7, size).astype(int).clip(1, 1000)

    def epoch(make: Callable[[], us.Plan]) -> int:
        return sum(map(len, us.batch_sampler(make(), backend="numpy")))

    return {
        "PK": lambda: epoch(lambda: us.PK(labels, 16, 4)),
        "Weighted": lambda: epoch(lambda: us.Weighted(weights, BATCH)),
        "Buckets": lambda: epoch(lambda: us.Buckets(lengths, max_tokens=16_384)),
    }


def measure(rounds: int) -> Iterator[Row]:
    for work, fraction in (("first batch", 0), ("resuming at 90 %", 0.9)):
        pair = [functools.partial(first_batch, size, fraction) for size in (10**12, 10**6)]
        names = (f"`Mix`, {work}, 10^12 samples", "at 10^6")
        yield Row(*names, "ms", *medians(rounds, *(milliseconds(f, 20) for f in pair)), 1 / 3)
        large, small = map(peak_megabytes, pair)
        yield Row(*names, "MB", large, small, small / (small + 20), "+20 MB")
    large, small = epochs(LARGE), epochs(SMALL)
    for name in large:
        pair = [large[name], small[name]]
        names = (f"`{name}`, an epoch of {LARGE:,}", f"of {SMALL:,}")
        yield from tenfold(names, pair, rounds, milliseconds)
