"""Which part of a mix of streams each of a rank's turns reads, and how much of it.

The batches of a sharded mix come from its parts in a circle, and ranks take turns at them as at a
plan's. A rank's workers take turns in the same circle, so that where ranks times workers
divides the parts, each part stays with one worker. Any other reader of a part first passes over the
batches that it has not read itself.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unisample import checks
from unisample.errors import StateError
from unisample.sampling.steps import Steps, Tail
from unisample.streams.setup import Setup
from unisample.streams.state import Circle, MixState, MixStates, RankState
from unisample.world import World

_ALL_STATES = "Pass a list of all ranks' states, from one step."


class Cut(NamedTuple):
    """Samples of one part that go into a batch.

    Attributes:
        slot: where the part's states stand in a `RankState`.
        taken: the part's samples in the epoch before these; None to go on from its state.
        drawn: the same for the whole run, under an int `until`.
    """

    part: int
    slot: int
    size: int
    taken: int | None = None
    drawn: int | None = None


class Turn(NamedTuple):
    """One task of a rank. Without `cuts` it only takes a worker's turn."""

    worker: int
    cuts: tuple[Cut, ...] = ()


class Deal:
    """For a mix that is not sharded. It has one part, which every worker reads.

    Attributes:
        parts: how many there are.
        slots: how many of their states a rank keeps.
        visited: how many of them a rank reads from.
        steps: this rank's in a whole epoch, if an int `until` makes them known.
    """

    def __init__(self, setup: Setup, tail: Tail, world: World, workers: int) -> None:
        self._setup, self._tail, self._world, self._workers = setup, tail, world, workers
        self.parts = self.slots = self.visited = 1
        self.steps = setup.steps(world, tail)

    def start(self, epoch: int, carried: RankState | None) -> RankState:
        """An epoch's start: where the last one has led, or else where whole epochs would have."""
        nowhere = (None,) * self.slots
        return carried or RankState(nowhere, nowhere, rank=self._rank())

    def after(self, epoch: int, now: RankState) -> RankState:
        """The start of the next epoch, in which sources that carry on go on from here."""
        return now.next_epoch_start()

    def turns(self, epoch: int, now: RankState) -> Iterator[Turn]:
        """From a place on. They end only where the epoch's length is known."""
        cuts = (Cut(0, 0, self._setup.batch_size),)
        return (Turn(turn % self._workers, cuts) for turn in itertools.count())

    def moved(self, now: RankState) -> RankState:
        """The place after one more turn, apart from the states and the count of steps."""
        return now

    def finished(self, now: RankState, ended: set[int]) -> RankState:
        """The place at the epoch's end. `ended` are the slots whose parts were read to it."""
        return now._replace(steps=0, worker=0, done=True)

    def steps_to_replay(self, now: RankState) -> int:
        """The steps that have to be made again and thrown away, to find this rank's place."""
        return 0

    def left(self, epoch: int, now: RankState) -> Steps | None:
        """This rank's steps from a place on, where they depend on all ranks' place."""
        state = now.latest[0]
        if self.steps is None or state is None or state.epoch != epoch:
            return None
        return Steps(self.steps.plan, self._world, self._tail, 0, state.taken)

    def last_step(self, now: RankState) -> int | None:
        """The count of steps at which the epoch is done, if no worker has to find that out."""
        return None

    def check_end(self, now: RankState, cut: Cut, state: MixState) -> None:
        """A part has turned out to end at `state`."""

    def own_place(self, epoch: int, saved: Sequence[RankState]) -> RankState:
        """This rank's place, from one rank's or from those of all, in their order."""
        places = {now.latest[0] and now.latest[0][:2] for now in saved if not now.done}
        if len(places) > 1:
            raise _different_steps(saved)
        return min(saved, key=lambda now: now.done)

    def _rank(self) -> int:
        return 0


class DealByWorker(Deal):
    """For callables without `parts`. There is a part for each worker of each rank."""

    def __init__(self, setup: Setup, tail: Tail, world: World, workers: int) -> None:
        super().__init__(setup, tail, world, workers)
        self.parts, self.slots, self.visited = workers * world.size, workers, workers

    def start(self, epoch: int, carried: RankState | None) -> RankState:
        return super().start(epoch, carried)._replace(worker=self._first_worker(epoch))

    def turns(self, epoch: int, now: RankState) -> Iterator[Turn]:
        (rank, ranks), workers, size = self._world, self._workers, self._setup.batch_size
        if self.steps is None:
            for turn in itertools.count(now.worker):
                yield Turn(slot := turn % workers, (Cut(slot * ranks + rank, slot, size),))
            return
        for step in range(now.steps, self.steps.count):
            slot = (self._first_worker(epoch) + step) % workers
            cut = Cut(slot * ranks + rank, slot, self._size(self.steps, step))
            if now.latest[slot] is None and step < now.steps + workers:
                taken = step // workers * size
                cut = cut._replace(taken=taken, drawn=self._before(self.steps, epoch, slot) + taken)
            yield Turn(slot, (cut,))

    def moved(self, now: RankState) -> RankState:
        return now._replace(worker=(now.worker + 1) % self._workers)

    def steps_to_replay(self, now: RankState) -> int:
        return now.steps if self.steps is None and now.latest == now.starts else 0

    def left(self, epoch: int, now: RankState) -> None:
        return None

    def last_step(self, now: RankState) -> int | None:
        return None if self.steps is None else self.steps.overall

    def own_place(self, epoch: int, saved: Sequence[RankState]) -> RankState:
        if len(saved) > 1:
            _check_whole(saved, self._world.size)
            if len({now.steps for now in saved if not now.done}) > 1:
                raise _different_steps(saved)
        now = saved[min(self._world.rank, len(saved) - 1)]
        if now.rank == self._rank():
            return now
        # Another rank's places mean nothing here, so this one reads up to the same step.
        _check_not_cut_short(now, self._setup, self._world)
        start = self.start(epoch, None)
        worker = (start.worker + now.steps) % self._workers if self.steps else 0
        editions = now.oldest_editions()
        return start._replace(steps=now.steps, worker=worker, done=now.done, editions=editions)

    def _rank(self) -> int:
        return self._world.rank

    def _first_worker(self, epoch: int) -> int:
        """Turns carry on from epoch to epoch, or short epochs would never reach the last worker."""
        return 0 if self.steps is None else epoch * self.steps.count % self._workers

    def _size(self, steps: Steps, step: int) -> int:
        size = self._setup.batch_size
        return size if step + 1 < steps.count else steps.samples() - step * size

    def _before(self, steps: Steps, epoch: int, slot: int) -> int:
        """A worker's samples in all the epochs before one."""
        size, count, workers = self._setup.batch_size, steps.count, self._workers
        short = _last_turns(epoch, count, workers)[slot] * (size - self._size(steps, count - 1))
        return size * len(range(slot, epoch * count, workers)) - short


class DealByPart(Deal):
    """With `parts`. Batch `g` of the run is from part `g % parts`, whoever reads it."""

    def __init__(self, setup: Setup, tail: Tail, world: World, workers: int) -> None:
        super().__init__(setup, tail, world, workers)
        self.parts = self.slots = setup.parts or 1
        self.visited = self.parts // math.gcd(self.parts, world.size)
        # An epoch's batches, and how many samples the last of them lacks.
        self._batches = self._lacking = 0
        if self.steps is not None:
            self._batches = self.steps.plan.num_batches()
            self._lacking = max(0, self._batches * setup.batch_size - self.steps.plan.size)

    def start(self, epoch: int, carried: RankState | None) -> RankState:
        if carried is not None:
            return carried._replace(circle=_circle(carried)._replace(ranks=self._world.size))
        shorts = _last_turns(epoch, self._batches, self.parts) if self._lacking else ()
        circle = Circle(epoch * self._batches, shorts, ranks=self._world.size)
        return super().start(epoch, None)._replace(circle=circle)

    def after(self, epoch: int, now: RankState) -> RankState:
        circle, steps = _circle(now), self.left(epoch, now)
        if steps is None:
            return now.next_epoch_start()
        # A rank that has no part in the last step may not ask for it.
        is_whole = now.done or not steps.count
        before = circle.before + (self._batches if is_whole else circle.reached)
        shorts = list(circle.shorts)
        if is_whole and shorts:
            shorts[(before - 1) % self.parts] += 1
        return now.next_epoch_start()._replace(circle=Circle(before, tuple(shorts)))

    def turns(self, epoch: int, now: RankState) -> Iterator[Turn]:
        circle, (rank, ranks), size = _circle(now), self._world, self._setup.batch_size
        steps = self.left(epoch, now)
        for step in itertools.count() if steps is None else range(steps.count):
            number = circle.reached + step * ranks + rank
            worker = (circle.before + number) // ranks % self._workers
            if steps is not None and step + 1 == steps.count:
                yield Turn(worker, self._cuts(circle, steps.batch(step)))
            elif circle.is_delivered(number):
                yield Turn(worker)
            else:
                yield Turn(worker, (self._cut(circle, number * size, size),))

    def moved(self, now: RankState) -> RankState:
        circle = _circle(now)
        return now._replace(circle=circle._replace(turns=circle.turns + 1))

    def finished(self, now: RankState, ended: set[int]) -> RankState:
        if self.steps is None:  # the next epoch starts where each part has ended
            kept = (state if slot in ended else None for slot, state in enumerate(now.latest))
            now = now._replace(latest=tuple(kept))
        return super().finished(now, ended)

    def steps_to_replay(self, now: RankState) -> int:
        return 0 if _circle(now).turns else now.steps

    def left(self, epoch: int, now: RankState) -> Steps | None:
        if self.steps is None:
            return None
        position = _circle(now).reached * self._setup.batch_size
        return Steps(self.steps.plan, self._world, self._tail, 0, position)

    def last_step(self, now: RankState) -> int | None:
        steps = self.left(0, now)
        return None if steps is None else now.steps + steps.overall

    def check_end(self, now: RankState, cut: Cut, state: MixState) -> None:
        batches = -(-state.taken // self._setup.batch_size)
        if batches * self.parts + cut.part < _circle(now).assumed:
            raise _one_state_is_too_few()

    def own_place(self, epoch: int, saved: Sequence[RankState]) -> RankState:
        first, circle = saved[0], _circle(saved[0])
        is_whole = len(saved) > 1 or circle.ranks == 1
        if is_whole:
            _check_whole(saved, circle.ranks)
        legs = {_circle(now)._replace(turns=0) for now in saved}
        unfinished = [now for now in saved if not now.done]
        if len(legs) > 1 or len({now.steps for now in unfinished}) > 1:
            raise _different_steps(saved)
        now = (unfinished or saved)[0]._replace(rank=self._rank())
        if self.steps is not None:
            if len({_circle(each).turns for each in saved}) > 1:
                raise _different_steps(saved)
            circle = circle._replace(start=circle.reached, turns=0)
        elif is_whole:
            circle = circle.joined([_circle(each).turns for each in saved])
        elif circle.ranks == self._world.size and first.rank == self._rank():
            return first
        else:
            _check_not_cut_short(first, self._setup, self._world)
            if circle.ranks == self._world.size and not first.done:
                return now._replace(latest=first.starts, circle=circle._replace(turns=0))
            if not first.done and (circle.turns != first.steps or circle.earlier):
                raise _one_state_is_too_few()
            circle = circle._replace(start=circle.reached, turns=0, assumed=circle.reached)
        return now._replace(
            starts=_furthest([each.starts for each in saved]),
            latest=_furthest([each.latest for each in saved]),
            steps=0,
            circle=circle._replace(ranks=self._world.size),
        )

    def _rank(self) -> int:
        return self._world.rank

    def _cut(self, circle: Circle, position: int, count: int) -> Cut:
        """The samples from a position in the epoch on, which lie in one batch."""
        size = self._setup.batch_size
        number, within = divmod(position, size)
        rounds, part = divmod(circle.before + number, self.parts)
        taken = number // self.parts * size + within
        if self.steps is None:
            return Cut(part, part, count, taken)
        lacking = circle.shorts[part] * self._lacking if circle.shorts else 0
        return Cut(part, part, count, taken, rounds * size + within - lacking)

    def _cuts(self, circle: Circle, positions: checks.Ints) -> tuple[Cut, ...]:
        """The last step is dealt by samples, so a batch of it may come from several parts."""
        is_new = (np.diff(positions) != 1) | (positions[1:] % self._setup.batch_size == 0)
        runs = np.split(positions, np.flatnonzero(is_new) + 1)
        return tuple(self._cut(circle, int(run[0]), len(run)) for run in runs)


def deal_for(setup: Setup, tail: Tail, world: World, workers: int) -> Deal:
    """The one that a mix needs."""
    kind = DealByPart if setup.parts else DealByWorker if setup.sharded else Deal
    return kind(setup, tail, world, workers)


def _circle(now: RankState) -> Circle:
    return now.circle or Circle()


def _last_turns(epochs: int, length: int, count: int) -> tuple[int, ...]:
    """How often each of a circle of `count` has had the last turn of an epoch of that length."""
    had = [0] * count
    for epoch in range(min(epochs, count)):
        had[((epoch + 1) * length - 1) % count] += len(range(epoch, epochs, count))
    return tuple(had)


def _furthest(ranks: Sequence[MixStates]) -> MixStates:
    """For each part, the state of the rank that has read furthest in it."""
    by_part = zip(*ranks, strict=True)
    return tuple(max(filter(None, each), key=MixState.reach, default=None) for each in by_part)


def _check_whole(saved: Sequence[RankState], ranks: int) -> None:
    if (found := [now.rank for now in saved]) != list(range(ranks)):
        raise StateError(
            f"The states are those of the ranks {checks.show(found)}, and their run had {ranks}. "
            f"{_ALL_STATES} Or pass a single state, and the other parts are read again."
        )


def _check_not_cut_short(now: RankState, setup: Setup, world: World) -> None:
    if now.cut_short and any(setup.spec.carries):
        raise StateError(
            "The state is another rank's, and after an epoch that was left early it can't tell "
            f"where rank {world.rank} was. Save a state on each rank, and load this one's or a "
            "list of all; in a distributed checkpoint, under a key that holds the rank."
        )


def _different_steps(saved: Sequence[RankState]) -> StateError:
    steps = ["all" if now.done else now.steps for now in saved]
    return StateError(
        f"The states are from different steps or runs: their steps are {checks.show(steps)}. "
        + _ALL_STATES
    )


def _one_state_is_too_few() -> StateError:
    return StateError(
        "Some parts had ended when this state was saved, so it can't tell how far the other ranks "
        f"had come. {_ALL_STATES} Or resume on as many ranks as then."
    )
