"""The shuffles of `unisample.backends.jittor`, kept for ever in `jittor_orders.json`.

`python -m tests.frozen.jittor_orders` adds the entries of new cases, and never changes one.
"""

import contextlib
import random
from pathlib import Path

import numpy as np

from tests.frozen.cases import digest
from tests.frozen.record import add_entries

FILE = Path(__file__).with_name("jittor_orders.json")
DATA = range(700)


class Dice:
    """Samples that show how a worker was seeded."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return random.getrandbits(20), int(np.random.randint(2**20))


def loader(api, dataset=DATA, **options):
    return api.DataLoader(dataset, 6, collate_fn=list, **options)


def unseeded(api):
    import jittor

    # An order without a generator starts afresh only when the seed changes.
    for seed in (4, 5):
        jittor.set_seed(seed)
        next(iter(api.RandomSampler(DATA)))
    return loader(api, shuffle=True)


def distributed(api, epoch, **options):
    sampler = api.DistributedSampler(DATA, 3, 1, seed=2, **options)
    sampler.set_epoch(epoch)
    return sampler


@contextlib.contextmanager
def as_rank(rank, size):
    """What Jittor says of itself under `mpirun`. The ranks never talk, so one can run alone."""
    import jittor

    before = jittor.in_mpi, jittor.rank, jittor.world_size
    jittor.in_mpi, jittor.rank, jittor.world_size = True, rank, size
    try:
        yield
    finally:
        jittor.in_mpi, jittor.rank, jittor.world_size = before


ORDERS = {
    **{
        f"RandomSampler of {size}": lambda api, size=size: api.RandomSampler(
            range(size), generator=7
        )
        for size in (16, 700, 2**16 + 1)
    },
    "RandomSampler with replacement": lambda api: api.RandomSampler(DATA, True, 150, 7),
    "RandomSampler of several passes": lambda api: api.RandomSampler(range(30), False, 100, 7),
    "RandomSampler by a Generator": lambda api: api.RandomSampler(
        DATA, generator=api.Generator().manual_seed(-3)
    ),
    "RandomSampler by random.Random": lambda api: api.RandomSampler(
        DATA, generator=random.Random(7)
    ),
    "RandomSampler by a RandomState": lambda api: api.RandomSampler(
        DATA, generator=np.random.RandomState(7)
    ),
    "RandomSampler by NumPy's Generator": lambda api: api.RandomSampler(
        DATA, generator=np.random.Generator(np.random.PCG64(7))
    ),
    "SubsetRandomSampler": lambda api: api.SubsetRandomSampler(DATA[::7], generator=7),
    "WeightedRandomSampler": lambda api: api.WeightedRandomSampler(DATA, 150, generator=7),
    "WeightedRandomSampler without replacement": lambda api: api.WeightedRandomSampler(
        DATA, 150, False, 7
    ),
    "random_split": lambda api: api.random_split(DATA, [0.75, 0.25], 7)[1],
    "random_split by random.Random": lambda api: api.random_split(
        DATA, [600, 100], random.Random(7)
    )[1],
    "DistributedSampler": lambda api: distributed(api, 0),
    "DistributedSampler in a later epoch": lambda api: distributed(api, 4, drop_last=True),
    "DataLoader": lambda api: loader(api, shuffle=True, generator=7),
    "DataLoader with workers": lambda api: loader(api, shuffle=True, generator=7, num_workers=2),
    "DataLoader without a generator": unseeded,
    "DataLoader's worker draws": lambda api: loader(api, Dice(), generator=7, num_workers=1),
}
ON_THREE_RANKS = {
    "DataLoader under MPI": lambda api: loader(api, shuffle=True, generator=7),
    "DataLoader under MPI without a generator": lambda api: loader(api, shuffle=True),
    "WeightedRandomSampler under MPI": lambda api: loader(
        api, sampler=api.WeightedRandomSampler(DATA, 150, generator=7)
    ),
}


def entry(name):
    import unisample.backends.jittor as api

    if name in ORDERS:
        return digest(ORDERS[name](api), 3)
    digests = []
    for rank in range(3):
        with as_rank(rank, 3):
            digests.append(digest(ON_THREE_RANKS[name](api), 3))
    return digests


if __name__ == "__main__":
    add_entries(FILE, {name: entry(name) for name in ORDERS | ON_THREE_RANKS})
