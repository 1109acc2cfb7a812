"""The batches that one worker of one rank makes of a mix of streams.

Plain iterables can't be split, so every worker reads all of them and keeps its own batches: those
that `Mix` would give it. Once a source is a callable, the mix is sharded: a worker mixes its own
part of each source.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.errors import InvalidValueError, WorkerError
from unisample.order import hashing
from unisample.order.permutation import rotated_offsets
from unisample.plans.batches import Batches
from unisample.plans.mixing.spec import MixSpec
from unisample.sampling.steps import WHICH_TAIL, Steps, Tail, share_last_step
from unisample.streams.mixer import Draw, EpochSize, Mixer
from unisample.streams.reader import Part, SourceReader
from unisample.streams.state import Edition, MixState, SourceState
from unisample.streams.stream import Stream
from unisample.streams.trace import PassId, Report
from unisample.world import ALONE, World

# Loops that a worker can keep apart: one for training, and peeks from inside it.
_MOST_LOOPS = 8


class StreamBatch(list[Any]):
    """A batch's samples, with the sources standing in order.

    Attributes:
        parts: one list of samples for each source, empty where the source gave nothing.
    """

    def __init__(self, parts: Iterable[list[Any]]) -> None:
        self.parts = list(parts)
        super().__init__(sample for part in self.parts for sample in part)


class Setup(NamedTuple):
    """All that workers need to know of a `StreamMix`."""

    spec: MixSpec
    streams: Sequence[Stream]
    batch_size: int
    drop_last: bool
    seed: int
    rotate: bool = False

    @property
    def sharded(self) -> bool:
        """Whether each worker reads only its own part."""
        return any(stream.is_factory for stream in self.streams)

    def steps(self, world: World, tail: Tail) -> Steps | None:
        """A rank's steps, where an int `until` makes them known beforehand."""
        if not isinstance(self.spec.until, int):
            return None
        plan = Batches(self.spec.until, self.batch_size, drop_last=self.drop_last)
        return Steps(plan, world, tail, 0)


def check_last_step(samples: int, world: World) -> None:
    """Refuse a last step that has nothing for some ranks, where no `tail` asks for that."""
    if 0 < samples < world.size:
        raise InvalidValueError(
            f"The last step of this StreamMix has {samples} sample(s) for {world.size} ranks, so "
            f"they take unequal steps, and in training would hang. {WHICH_TAIL}"
        )


class WorkerStart(NamedTuple):
    """Where a worker begins a loop.

    Attributes:
        epoch_start: the state that its epoch began after.
        state: the state to go on from.
        follows_a_loop: whether an earlier loop has led there, and not a loaded state.
        tries_sources: whether to read the iterables' first items twice, to compare them.
    """

    epoch_start: MixState | None
    state: MixState | None
    follows_a_loop: bool
    tries_sources: bool


class StreamTask(NamedTuple):
    """Asks a worker for its next batch.

    Attributes:
        loop: the loop's number.
        worker: the worker's number; None only takes the turn of a worker that is not yet due.
        start: in a worker's first task of a loop, where to begin.
        editions: each source's rules for a pass that begins now, unless they are the current ones.
        checks_last_step: whether to refuse a last step that leaves a rank out.
    """

    loop: int
    epoch: int
    world: World
    checks_last_step: bool
    worker: int | None = None
    start: WorkerStart | None = None
    editions: tuple[Edition, ...] = ()


class Progress(NamedTuple):
    """What comes back beside a batch.

    Attributes:
        state: the worker's, after the task.
        has_ended: whether there was no batch, since the worker's epoch is over.
        is_idle: whether no other rank had one either.
        key: stands for the batch's place in the run.
        counts: the batch's samples of each source.
        seconds: how long each source was read for.
    """

    state: MixState
    reports: tuple[Report, ...]
    has_ended: bool = False
    is_idle: bool = False
    key: int = 0
    counts: tuple[int, ...] = ()
    seconds: tuple[float, ...] = ()


def first_worker(steps: Steps | None, workers: int, epoch: int) -> int:
    """Turns carry on from epoch to epoch, or short epochs would never reach the last worker."""
    return 0 if steps is None else epoch * steps.count % workers


def _worker_samples(steps: Steps, worker: int, workers: int, epoch: int) -> int:
    """A worker's samples in an epoch of a sharded mix."""
    own = range((worker - first_worker(steps, workers, epoch)) % workers, steps.count, workers)
    width = steps.plan.batch_size or 1
    short_by = steps.count * width - steps.samples() if steps.count - 1 in own else 0
    return len(own) * width - short_by


class StreamWorker:
    """Answers the tasks of one of `count` workers. A copy or a pickle of it has read nothing."""

    def __init__(self, setup: Setup, tail: Tail, count: int) -> None:
        self._setup, self._tail, self._count = setup, tail, count
        self._is_sharded = setup.sharded
        # Under `drop_last` the last step is dealt in whole batches.
        self._piece = setup.batch_size if setup.drop_last else 1
        self._mixer: Mixer | None = None
        self._mixer_is_for: tuple[World, Part] | None = None
        self._loops: dict[int, WorkerStart] = {}
        self._reports: list[Report] = []
        # The first samples of the epoch that `_head_is_of` names, which may top up its last step.
        self._head: list[Draw] = []
        self._head_is_of: object = None

    def __reduce__(self) -> tuple[type[StreamWorker], tuple[Setup, Tail, int]]:
        return StreamWorker, (self._setup, self._tail, self._count)

    def answer(
        self, task: StreamTask, reseed: Callable[[int], None] | None = None
    ) -> tuple[StreamBatch | None, Progress | None]:
        """The worker's next batch. `reseed` is given a key before each step is read."""
        if (worker := task.worker) is None:
            return None, None
        if (place := self._loops.pop(task.loop, task.start)) is None:
            raise WorkerError(
                "This loop over a StreamMix lost its place to a later loop on the same workers. "
                "Finish one loop before the next, or make a second loader."
            )
        setup = self._setup
        mixer = self._mixer_at(task, worker, place)
        # A step of a sharded mix is one batch. Otherwise it has the batches of all ranks.
        world = ALONE if self._is_sharded else task.world
        steps_of_others = 0 if self._is_sharded else worker if task.start else self._count - 1
        reader = (task.world.rank, worker) if self._is_sharded else (0, 0)
        for _ in range(steps_of_others + 1):
            key = hashing.key(setup.seed, "workers", task.epoch, mixer.taken, *reader)
            if reseed is not None:
                reseed(key)
            step = mixer.take(setup.batch_size * world.size)
            if self._tail == "pad" and step and mixer.taken == len(step):
                self._keep_head(task, place, step)
        state = mixer.state()
        self._loops[task.loop] = place._replace(state=state)
        if len(self._loops) > _MOST_LOOPS:
            del self._loops[next(iter(self._loops))]

        is_whole = len(step) == setup.batch_size * world.size
        if setup.rotate and is_whole:
            number = np.array([(mixer.taken // setup.batch_size - world.size) // world.size])
            offsets = rotated_offsets(number, *world, setup.seed, task.epoch)
            world = World(int(offsets[0]), world.size)
        tail = "exact" if is_whole else self._tail
        own, spare = share_last_step(len(step) // self._piece, world, tail)
        draws = step[own.start * self._piece : own.stop * self._piece]
        if spare is not None:
            draws += self._padding(task, worker, place, spare)
        if task.checks_last_step:
            check_last_step(len(step), world)
        reports = tuple(self._reports)
        self._reports.clear()
        if not draws:
            is_idle = len(step) < self._piece or self._tail == "drop"
            return None, Progress(state, reports, has_ended=True, is_idle=is_idle)

        key = hashing.extend(key, world.rank)
        if reseed is not None:
            reseed(key)
        parts: list[list[object]] = [[] for _ in setup.streams]
        for source, sample in draws:
            parts[source].append(sample)
        counts, seconds = tuple(map(len, parts)), mixer.seconds_read()
        return StreamBatch(parts), Progress(state, reports, key=key, counts=counts, seconds=seconds)

    def _part(self, world: World, worker: int) -> Part:
        """The part of each source that a worker reads."""
        if not self._is_sharded:
            return Part()
        return Part(worker * world.size + world.rank, self._count * world.size)

    def _mixer_at(self, task: StreamTask, worker: int, place: WorkerStart) -> Mixer:
        """The mixer, which lasts from loop to loop, at the place where this loop has left it."""
        is_for = task.world, self._part(task.world, worker)
        if self._mixer is None or self._mixer_is_for != is_for:
            is_new = self._mixer is None and place.follows_a_loop
            takes_over = place.state.taken if is_new and place.state else None
            self._mixer = self._new_mixer(task.world, worker, takes_over)
            self._mixer_is_for = is_for
        if task.start is not None:
            self._mixer.begin_loop()
            if task.start.tries_sources:
                self._try_sources(task.epoch, place.state)
        self._mixer.follow(task.editions)
        self._mixer.seek(task.epoch, place.state)
        return self._mixer

    def _new_mixer(self, world: World, worker: int, takes_over: int | None = None) -> Mixer:
        setup, part = self._setup, self._part(world, worker)
        if (steps := setup.steps(world, self._tail)) is None:
            size = None
        elif self._is_sharded:
            size = EpochSize(functools.partial(_worker_samples, steps, worker, self._count))
        else:
            samples = steps.plan.size
            size = EpochSize(lambda _epoch: samples, setup.batch_size * world.size)
        report = self._reports.append
        readers = [SourceReader(stream, part, report, takes_over) for stream in setup.streams]
        return Mixer(setup.spec, readers, size, is_part=part.total > 1)

    def _try_sources(self, epoch: int, state: MixState | None) -> None:
        """Report a trial of each iterable's first items, to be compared with its real pass."""
        for number in self._setup.spec.drawn:
            stream = self._setup.streams[number]
            place = SourceState()
            if state is not None and (stream.carries or state.epoch == epoch):
                place = state.sources[number]
            edition = place.edition if place.taken else Edition.CURRENT
            can_be_tried = stream.is_traced and not (stream.is_factory or stream.is_iterator)
            if can_be_tried and edition is not Edition.UNTRACED:
                of = PassId(stream.label, 0 if stream.carries else epoch, place.pass_number, None)
                trial = stream.read_head(stream.shard(0, 1, of.epoch, of.number), edition)
                self._reports += [Report(of, fact) for fact in trial.facts]

    def _keep_head(self, task: StreamTask, place: WorkerStart, step: list[Draw]) -> None:
        """Keep what may top up the last step. A copy, since a `collate_fn` may change the items."""
        with contextlib.suppress(Exception):  # what can't be copied is read again
            self._head = copy.deepcopy(step[: (task.world.size - 1) * self._piece])
            self._head_is_of = _name_of_epoch(task, place)

    def _padding(self, task: StreamTask, worker: int, place: WorkerStart, spare: int) -> list[Draw]:
        """What tops up a last step: piece number `spare` from the epoch's start."""
        head, piece = self._head, self._piece
        if self._head_is_of != _name_of_epoch(task, place):
            mixer = self._new_mixer(task.world, worker)
            mixer.seek(task.epoch, place.epoch_start)
            head = mixer.take((spare + 1) * piece)
        self._head, self._head_is_of = [], None
        first = spare % (len(head) // piece) * piece
        return head[first : first + piece]


def _name_of_epoch(task: StreamTask, place: WorkerStart) -> object:
    """All that decides an epoch's first samples."""
    sources = place.epoch_start.sources if place.epoch_start else ()
    return task.epoch, task.world, [(source.pass_number, source.taken) for source in sources]
