"""The backend without a framework: plain iterables, and batches of NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from unisample import checks, torch_api
from unisample.backends.options import NumpyOptions, names_of
from unisample.backends.pooled import PooledLoader
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler as Core
from unisample.torch_api import *  # noqa: F403
from unisample.torch_api import DataLoader
from unisample.workers.job import WorkerHooks, WorkerOptions

__all__ = ["DataLoader", "Loader", "backend"]
__all__ += torch_api.__all__


class Loader(PooledLoader):
    """A loader on unisample's worker pool, for any backend.

    Args:
        feed: what `Backend.loader` is given.
        convert: turns each batch into its final form, in the training process.
        hooks: what the framework needs done in a worker process.
        **options: those of the `numpy` backend.
    """

    def __init__(
        self,
        feed: Feed,
        convert: Callable[[Any], object] | None = None,
        *,
        hooks: WorkerHooks | None = None,
        **options: object,
    ) -> None:
        for name in options:
            checks.choice("option", name, WorkerOptions._fields)
        self._convert = convert
        self._follow(feed, options, hooks or WorkerHooks())

    def __iter__(self) -> Iterator[Any]:
        return self.feed.loop(self._workers(), self._convert)


class NumpyBackend:
    """See `Backend`."""

    options = names_of(NumpyOptions)

    @staticmethod
    def process_group() -> None:
        """It has none of its own."""

    def seed(self, seed: int) -> None:
        """`numpy.random` is seeded on every backend, and there is no other generator."""

    collate = staticmethod(collate)

    def batch_sampler(self, sampler: Core) -> Core:
        return sampler

    def loader(self, feed: Feed, **options: Any) -> Loader:
        return Loader(feed, **options)


backend = NumpyBackend()
torch_api.export(globals(), torch_api.Framework(backend))
