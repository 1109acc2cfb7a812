"""The work for one batch: get its samples and collate them, here or in a worker."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Iterator
from time import perf_counter

from unisample.data.global_generators import can_swap
from unisample.loading.batch_info import current_batch
from unisample.loading.collator import Collator
from unisample.loading.pickled_error import PickledError
from unisample.loading.reading import note_batch
from unisample.loading.seeding import Reseed, Seeder
from unisample.loading.tasks import PlanTask, TaskReader
from unisample.sampling.iterator import NoBatch


class Outcome:
    """What comes back beside a batch. Not a tuple, which a framework's workers would look into.

    `reading`, `collating` and `handing` are the seconds that the batch has taken.
    """

    def __init__(
        self,
        progress: object,
        failure: PickledError | NoBatch | None,
        reading: float,
        collating: float,
    ) -> None:
        self.progress, self.failure = progress, failure
        self.reading, self.collating, self.handing = reading, collating, 0.0

    def __reduce__(self) -> tuple[type[Outcome], tuple[object, ...]]:
        return Outcome, (self.progress, self.failure, self.reading, self.collating)


# A task's batch, or None, and what comes back beside it.
Fetched = tuple[object, Outcome]


def add_handing(result: Fetched | NoBatch, seconds: float) -> None:
    """Count time that went into bringing a batch to the loop."""
    if not isinstance(result, NoBatch):
        result[1].handing += seconds


class Fetch:
    """A picklable function from a task to `(batch, outcome)`.

    It returns an exception in place of raising it.
    """

    def __init__(
        self, read: TaskReader, collator: Collator, seeder: Seeder | None, threads: bool
    ) -> None:
        self._read, self._collator, self._seeder, self._threads = read, collator, seeder, threads

    def __call__(self, task: object) -> Fetched:
        """In a worker. Threads share their generators, which so can't be seeded."""
        if self._threads:
            return self._fetch(task, NoBatch, None)
        return self._fetch(task, PickledError, self._seeder.seed_worker if self._seeder else None)

    def here(self, tasks: Iterable[object]) -> Iterator[Fetched]:
        """What workers would give for the tasks, made in this thread."""
        if (seeder := self._seeder) is not None:
            seeder.look_again()
        for task in tasks:
            if seeder is not None and can_swap():
                yield seeder.lend(functools.partial(self._fetch, task, NoBatch))
            else:
                yield self._fetch(task, NoBatch, None)

    def __copy__(self) -> Fetch:
        """One for another thread, which reads the same dataset."""
        return Fetch(copy.copy(self._read), self._collator, None, self._threads)

    def _fetch(
        self, task: object, carrier: type[PickledError | NoBatch], reseed: Reseed
    ) -> Fetched:
        outer = current_batch.get()
        try:
            current_batch.set(None)
            fetched = self._make(task, carrier, reseed)
            current_batch.set(outer)
        except BaseException:  # not `finally`, whose own lines may be interrupted
            current_batch.set(outer)
            raise
        return fetched

    def _make(self, task: object, carrier: type[PickledError | NoBatch], reseed: Reseed) -> Fetched:
        samples = progress = batch = failure = read = None
        began = perf_counter()
        try:
            samples, sources, progress = self._read(task, reseed)
            read = perf_counter()
            batch = None if samples is None else self._collator(samples, sources)
        except Exception as error:
            if samples is not None and type(task) is PlanTask:
                note_batch(error, task.indices)
            failure = carrier(error)
        ended = perf_counter()
        try:
            return batch, Outcome(
                progress, failure, (read or ended) - began, ended - (read or ended)
            )
        finally:
            del failure  # its traceback holds this frame
