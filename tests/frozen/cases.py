"""Plans whose batches and states are kept for ever in `released.json`.

`python -m tests.frozen.cases` adds the entries of new cases, and never changes one.
"""

import hashlib
import itertools
import json
import random
from pathlib import Path

import numpy as np

import unisample as us
from tests.frozen.record import add_entries
from tests.strategies import quietly, sampler
from tests.streams.sources import (
    ByEpoch,
    FilesShuffledInside,
    OnItsOwnGenerator,
    OnRandom,
    Parts,
    Seekable,
    load,
)
from unisample.compat import paddleclas, torch, torchdistill

FILE = Path(__file__).with_name("released.json")
S = us.Source
LABELS = [n * n % 61 for n in range(700)]
LENGTHS = [1 + n * 7919 % 211 for n in range(3000)]
SECONDS = [length * length / 997 for length in LENGTHS]
MULTI_HOT = np.array([[n % step == 1 for step in (2, 3, 10, 49)] for n in range(700)])
WEIGHTS = [n * 31 % 17 / 7 for n in range(5000)]
PAIRS = [[n // 3 for n in range(700)], [n * n % 499 for n in range(700)]]
SIZES = [5 + n * 7919 % 37 for n in range(60)]


def three(**options):
    return us.Mix([S(700, 0.7, main=True), S(90, 0.2), S(11, 0.1)], 8, seed=3, **options)


def in_blocks(**options):
    listed, even = us.Blocks(SIZES, window=4, readers=3), us.Blocks(8, window=2, readers=3, run=5)
    return us.Mix([S(sum(SIZES), 3, shuffle=listed), S(90, 1, shuffle=even)], 8, seed=3, **options)


def streams(wrap, until):
    sources = [S(wrap(range(90)), 2, main=True), S(wrap(range(90, 107)), 1)]
    return us.StreamMix(sources, 4, until=until, seed=5)


def tokens(number):
    return [number] * (1 + number * 7 % 11)


def shuffled_files(first, item):
    files = range(first, first + 130, 10)
    return lambda shard: shard.split(files, lambda n: map(item, range(n, n + 10)), shuffle=7)


def in_parts(source, until):
    return us.StreamMix([S(source(0), 2), S(source(200), 1)], 4, until=until, parts=6, seed=5)


PLANS = {
    **{
        f"Batches of {size}": lambda size=size: us.Batches(size, 2 + size % 9, shuffle=True, seed=1)
        for size in (16, 17, 1024, 1025, 2**16, 2**16 + 1, 2**32, 2**32 + 1, 10**12, 2**62)
    },
    "Batches of indices": lambda: us.Batches(indices=LENGTHS, batch_size=7, shuffle=True),
    **{
        f"Mix by {by} until {until}": lambda by=by, until=until: three(by=by, until=until)
        for by in ("sample", "batch")
        for until in ("main", "shortest", "longest", "each_once", 333)
    },
    "Mix of equal weights": lambda: us.Mix([S(20 + n, 1) for n in range(7)], 5),
    "Mix in runs": lambda: three(by="batch", run_length=3, until="each_once"),
    "Mix with drop_last": lambda: three(until=333, drop_last=True),
    "Mix with a schedule": lambda: three(until=100, schedule={30: [1, 0, 2], 150: [1, 1, 1]}),
    "Mix with a temperature": lambda: us.Mix(range(1, 900, 3), 64, temperature=1.7),
    "Mix of fine weights": lambda: us.Mix(
        [S(10**12, 1 / n) for n in (3, 7, 10**9)], 9, until=10**15
    ),
    "Mix with PK": lambda: us.Mix([S(99, 3), S(700, 1, plan=us.PK(LABELS, 2, 2))], 16),
    "Mix with a Mix": lambda: us.Mix([S(999, 3), S(801, 1, plan=three(until=50))], 10),
    "Mix with Buckets": lambda: us.Mix(
        [S(99, 1), S(3000, 1, plan=us.Buckets(LENGTHS, max_tokens=9000))], 16, by="batch"
    ),
    "Blocks of one size": lambda: us.Batches(1003, 8, shuffle=us.Blocks(20), seed=2),
    "Blocks with readers": lambda: us.Batches(
        sum(SIZES), 8, shuffle=us.Blocks([0, *SIZES], window=4, readers=3)
    ),
    "Blocks with a run": lambda: us.Batches(
        10**12, 8, shuffle=us.Blocks(10**9 + 7, readers=6, run=3)
    ),
    "Mix with Blocks": lambda: in_blocks(until="longest"),
    "Mix with Blocks that carry on": lambda: in_blocks(until=1000, schedule={1500: [1, 1]}),
    "Mix with Blocks by batch": lambda: in_blocks(by="batch", run_length=3, until="each_once"),
    "PK": lambda: us.PK(LABELS, 6, 4, seed=2),
    "PK by size": lambda: us.PK(map(str, LABELS), 30, 3, label_weights="size", num_batches=40),
    "Weighted": lambda: us.Weighted(WEIGHTS, 64, seed=2),
    "Weighted without replacement": lambda: us.Weighted(WEIGHTS, 64, replacement=False),
    "Weighted.balanced": lambda: us.Weighted.balanced(LABELS, 16),
    "Buckets by tokens": lambda: us.Buckets(LENGTHS, max_tokens=2000, seed=2),
    "Buckets in groups": lambda: us.Buckets(LENGTHS[:700], batch_size=5, groups=LABELS),
    "Buckets in order": lambda: us.Buckets(LENGTHS, max_tokens=2000, shuffle=False),
    "Buckets in runs": lambda: us.Buckets(LENGTHS, batch_size=32, run_length=6, seed=2),
    "Buckets of seconds": lambda: us.Buckets(SECONDS, max_tokens=120.5),
    "Buckets of seconds in groups and runs": lambda: us.Buckets(
        SECONDS[:700], max_tokens=120.5, groups=LABELS, run_length=3, shuffle=False
    ),
    "Buckets with a short run": lambda: us.Buckets(LENGTHS[:50], batch_size=1, run_length=3),
    "Weighted.balanced by several labels": lambda: us.Weighted.balanced(
        MULTI_HOT, 16, label_weights={0: 1, 1: 2, 2: 1, 3: 1, None: 0.3}
    ),
    "Distinct": lambda: us.Distinct(PAIRS, 16, seed=2),
    "Distinct with drop_last": lambda: us.Distinct(map(str, LABELS), 8, drop_last=True),
    "Distinct in short batches": quietly()(
        lambda: us.Distinct([LABELS[:90], [n % 23 for n in range(90)]], 16)
    ),
    "Mix with Distinct": lambda: us.Mix(
        [S(99, 1), S(700, 1, plan=us.Distinct(PAIRS, 8, drop_last=True))], 16
    ),
    "MultiScale": lambda: us.MultiScale(999, [64, 96, (128, 64)], 16, run_length=3, seed=2),
    "Repeated": lambda: us.Repeated(500, 8, seed=2),
    "StreamMix by skipping": lambda: streams(list, "main"),
    "StreamMix by its sources' states": lambda: streams(Seekable, "longest"),
    "StreamMix on random": lambda: streams(OnRandom, 96),
    "StreamMix by set_epoch": lambda: streams(ByEpoch, 96),
    "StreamMix on its own generators": lambda: streams(OnItsOwnGenerator, 96),
    "StreamMix of split files": lambda: streams(FilesShuffledInside, 96),
    "StreamMix by checked states": lambda: us.StreamMix(
        [S(Seekable([{"n": n, "text": str(n)} for n in range(900)]), 1)], 40, until=360
    ),
    "StreamMix of callables": lambda: streams(Parts, 100),
    "StreamMix in parts": lambda: in_parts(lambda first: shuffled_files(first, int), 100),
    "StreamMix in parts, each once": lambda: in_parts(
        lambda first: shuffled_files(first, int), "each_once"
    ),
    "StreamMix of packed streams": lambda: in_parts(
        lambda first: us.PackedStream(shuffled_files(first, tokens), 16, buffer=8), 100
    ),
}


class People(list):
    """A dataset of its own indices, with what the ported samplers read."""

    def __init__(self):
        super().__init__(range(700))
        self.labels, self.cameras = LABELS, [label % 2 for label in LABELS]


def ported(name, dataset=None, **keys):
    config = {"name": name, **keys}
    dataset = dataset or People()
    return lambda: paddleclas.build_sampler(dataset, config, seed=0, backend="numpy").plan


PARTS = [{"name": "PKSampler", "ratio": 0.5, "sample_per_id": 2}, {"ratio": 0.5, "shuffle": True}]
GROUPED = {"key": "GroupedBatchSampler", "kwargs": {"batch_size": 8, "group_ids": LABELS}}
PLANS |= {
    "torch's RandomSampler": lambda: torch.RandomSampler(People(), seed=7, backend="numpy").batches(
        8
    ),
    "torch's DistributedSampler": lambda: torch.DistributedSampler(
        People(), 3, 0, backend="numpy"
    ).batches(8),
    "Paddle's DistributedBatchSampler": ported(
        "DistributedBatchSampler", batch_size=8, shuffle=True
    ),
    "Paddle's BatchSampler": ported("BatchSampler", batch_size=8, shuffle=True),
    "RASampler": ported("RASampler", batch_size=8, shuffle=True),
    "PKSampler": ported("PKSampler", batch_size=8, sample_per_id=2),
    "MultiScaleSampler": ported("MultiScaleSampler", scales=[64, 96], first_bs=8),
    **{
        name: ported(name, batch_size=8, num_instances=2)
        for name in (
            "DistributedRandomIdentitySampler",
            "NaiveIdentityBatchSampler",
            "DomainShuffleBatchSampler",
        )
    },
    "MixSampler": ported(
        "MixSampler",
        paddleclas.MixDataset([People(), People()]),
        batch_size=8,
        sample_configs=PARTS,
        iter_per_epoch=20,
    ),
    "GroupedBatchSampler": lambda: (
        torchdistill.build_data_loader(
            People(), {"batch_sampler": GROUPED}, False, backend="numpy"
        ).core.plan
    ),
    **{
        f"{path.parent.name}/{path.name}": lambda path=path: us.load_plan(path)
        for path in sorted(FILE.parent.glob("plans_v*/*"))
        if path.suffix in (".yaml", ".toml", ".json")
    },
}


def splits():
    options = [{}, {"stratify": LABELS}, {"groups": LABELS}]
    parts = [us.split_dataset(range(700), (7, 2, 1), 5, **each) for each in options]
    return digest([list(part) for split in parts for part in split], 1)


def batches(name, rank=0, world_size=1):
    plan = PLANS[name]()
    if isinstance(plan, us.StreamMix):
        return load(plan, rank, world_size, **({"tail": "exact"} if plan.parts else {}))
    return sampler(plan, rank, world_size, "pad")


def digest(source, epochs):
    """Of the first 200 batches of each of the next epochs."""
    drawn = [list(itertools.islice(source, 200)) for _ in range(epochs)]
    return hashlib.sha256(json.dumps(drawn, default=np.ndarray.tolist).encode()).hexdigest()[:24]


class Dice:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return [random.getrandbits(20), int(np.random.randint(2**20))]


def worker_draws():
    loader = us.loader(Dice(), us.Batches(4, 2), backend="numpy", num_workers=1, collate_fn=list)
    return [list(loader), list(loader)]


def entry(name):
    saved, resumed = batches(name), batches(name)
    saved.set_epoch(1)
    list(itertools.islice(saved, 1))
    resumed.load_state_dict(saved.state_dict())
    return {
        "one rank": digest(batches(name), 3),
        "three ranks": [digest(batches(name, rank, 3), 1) for rank in range(3)],
        "state": saved.state_dict(),
        "resumed": digest(resumed, 2),
    }


if __name__ == "__main__":
    others = {"worker draws": worker_draws(), "splits": splits()}
    add_entries(FILE, {name: entry(name) for name in PLANS} | others)
