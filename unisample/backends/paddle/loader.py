"""A feed as a `paddle.io.DataLoader`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import paddle

from unisample.backends.paddle.sampler import BatchSampler
from unisample.loading.collate import map_arrays
from unisample.loading.feed import Feed
from unisample.sampling.resumable import Resumable


class _Work(paddle.io.Dataset):
    def __init__(self, feed: Feed) -> None:
        self._fetch = feed.fetch

    def __getitem__(self, task: Any) -> Any:
        # Paddle's queue fails on a batch without an array.
        return [*self._fetch(task), np.zeros(1)]


class _Tasks:
    tasks: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return ([task] for task in self.tasks)


def _only(results: list[Any]) -> Any:
    return results[0]


class Loader(Resumable, paddle.io.DataLoader):
    """Runs a feed on Paddle's own workers."""

    def __init__(self, feed: Feed, **options: Any) -> None:
        self._tasks = _Tasks()
        self._inner = paddle.io.DataLoader(
            _Work(feed),
            batch_sampler=self._tasks,
            collate_fn=_only,
            num_workers=feed.num_workers,
            **options,
        )
        vars(self).update(vars(self._inner))
        self.dataset, self.collate_fn = feed.dataset, feed.collate_fn
        self.batch_sampler = None if feed.is_stream else BatchSampler(feed.sampler)
        self.core, self._feed = feed.sampler, feed

    def __iter__(self) -> Any:
        return self._feed.loop(self._workers if self.num_workers else None, self._convert)

    def _convert(self, batch: Any) -> Any:
        return map_arrays(batch, paddle.to_tensor)

    def _workers(self, tasks: Iterable[Any]) -> Iterator[Any]:
        self._tasks.tasks = tasks
        for batch, note, _ in self._inner:
            yield batch, note
