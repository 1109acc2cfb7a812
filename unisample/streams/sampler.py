"""One rank's way through a mix of streams: its epochs, and saving and loading its place."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from unisample import checks
from unisample.errors import InvalidTypeError, StateError
from unisample.plans.fingerprint import summarise
from unisample.protocols import SavedState, State
from unisample.sampling.base import BaseSampler
from unisample.sampling.cursor import Cursor, EpochPosition, Loop
from unisample.sampling.state import check_same_plan, read_state, write_state
from unisample.sampling.steps import Steps, Tail, choose_tail
from unisample.streams.deal import Deal, deal_for
from unisample.streams.guard import Guard, no_step_error
from unisample.streams.loop import Answers, LoopStart, StreamLoop
from unisample.streams.setup import Setup
from unisample.streams.state import RankState, read_position, write_position
from unisample.streams.worker import StreamTask, StreamWorker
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
        self._deals: dict[World, Deal] = {}
        # Whether parts round their shares at different points. Earlier releases' runs did not.
        self._spreads = True
        read_by_workers = _for_threads(setup) if threads and setup.sharded else setup
        self.worker = StreamWorker(read_by_workers, self.tail, self._workers)

        self._cursor = Cursor(_is_done, self._locator.confirm)
        self._loops = 0
        # What tells where its epoch and the next begin, and whether a loop or a state has said so.
        self._latest_place: tuple[int, RankState] | None = None
        self._starts_are_loaded = False
        # Under `is_read_ahead`: a loop, and its place before the batch that was only fetched.
        self._one_batch_back: tuple[Loop | None, EpochPosition] | None = None

        is_named = tail is not None
        self._guard = Guard(setup, self.tail, num_workers, threads=threads, is_tail_named=is_named)
        self._guard.check_start(self._locator.guess())

    def warn_of_reading(self) -> None:
        """For a new loader: say so if it will read items more than once."""
        self._guard.warn_of_reading(self._locator.guess())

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
        position = self._position_at(place)
        if position.done:
            return 0
        left = self._deal().left(place.epoch, position)
        return whole - position.steps if left is None else left.count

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
                is_under_way = resumed is not None and resumed.is_under_way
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
        notes = self._setup.spec.names() | ({"spread": True} if self._is_spread() else {})
        return write_state(plain | notes, place.epoch, position, plain)

    def load_state_dict(self, state: SavedState | Sequence[SavedState]) -> None:
        states = list(state) if isinstance(state, (list, tuple)) else [state]
        if not states:
            raise StateError("The list of states is empty. Pass those of all ranks, or one.")
        epochs, spreads, places = zip(*map(self._read, states), strict=True)
        if len({*epochs}) > 1 or len({*spreads}) > 1:
            raise StateError(
                "The states are from different steps or runs: their epochs are "
                f"{checks.show(list(epochs))}. Pass a list of all ranks' states, from one step."
            )
        place = self._deal().own_place(epochs[0], sorted(places, key=lambda now: now.rank))
        has_begun = epochs[0] > 0 or place.is_under_way or any(place.latest)
        self._spreads = spreads[0] or not has_begun
        self._load(epochs[0], place)

    def _read(self, state: Any) -> tuple[int, bool, RankState]:
        """A state's epoch, whether its parts have spread their rounding, and its place."""
        setup = self._setup
        fingerprint, (epoch, saved) = read_state(state)
        check_same_plan(fingerprint, self._fingerprint() | setup.spec.names())
        place = read_position(saved, epoch, self._deal().slots, setup.spec, bool(setup.parts))
        return epoch, "spread" in fingerprint or bool(setup.parts), place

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
        world, deal = self.world, self._deal()
        self._loops += 1
        comparison = self._guard.check_loop(world)
        self._guard.check_place(world, position, deal.left(place.epoch, position))
        waits = self._guard.waits_for_last_step
        start = LoopStart(
            StreamTask(self._loops, place.epoch, world, waits, deal.parts, self._is_spread()),
            position,
            follows_a_loop=place.position is None and not self._starts_are_loaded,
            # Ranks without a store may not be compared at all, so each compares with itself.
            tries_sources=self._loops == 1 and world.size > 1 and group_store(world) is None,
        )
        return StreamLoop(start, deal, comparison)

    def _load(self, epoch: int, position: RankState) -> None:
        self._cursor.load(EpochPosition(epoch, position))
        self._note_starts(epoch, position, are_loaded=True)

    def _note_starts(self, epoch: int, now: RankState, *, are_loaded: bool = False) -> None:
        self._latest_place, self._starts_are_loaded = (epoch, now), are_loaded

    def _deal(self) -> Deal:
        if (world := self.world) not in self._deals:
            self._deals[world] = deal_for(self._setup, self.tail, world, self._workers)
        return self._deals[world]

    def _known_steps(self) -> Steps | None:
        return self._deal().steps

    def _is_spread(self) -> bool:
        return self._spreads and self._deal().parts > 1 and self._setup.has_rounding

    def _position_at(self, place: EpochPosition) -> RankState:
        """The cursor's place, in which no position stands for the epoch's start."""
        position: RankState | None = place.position
        if position is not None:
            return position
        deal, (epoch, now), carried = self._deal(), self._latest_place or (0, None), None
        if now is not None and place.epoch in (epoch, epoch + 1):
            carried = now.epoch_start() if place.epoch == epoch else deal.after(epoch, now)
        return deal.start(place.epoch, carried)

    def _fingerprint(self) -> State:
        setup = self._setup
        fingerprint: State = {
            "kind": "StreamMix",
            "seed": setup.seed,
            "weights": setup.spec.weights,
            "until": setup.spec.ending(),
            "drop_last": setup.drop_last,
        }
        if setup.parts:
            fingerprint.update(parts=setup.parts, batch_size=setup.batch_size)
        elif setup.sharded:
            fingerprint.update(
                world_size=self.world.size, workers=self._workers, batch_size=setup.batch_size
            )
        if any(packers := [stream.packer for stream in setup.streams]):
            fingerprint["packing"] = [each and each._fingerprint() for each in packers]
        return summarise(fingerprint)


def _for_threads(setup: Setup) -> Setup:
    """The setup for threads that read. They run beside training, and must leave its generators."""
    streams = list(map(copy.copy, setup.streams))
    for stream in streams:
        stream.seeds = False
    return setup._replace(streams=streams)


def _is_done(place: EpochPosition) -> bool:
    return bool(place.position.done)
