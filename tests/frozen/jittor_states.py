"""States from mid-epoch over Jittor's samplers, which had other orders when these were saved.

`jittor_states.json` is what `python -m tests.frozen.jittor_states` wrote with version 0.1.
"""

import contextlib
import itertools
import random
from pathlib import Path

import unisample as us
from tests.frozen.jittor_orders import as_rank
from tests.frozen.record import add_entries

FILE = Path(__file__).with_name("jittor_states.json")
DATA = range(22)


def backwards(api):
    class Backwards(api.DistributedSampler):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    return Backwards(DATA, 1, 0)


SAMPLERS = {
    "RandomSampler": lambda api: api.RandomSampler(DATA, generator=7),
    "without a generator": lambda api: api.RandomSampler(DATA),
    "by random.Random": lambda api: api.RandomSampler(DATA, generator=random.Random(7)),
    "with replacement": lambda api: api.RandomSampler(DATA, True, 30, 7),
    "several passes": lambda api: api.RandomSampler(DATA, False, 50, 7),
    "SubsetRandomSampler": lambda api: api.SubsetRandomSampler(DATA[5:], 7),
    "WeightedRandomSampler": lambda api: api.WeightedRandomSampler(DATA, 20, generator=7),
    "SequentialSampler": lambda api: api.SequentialSampler(DATA),
    "DistributedSampler": lambda api: api.DistributedSampler(DATA, 1, 0, seed=3),
    "on two ranks": lambda api: api.DistributedSampler(DATA, seed=3),
    "a subclass": backwards,
    "BatchSampler": lambda api: api.BatchSampler(api.RandomSampler(DATA, generator=7), 3, False),
}


@contextlib.contextmanager
def loader_of(name):
    import jittor

    import unisample.backends.jittor as api

    jittor.set_seed(len(name))
    with as_rank(1, 2) if name == "on two ranks" else contextlib.nullcontext():
        size = None if name == "BatchSampler" else 3
        yield us.loader(DATA, SAMPLERS[name](api), batch_size=size, backend="jittor")


def lists(batches):
    return [batch.tolist() for batch in batches]


def entry(name):
    with loader_of(name) as loader:
        lists(loader), lists(itertools.islice(batches := iter(loader), 2))
        return {"state": loader.state_dict(), "rest": lists(batches)}


if __name__ == "__main__":
    add_entries(FILE, {name: entry(name) for name in SAMPLERS})
