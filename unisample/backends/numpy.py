"""The backend without a framework: plain iterables, and batches of NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from unisample.backends.options import NumpyOptions, names_of
from unisample.loading import loader
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler


class Loader(loader.Loader):
    """A loader on unisample's own worker pool. `convert` turns each batch into its final form."""

    def __init__(
        self, feed: Feed, convert: Callable[[Any], Any] | None = None, **options: Any
    ) -> None:
        self.core, self.dataset, self.num_workers = feed.sampler, feed.dataset, feed.num_workers
        self._feed, self._convert = feed, convert
        self._pool = None
        if feed.num_workers:
            from unisample.loading.pool import WorkerPool  # multiprocessing is slow to import

            self._pool = WorkerPool(feed.fetch, feed.num_workers, dataset=feed.dataset, **options)

    def __iter__(self) -> Iterator[Any]:
        return self._feed.loop(None if self._pool is None else self._pool.map, self._convert)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


class NumpyBackend:
    """See `Backend`."""

    options = names_of(NumpyOptions)

    def process_group(self) -> None:
        """There is none; the rank comes from the launcher."""

    def seed(self, seed: int) -> None:
        """`numpy.random` is seeded on every backend, and there is no other generator."""

    collate = staticmethod(collate)

    def batch_sampler(self, sampler: Sampler) -> Sampler:
        return sampler

    def loader(self, feed: Feed, **options: Any) -> Loader:
        return Loader(feed, **options)


backend = NumpyBackend()
