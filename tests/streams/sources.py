"""Streams as people write them, and ways to run a mix of them."""

import itertools
import json
import os
import random
import time

import numpy as np

import unisample as us


def load(mix, rank=0, world=1, **options):
    options = {"backend": "numpy", "collate_fn": list, **options}
    if options.get("num_workers") and not options.get("threads"):
        options.setdefault("multiprocessing_context", "fork")  # many sources are local functions
    return us.loader(mix, rank=rank, world_size=world, **options)


def through_json(state):
    return json.loads(json.dumps(state))


def alone(data, batch_size=8, *, until=None, **options):
    return us.StreamMix([us.Source(data, 1, **options)], batch_size, until=until)


def epoch_in_legs(make, legs, world=1):
    """One epoch's items from all ranks. Each leg is new loaders, their workers and their steps."""
    seen, states = [], [None] * world
    for workers, steps in legs:
        for rank in range(world):
            loader = load(make(), rank, world, num_workers=workers, tail="exact")
            if states[rank] is not None:
                loader.load_state_dict(states[rank])
            loader.set_epoch(0)
            seen += itertools.chain(*itertools.islice(loader, steps))
            states[rank] = through_json(loader.state_dict())
    return seen


def buffered(items, size, below):
    """A shuffle buffer. `below(n)` draws a number under n."""
    buffer = []
    for item in items:
        buffer.append(item)
        if len(buffer) >= size:
            yield buffer.pop(below(len(buffer)))
    while buffer:
        yield buffer.pop(below(len(buffer)))


class InOrder:
    def __init__(self, items):
        self.items = list(items)

    def __iter__(self):
        yield from self.items


class Seekable:
    """A stream with a state of its own. `on_read` is called for each item that it gives."""

    def __init__(self, items, on_read=int):
        self.items, self.position, self.on_read = items, 0, on_read

    def __iter__(self):
        while self.position < len(self.items):
            self.position += 1
            self.on_read(self.position)
            yield self.items[self.position - 1]

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Parts:
    """A callable source."""

    def __init__(self, items):
        self.items = items

    def __call__(self, shard):
        return self.items[shard.number :: shard.total]


class OnRandom(InOrder):
    def __iter__(self):
        return buffered(self.items, 50, random.randrange)


class OnNumpy(InOrder):
    """A normal draw makes two numbers, and NumPy keeps the second for the next call."""

    def __iter__(self):
        return buffered(self.items, 7, lambda count: int(1e6 * abs(np.random.randn())) % count)


class InPlace(InOrder):
    def __iter__(self):
        random.shuffle(self.items)
        yield from self.items


class NestedInPlace:
    def __init__(self, items):
        self.splits = {"train": list(items)}

    def __iter__(self):
        np.random.shuffle(self.splits["train"])
        return iter(self.splits["train"])


class OnItsOwnGenerator(InOrder):
    def __init__(self, items):
        self.items, self.generator = list(items), random.Random(0)

    def __iter__(self):
        return buffered(self.items, 20, self.generator.randrange)


class Rewinding:
    def __init__(self, items):
        self.items, self.generator = list(items), np.random.default_rng(0)

    def __iter__(self):
        self.order = iter(self.generator.permutation(self.items).tolist())
        return self

    def __next__(self):
        return next(self.order)


class ByEpochInPlace:
    def __init__(self, items):
        self.items = np.array(items)

    def set_epoch(self, epoch):
        np.random.default_rng(epoch).shuffle(self.items)

    def __iter__(self):
        return iter(self.items.tolist())


class ByEpoch(InOrder):
    epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return buffered(self.items, 20, random.Random(self.epoch).randrange)


class Forgetful(Seekable):
    """Its state has its place in the input, and not what its buffer holds."""

    def __iter__(self):
        return buffered(super().__iter__(), 20, random.Random(0).randrange)


class ShuffledThenCut(Parts):
    def __call__(self, shard):
        return itertools.islice(OnRandom(self.items), shard.number, None, shard.total)


class CutThenShuffled(Parts):
    def __call__(self, shard):
        return OnNumpy(super().__call__(shard))


class FilesShuffledInside(Parts):
    def __call__(self, shard):
        files = [self.items[first::5] for first in range(5)]
        return shard.split(files, OnRandom)


class ByProcess(InOrder):
    def __iter__(self):
        return buffered(self.items, 50, random.Random(os.getpid()).randrange)


class ByClock(InOrder):
    def __iter__(self):
        return buffered(self.items, 50, random.Random(time.time_ns()).randrange)


class Piece:
    def __init__(self, number):
        self.items, self.generator = range(4 * number, 4 * number + 4), random.Random(number)

    def __iter__(self):
        return iter(self.generator.sample(self.items, 4))


class Pieces:
    def __init__(self, count, container=list, piece=Piece):
        self.pieces = container(map(piece, range(count)))

    def __iter__(self):
        return itertools.chain.from_iterable(self.pieces)
