"""`Distinct` beside sentence-transformers' sampler, and beside itself on ten times the pairs."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import datasets
import numpy as np
import torch
from sentence_transformers.base.sampler import NoDuplicatesBatchSampler
from timing import Row, cpu_milliseconds, medians, tenfold

import unisample as us

BATCH = 64
SMALL, LARGE = 50_000, 500_000
SKEWED_SMALL, SKEWED_LARGE = 10_000, 100_000


def pairs(size: int) -> datasets.Dataset:
    """Three pairs for each anchor. A tenth of the positives are common, and 1 in 50 an anchor."""
    random = np.random.default_rng(0)
    anchors = [f"what is known of topic {n}?" for n in random.integers(0, size // 3, size)]
    common = np.minimum(random.geometric(0.05, size), 200)
    numbers = np.where(random.random(size) < 0.1, common, 1000 + np.arange(size))
    positives = [f"passage {n}: {'some words of an answer ' * 8}" for n in numbers]
    for at in range(0, size, 50):
        positives[at] = anchors[random.integers(size)]
    return datasets.Dataset.from_dict({"anchor": anchors, "positive": positives})


def skewed(size: int) -> datasets.Dataset:
    """Two columns of Zipf's law. One value is in 4 of 10 samples, so most of the work is repair."""
    anchors, positives = np.random.default_rng(0).zipf(1.3, (2, size))
    return datasets.Dataset.from_dict({"anchor": anchors, "positive": positives})


def ours(data: datasets.Dataset) -> Iterable[Sized]:
    return us.batch_sampler(us.Distinct(data, BATCH), backend="numpy")


def theirs(data: datasets.Dataset, **options: Any) -> Iterable[Sized]:
    return NoDuplicatesBatchSampler(data, BATCH, False, generator=torch.Generator(), **options)


def epoch(make: Callable[..., Iterable[Sized]], data: datasets.Dataset, **options: Any) -> int:
    return sum(map(len, make(data, **options)))


def measure(rounds: int) -> Iterator[Row]:
    datasets.disable_progress_bars()
    data = pairs(SMALL)
    small, large = (functools.partial(epoch, ours, each) for each in (data, pairs(LARGE)))
    # Without processes of its own, so that all of its hashing is counted.
    hashed = {"precompute_hashes": True, "precompute_num_proc": 0}
    for peer, options, target in (("", {}, 10), (", `precompute_hashes`", hashed, None)):
        runs = map(cpu_milliseconds, (small, functools.partial(epoch, theirs, data, **options)))
        names = (f"`Distinct`, an epoch of {SMALL:,}", f"`NoDuplicatesBatchSampler`{peer}")
        yield Row(*names, "CPU ms", *medians(min(rounds, 3), *runs), target)
    names = (f"`Distinct`, an epoch of {LARGE:,}", f"of {SMALL:,}")
    yield from tenfold(names, (large, small), rounds, cpu_milliseconds, "CPU ms")
    names = (f"`Distinct`, {SKEWED_LARGE:,} in two skewed columns", f"of {SKEWED_SMALL:,}")
    pair = [functools.partial(epoch, ours, skewed(size)) for size in (SKEWED_LARGE, SKEWED_SMALL)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The values of keys repeat too often")
        rows = list(tenfold(names, pair, min(rounds, 3), cpu_milliseconds, "CPU ms"))
    yield from rows
