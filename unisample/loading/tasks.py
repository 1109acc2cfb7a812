"""Where a loader's tasks come from, and how each is read: one interface for plans and streams."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from unisample.loading.rows import AsArray
from unisample.loading.samples import read_samples
from unisample.order import hashing
from unisample.plans.chunk import Chunk
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps
from unisample.streams.loop import Answers
from unisample.streams.sampler import StreamSampler

# Seeds a worker's generators from a key. None leaves them alone.
Reseed = Callable[[int], None] | None
# Told a batch's indices, and whether it is this rank's last, just before it is delivered.
Watcher = Callable[[list[Any], bool], object]
# A task's samples, if it has any; their sources; and what its sampler wants to hear back.
Read = tuple[list[Any] | None, list[int] | None, object]
TaskReader = Callable[[Any, Reseed], Read]


class Tasks(Protocol):
    """A sampler, as a loader sees it. `read` pickles, and runs in the workers."""

    sampler: Any
    read: TaskReader
    is_stream: bool

    def deliver(self, answers: Answers, watchers: Sequence[Watcher]) -> Generator[Any, None, None]:
        """One loop's batches. `answers` gives each task's batch and progress, in order."""


class PlanTask(NamedTuple):
    """One batch of a plan: its indices, the key to seed from, and its sources if wanted."""

    indices: list[Any]
    key: int
    sources: list[int] | None


class PlanTasks:
    """The `Tasks` of a plan. `source_of` is a mix's, where the batches' sources are wanted."""

    is_stream = False

    def __init__(
        self, sampler: Sampler, dataset: Any, as_array: AsArray | None, source_of: Any
    ) -> None:
        self.sampler, self._source_of = sampler, source_of
        self.read: TaskReader = functools.partial(_read_indices, dataset, as_array)

    def deliver(self, answers: Answers, watchers: Sequence[Watcher]) -> Generator[Any, None, None]:
        def batches(steps: Steps) -> Generator[Any, None, None]:
            tasks, watched = itertools.tee(self._tasks(steps))
            with contextlib.closing(answers(tasks)) as results:
                for step, (batch, _) in enumerate(results, 1):
                    indices = next(watched).indices
                    for watcher in watchers:
                        watcher(indices, step == steps.count)
                    yield batch

        return self.sampler.deliver(batches)

    def _tasks(self, steps: Steps) -> Iterator[PlanTask]:
        key = steps.plan.key("workers", steps.epoch)
        # Beside reading samples the plan's speed is no matter, and smaller chunks hold less.
        batches = itertools.chain.from_iterable(map(Chunk.lists, steps.chunks(2**13)))
        for number, indices in zip(steps.numbers(), batches, strict=True):
            sources = self._source_of and self._source_of(indices).tolist()
            yield PlanTask(indices, hashing.extend(key, number), sources)


def _read_indices(dataset: Any, as_array: AsArray | None, task: PlanTask, reseed: Reseed) -> Read:
    if reseed is not None:
        reseed(task.key)
    return read_samples(dataset, task.indices, as_array), task.sources, None


class StreamTasks:
    """The `Tasks` of a `StreamMix`. It has no indices and no known last batch to tell watchers."""

    is_stream = True

    def __init__(self, sampler: StreamSampler) -> None:
        self.sampler, self._read = sampler, sampler.worker_stream
        self.read: TaskReader = _as_read if sampler.reads_once else self._read

    def deliver(self, answers: Answers, watchers: Sequence[Watcher]) -> Generator[Any, None, None]:
        if self.sampler.reads_once:  # in the loop's thread, and the workers only collate
            return self.sampler.deliver(lambda tasks: answers(self._read(t, None) for t in tasks))
        return self.sampler.deliver(answers)


def _as_read(read: Read, _reseed: Reseed) -> Read:
    return read
