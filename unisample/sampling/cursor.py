"""The epoch rules: where the next loop starts, and where a saved state points."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

from unisample import checks
from unisample.errors import InvalidValueError, StateError, warn
from unisample.sampling.iterator import NoBatch

_T = TypeVar("_T")
_ENDLESS_AND_EMPTY = (
    "endless=True, and an epoch has no batch, so the loop would never give one. "
    "Check the dataset's length against batch_size and drop_last."
)
_TWO_PEEKS = (
    "Two loops in a row were left after one batch, so both gave the same batch. To go on from "
    "batch to batch, keep one iterator: batches = iter(loader); next(batches)."
)
_TWO_LOOPS = (
    "Two loops over this loader were open at once, and a state that was saved then may be of the "
    "one that does not train. Run that one on a loader of its own, or delete its iterator."
)
_WHICH_LOOP = (
    "A whole pass over this loader ran while another loop over it was open, so a state can't tell "
    "which of them trains. Run a pass inside the training loop on a loader of its own. If the "
    "other is only an iterator that you kept, delete it or call its close()."
)
_LOADED_INSIDE = (
    "load_state_dict was called inside this loop, and takes effect only in the next one. Leave the "
    "loop after it; or to pass over batches in a running loop, call skip(steps)."
)
_KEPT_PEEK = (
    "skip or set_weights was called while an iterator was kept after its first batch, and so took "
    "effect after that batch. If it was a peek, on some ranks only, they now disagree. Delete the "
    "iterator before the call."
)


class EpochPosition(NamedTuple):
    """An epoch, and a position in it that only the cursor's owner reads. None is its start."""

    epoch: int
    position: Any = None


class Start:
    """Where loops start, until one of them uses the epoch up.

    Attributes:
        peeks: the loops that were left here after one batch, with no `set_epoch` since.
        peeked: the epochs that those have used up.
        passed: the epochs that a skip has passed over on its way here.
        moved_in: the loop in whose first step a skip or a change moved it.
    """

    def __init__(self, place: EpochPosition, *, named: bool = False, loaded: bool = False) -> None:
        self.place, self.named, self.loaded = place, named, loaded
        self.peeks, self.peeked, self.passed = 0, 0, range(0)
        self.moved_in: Loop | None = None


class Loop:
    """One loop's progress. `position_after` is told the batches delivered, or None after the last.

    Attributes:
        is_saved: whether a state was taken of it since it last became the latest loop.
        paused_at: the batches that it had delivered when a whole other loop last ran inside it.
        is_bare: whether someone else's loader may read it ahead of its loop.
        is_replaced: whether a place has been loaded since its latest batch.
        is_overtaken: whether it may be a peek, and another loop has begun since its batch.
    """

    def __init__(
        self, start: Start, epoch: int, position_after: Callable[[int | None], Any]
    ) -> None:
        self.start, self.epoch, self.position_after = start, epoch, position_after
        self.delivered, self.open, self.finished = 0, True, False
        self.is_saved, self.paused_at = False, 0
        self.is_replaced = self.is_overtaken = self.is_bare = False


# Where loops start; the latest one; and its batches, whether it was finished, and its position.
Mark = tuple[Start, Loop | None, int, bool, object]


class Cursor:
    """Counts what loops deliver.

    Args:
        is_spent: says whether nothing is left of an epoch at a place.
        confirm: may refuse a loop that turns out to be more than a peek.
        peeks_move_on: whether a peek that follows a peek uses up an epoch.

    Attributes:
        counted: the epochs that loops have used up by its own count, since one was last named.
    """

    def __init__(
        self,
        is_spent: Callable[[EpochPosition], bool],
        confirm: Callable[[], None] | None = None,
        *,
        peeks_move_on: bool = False,
    ) -> None:
        self._is_spent, self._confirm, self._peeks_move_on = is_spent, confirm, peeks_move_on
        self._next = Start(EpochPosition(0))
        self._latest: Loop | None = None
        self._failed: Loop | None = None
        # An open loop that may be the one that trains, though a pass has ended inside its step.
        self._rival: Loop | None = None
        self._is_passed = False
        self._warned: set[str] = set()
        self.counted = range(0)

    def set_epoch(self, epoch: int) -> None:
        """Start the next loop at this epoch's start, or at a position just loaded in it."""
        epoch = checks.integer("epoch", epoch)
        self._is_passed = epoch in self._next.passed
        if self._is_passed or (self._next.loaded and self._next.place.epoch == epoch):
            self._next = start = copy.copy(self._next)
            start.named, start.peeks, start.peeked = not self._is_passed, 0, 0
        else:
            self._next = Start(EpochPosition(epoch), named=True)
        self._latest = self._rival = None
        self.counted = range(0)

    def load(self, place: EpochPosition) -> None:
        """Start the next loop at a saved place."""
        # Some trainers name the epoch first, and load a state only as the loop begins.
        named = self._next.named and self._next.place.epoch == place.epoch and not self._next.peeks
        if (loop := self.running()) is not None:
            loop.is_replaced = True
        self._next, self._latest = Start(place, named=named, loaded=True), None
        self._is_passed, self._rival, self.counted = False, None, range(0)

    def move(self, place: EpochPosition) -> None:
        """A skip or a change has put the run here. If the loop was only a peek, that holds too."""
        loop, start, is_passed = self.running(), self._next, self._is_passed
        first = min([self.place(is_saved=False).epoch, *start.passed[:1]])
        if loop is not None and place.epoch != loop.epoch:
            self.load(place)
        elif loop is None or start is loop.start:
            is_passed |= start.named and start.place.epoch < place.epoch
            start.named &= start.place.epoch == place.epoch
            start.place, start.loaded, start.peeks, start.peeked = place, True, 0, 0
            start.moved_in, self._latest, self._is_passed = loop, loop, is_passed
        else:
            return
        self._next.passed = range(first, place.epoch)

    def begin(self) -> bool:
        """A loop starts. False if it is empty, since its epoch was named and has been skipped."""
        loop, self._next.moved_in = self._next.moved_in, None
        if loop is not None and loop.open and loop.delivered == 1:
            self._warn_once(_KEPT_PEEK)
        is_passed, self._is_passed = self._is_passed, False
        return not is_passed

    def overtake_peek(self) -> None:
        """Another loop has been asked for, so a state no longer counts a peek's batch."""
        if (loop := self.peek()) is not None:
            loop.is_overtaken = True

    def peek(self) -> Loop | None:
        """The latest loop, if it has given one batch and is not finished."""
        loop = self._latest
        return loop if loop is not None and loop.delivered == 1 and not loop.finished else None

    def has_peeked_on(self) -> bool:
        """Whether peeks have moved the start of the next loop, and no running loop will undo it."""
        loop = self.running()
        return bool(self._next.peeked) and (loop is None or loop.start is self._next)

    def mark(self) -> Mark:
        """For `take_back`, before a batch is asked for."""
        if (loop := self._latest) is None:
            return self._next, None, 0, False, None
        return self._next, loop, loop.delivered, loop.finished, loop.position_after(loop.delivered)

    def take_back(self, mark: Mark) -> None:
        """The loop has ended, and what it has counted since the mark never reached the caller."""
        self._next, loop, delivered, finished, position = mark
        if loop is not None and not loop.open and not finished:
            loop.delivered, loop.finished = delivered, False
            loop.position_after = functools.partial(_fixed, position)
        self._latest = loop

    def running(self) -> Loop | None:
        """The loop whose batch, or whose batch's exception, the caller has now."""
        loop = self._failed or self._latest
        return loop if loop is not None and loop.open and not loop.is_replaced else None

    def latest(self) -> Loop | None:
        """The loop that `place` tells of, if any."""
        return self._latest

    def coming(self) -> EpochPosition:
        """Where the next loop would start."""
        start = self._next
        is_over = start.loaded and not start.named and self._is_spent(start.place)
        later = is_over + start.peeked
        return EpochPosition(start.place.epoch + later) if later else start.place

    def is_resumed(self) -> bool:
        """Whether the next loop goes on from a loaded position past an epoch's start."""
        start = self._next
        return start.loaded and bool(start.place.position) and not start.peeked

    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        loop = self._latest
        return self.coming().epoch if loop is None or not loop.open else loop.epoch

    def place(self, *, is_saved: bool = True) -> EpochPosition:
        """How far the latest loop came, else where the next will start."""
        loop = self._latest
        if loop is None or loop.is_overtaken:
            return self.coming() if self._next.peeked else self._next.place
        if is_saved:
            if not loop.open and self._rival is not None and self._rival.open:
                raise StateError(_WHICH_LOOP)
            loop.is_saved, self._rival = True, None
        delivered = None if loop.finished else loop.delivered
        return EpochPosition(loop.epoch, loop.position_after(delivered))

    def follow(
        self,
        place: EpochPosition,
        batches: Iterable[_T],
        position_after: Callable[[int | None], Any],
        *,
        is_bare: bool = False,
    ) -> Generator[_T, None, None]:
        """Deliver and count the batches of a loop that starts at `place`, which `coming` just gave.

        `is_bare` is for a sampler that someone else's loader may read ahead of its loop.
        """
        origin, outer = self._next, self._latest
        loop = Loop(origin, place.epoch, position_after)
        loop.is_bare = is_bare
        try:
            for count, batch in enumerate(batches, 1):
                if loop.is_replaced:
                    raise InvalidValueError(_LOADED_INSIDE)
                if has_failed := type(batch) is NoBatch:
                    self._failed = loop
                    yield batch  # it counts as passed only once the caller goes on
                    self._failed = None
                if count == 2:
                    self._use_up(origin, place)
                loop.delivered, loop.is_overtaken = count, False
                if self._latest is not loop and not loop.is_replaced:
                    self._take_over(loop)
                if not has_failed:
                    yield batch
            self._use_up(origin, place)
            if not loop.is_replaced:
                self._take_over(loop)
            loop.finished, loop.is_overtaken = True, False
        finally:
            loop.open, self._failed = False, None if self._failed is loop else self._failed
            if loop.delivered == 1 and not loop.finished:
                self._note_peek(origin, loop, outer)
            elif self._latest is loop and not is_bare:
                self._note_end(loop, outer)
            if loop.delivered > 1:  # peeks from inside it leave no trace
                self._next.peeks = self._next.peeked = 0

    def _use_up(self, origin: Start, place: EpochPosition) -> None:
        if self._next is origin:
            if self._confirm is not None:
                self._confirm()
            if not (origin.named or origin.loaded):
                self.counted = range(
                    self.counted[0] if self.counted else place.epoch, place.epoch + 1
                )
            self._next = Start(EpochPosition(place.epoch + 1))

    def _note_peek(self, origin: Start, peek: Loop, outer: Loop | None) -> None:
        if self._latest is peek and outer is not None and outer.open:
            # A peek from inside a training loop is no part of its progress.
            self._latest, outer.is_overtaken = outer, False
        origin.peeks += 1
        if origin.peeks > 1 and self._peeks_move_on:
            origin.peeked += 1
        elif origin.peeks == 2:
            self._warn_once(_TWO_PEEKS)

    def _take_over(self, loop: Loop) -> None:
        other, self._latest = self._latest, loop
        if self._rival is loop:
            self._rival = None
        if other is not loop and other is not None and other.is_saved and loop.delivered > 1:
            self._warn_once(_TWO_LOOPS)

    def _note_end(self, loop: Loop, outer: Loop | None) -> None:
        """A whole pass from inside the training loop is no part of the run either.

        An iterator that was merely kept looks the same as a training loop. If that iterator has
        given only one batch, or has sat through a pass already, either may be the one that trains,
        and a state is refused. A pass in which a state was taken is the one that trains.
        """
        went_on = loop.paused_at and (loop.finished or loop.delivered > loop.paused_at)
        if went_on and not (self._next.named or self._next.loaded):
            self._next = Start(EpochPosition(loop.epoch + 1))  # as after a restart
        if outer is None or not outer.open or loop.is_saved:
            return
        if outer.delivered < 2 or outer.paused_at == outer.delivered:
            self._rival = outer
        else:
            self._latest, outer.paused_at, outer.is_saved = outer, outer.delivered, False

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _fixed(position: object, _delivered: int | None) -> object:
    return position


def never_empty(
    epoch: Generator[_T, None, None], problem: str = _ENDLESS_AND_EMPTY
) -> Generator[_T, None, None]:
    """One epoch of a loop that goes on from epoch to epoch, and would spin if it had no batch."""
    with contextlib.closing(epoch):
        if not (first := list(itertools.islice(epoch, 1))):
            raise InvalidValueError(problem)
        yield first.pop()
        yield from epoch
