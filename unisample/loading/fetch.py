"""The work for one batch: get its samples and collate them, here or in a worker."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from unisample.loading.failure import Failure
from unisample.loading.tasks import Reseed, TaskReader

Sources = Literal["ids", "parts"]


class Collation(NamedTuple):
    """How samples become a batch. `sources` is the loader's argument of that name."""

    collate_fn: Callable[[list[Any]], Any]
    default: Callable[[list[Any]], Any]
    sources: Sources | None
    source_count: int

    def __call__(self, samples: list[Any], sources: Sequence[int] | None) -> Any:
        if self.sources is None or sources is None:
            return self.collate_fn(samples)
        if self.sources == "ids":
            return [self.collate_fn(samples), self.default(list(sources))]
        parts: list[list[Any]] = [[] for _ in range(self.source_count)]
        for source, sample in zip(sources, samples, strict=True):
            parts[source].append(sample)
        return [self.collate_fn(part) if part else None for part in parts]


class Outcome:
    """What comes back beside a batch. Not a tuple, which a framework's workers would look into."""

    def __init__(self, progress: object = None, failure: Failure | None = None) -> None:
        self.progress, self.failure = progress, failure


class Fetch:
    """A picklable function from a task to `(batch, outcome)`; that is an `Outcome` or None.

    In a worker process it seeds the generators, and returns an exception in place of raising it.
    """

    def __init__(self, read: TaskReader, collate: Collation, reseed: Reseed, threads: bool) -> None:
        self._read, self._collation, self._reseed, self._threads = read, collate, reseed, threads

    def __call__(self, task: Any, *, in_worker: bool = True) -> tuple[Any, Outcome | None]:
        if self._threads or not in_worker:
            return self._fetch(task, None)
        try:
            return self._fetch(task, self._reseed)
        except Exception as error:
            return None, Outcome(failure=Failure(error))

    def __copy__(self) -> Fetch:
        """One for another thread, which reads the same dataset."""
        return Fetch(copy.copy(self._read), self._collation, None, self._threads)

    def _fetch(self, task: Any, reseed: Reseed) -> tuple[Any, Outcome | None]:
        samples, sources, progress = self._read(task, reseed)
        batch = None if samples is None else self._collation(samples, sources)
        return batch, None if progress is None else Outcome(progress)
