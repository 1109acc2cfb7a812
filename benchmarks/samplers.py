"""`us.batch_sampler` beside other samplers, as they hand out Python lists for a whole epoch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import grain
import numpy as np
import paddle
from pytorch_metric_learning.samplers import MPerClassSampler
from timing import Row, medians, milliseconds, per_index
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, WeightedRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import unisample as us

SIZE, BATCH = 1_281_167, 256
SIZES, SHARES = (781_167, 300_000, 200_000), (0.7, 0.2, 0.1)
# Grain has no set-up to speak of, and takes many seconds for a whole epoch.
GRAIN_BATCHES = 400


def ours(plan: us.Plan, rank: int = 0, world_size: int = 1) -> Any:
    return us.batch_sampler(plan, backend="torch", rank=rank, world_size=world_size)


def batches(size: int = SIZE, batch: int = BATCH, rank: int = 0, world_size: int = 1) -> Any:
    return ours(us.Batches(size, batch, shuffle=True), rank, world_size)


def mix(sizes: Any = SIZES, shares: Any = SHARES) -> Any:
    return ours(us.Mix(map(us.Source, sizes, shares), BATCH, until=SIZE))


def torchs(sampler: Any, batch: int = BATCH) -> Any:
    return BatchSampler(sampler, batch, drop_last=False)


def grains() -> Iterator[list[int]]:
    sources = [grain.MapDataset.range(size).shuffle(seed=0).repeat() for size in SIZES]
    mixed = grain.MapDataset.mix(sources, SHARES)
    for start in range(0, GRAIN_BATCHES * BATCH, BATCH):
        yield [mixed[index] for index in range(start, start + BATCH)]


def measure(rounds: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    weights, mix_weights = random.random(SIZE), np.repeat(np.divide(SHARES, SIZES), SIZES)
    many = random.multinomial(SIZE - 300, random.dirichlet(np.ones(300))) + 1, random.random(300)
    labels = random.permutation(np.r_[0:11_318, 0:11_318, random.integers(0, 11_318, 36_915)])
    data = range(SIZE)
    cases = {
        ("`Batches`, 1 rank", batches): [
            ("torch `RandomSampler`", 3, lambda: torchs(RandomSampler(data))),
        ],
        ("`Batches`, one rank of 8", lambda: batches(rank=3, world_size=8)): [
            ("torch `DistributedSampler`", 12, lambda: torchs(DistributedSampler(data, 8, 3))),
            (
                "Paddle `DistributedBatchSampler`",
                45,
                lambda: paddle.io.DistributedBatchSampler(data, BATCH, 8, 3, shuffle=True),
            ),
        ],
        ("`Batches`, batch size 8", lambda: batches(batch=8)): [
            ("torch `RandomSampler`", 1, lambda: torchs(RandomSampler(data), 8)),
        ],
        ("`Mix` of 3", mix): [
            (
                "torch `WeightedRandomSampler`",
                5,
                lambda: torchs(WeightedRandomSampler(mix_weights, SIZE)),
            ),
            ("Grain's `mix`", 100, grains),
        ],
        ("`PK`", lambda: ours(us.PK(labels, 16, 4))): [
            ("`MPerClassSampler`", 20, lambda: torchs(MPerClassSampler(labels, 4, 64, 59_520), 64)),
        ],
        ("`Weighted`", lambda: ours(us.Weighted(weights, BATCH))): [
            (
                "torch `WeightedRandomSampler`",
                2,
                lambda: torchs(WeightedRandomSampler(weights, SIZE)),
            ),
        ],
        ("`Mix` of 300", lambda: mix(*many)): [("our mix of 3", 1 / 4, mix)],
        ("one rank of 1,024, 10^9 samples", lambda: batches(10**9, BATCH, 3, 1024)): [
            # As many batches as the one rank has.
            ("our single rank", 1 / 2, lambda: itertools.islice(batches(10**9), 3815)),
        ],
    }
    for (work, make), peers in cases.items():
        own, *others = medians(rounds, per_index(make), *(per_index(peer[2]) for peer in peers))
        for (peer, target, _), theirs in zip(peers, others, strict=True):
            yield Row(work, peer, "ns an index", own, theirs, target)
    yield resuming(rounds)


def resuming(rounds: int) -> Row:
    """From making the loader to its first batch, with a state saved at 90 % of an epoch."""
    data = range(10**7)

    def resume(make: Any) -> Any:
        first = make()
        steps = iter(first)
        for _ in range(len(data) * 9 // 10 // BATCH):
            next(steps)
        state = first.state_dict()

        def work() -> None:
            loader = make()
            loader.load_state_dict(state)
            next(iter(loader))

        return milliseconds(work)

    plan = us.Batches(data, BATCH, shuffle=True)
    own, theirs = medians(
        rounds,
        resume(lambda: us.loader(data, plan, backend="torch", collate_fn=list)),
        resume(lambda: StatefulDataLoader(data, BATCH, shuffle=True, collate_fn=list)),
    )
    return Row("resuming at 90 % of 10^7", "`StatefulDataLoader`", "ms", own, theirs, 100)
