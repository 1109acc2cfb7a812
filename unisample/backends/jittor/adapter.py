"""unisample's samplers and loaders as Jittor's own kinds of object."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any

import jittor as jt

from unisample import checks
from unisample.backends.jittor import mpi
from unisample.backends.jittor.generator import draw_seed
from unisample.backends.jittor.loader import DataLoader
from unisample.backends.jittor.options import Options
from unisample.backends.jittor.pipeline import make_pool
from unisample.backends.jittor.samplers import PlanBatchSampler
from unisample.backends.jittor.workers import seed_jittor
from unisample.backends.options import JittorOptions, names_of
from unisample.errors import InvalidValueError
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.loading.loader import Loader
from unisample.order import hashing
from unisample.sampling.sampler import Sampler

_OPTIONS = names_of(JittorOptions)


class PlanLoader(Loader, DataLoader):
    """What `unisample.loader` gives. Its batches are one rank's, and are never sharded again."""

    def __init__(self, feed: Feed, **options: Any) -> None:
        self.core, self._feed = feed.sampler, feed
        self._begin(
            Options(
                feed.dataset, num_workers=feed.num_workers, collate_fn=feed.collate_fn, **options
            )
        )

    def set_attrs(self, **options: Any) -> DataLoader:
        """Change options of the backend. What the batches hold is for the plan to say."""
        for name, value in options.items():
            if name in Options._fields and name not in _OPTIONS:
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't be set on a loader that follows a plan. "
                    "Make another with unisample.loader."
                )
        return super().set_attrs(**options)

    def close(self) -> None:
        self.terminate()

    def _configure(self, options: Options) -> None:
        options = options.checked()
        self._pool = make_pool(self._feed.fetch, options)
        self._owns_arrays = self._pool is not None or options.collate_fn is collate
        self.__dict__.update(options._asdict(), batch_size=None)
        if isinstance(self.core, Sampler):
            batches = PlanBatchSampler(self.core)
            self.__dict__.update(
                batch_sampler=batches, batch_size=batches.batch_size, drop_last=batches.drop_last
            )
        self._options = options

    def _epoch(self) -> Generator[Any, None, None]:
        workers = None
        if self._pool is not None:
            seed = hashing.key("workers", draw_seed(None), jt.rank)
            workers = functools.partial(self._pool.map, seed=seed)
        return self._feed.loop(workers, self._converter(is_ours=self._owns_arrays))


class JittorBackend:
    """See `Backend`."""

    options = _OPTIONS
    process_group = staticmethod(mpi.process_group)
    seed = staticmethod(seed_jittor)
    # Arrays cross from a worker without a copy, and become Vars in the training process.
    collate = staticmethod(collate)

    def batch_sampler(self, sampler: Sampler) -> PlanBatchSampler:
        return PlanBatchSampler(sampler)

    def loader(self, feed: Feed, **options: Any) -> PlanLoader:
        return PlanLoader(feed, **options)


backend = JittorBackend()
