"""The tasks of a loader over a mix of streams, and how each is read."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence

from unisample.loading.batch_info import BatchInfo, batch_key, current_batch
from unisample.loading.meter import Meter, SourceOf
from unisample.loading.seeding import Reseed
from unisample.loading.skipping import Skipped
from unisample.loading.stats import TO_SPLIT
from unisample.loading.tasks import TaskReader, TaskSamples, Watcher, names_of
from unisample.plans.mixing.source import Source
from unisample.sampling.iterator import NoBatch
from unisample.streams.loop import Answers
from unisample.streams.sampler import StreamSampler
from unisample.streams.worker import Progress, StreamTask, StreamWorker

# A batch, or a `NoBatch` in its place, and what came back beside it.
_Answer = tuple[object, Progress | None]
# A step that has been read, and waits to be collated.
_Step = tuple[TaskSamples, BatchInfo]
# A step that only takes a thread's turn.
_IDLE: _Step = ((None, None, None), BatchInfo(0, 0))
# How many steps the loop's thread reads at once for each thread that collates.
_STEPS_A_THREAD = 4


class StreamTasks:
    """The `Tasks` of a `StreamMix`. Its last batch is known only with an int `until`."""

    is_stream = keeps_turns = True
    source_of: SourceOf | None = None

    def __init__(
        self, sampler: StreamSampler, sources: Sequence[Source], num_workers: int, *, draws: bool
    ) -> None:
        """`draws` says whether the `collate_fn` is the caller's, and so may draw."""
        self.sampler, self.skipped = sampler, Skipped(0, 0)
        self.source_names = names_of(sources)
        self.instead_of_workers = TO_SPLIT if sampler.has_one_state else None
        self._steps_at_once = _STEPS_A_THREAD * num_workers
        # In the training process, all that could be seeded for a step is each pass's own anyway.
        reading = _ReadStep(sampler.worker, seeds_reading=num_workers > 0, seeds_collating=draws)
        self.read: TaskReader = _hand_over if sampler.reads_once else reading

    def deliver(
        self, answers: Answers, watchers: Sequence[Watcher], meter: Meter
    ) -> Generator[object, None, None]:
        sampler = self.sampler
        counts: list[int] = []

        def answers_noting_counts(tasks: Iterable[StreamTask]) -> Generator[_Answer, None, None]:
            asked = self._read_here(tasks, answers) if sampler.reads_once else answers(tasks)
            with contextlib.closing(asked) as results:
                for batch, progress in results:
                    counts[:] = progress.counts if progress else ()
                    if progress and progress.counts:
                        meter.add_sources(progress.counts, progress.seconds)
                        meter.reading += sum(progress.seconds) if sampler.reads_once else 0
                    yield batch, progress

        with contextlib.closing(sampler.deliver(answers_noting_counts)) as batches:
            for batch in batches:
                if type(batch) is not NoBatch:
                    for watcher in watchers:
                        watcher(counts, sampler.has_length and not sampler.remaining())
                yield batch

    def _read_here(
        self, tasks: Iterable[StreamTask], answers: Answers
    ) -> Generator[_Answer, None, None]:
        """The answers of threads that only collate what the loop's thread has read.

        A source has the global generators while it is read, and a `collate_fn` may draw from them
        too. So several steps are read at once, and only while no thread has work.
        """
        unanswered, pending = 0, iter(tasks)

        def steps() -> Iterator[_Step]:
            nonlocal unanswered
            while True:
                read: list[_Step] = []
                try:
                    for task in itertools.islice(pending, self._steps_at_once):
                        read.append(_read_step(self.sampler.worker, task, None))
                except Exception:
                    yield from read
                    raise
                unanswered = len(read)
                yield from read
                while unanswered:
                    yield _IDLE

        with contextlib.closing(answers(steps())) as results:
            for batch, progress in results:
                if progress is not None or type(batch) is NoBatch:
                    unanswered -= 1
                    yield batch, progress


class _ReadStep:
    """The `TaskReader` of workers that read for themselves."""

    def __init__(self, worker: StreamWorker, *, seeds_reading: bool, seeds_collating: bool) -> None:
        self._worker, self._seeds_reading, self._seeds_collating = (
            worker,
            seeds_reading,
            seeds_collating,
        )

    def __call__(self, task: StreamTask, reseed: Reseed) -> TaskSamples:
        step = _read_step(self._worker, task, reseed if self._seeds_reading else None)
        if reseed is not None and self._seeds_collating and step[0][0]:
            reseed(batch_key(step[1]))
        return _hand_over(step, None)

    def __copy__(self) -> _ReadStep:
        """For another thread, which has a place of its own."""
        return _ReadStep(copy.copy(self._worker), seeds_reading=False, seeds_collating=False)


def _read_step(worker: StreamWorker, task: StreamTask, reseed: Reseed) -> _Step:
    batch, progress = worker.answer(task, reseed)
    counts = progress.counts if progress else ()
    sources = batch and [*itertools.chain(*map(itertools.repeat, itertools.count(), counts))]
    return (batch, sources, progress), BatchInfo(task.epoch, progress.key if progress else 0)


def _hand_over(step: _Step, _reseed: Reseed) -> TaskSamples:
    read, info = step
    # Only the collate_fn gets a `batch_info`: a source is read across batches, and again to resume.
    current_batch.set(info)
    return read
