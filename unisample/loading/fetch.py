"""The work for one batch: get its samples and collate them, here or in a worker."""

from __future__ import annotations

import copy

from unisample.loading.batch_info import current_batch
from unisample.loading.collator import Collator
from unisample.loading.pickled_error import PickledError
from unisample.loading.reading import note_batch
from unisample.loading.tasks import PlanTask, Reseed, TaskReader
from unisample.sampling.iterator import NoBatch


class Outcome:
    """What comes back beside a batch. Not a tuple, which a framework's workers would look into."""

    def __init__(
        self, progress: object = None, failure: PickledError | NoBatch | None = None
    ) -> None:
        self.progress, self.failure = progress, failure


# A task's batch, or None, and what comes back beside it.
Fetched = tuple[object, Outcome | None]


class Fetch:
    """A picklable function from a task to `(batch, outcome)`; that is an `Outcome` or None.

    It returns an exception in place of raising it. In a worker process it seeds the generators.
    """

    def __init__(self, read: TaskReader, collate: Collator, reseed: Reseed, threads: bool) -> None:
        self._read, self._collator, self._reseed, self._threads = read, collate, reseed, threads

    def __call__(self, task: object, *, in_worker: bool = True) -> Fetched:
        in_process = in_worker and not self._threads
        samples = progress = None
        token = current_batch.set(None)
        try:
            samples, sources, progress = self._read(task, self._reseed if in_process else None)
            batch = None if samples is None else self._collator(samples, sources)
        except Exception as error:
            if samples is not None and type(task) is PlanTask:
                note_batch(error, task.indices)
            return None, Outcome(progress, PickledError(error) if in_process else NoBatch(error))
        finally:
            current_batch.reset(token)
        return batch, None if progress is None else Outcome(progress)

    def __copy__(self) -> Fetch:
        """One for another thread, which reads the same dataset."""
        return Fetch(copy.copy(self._read), self._collator, None, self._threads)
