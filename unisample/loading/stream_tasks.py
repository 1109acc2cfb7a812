"""The tasks of a loader over a mix of streams, and how each is read."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from unisample.loading.batch_info import BatchInfo, current_batch
from unisample.loading.skipping import Skipped
from unisample.loading.tasks import Read, Reseed, TaskReader, Watcher
from unisample.sampling.iterator import Failed
from unisample.streams.loop import Answers
from unisample.streams.sampler import StreamSampler
from unisample.streams.worker_stream import StreamTask, WorkerStream

_Step = tuple[Read, BatchInfo]
# A task that only takes a thread's turn.
_IDLE: _Step = ((None, None, None), BatchInfo(0, 0))


class StreamTasks:
    """The `Tasks` of a `StreamMix`. Its last batch is known only with an int `until`."""

    is_stream = True

    def __init__(self, sampler: StreamSampler, num_workers: int) -> None:
        self.sampler, self.skipped = sampler, Skipped(0, 0)
        self._stream, self._burst = sampler.worker_stream, 4 * num_workers
        self.read: TaskReader = _as_read if sampler.reads_once else _ReadStream(self._stream)

    def deliver(self, answers: Answers, watchers: Sequence[Watcher]) -> Generator[Any, None, None]:
        counts: list[int] = []

        def heard(tasks: Iterable[Any]) -> Generator[Any, None, None]:
            asked = self._read_here(tasks, answers) if self.sampler.reads_once else answers(tasks)
            with contextlib.closing(asked) as results:
                for batch, progress in results:
                    counts[:] = progress.counts if progress else ()
                    yield batch, progress

        with contextlib.closing(self.sampler.deliver(heard)) as batches:
            for batch in batches:
                for watcher in watchers if type(batch) is not Failed else ():
                    watcher(counts, self.sampler.has_length and not self.sampler.remaining())
                yield batch

    def _read_here(self, tasks: Iterable[Any], answers: Answers) -> Generator[Any, None, None]:
        """The answers of threads that only collate what the loop's thread has read.

        A source has the global generators while it is read, and a `collate_fn` may draw from them
        too. So several steps are read at once, and only while no thread has work.
        """
        unanswered, pending = 0, iter(tasks)

        def steps() -> Iterator[_Step]:
            nonlocal unanswered
            while True:
                burst: list[_Step] = []
                try:
                    for task in itertools.islice(pending, self._burst):
                        burst.append(_read_step(self._stream, task, None))
                except Exception:
                    yield from burst
                    raise
                unanswered = len(burst)
                yield from burst
                while unanswered:
                    yield _IDLE

        with contextlib.closing(answers(steps())) as results:
            for batch, progress in results:
                if progress is not None or type(batch) is Failed:
                    unanswered -= 1
                    yield batch, progress


class _ReadStream:
    def __init__(self, stream: WorkerStream) -> None:
        self._stream = stream

    def __call__(self, task: StreamTask, reseed: Reseed) -> Read:
        return _as_read(_read_step(self._stream, task, reseed), None)

    def __copy__(self) -> _ReadStream:
        """For another thread, which has a place of its own."""
        return _ReadStream(copy.copy(self._stream))


def _read_step(stream: WorkerStream, task: StreamTask, reseed: Reseed) -> _Step:
    batch, progress = stream.answer(task, reseed)
    sources = batch and [number for number, part in enumerate(batch.parts) for _ in part]
    return (batch, sources, progress), BatchInfo(task.epoch, progress.key if progress else 0)


def _as_read(step: _Step, _reseed: Reseed) -> Read:
    # Only for the collate_fn: a source is read across batches, and again to resume.
    current_batch.set(step[1])
    return step[0]
