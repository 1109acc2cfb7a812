"""The loaders that trainers are given, and the plain loop that their runs are compared with."""

import warnings

import unisample as us

FIRST = {"web": 0, "code": 40, "math": 70}
PLAN = us.Batches(64, 4, shuffle=True, seed=5)
UNEVEN = us.Batches(17, 4)


def loader(plan=PLAN, **options):
    return us.loader(range(plan.size), plan, backend="torch", **options)


def bare(plan=PLAN, **options):
    import torch

    sampler = us.batch_sampler(plan, backend="torch", **options)
    return torch.utils.data.DataLoader(range(plan.size), batch_sampler=sampler)


def sized(batch_size):
    return us.Batches(64, batch_size, shuffle=True, seed=5)


class InParts:
    """Makes loaders over 40 files in 4 parts, and counts the files that they open."""

    def __init__(self, item=int):
        self.item, self.opened = item, 0

    def read(self, first):
        self.opened += 1
        return map(self.item, range(first, first + 16))

    def mix(self, batch_size=4):
        source = us.Source(lambda shard: shard.split(range(0, 640, 16), self.read), 1)
        return us.StreamMix([source], batch_size, until=640, parts=4, seed=0)

    def __call__(self):
        return us.loader(self.mix(), backend="torch")


def lists(batches):
    return [batch.tolist() for batch in batches]


def outcome(run):
    """The result, or the text of unisample's error or warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", us.UnisampleWarning)
        try:
            return run()
        except (us.UnisampleError, us.UnisampleWarning) as error:
            return str(error)


def mix(batch_size=2, until=10, **weights):
    sources = [
        us.Source(range(FIRST[name], FIRST[name] + 9), weight, name=name)
        for name, weight in (weights or {"web": 3, "code": 1}).items()
    ]
    return us.Mix(sources, batch_size, until=until, seed=1)


def changing_loader(plan=None, changes=True):
    plan = plan or mix()
    return us.loader(plan.dataset, plan, backend="torch", allow_changes=changes)


def changing_bare():
    import torch

    sampler = us.batch_sampler(mix(), backend="torch", allow_changes=True)
    return torch.utils.data.DataLoader(mix().dataset, batch_sampler=sampler)


def skip(steps):
    return lambda loader: loader.skip(steps)


def reweigh(loader):
    loader.set_weights({"code": 9})


def by_hand(batches, at=None, epochs=4):
    """A plain loop's batches, with `at` after those steps, and the state after each step."""
    seen, states = [], [None]
    while batches.batch_sampler.sampler.epoch < epochs:
        for batch in batches:
            seen.append(batch.tolist())
            (at or {}).get(len(seen), id)(batches)
            states.append(batches.state_dict())
    return seen, states
