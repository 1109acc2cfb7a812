"""The work for one batch: get its samples and collate them, here or in a worker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from unisample.loading.collate import collate
from unisample.loading.failure import Failure
from unisample.loading.samples import read_samples
from unisample.loading.seeding import seed_generators
from unisample.loading.worker_info import hide_worker_info
from unisample.streams.worker_stream import StreamTask, WorkerStream

Sources = Literal["ids", "parts"]


class Task(NamedTuple):
    """One batch of a plan: its indices, the key to seed from, and its sources if wanted."""

    indices: list[Any]
    key: int
    sources: list[int] | None


class Collation(NamedTuple):
    """How samples become a batch. `sources` is the loader's argument of that name."""

    collate_fn: Callable[[list[Any]], Any]
    default: Callable[[list[Any]], Any]
    sources: Sources | None
    source_count: int

    def is_plain(self) -> bool:
        """Whether all of a batch's samples go to unisample's own `collate`, together."""
        return self.collate_fn is collate and self.sources != "parts"

    def __call__(self, samples: list[Any], sources: Sequence[int] | None) -> Any:
        if self.sources is None or sources is None:
            return self.collate_fn(samples)
        if self.sources == "ids":
            return [self.collate_fn(samples), self.default(list(sources))]
        parts: list[list[Any]] = [[] for _ in range(self.source_count)]
        for source, sample in zip(sources, samples, strict=True):
            parts[source].append(sample)
        return [self.collate_fn(part) if part else None for part in parts]


class Note:
    """What comes back beside a batch. Frameworks pass on an object that they can't look into."""

    def __init__(self, content: Any) -> None:
        self.content = content


class Fetch:
    """A picklable function from a task to `(batch, note)`, where `note` is a `Note` or None.

    In a worker it seeds the generators, and returns an exception in place of raising it.
    """

    def __init__(
        self, data: Any, collation: Collation, seed_framework: Callable[[int], None] | None
    ) -> None:
        self._data, self._collation = data, collation
        self._reseed: Callable[[int], None] | None = None
        if seed_framework is not None:
            self._reseed = functools.partial(seed_generators, seed_framework=seed_framework)

    def __call__(
        self, task: Task | StreamTask, *, in_worker: bool = True
    ) -> tuple[Any, Note | None]:
        if not in_worker:
            return self._fetch(task, None)
        if isinstance(task, StreamTask):
            hide_worker_info()
        try:
            return self._fetch(task, self._reseed)
        except Exception as error:
            return None, Note(Failure(error))

    def _fetch(
        self, task: Task | StreamTask, reseed: Callable[[int], None] | None
    ) -> tuple[Any, Note | None]:
        if isinstance(task, Task):
            if reseed is not None:
                reseed(task.key)
            collation = self._collation
            samples = read_samples(self._data, task.indices, collation.is_plain())
            return collation(samples, task.sources), None
        lanes: WorkerStream = self._data
        batch, progress = lanes.answer(task, reseed)
        if batch is None:
            return None, Note(progress)
        sources = [source for source, part in enumerate(batch.parts) for _ in part]
        return self._collation(batch, sources), Note(progress)
