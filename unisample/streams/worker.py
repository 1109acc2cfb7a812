"""The batches that one worker of one rank makes of a mix of streams.

Where the mix is not sharded, every worker reads all of it and keeps its own batches: those that
`Mix` would give it. Otherwise it mixes the parts that its turns name, each from that part of every
source.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from unisample.errors import InvalidValueError, WorkerError
from unisample.order import hashing
from unisample.order.permutation import rotated_offsets
from unisample.sampling.steps import WHICH_TAIL, Tail, share_last_step
from unisample.streams.deal import Cut, Turn
from unisample.streams.mixer import Draw, Mixer
from unisample.streams.reader import Part, SourceReader
from unisample.streams.setup import Setup
from unisample.streams.state import Edition, MixState, SourceState
from unisample.streams.trace import PassId, Report
from unisample.world import World

# Loops that a worker can keep apart: one for training, and peeks from inside it.
_MOST_LOOPS = 8
# The most samples of other ranks' batches that are held, to spare reading a last step again.
_MOST_HELD = 2**13

# Seeds the generators from a key. None leaves them alone.
Reseed = Callable[[int], None] | None


class StreamBatch(list[Any]):
    """A batch's samples, with the sources standing in order.

    Attributes:
        parts: one list of samples for each source, empty where the source gave nothing.
    """

    def __init__(self, parts: Iterable[list[Any]]) -> None:
        self.parts = list(parts)
        super().__init__(itertools.chain.from_iterable(self.parts))


def check_last_step(samples: int, world: World) -> None:
    """Refuse a last step that has nothing for some ranks, where no `tail` asks for that."""
    if 0 < samples < world.size:
        raise InvalidValueError(
            f"The last step of this StreamMix has {samples} sample(s) for {world.size} ranks, so "
            f"they take unequal steps, and in training would hang. {WHICH_TAIL}"
        )


class PartStart(NamedTuple):
    """Where a worker begins a part in a loop.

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
        checks_last_step: whether to refuse a last step that leaves a rank out.
        parts: how many the mix has.
        spreads: whether those round their shares at different points.
        starts: for each part that this worker has not yet read in this loop, where to begin.
        editions: each source's rules for a pass that is read again, if not the current ones.
    """

    loop: int
    epoch: int
    world: World
    checks_last_step: bool
    parts: int
    spreads: bool
    turn: Turn = Turn(0)
    starts: Mapping[int, PartStart] | None = None
    editions: tuple[Edition, ...] = ()


class Progress(NamedTuple):
    """What comes back beside a batch.

    Attributes:
        states: those of the turn's parts, after the task.
        has_ended: whether there was no batch, since the part's epoch is over.
        is_idle: whether no other rank had one either.
        key: stands for the batch's place in the run.
        counts: the batch's samples of each source.
        seconds: how long each source was read for.
    """

    states: tuple[MixState, ...]
    reports: tuple[Report, ...]
    has_ended: bool = False
    is_idle: bool = False
    key: int = 0
    counts: tuple[int, ...] = ()
    seconds: tuple[float, ...] = ()


class _Step(NamedTuple):
    """What a worker has read for a turn. `key` stands for the batch's place in the run."""

    draws: list[Draw]
    states: tuple[MixState, ...]
    key: int
    is_idle: bool = True


class StreamWorker:
    """Answers the tasks of one of `count` workers. A copy or a pickle of it has read nothing."""

    def __init__(self, setup: Setup, tail: Tail, count: int) -> None:
        self._setup, self._tail, self._count = setup, tail, count
        self._is_sharded = setup.sharded
        # Under `drop_last` the last step is dealt in whole batches.
        self._piece = setup.batch_size if setup.drop_last else 1
        # Each part's mixer, which lasts from loop to loop, and what they all were made for.
        self._mixers: dict[int, Mixer] = {}
        self._mixers_are_for: object = None
        self._is_new = True
        self._loops: dict[int, dict[int, PartStart]] = {}
        self._reports: list[Report] = []
        # The first samples of the epoch that `_head_is_of` names, which may top up its last step.
        self._head: list[Draw] = []
        self._head_is_of: object = None

    def __reduce__(self) -> tuple[type[StreamWorker], tuple[Setup, Tail, int]]:
        return StreamWorker, (self._setup, self._tail, self._count)

    def answer(
        self, task: StreamTask, reseed: Reseed = None
    ) -> tuple[StreamBatch | None, Progress | None]:
        """The worker's next batch. `reseed` is given a key before each step is read."""
        if not task.turn.cuts:
            return None, None
        places = self._loops[task.loop] = self._loops.pop(task.loop, {}) | dict(task.starts or {})
        if len(self._loops) > _MOST_LOOPS:
            del self._loops[next(iter(self._loops))]
        if any(cut.part not in places for cut in task.turn.cuts):
            raise WorkerError(
                "This loop over a StreamMix lost its place to a later loop on the same workers. "
                "Finish one loop before the next, or make a second loader."
            )
        step = (self._of_parts if self._is_sharded else self._of_all_ranks)(task, places, reseed)
        reports = tuple(self._reports)
        self._reports.clear()
        if not step.draws:
            return None, Progress(step.states, reports, has_ended=True, is_idle=step.is_idle)
        parts: list[list[object]] = [[] for _ in self._setup.streams]
        for source, sample in step.draws:
            parts[source].append(sample)
        by_part = [self._mixers[cut.part].seconds_read() for cut in task.turn.cuts]
        seconds = by_part[0] if len(by_part) == 1 else tuple(map(sum, zip(*by_part, strict=True)))
        counts = tuple(map(len, parts))
        return StreamBatch(parts), Progress(
            step.states, reports, False, False, step.key, counts, seconds
        )

    def _of_parts(self, task: StreamTask, places: dict[int, PartStart], reseed: Reseed) -> _Step:
        """A batch of a sharded mix."""
        setup, draws, states, keys = self._setup, [], [], []
        for cut in task.turn.cuts:
            place = places[cut.part]
            mixer = self._mixer_at(task, cut.part, _behind(place, cut, task.epoch))
            reader = (cut.part, task.parts) if setup.parts else (task.world.rank, task.turn.worker)
            if cut.taken is not None:
                ahead = cut.taken - mixer.taken if cut.drawn is None else cut.drawn - mixer.drawn
                is_there = self._pass_over(task, mixer, ahead, reader, reseed)
                mixer.taken = cut.taken if is_there else mixer.taken
                if cut.drawn is not None:  # all that was read again is behind it now
                    mixer.follow(())
            keys.append(self._seed(task, mixer.taken, reader, reseed))
            draws += mixer.take(cut.size)
            states.append(mixer.state())
            places[cut.part] = place._replace(state=states[-1])
        is_dropped = self._tail == "drop" and len(draws) < setup.batch_size
        return _Step([] if is_dropped else draws, tuple(states), hashing.extend(keys[0], 0))

    def _pass_over(
        self, task: StreamTask, mixer: Mixer, count: int, reader: tuple[int, int], reseed: Reseed
    ) -> bool:
        """Read others' samples, a step at a time as they did. False if the epoch ends in them."""
        step = self._setup.batch_size * (1 if self._is_sharded else task.world.size)
        while count > 0:
            self._seed(task, mixer.taken, reader, reseed)
            if mixer.pass_over(wanted := min(count, step)) < wanted:
                return False
            count -= wanted
        return True

    def _seed(self, task: StreamTask, taken: int, reader: tuple[int, int], reseed: Reseed) -> int:
        key = hashing.key(self._setup.seed, "workers", task.epoch, taken, *reader)
        if reseed is not None:
            reseed(key)
        return key

    def _of_all_ranks(
        self, task: StreamTask, places: dict[int, PartStart], reseed: Reseed
    ) -> _Step:
        """This rank's batch of a step of all ranks, after the steps of the other workers."""
        setup, world, place = self._setup, task.world, places[0]
        mixer, size = self._mixer_at(task, 0, place), setup.batch_size * world.size
        others = task.turn.worker if task.starts else self._count - 1
        if others and self._tail == "pad" and not mixer.taken and size <= _MOST_HELD:
            self._seed(task, 0, (0, 0), reseed)
            self._keep_head(task, place, mixer.take(size))
            others -= 1
        self._pass_over(task, mixer, others * size, (0, 0), reseed)
        key, first, offset = self._seed(task, mixer.taken, (0, 0), reseed), mixer.taken, world.rank
        if setup.rotate:
            number = np.array([first // setup.batch_size // world.size])
            offset = int(rotated_offsets(number, *world, setup.seed, task.epoch)[0])
        own = range(offset * setup.batch_size, (offset + 1) * setup.batch_size)
        # Only a last step, which is dealt by samples, may need more than the rank's own batch.
        is_held = size <= _MOST_HELD or any(stream.is_one_shot for stream in setup.streams)
        before = None if is_held else mixer.state()
        step = _take(mixer, size, range(size) if is_held else own)
        count, spare = mixer.taken - first, None
        if is_held and self._tail == "pad" and step and not first:
            self._keep_head(task, place, step)
        if count < size:
            pieces, spare = share_last_step(count // self._piece, world, self._tail)
            own, offset = range(pieces.start * self._piece, pieces.stop * self._piece), world.rank
            if not is_held:
                step = self._again(task, before, count, own)
        draws = step[own.start : own.stop] if is_held else step
        places[0] = place._replace(state=(state := mixer.state()))
        if spare is not None:
            draws += self._padding(task, place, spare)
        if task.checks_last_step:
            check_last_step(count, world)
        is_idle = count < self._piece or self._tail == "drop"
        return _Step(draws, (state,), hashing.extend(key, offset), is_idle)

    def _again(
        self, task: StreamTask, state: MixState | None, count: int, own: range
    ) -> list[Draw]:
        """Some of the samples that follow a state, by a mixer of their own."""
        if not own:
            return []
        mixer = self._new_mixer(task, 0)
        mixer.seek(task.epoch, state)
        return _take(mixer, min(count, own.stop), own)

    def _mixer_at(self, task: StreamTask, part: int, place: PartStart) -> Mixer:
        """A part's mixer, at the place where this loop has left it."""
        if self._mixers_are_for != (is_for := (task.world, task.parts, task.spreads)):
            is_first = self._mixers_are_for is None
            self._mixers, self._mixers_are_for, self._is_new = {}, is_for, is_first
        if (mixer := self._mixers.get(part)) is None:
            is_new = self._is_new and place.follows_a_loop
            takes_over = place.state.taken if is_new and place.state else None
            mixer = self._mixers[part] = self._new_mixer(task, part, takes_over)
        if task.starts and part in task.starts:
            mixer.begin_loop()
            if place.tries_sources:
                self._try_sources(task.epoch, place.state)
        mixer.follow(task.editions)
        mixer.seek(task.epoch, place.state)
        return mixer

    def _new_mixer(self, task: StreamTask, number: int, takes_over: int | None = None) -> Mixer:
        setup, part, report = self._setup, Part(number, task.parts), self._reports.append
        readers = [SourceReader(stream, part, report, takes_over) for stream in setup.streams]
        step = None if self._is_sharded else setup.batch_size * task.world.size
        return Mixer(setup.spec, readers, part, step, spreads=task.spreads)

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

    def _keep_head(self, task: StreamTask, place: PartStart, step: list[Draw]) -> None:
        """Keep what may top up the last step. A copy, since a `collate_fn` may change the items."""
        with contextlib.suppress(Exception):  # what can't be copied is read again
            self._head = copy.deepcopy(step[: (task.world.size - 1) * self._piece])
            self._head_is_of = _name_of_epoch(task, place)

    def _padding(self, task: StreamTask, place: PartStart, spare: int) -> list[Draw]:
        """What tops up a last step: piece number `spare` from the epoch's start."""
        head, piece = self._head, self._piece
        if self._head_is_of != _name_of_epoch(task, place):
            count = (spare + 1) * piece
            head = self._again(task, place.epoch_start, count, range(count))
        self._head, self._head_is_of = [], None
        first = spare % (len(head) // piece) * piece
        return head[first : first + piece]


def _take(mixer: Mixer, count: int, kept: range) -> list[Draw]:
    """Of the next samples, those at some places."""
    if mixer.pass_over(kept.start) < kept.start:
        return []
    draws = mixer.take(len(kept))
    mixer.pass_over(count - kept.stop if len(draws) == len(kept) else 0)
    return draws


def _behind(place: PartStart, cut: Cut, epoch: int) -> PartStart:
    """The place, or the epoch's start if the place lies past the cut."""
    if (state := place.state) is None or cut.taken is None:
        return place
    is_past = (epoch, cut.taken) < state.reach() if cut.drawn is None else cut.drawn < state.drawn
    return place._replace(state=place.epoch_start) if is_past else place


def _name_of_epoch(task: StreamTask, place: PartStart) -> object:
    """All that decides an epoch's first samples."""
    sources = place.epoch_start.sources if place.epoch_start else ()
    return task.epoch, task.world, [(source.pass_number, source.taken) for source in sources]
