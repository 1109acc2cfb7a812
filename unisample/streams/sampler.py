"""One rank's way through a mix of streams: its epochs and its saved state."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Generator, Mapping
from typing import Any, NoReturn

from unisample.errors import InvalidTypeError, StateError
from unisample.plans.fingerprint import summarise
from unisample.sampling.base import BaseSampler
from unisample.sampling.cursor import Cursor, EpochPosition, Loop
from unisample.sampling.state import check_same_plan, read_state, write_state
from unisample.sampling.steps import Steps, Tail, choose_tail
from unisample.streams.loop import Answers, StreamLoop
from unisample.streams.mistakes import Guard, no_step
from unisample.streams.state import RankState, read_position, write_position
from unisample.streams.worker_stream import Setup, StreamTask, WorkerStream, first_worker
from unisample.world import Locator, World
from unisample.world.store import group_store


class StreamSampler(BaseSampler):
    """What `Sampler` is to a plan. `worker_stream` answers its tasks, here or in workers.

    Attributes:
        is_read_ahead: whether the next loop's caller fetches one batch ahead of the one that it
            trains on. A state then leaves that batch out.
        has_changed: whether the caller has changed a source, which may then give other items.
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
        # What every thread would read whole is read once.
        self.reads_once = threads and not setup.sharded
        self._count = 1 if self.reads_once else max(1, num_workers)
        self._states = self._count if setup.sharded else 1
        in_threads = threads and setup.sharded
        self.worker_stream = WorkerStream(
            _for_threads(setup) if in_threads else setup, self.tail, self._count
        )
        self._guard = Guard(setup, self.tail, self._count, in_threads, is_asked=tail is not None)
        self.is_read_ahead = self.has_changed = False
        self._behind: tuple[Loop | None, EpochPosition] | None = None
        self._latest: StreamLoop | None = None
        self._cursor = Cursor(_is_done, self._locator.confirm)
        self._beginnings: dict[int, RankState] = {}
        self._loops = 0
        self.has_length = isinstance(setup.spec.until, int)
        self.has_one_state = not setup.sharded
        self._guard.check_start(self._locator.guess(), num_workers)

    @property
    def batch_size(self) -> int:
        return self._setup.batch_size

    def __len__(self) -> int:
        steps = self._setup.steps(self.world, self.tail)
        if steps is None:
            raise InvalidTypeError(
                f"A StreamMix with until={self._setup.spec.until!r} has no len(). "
                "Pass a number of samples as until."
            )
        return steps.count

    def remaining(self) -> int:
        """This rank's steps between the place of a saved state and the end of its epoch."""
        whole, place = len(self), self._cursor.place(is_saved=False)
        position, steps = self._position(place), self._setup.steps(self.world, self.tail)
        if position.done:
            return 0
        state = position.latest[0]
        if self._setup.sharded or steps is None or state is None or state.epoch != place.epoch:
            return whole - position.steps
        return Steps(steps.plan, self.world, self.tail, 0, state.taken).count

    def steps(self, rank: int | None = None) -> NoReturn:
        """Refused: what `Sampler` gives here is indices."""
        raise InvalidTypeError("A StreamMix has no indices. Loop over the loader.")

    def deliver(self, answers: Answers) -> Generator[Any, None, None]:
        """One loop, in which `answers` gives the answer to each task, in order."""
        place, is_read_ahead = self._cursor.coming(), self.is_read_ahead
        self.is_read_ahead = False
        start = self._position(place)
        loop = self._latest = self._new_loop(place.epoch, start)
        with contextlib.closing(loop.batches(answers)) as batches:
            first = list(itertools.islice(batches, 1))
            is_empty, resumed = not first and loop.idle, place.position
            is_under_way = resumed is not None and (resumed.steps or resumed.done)
            if is_empty and self.tail == "drop" and not is_under_way:
                raise no_step("An epoch of this StreamMix", self._setup, self.world)
            if not is_empty or resumed is None or resumed.done:
                whole = itertools.chain(first, batches)
                before = EpochPosition(place.epoch, start)
                for count, batch in enumerate(self._cursor.follow(place, whole, loop.position)):
                    # A peek must leave no trace. But trainers leave a loop at its last batch.
                    if count or (self.has_length and not self.remaining()):
                        self._remember(place.epoch, loop.now)
                    if is_read_ahead:
                        self._behind = self._cursor.latest(), before
                        before = EpochPosition(place.epoch, loop.now)
                    yield batch
                self._behind = None
                self._remember(place.epoch, loop.now)
                self._guard.check_end(loop.now)
                return
        # The state was saved after the epoch's last batch, which could not be known then.
        self._load(place.epoch, loop.now)
        self.is_read_ahead = is_read_ahead
        yield from self.deliver(answers)

    def is_far_into_a_pass(self) -> bool:
        """Whether new workers would read much again to go on from the latest loop.

        Much is over an eighth of what that epoch has taken, which bounds the cost of all epochs.
        Any is too much of a source whose place would not be checked.
        """
        again = taken = 0
        for state in filter(None, self._latest.now.latest if self._latest else ()):
            taken += state.taken
            for stream, place in zip(self._setup.streams, state.sources, strict=True):
                if stream.carries and place.taken and not stream.is_listed:
                    if stream.is_quick or not stream.is_traced:
                        return True
                    again += place.taken - place.saved.taken
        return again > taken // 8

    def skip(self, steps: int) -> NoReturn:
        """Refused: a stream can pass over samples only by reading them."""
        raise InvalidTypeError(
            f"A StreamMix can't skip({steps}) without reading. Keep batches = iter(loader), and "
            "call next(batches) for each step to pass over."
        )

    def set_weights(self, weights: object) -> NoReturn:
        """Refused: only a `Mix` can change."""
        raise InvalidTypeError("A StreamMix keeps its weights. Use a Mix with allow_changes=True.")

    def state_dict(self) -> dict[str, Any]:
        """How far the run has come, with the states of the sources that have one."""
        place = self._cursor.place()
        if self._behind is not None and self._behind[0] is self._cursor.latest():
            place = self._behind[1]
        position, plain = write_position(self._position(place)), self._fingerprint()
        return write_state(plain | self._setup.spec.names(), place.epoch, position, plain)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state. A refused state changes nothing."""
        fingerprint, (epoch, saved) = read_state(state)
        check_same_plan(fingerprint, self._fingerprint() | self._setup.spec.names())
        position = read_position(saved, epoch, self._states, self._setup.spec)
        if position.rank != self._origin().rank:
            if position.cut_short and any(self._setup.spec.carries):
                raise StateError(
                    "The state is another rank's, and after an epoch that was left early it can't "
                    f"tell where rank {self.world.rank} was. Save a state on each rank; in a "
                    "distributed checkpoint, under a key that holds the rank."
                )
            # Another rank's states mean nothing here, so read up to the same step.
            position = self._beginning(epoch, self._origin())._replace(
                steps=position.steps, done=position.done
            )
        self._beginnings.clear()
        self._load(epoch, position)

    def _new_loop(self, epoch: int, start: RankState) -> StreamLoop:
        world, setup = self.world, self._setup
        self._loops += 1
        agreement = self._guard.check_loop(world, is_first=self._loops == 1)
        blank = StreamTask(
            self._loops,
            epoch,
            world,
            worker=0,
            first=False,
            blank=True,
            probes=self._loops == 1 and world.size > 1 and group_store(world) is None,
            warns=self._guard.waits_for_last_step,
            has_changed=self.has_changed,
        )
        length = None if (steps := setup.steps(world, self.tail)) is None else steps.overall
        return StreamLoop(blank, start, self._count, setup.sharded, length, agreement)

    def _load(self, epoch: int, position: RankState) -> None:
        self._cursor.load(EpochPosition(epoch, position))
        self._remember(epoch, position)

    def _origin(self) -> RankState:
        nowhere = (None,) * self._states
        return RankState(nowhere, nowhere, rank=self.world.rank if self._setup.sharded else 0)

    def _position(self, place: EpochPosition) -> RankState:
        known = self._beginnings.get(place.epoch) or self._origin()
        return place.position or self._beginning(place.epoch, known)

    def _beginning(self, epoch: int, position: RankState) -> RankState:
        steps = self._setup.steps(self.world, self.tail)
        return position._replace(worker=first_worker(steps, self._states, epoch))

    def _remember(self, epoch: int, now: RankState) -> None:
        beginning = RankState(now.starts, now.starts, cut_short=now.cut_short, rank=now.rank)
        self._beginnings = {epoch: beginning, epoch + 1: now.following()}

    def _fingerprint(self) -> dict[str, Any]:
        setup = self._setup
        parts = {
            "world_size": self.world.size,
            "workers": self._count,
            "batch_size": setup.batch_size,
        }
        return summarise(
            {
                "kind": "StreamMix",
                "seed": setup.seed,
                "weights": setup.spec.weights,
                "until": setup.spec.ending(),
                "drop_last": setup.drop_last,
                **(parts if setup.sharded else {}),
            }
        )


def _for_threads(setup: Setup) -> Setup:
    """The setup for threads that read. They run beside training, and must leave its generators."""
    streams = list(map(copy.copy, setup.streams))
    for stream in streams:
        stream.seeds = False
    return setup._replace(streams=streams)


def _is_done(place: EpochPosition) -> bool:
    return bool(place.position.done)
