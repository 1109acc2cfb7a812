"""A feed as a `torch.utils.data.DataLoader`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from unisample.backends.torch.sampler import BatchSampler
from unisample.loading.feed import Feed
from unisample.sampling.resumable import Resumable


class _Work(torch.utils.data.Dataset[Any]):
    def __init__(self, feed: Feed) -> None:
        self._fetch = feed.fetch

    def __getitem__(self, task: Any) -> Any:
        return self._fetch(task)


class _Tasks:
    tasks: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tasks)


def _as_it_is(result: Any) -> Any:
    return result


class Loader(Resumable, torch.utils.data.DataLoader[Any]):
    """Runs a feed on torch's own workers."""

    def __init__(self, feed: Feed, **options: Any) -> None:
        sampler = None if feed.is_stream else BatchSampler(feed.sampler)
        super().__init__(
            feed.dataset,
            batch_sampler=sampler,
            num_workers=feed.num_workers,
            collate_fn=feed.collate_fn,
            **options,
        )
        self.core, self._feed, self._tasks = feed.sampler, feed, _Tasks()
        self._inner = torch.utils.data.DataLoader(
            _Work(feed),
            batch_size=None,
            sampler=self._tasks,
            num_workers=feed.num_workers,
            collate_fn=_as_it_is,
            generator=torch.Generator(),
            **options,
        )

    def __iter__(self) -> Any:
        return self._feed.loop(self._workers if self.num_workers else None)

    def _workers(self, tasks: Iterable[Any]) -> Iterator[Any]:
        self._tasks.tasks = tasks
        yield from self._inner
