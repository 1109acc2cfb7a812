"""The work for one batch: get its samples and collate them, here or in a worker."""

from __future__ import annotations

import copy
from typing import Any

from unisample.loading.batch_info import current_batch
from unisample.loading.collation import Collation
from unisample.loading.failure import Failure
from unisample.loading.samples import note_batch
from unisample.loading.tasks import PlanTask, Reseed, TaskReader
from unisample.sampling.iterator import Failed


class Outcome:
    """What comes back beside a batch. Not a tuple, which a framework's workers would look into."""

    def __init__(self, progress: object = None, failure: Failure | Failed | None = None) -> None:
        self.progress, self.failure = progress, failure


class Fetch:
    """A picklable function from a task to `(batch, outcome)`; that is an `Outcome` or None.

    It returns an exception in place of raising it. In a worker process it seeds the generators.
    """

    def __init__(self, read: TaskReader, collate: Collation, reseed: Reseed, threads: bool) -> None:
        self._read, self._collation, self._reseed, self._threads = read, collate, reseed, threads

    def __call__(self, task: Any, *, in_worker: bool = True) -> tuple[Any, Outcome | None]:
        in_process = in_worker and not self._threads
        samples = progress = None
        token = current_batch.set(None)
        try:
            samples, sources, progress = self._read(task, self._reseed if in_process else None)
            batch = None if samples is None else self._collation(samples, sources)
        except Exception as error:
            if samples is not None and type(task) is PlanTask:
                note_batch(error, task.indices)
            return None, Outcome(progress, Failure(error) if in_process else Failed(error))
        finally:
            current_batch.reset(token)
        return batch, None if progress is None else Outcome(progress)

    def __copy__(self) -> Fetch:
        """One for another thread, which reads the same dataset."""
        return Fetch(copy.copy(self._read), self._collation, None, self._threads)
