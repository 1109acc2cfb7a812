"""The batches that one worker of one rank makes of a mix of streams.

Plain iterables can't be split, so every lane reads all of them and keeps its own batches: those
that `Mix` would give it. Once a source is a callable, every lane mixes its own part of each source.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from unisample.errors import WorkerError
from unisample.order import hashing
from unisample.plans.batches import Batches
from unisample.plans.mixing.recipe import Recipe
from unisample.sampling.steps import Steps, Tail, deal
from unisample.streams.blend import Blend, Mark
from unisample.streams.reader import Stream, is_factory
from unisample.world import ALONE, World

# Loops that a lane can keep apart: one for training, and peeks from inside it.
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
    """All that lanes need to know of a `StreamMix`."""

    recipe: Recipe
    streams: Sequence[Stream]
    batch_size: int
    drop_last: bool
    seed: int

    @property
    def sharded(self) -> bool:
        """Whether each lane reads only its own part."""
        return any(is_factory(stream.data) for stream in self.streams)

    def steps(self, world: World, tail: Tail) -> Steps | None:
        """A rank's steps, where an int `until` makes them known beforehand."""
        if not isinstance(self.recipe.until, int):
            return None
        plan = Batches(self.recipe.until, self.batch_size, drop_last=self.drop_last)
        return Steps(plan, world, tail, 0)


class Ticket(NamedTuple):
    """Asks a lane for its next batch. Only its first ticket in a loop says where to begin.

    A `blank` ticket asks for nothing: it keeps each lane with the worker that has its files open.
    """

    loop: int
    epoch: int
    world: World
    lane: int
    first: bool
    start: Mark | None = None
    mark: Mark | None = None
    blank: bool = False


class Progress(NamedTuple):
    """A lane's mark after a ticket; `ended` without a batch, and `idle` if no rank had one."""

    mark: Mark
    ended: bool = False
    idle: bool = False


def first_lane(steps: Steps | None, lanes: int, epoch: int) -> int:
    """The lanes' turns carry on from epoch to epoch, or short epochs would never reach the last."""
    return 0 if steps is None else epoch * steps.count % lanes


def _lane_length(steps: Steps, lane: int, lanes: int, epoch: int) -> int:
    own = range((lane - first_lane(steps, lanes, epoch)) % lanes, steps.count, lanes)
    width = steps.plan.batch_size or 1
    short_by = steps.count * width - steps.samples() if steps.count - 1 in own else 0
    return len(own) * width - short_by


class Lanes:
    """Answers tickets. Each worker has a copy, and all of a lane's tickets in a loop go to one."""

    def __init__(self, setup: Setup, tail: Tail, count: int) -> None:
        self._setup, self._tail, self._count, self._sharded = setup, tail, count, setup.sharded
        self._blend: tuple[tuple[World, int], Blend] | None = None
        self._loops: dict[int, tuple[Mark | None, Mark]] = {}

    def answer(
        self, ticket: Ticket, reseed: Callable[[int], None] | None = None
    ) -> tuple[StreamBatch | None, Progress | None]:
        """The lane's next batch. `reseed` is given a key before each step is read."""
        if ticket.blank:
            return None, None
        if not ticket.first and ticket.loop not in self._loops:
            raise WorkerError(
                "This loop over a StreamMix lost its place to a later loop on the same workers. "
                "Finish one loop before the next, or make a second loader."
            )
        start, mark = self._loops.pop(ticket.loop, (ticket.start, ticket.mark))
        setup, sharded = self._setup, self._sharded
        world, part = (ALONE, ticket.lane) if sharded else (ticket.world, 0)
        if self._blend is None or self._blend[0] != (ticket.world, part):
            self._blend = ((ticket.world, part), self._new_blend(ticket))
        blend = self._blend[1]
        blend.seek(ticket.epoch, mark)
        others = 0 if sharded else ticket.lane if ticket.first else self._count - 1
        for _ in range(others + 1):
            reader = (ticket.world.rank, part) if sharded else (0, 0)
            key = hashing.key(setup.seed, "workers", ticket.epoch, blend.taken, *reader)
            if reseed is not None:
                reseed(key)
            step = blend.take(setup.batch_size * world.size)
        mark = blend.mark()
        self._loops[ticket.loop] = (start, mark)
        if len(self._loops) > _MOST_LOOPS:
            del self._loops[next(iter(self._loops))]
        piece = setup.batch_size if setup.drop_last else 1
        is_whole = len(step) == setup.batch_size * world.size
        own, spare = deal(len(step) // piece, world, "exact" if is_whole else self._tail)
        samples = step[own.start * piece : own.stop * piece]
        if spare is not None:
            samples += self._spare(ticket, start, spare, piece)
        if not samples:
            return None, Progress(mark, True, len(step) < piece or self._tail == "drop")
        if reseed is not None:
            reseed(hashing.extend(key, world.rank))
        parts: list[list[Any]] = [[] for _ in setup.streams]
        for source, sample in samples:
            parts[source].append(sample)
        return StreamBatch(parts), Progress(mark)

    def _new_blend(self, ticket: Ticket) -> Blend:
        setup, (rank, size), lanes = self._setup, ticket.world, self._count
        steps, width = setup.steps(ticket.world, self._tail), setup.batch_size
        if not self._sharded:
            whole = None if steps is None else lambda _: steps.plan.size
            return Blend(setup.recipe, setup.streams, 0, 1, whole, width * size)
        own = None if steps is None else functools.partial(_lane_length, steps, ticket.lane, lanes)
        return Blend(setup.recipe, setup.streams, ticket.lane * size + rank, lanes * size, own, 0)

    def _spare(self, ticket: Ticket, start: Mark | None, spare: int, piece: int) -> list[Any]:
        """What tops up a last step, read again from the epoch's start."""
        blend = self._new_blend(ticket)
        blend.seek(ticket.epoch, start)
        head = blend.take((spare + 1) * piece)
        first = spare % (len(head) // piece) * piece
        return head[first : first + piece]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blend": None, "_loops": {}}
