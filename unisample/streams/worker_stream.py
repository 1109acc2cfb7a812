"""The batches that one worker of one rank makes of a mix of streams.

Plain iterables can't be split, so every worker reads all of them and keeps its own batches: those
that `Mix` would give it. Once a source is a callable, a worker mixes its own part of each source.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.errors import WorkerError
from unisample.order import hashing
from unisample.order.rotation import seats
from unisample.plans.batches import Batches
from unisample.plans.mixing.spec import MixSpec
from unisample.sampling.steps import Steps, Tail, deal
from unisample.streams.agreement import Meeting
from unisample.streams.blend import Blend, MixState
from unisample.streams.findings import Finding, Pass
from unisample.streams.probe import probe
from unisample.streams.stream import Stream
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
    meeting: Meeting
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


class StreamTask(NamedTuple):
    """Asks a worker for its next batch. Only its first task in a loop says where to begin.

    A `blank` task asks for nothing: it only takes the turn of a worker that is not yet due. One
    that `probes` asks for a trial reading of the sources as well, and one that `warns` for
    a warning if the last step leaves a rank out. `has_changed` is the sampler's.
    """

    loop: int
    epoch: int
    world: World
    worker: int
    first: bool
    start: MixState | None = None
    state: MixState | None = None
    blank: bool = False
    probes: bool = False
    warns: bool = False
    has_changed: bool = False


class Progress(NamedTuple):
    """A worker's state after a task; `ended` without a batch, and `idle` if no rank had one.

    `key` stands for the batch's place in the run, and `counts` are its samples of each source.
    """

    state: MixState
    ended: bool = False
    idle: bool = False
    key: int = 0
    counts: tuple[int, ...] = ()
    findings: tuple[Finding, ...] = ()


def first_worker(steps: Steps | None, workers: int, epoch: int) -> int:
    """Turns carry on from epoch to epoch, or short epochs would never reach the last worker."""
    return 0 if steps is None else epoch * steps.count % workers


def unequal_steps(setup: Setup, why: str, fix: str) -> str:
    """The warning for ranks of which one may take a step more than another."""
    return (
        f"Under until={setup.spec.until!r} the ranks of this StreamMix take unequal steps, since "
        f'{why}. In training they would then hang. {fix} For evaluation, pass tail="exact" and '
        "no drop_last."
    )


def short_last_step(setup: Setup, samples: int, world: World) -> str:
    """That warning, for a last step that has nothing for some ranks."""
    why = f"its last step has {samples} sample(s) for {world.size} ranks"
    return unequal_steps(setup, why, 'Pass drop_last=True to the mix, or tail="pad" to the loader.')


def _length(steps: Steps, worker: int, workers: int, epoch: int) -> int:
    """A worker's samples in an epoch."""
    own = range((worker - first_worker(steps, workers, epoch)) % workers, steps.count, workers)
    width = steps.plan.batch_size or 1
    short_by = steps.count * width - steps.samples() if steps.count - 1 in own else 0
    return len(own) * width - short_by


class WorkerStream:
    """Answers one worker's tasks. Each worker has a copy."""

    def __init__(self, setup: Setup, tail: Tail, count: int) -> None:
        self._setup, self._tail, self._count, self._sharded = setup, tail, count, setup.sharded
        self._blend: tuple[tuple[World, int], Blend] | None = None
        self._loops: dict[int, tuple[MixState | None, MixState]] = {}
        self._findings: list[Finding] = []
        self._head: tuple[object, list[Any]] = (None, [])

    def answer(
        self, task: StreamTask, reseed: Callable[[int], None] | None = None
    ) -> tuple[StreamBatch | None, Progress | None]:
        """The worker's next batch. `reseed` is given a key before each step is read."""
        if task.blank:
            return None, None
        if not task.first and task.loop not in self._loops:
            raise WorkerError(
                "This loop over a StreamMix lost its place to a later loop on the same workers. "
                "Finish one loop before the next, or make a second loader."
            )
        start, state = self._loops.pop(task.loop, (task.start, task.state))
        setup, sharded = self._setup, self._sharded
        world, part = (ALONE, task.worker) if sharded else (task.world, 0)
        if self._blend is None or self._blend[0] != (task.world, part):
            self._blend = ((task.world, part), self._new_blend(task))
        blend = self._blend[1]
        for stream in setup.streams if task.first else ():
            stream.has_changed |= task.has_changed
            stream.look_for_changes()
        if task.probes:
            self._probe(task.epoch, state)
        blend.seek(task.epoch, state)
        others = 0 if sharded else task.worker if task.first else self._count - 1
        for _ in range(others + 1):
            reader = (task.world.rank, part) if sharded else (0, 0)
            key = hashing.key(setup.seed, "workers", task.epoch, blend.taken, *reader)
            if reseed is not None:
                reseed(key)
            step = blend.take(setup.batch_size * world.size)
            if self._tail == "pad" and step and blend.taken == len(step):
                self._keep_head(task, start, step)
        state = blend.state()
        self._loops[task.loop] = (start, state)
        if len(self._loops) > _MOST_LOOPS:
            del self._loops[next(iter(self._loops))]
        piece = setup.batch_size if setup.drop_last else 1
        is_whole = len(step) == setup.batch_size * world.size
        if setup.rotate and is_whole:
            number = np.array([(blend.taken // setup.batch_size - world.size) // world.size])
            world = World(int(seats(number, *world, setup.seed, task.epoch)[0]), world.size)
        own, spare = deal(len(step) // piece, world, "exact" if is_whole else self._tail)
        samples = step[own.start * piece : own.stop * piece]
        if spare is not None:
            samples += self._spare(task, start, spare, piece)
        if task.warns and 0 < len(step) < world.size:
            of = Pass("", task.epoch, 0, None)
            self._findings.append((of, short_last_step(setup, len(step), world)))
        findings = tuple(self._findings)
        self._findings.clear()
        if not samples:
            is_idle = len(step) < piece or self._tail == "drop"
            return None, Progress(state, True, is_idle, findings=findings)
        key = hashing.extend(key, world.rank)
        if reseed is not None:
            reseed(key)
        parts: list[list[Any]] = [[] for _ in setup.streams]
        for source, sample in samples:
            parts[source].append(sample)
        counts = tuple(map(len, parts))
        return StreamBatch(parts), Progress(state, key=key, counts=counts, findings=findings)

    def _probe(self, epoch: int, state: MixState | None) -> None:
        for number in self._setup.spec.drawn:
            stream = self._setup.streams[number]
            if stream.is_traced and not (stream.is_factory or stream.one_shot):
                is_under_way = state is not None and (stream.carries or state.epoch == epoch)
                place = state.sources[number] if state and is_under_way else None
                if place is None or not place.is_inherited:
                    its_pass = (0 if stream.carries else epoch, place.pass_number if place else 0)
                    self._findings += probe(stream, *its_pass)

    def _new_blend(self, task: StreamTask) -> Blend:
        setup, (rank, size), workers = self._setup, task.world, self._count
        steps, width = setup.steps(task.world, self._tail), setup.batch_size
        report = self._findings.append
        if not self._sharded:
            whole = None if steps is None else lambda _: steps.plan.size
            return Blend(setup.spec, setup.streams, 0, 1, whole, width * size, report)
        own = None if steps is None else functools.partial(_length, steps, task.worker, workers)
        part = (task.worker * size + rank, workers * size)
        return Blend(setup.spec, setup.streams, *part, own, 0, report)

    def _keep_head(self, task: StreamTask, start: MixState | None, step: list[Any]) -> None:
        """Keep what may top up the last step. A copy, since a `collate_fn` may change the items."""
        piece = self._setup.batch_size if self._setup.drop_last else 1
        with contextlib.suppress(Exception):  # what can't be copied is read again
            head = copy.deepcopy(step[: (task.world.size - 1) * piece])
            self._head = (_beginning(task, start), head)

    def _spare(self, task: StreamTask, start: MixState | None, spare: int, piece: int) -> list[Any]:
        """What tops up a last step: samples from the epoch's start."""
        beginning, head = self._head
        if beginning != _beginning(task, start):
            blend = self._new_blend(task)
            blend.seek(task.epoch, start)
            head = blend.take((spare + 1) * piece)
        self._head = (None, [])
        first = spare % (len(head) // piece) * piece
        return head[first : first + piece]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blend": None, "_loops": {}, "_findings": [], "_head": (None, [])}


def _beginning(task: StreamTask, start: MixState | None) -> object:
    return task.epoch, task.world, start and [source[:2] for source in start.sources]
