"""One rank's way through a mix of streams: its epochs, and saving and loading its place."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NoReturn

from unisample import checks
from unisample.errors import InvalidTypeError, StateError
from unisample.plans.fingerprint import summarise
from unisample.protocols import SavedState, State
from unisample.sampling.base import BaseSampler
from unisample.sampling.cursor import Cursor, EpochPosition, Loop
from unisample.sampling.state import check_same_plan, read_state, write_state
from unisample.sampling.steps import Steps, Tail, choose_tail
from unisample.streams.guard import Guard, no_step_error
from unisample.streams.loop import Answers, LoopStart, StreamLoop
from unisample.streams.state import RankState, read_position, write_position
from unisample.streams.worker import Setup, StreamTask, StreamWorker, first_worker
from unisample.world import Locator, World
from unisample.world.store import group_store


class StreamSampler(BaseSampler):
    """What `Sampler` is to a plan.

    Attributes:
        worker: answers its tasks, here or as a copy in each worker.
        reads_once: whether the loop's thread reads, and the workers are threads that only collate.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail | None = None,
        process_group: Callable[[], World | None] | None = None,
        num_workers: int = 0,
        threads: bool = False,
    ) -> None:
        self._setup, self._locator = setup, Locator(rank, world_size, process_group)
        # No item may come twice, so nothing is padded unless that is asked for.
        exact = not setup.drop_last or setup.spec.until == "each_once"
        self.tail = choose_tail(tail, setup.drop_last, exact)
        self.has_length = isinstance(setup.spec.until, int)
        self.has_one_state = not setup.sharded

        self.reads_once = threads and not setup.sharded
        self._workers = 1 if self.reads_once else max(1, num_workers)
        self._state_count = self._workers if setup.sharded else 1
        read_by_workers = _for_threads(setup) if threads and setup.sharded else setup
        self.worker = StreamWorker(read_by_workers, self.tail, self._workers)

        self._cursor = Cursor(_is_done, self._locator.confirm)
        self._loops = 0
        # Where the latest epoch and the next begin, and whether a loop or a state has said so.
        self._epoch_starts: dict[int, RankState] = {}
        self._starts_are_loaded = False
        # Under `is_read_ahead`: a loop, and its place before the batch that was only fetched.
        self._one_batch_back: tuple[Loop | None, EpochPosition] | None = None

        is_named = tail is not None
        self._guard = Guard(setup, self.tail, num_workers, threads=threads, is_tail_named=is_named)
        self._guard.check_start(self._locator.guess())

    @property
    def batch_size(self) -> int:
        return self._setup.batch_size

    def __len__(self) -> int:
        if (steps := self._known_steps()) is None:
            raise InvalidTypeError(
                f"A StreamMix with until={self._setup.spec.until!r} has no len(). "
                "Pass a number of samples as until."
            )
        return steps.count

    def remaining(self) -> int:
        whole, place = len(self), self._cursor.place(is_saved=False)
        position, steps = self._position_at(place), self._known_steps()
        if position.done:
            return 0
        state = position.latest[0]
        if self._setup.sharded or steps is None or state is None or state.epoch != place.epoch:
            return whole - position.steps
        return Steps(steps.plan, self.world, self.tail, 0, state.taken).count

    def steps(self, rank: int | None = None) -> NoReturn:
        raise InvalidTypeError("A StreamMix has no indices. Loop over the loader.")

    def skip(self, steps: int) -> NoReturn:
        raise InvalidTypeError(
            f"A StreamMix can't skip({steps}) without reading. Keep batches = iter(loader), and "
            "call next(batches) for each step to pass over."
        )

    def set_weights(self, weights: object) -> NoReturn:
        raise InvalidTypeError("A StreamMix keeps its weights. Use a Mix with allow_changes=True.")

    def set_epoch(self, epoch: int) -> None:
        # A loop of one batch was no peek if a later epoch follows, so its sources carry on.
        loop = self._cursor.peek()
        if loop is not None and checks.integer("epoch", epoch) > loop.epoch:
            self._note_starts(loop.epoch, loop.position_after(1))
        super().set_epoch(epoch)

    def surplus(self) -> int:
        if self.tail != "pad" or self.world.size == 1:
            return 0
        steps = self._known_steps()
        return self.world.size - 1 if steps is None else steps.ending()[1]  # or as many as that

    def deliver(self, answers: Answers) -> Generator[object, None, None]:
        """One loop, in which `answers` gives the answer to each task, in order."""
        is_read_ahead, self.is_read_ahead = self.is_read_ahead, False
        while True:
            place = self._cursor.coming()
            resumed, start = place.position, self._position_at(place)
            loop = self._new_loop(place, start)
            with contextlib.closing(loop.batches(answers)) as batches:
                first = list(itertools.islice(batches, 1))
                is_empty = not first and loop.is_idle
                is_under_way = resumed is not None and (resumed.steps or resumed.done)
                if is_empty and self.tail == "drop" and not is_under_way:
                    raise no_step_error("An epoch of this StreamMix", self._setup, self.world)
                if not is_empty or resumed is None or resumed.done:
                    whole = itertools.chain(first, batches)
                    yield from self._count(place, start, loop, whole, is_read_ahead)
                    return
            # The state was saved after the epoch's last batch, which could not be known then.
            self._load(place.epoch, loop.now)

    def state_dict(self) -> State:
        """How far the run has come, with the states of the sources that have one."""
        place = self._cursor.place()
        if self._one_batch_back is not None and self._one_batch_back[0] is self._cursor.latest():
            place = self._one_batch_back[1]
        position, plain = write_position(self._position_at(place)), self._fingerprint()
        return write_state(plain | self._setup.spec.names(), place.epoch, position, plain)

    def load_state_dict(self, state: SavedState) -> None:
        spec = self._setup.spec
        fingerprint, (epoch, saved) = read_state(state)
        check_same_plan(fingerprint, self._fingerprint() | spec.names())
        position = read_position(saved, epoch, self._state_count, spec)
        if position.rank != self._run_start().rank:
            if position.cut_short and any(spec.carries):
                raise StateError(
                    "The state is another rank's, and after an epoch that was left early it can't "
                    f"tell where rank {self.world.rank} was. Save a state on each rank; in a "
                    "distributed checkpoint, under a key that holds the rank."
                )
            # Another rank's places mean nothing here, so this one reads up to the same step.
            position = self._with_first_worker(epoch, self._run_start())._replace(
                steps=position.steps, done=position.done, editions=position.oldest_editions()
            )
        self._load(epoch, position)

    def _count(
        self,
        place: EpochPosition,
        start: RankState,
        loop: StreamLoop,
        batches: Iterable[object],
        is_read_ahead: bool,
    ) -> Iterator[object]:
        """Give a loop's batches, and move the cursor with each."""
        before = EpochPosition(place.epoch, start)
        for count, batch in enumerate(self._cursor.follow(place, batches, loop.position_after)):
            # A peek must leave no trace. But trainers leave a loop at its last batch.
            if count or (self.has_length and not self.remaining()):
                self._note_starts(place.epoch, loop.now)
            if is_read_ahead:
                self._one_batch_back = self._cursor.latest(), before
                before = EpochPosition(place.epoch, loop.now)
            yield batch
        self._one_batch_back = None
        self._note_starts(place.epoch, loop.now)
        self._guard.check_end(loop.now)

    def _new_loop(self, place: EpochPosition, position: RankState) -> StreamLoop:
        world, steps = self.world, self._known_steps()
        self._loops += 1
        comparison = self._guard.check_loop(world)
        start = LoopStart(
            StreamTask(self._loops, place.epoch, world, self._guard.waits_for_last_step),
            position,
            follows_a_loop=place.position is None and not self._starts_are_loaded,
            # Ranks without a store may not be compared at all, so each compares with itself.
            tries_sources=self._loops == 1 and world.size > 1 and group_store(world) is None,
        )
        length = steps.overall if steps is not None and self._setup.sharded else None
        return StreamLoop(start, self._workers, length, comparison)

    def _load(self, epoch: int, position: RankState) -> None:
        self._cursor.load(EpochPosition(epoch, position))
        self._note_starts(epoch, position, are_loaded=True)

    def _note_starts(self, epoch: int, now: RankState, *, are_loaded: bool = False) -> None:
        self._epoch_starts = {epoch: now.epoch_start(), epoch + 1: now.next_epoch_start()}
        self._starts_are_loaded = are_loaded

    def _known_steps(self) -> Steps | None:
        return self._setup.steps(self.world, self.tail)

    def _run_start(self) -> RankState:
        nowhere = (None,) * self._state_count
        return RankState(nowhere, nowhere, rank=self.world.rank if self._setup.sharded else 0)

    def _position_at(self, place: EpochPosition) -> RankState:
        """The cursor's place, in which no position stands for the epoch's start."""
        start = self._epoch_starts.get(place.epoch) or self._run_start()
        return place.position or self._with_first_worker(place.epoch, start)

    def _with_first_worker(self, epoch: int, start: RankState) -> RankState:
        return start._replace(worker=first_worker(self._known_steps(), self._state_count, epoch))

    def _fingerprint(self) -> State:
        setup = self._setup
        fingerprint: State = {
            "kind": "StreamMix",
            "seed": setup.seed,
            "weights": setup.spec.weights,
            "until": setup.spec.ending(),
            "drop_last": setup.drop_last,
        }
        if setup.sharded:
            fingerprint.update(
                world_size=self.world.size, workers=self._workers, batch_size=setup.batch_size
            )
        return summarise(fingerprint)


def _for_threads(setup: Setup) -> Setup:
    """The setup for threads that read. They run beside training, and must leave its generators."""
    streams = list(map(copy.copy, setup.streams))
    for stream in streams:
        stream.seeds = False
    return setup._replace(streams=streams)


def _is_done(place: EpochPosition) -> bool:
    return bool(place.position.done)
