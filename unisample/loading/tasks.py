"""Where a loader's tasks come from, and how each is read: one interface for plans and streams."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from unisample.checks import Ints
from unisample.data.views import sizes
from unisample.errors import InvalidValueError
from unisample.loading.batch_info import BatchInfo, batch_key, current_batch
from unisample.loading.reading import SampleReader
from unisample.loading.seeding import Reseed
from unisample.loading.skipping import Skipped, SkippingReader, without_left_out
from unisample.order import hashing
from unisample.plans.batches import Batches
from unisample.protocols import Key
from unisample.sampling.base import BaseSampler
from unisample.sampling.iterator import NoBatch, attempt
from unisample.sampling.route import Route
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps
from unisample.streams.loop import Answers

# Told a batch's indices, and whether it is this rank's last, just before it is delivered. For a
# stream it is told how many samples each source gave.
Watcher = Callable[[list[Any], bool], object]
# A task's samples, if it has any; their sources; and what its sampler wants to hear back.
TaskSamples = tuple[list[object] | None, list[int] | None, object]
# A mix's `source_of`.
SourceOf = Callable[[Any], Ints]
# Reads its own kind of task, and sets `current_batch`.
TaskReader = Callable[[Any, Reseed], TaskSamples]


class Tasks(Protocol):
    """A sampler, as a loader sees it. `read` pickles, and runs in the workers."""

    read: TaskReader
    is_stream: bool
    skipped: Skipped

    @property
    def sampler(self) -> BaseSampler:
        """What keeps the epoch and the position."""

    def deliver(
        self, answers: Answers, watchers: Sequence[Watcher]
    ) -> Generator[object, None, None]:
        """One loop's batches. `answers` gives each task's batch and progress, in order."""


class PlanTask(NamedTuple):
    """One batch of a plan. `key` stands for its place in the run; `sources` is None if unwanted."""

    indices: list[Key]
    epoch: int
    key: int
    in_order: bool
    sources: list[int] | None


class PlanTasks:
    """The `Tasks` of a plan. `source_of` is a mix's, where the batches' sources are wanted."""

    is_stream = False

    def __init__(
        self, sampler: Sampler, reader: SampleReader, source_of: SourceOf | None, max_errors: int
    ) -> None:
        self.sampler, self._source_of, self._max_errors = sampler, source_of, max_errors
        self._dataset, self._sizes = reader.dataset, sizes(reader.dataset)
        self.skipped = Skipped(max_errors, 0)
        self.read: TaskReader = functools.partial(_read_indices, reader)
        if max_errors:
            skipping = SkippingReader(reader, None if sampler.tail == "exact" else sampler.plan)
            self.read = functools.partial(_read_skipping, skipping)

    def deliver(
        self, answers: Answers, watchers: Sequence[Watcher]
    ) -> Generator[object, None, None]:
        def batches(route: Route) -> Generator[object, None, None]:
            self._check_sizes()
            skipped, first = self.skipped, route.steps
            if skipped.epoch != first.epoch or not first.position_after(0):
                skipped = self.skipped = Skipped(self._max_errors, first.epoch)
            sent: collections.deque[tuple[Steps, list[Key]]] = collections.deque()
            with contextlib.closing(answers(self._following(route, sent.append))) as results:
                for batch, failures in results:
                    (steps, indices), self.skipped = sent.popleft(), skipped
                    if steps is not route.steps:
                        continue  # it was prefetched before a skip or a change
                    if failures:
                        indices = without_left_out(failures, indices, indices)
                        too_many = attempt(skipped.admit, failures)
                        batch = too_many or (batch if indices else NoBatch())
                    for watcher in watchers if type(batch) is not NoBatch else ():
                        watcher(indices, route.taken + 1 == steps.count)
                    yield batch

        return self.sampler.deliver_route(batches)

    def _following(
        self, route: Route, note: Callable[[tuple[Steps, list[Key]]], None]
    ) -> Iterator[PlanTask]:
        """The tasks of a route through all its turns, so that the workers can stay."""
        steps = None
        while steps is not route.steps:
            steps = route.steps
            for task in route.until_turn(self._tasks):
                note((steps, task.indices))
                yield task

    def _tasks(self, steps: Steps) -> Iterator[PlanTask]:
        plan, epoch = steps.plan, steps.epoch
        # In the dataset's own order a batch's place says all that its indices do.
        in_order = type(plan) is Batches and not plan.shuffle and plan.indices is None
        key = plan.key("workers", epoch) if in_order else plan.key("workers", epoch, plan.size)
        # Beside reading samples the plan's speed is no matter, and smaller chunks hold less.
        done = 0
        for chunk in steps.chunks(2**13):
            numbers = steps.numbers(done, len(chunk.lengths)).tolist()
            done += len(numbers)
            for number, indices in zip(numbers, chunk.lists(), strict=True):
                sources = None if self._source_of is None else self._source_of(indices).tolist()
                yield PlanTask(indices, epoch, hashing.extend(key, number), in_order, sources)

    def _check_sizes(self) -> None:
        for old, new in zip(self._sizes, sizes(self._dataset), strict=False):
            if old != new:
                raise InvalidValueError(
                    f"The dataset, or one inside it, has gone from {old} to {new} samples, and the "
                    "plan is for the old ones. Make a new plan and loader, and pass the epoch on "
                    "with set_epoch."
                )


def _read_indices(reader: SampleReader, task: PlanTask, reseed: Reseed) -> TaskSamples:
    _begin(task, reseed)
    return reader(task.indices), task.sources, None


def _read_skipping(reader: SkippingReader, task: PlanTask, reseed: Reseed) -> TaskSamples:
    _begin(task, reseed)
    samples, failures = reader(task.indices, task.epoch)
    if not failures:
        return samples, task.sources, None
    is_empty = not without_left_out(failures, task.indices, task.indices)
    sources = task.sources and without_left_out(failures, task.indices, task.sources)
    return None if is_empty else samples, sources, failures


def _begin(task: PlanTask, reseed: Reseed) -> None:
    info = BatchInfo(task.epoch, task.key, () if task.in_order else task.indices)
    current_batch.set(info)
    if reseed is not None:
        reseed(batch_key(info))
