"""Backends that each have one fault, of a kind that real adapters have had."""

import numpy as np

from unisample.backends.numpy import Loader, NumpyBackend
from unisample.loading.collate import map_arrays


class Faulty(NumpyBackend):
    def __init__(self, loader=Loader):
        self._loader = loader

    def loader(self, feed, **options):
        return self._loader(feed, **options)


class ReadsAhead(Loader):
    def __iter__(self):
        batches = super().__iter__()
        held = [batch for _, batch in zip(range(2), batches, strict=False)]
        for batch in batches:
            yield held.pop(0)
            held.append(batch)
        yield from held


class ShardsAgain(Loader):
    def __iter__(self):
        return iter(list(super().__iter__())[:: self.core.world.size])


class WrapsErrors(Loader):
    def __iter__(self):
        try:
            yield from super().__iter__()
        except Exception as error:
            raise RuntimeError(str(error)) from error


class IgnoresWorkers(Loader):
    def __iter__(self):
        return self.feed.loop()


class IgnoresSetEpoch(Loader):
    def set_epoch(self, epoch):
        pass


class ConvertsToFloat(Loader):
    def __init__(self, feed):
        super().__init__(feed, lambda batch: map_arrays(batch, np.float32))


class Unpicklable(Faulty):
    def __init__(self):
        super().__init__(lambda feed: Loader(feed))


GENERATOR = np.random.default_rng(0)


def draw():
    """The generator of a framework whose backend does not seed it."""
    return GENERATOR.random()


reads_ahead = Faulty(ReadsAhead)
shards_again = Faulty(ShardsAgain)
wraps_errors = Faulty(WrapsErrors)
ignores_workers = Faulty(IgnoresWorkers)
ignores_set_epoch = Faulty(IgnoresSetEpoch)
converts_to_float = Faulty(ConvertsToFloat)
unpicklable = Unpicklable()
does_not_seed = Faulty()
