"""Where a loader's tasks come from, and how each is read: one interface for plans and streams."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from unisample.data.left_out import Excluded
from unisample.data.packed import may_have_empty_rows
from unisample.data.views import packing_of, sizes
from unisample.errors import InvalidValueError
from unisample.loading.batch_info import BatchInfo, batch_key, current_batch
from unisample.loading.collator import Gathered
from unisample.loading.gathering import Gatherer, is_in_memory
from unisample.loading.meter import Meter, SourceOf
from unisample.loading.reading import Clock, SampleReader
from unisample.loading.seeding import Reseed
from unisample.loading.skipping import Failure, Skipped, SkippingReader, Substitutes
from unisample.loading.stats import TO_GATHER
from unisample.order import hashing
from unisample.plans.batches import Batches
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.plan import Plan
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
# A task's samples, if it has any; their sources; and what its `Tasks` want to hear back.
TaskSamples = tuple[list[object] | Gathered | None, list[int] | None, object]
# Reads its own kind of task, and sets `current_batch`.
TaskReader = Callable[[Any, Reseed], TaskSamples]


class Tasks(Protocol):
    """A sampler, as a loader sees it. `read` pickles, and runs in the workers.

    Attributes:
        source_names: each source of a mix by its name, or else its number.
        source_of: tells those by a sample's index.
        keeps_turns: whether it matters which worker gets a task.
        instead_of_workers: what would make reading quicker, where more of those would not.
    """

    read: TaskReader
    is_stream: bool
    skipped: Skipped
    source_names: Sequence[str | int]
    source_of: SourceOf | None
    keeps_turns: bool
    instead_of_workers: str | None

    @property
    def sampler(self) -> BaseSampler:
        """What keeps the epoch and the position."""

    def deliver(
        self, answers: Answers, watchers: Sequence[Watcher], meter: Meter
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
    """The `Tasks` of a plan. `tells_sources` says whether each batch's sources are wanted."""

    is_stream = False

    def __init__(
        self,
        sampler: Sampler,
        reader: SampleReader,
        gatherer: Gatherer | None,
        max_errors: int,
        *,
        excluded: Excluded | None,
        tells_sources: bool,
    ) -> None:
        self.sampler, self._max_errors, self._tells_sources = sampler, max_errors, tells_sources
        self._dataset, self._sizes = reader.dataset, sizes(reader.dataset)
        self._reads_singly, plan = not reader.in_bulk, sampler.plan
        self.source_names = names_of(plan.sources if isinstance(plan, Mix) else ())
        self.source_of: SourceOf | None = plan.source_of if isinstance(plan, Mix) else None
        self.keeps_turns = _has_blocks(plan)  # each worker has its own blocks open
        is_missed = (
            gatherer is None
            and not tells_sources
            and is_in_memory(reader.dataset)
            and not packing_of(reader.dataset)
        )
        self.instead_of_workers = TO_GATHER if is_missed else None
        self.skipped = Skipped(max_errors, 0)
        substitutes = Substitutes(None if sampler.tail == "exact" else plan, excluded)
        skips = max_errors or may_have_empty_rows(reader.dataset)
        skipping = SkippingReader(reader, substitutes, forgives=max_errors > 0) if skips else None
        self.read: TaskReader = _ReadBatch(
            substitutes if excluded else None, gatherer, skipping or reader
        )

    def deliver(
        self, answers: Answers, watchers: Sequence[Watcher], meter: Meter
    ) -> Generator[object, None, None]:
        def batches(route: Route) -> Generator[object, None, None]:
            self._check_sizes()
            skipped, first = self.skipped, route.steps
            if skipped.epoch != first.epoch or not first.position_after(0):
                skipped = self.skipped = Skipped(self._max_errors, first.epoch)
            sent: collections.deque[tuple[Steps, list[Key]]] = collections.deque()
            with contextlib.closing(answers(self._following(route, sent.append))) as results:
                for batch, progress in results:
                    (steps, keys), self.skipped = sent.popleft(), skipped
                    others, failures, clock = progress or (None, (), None)
                    keys = keys if others is None else others
                    meter.add_samples(keys, clock, self._reads_singly)
                    if steps is not route.steps:
                        continue  # it was prefetched before a skip or a change
                    too_many = attempt(skipped.admit, failures) if failures else None
                    batch = too_many or (NoBatch() if others == [] else batch)
                    if type(batch) is not NoBatch:
                        meter.keys = keys
                        for watcher in watchers:
                            watcher(keys, route.taken + 1 == steps.count)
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
        done, source_of = 0, self.source_of if self._tells_sources else None
        for chunk in steps.chunks(2**13):
            numbers = steps.numbers(done, len(chunk.lengths)).tolist()
            done += len(numbers)
            for number, indices in zip(numbers, chunk.lists(), strict=True):
                sources = None if source_of is None else source_of(indices).tolist()
                yield PlanTask(indices, epoch, hashing.extend(key, number), in_order, sources)

    def _check_sizes(self) -> None:
        for old, new in zip(self._sizes, sizes(self._dataset), strict=False):
            if old != new:
                raise InvalidValueError(
                    f"The dataset, or one inside it, has gone from {old} to {new} samples, and the "
                    "plan is for the old ones. Make a new plan and loader, and pass the epoch on "
                    "with set_epoch."
                )


def names_of(sources: Sequence[Source]) -> Sequence[str | int]:
    """For `Tasks.source_names`."""
    return [source.name or number for number, source in enumerate(sources)]


def _has_blocks(plan: Plan) -> bool:
    inner = [source.plan for source in plan.course.sources] if isinstance(plan, Mix) else []
    return any(plan._block_orders()) or any(each and _has_blocks(each) for each in inner)


class _ReadBatch:
    """The `TaskReader` of a plan.

    Its progress is the batch's keys if they are not the task's, its `Failure`s and its `Clock`.
    """

    def __init__(
        self,
        substitutes: Substitutes | None,
        gatherer: Gatherer | None,
        reader: SampleReader | SkippingReader,
    ) -> None:
        self._substitutes, self._gatherer, self._reader = substitutes, gatherer, reader

    def __call__(self, task: PlanTask, reseed: Reseed) -> TaskSamples:
        keys, sources = task.indices, task.sources
        samples: list[object] | Gathered | None = None
        failures: Sequence[Failure] = ()
        clock: Clock = None
        if self._substitutes is not None:
            keys = self._substitutes.for_excluded(keys, task.epoch)
        if self._gatherer is not None and (batch := self._gatherer(keys)) is not None:
            samples = Gathered(batch)  # nothing is seeded for it, since nothing can draw
        elif keys or not task.indices:
            _begin(task, reseed)
            if isinstance(self._reader, SkippingReader):
                samples, keys, failures, clock = self._reader(keys, task.epoch)
            else:
                samples, clock = self._reader(keys)
        if keys is task.indices:
            return samples, sources, (None, failures, clock)
        if sources and len(keys) < len(sources):  # a substitute is of the same source
            sources = list(map(dict(zip(task.indices, sources, strict=True)).__getitem__, keys))
        return samples if keys else None, sources, (keys, failures, clock)


def _begin(task: PlanTask, reseed: Reseed) -> None:
    info = BatchInfo(task.epoch, task.key, () if task.in_order else task.indices)
    current_batch.set(info)
    if reseed is not None:
        reseed(batch_key(info))
