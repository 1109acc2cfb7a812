"""One loop over a mix of streams: its tickets, and the position after each batch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from unisample.streams.lane import Ticket
from unisample.streams.position import Position

Answers = Callable[[Iterable[Ticket]], Generator[tuple[Any, Any], None, None]]


class StreamLoop:
    """Asks `lanes` lanes in turn until all have ended. `blank` names the loop, epoch and rank.

    Attributes:
        now: the position after the last batch given.
        idle: whether no lane that has ended saw a step for any rank.
    """

    def __init__(
        self, blank: Ticket, start: Position, lanes: int, sharded: bool, length: int | None
    ) -> None:
        self._blank, self._start, self._lanes = blank, start, lanes
        self._sharded, self._length = sharded, length
        self.now, self.idle = start, True

    def position(self, delivered: int | None) -> Position:
        """For the cursor. No batch is read ahead of it, so the count adds nothing."""
        return self.now

    def batches(self, answers: Answers) -> Generator[Any, None, None]:
        """The batches that are left of the epoch."""
        start, ended = self._start, set()
        if start.done:
            return
        # Steps without marks of their own are made again, and thrown away.
        steps = 0 if start.marks == start.starts else start.steps
        with contextlib.closing(answers(self._tickets())) as results:
            for turn, (batch, progress) in itertools.islice(enumerate(results), start.lane, None):
                slot = self._slot(turn)
                marks = (*self.now.marks[:slot], progress.mark, *self.now.marks[slot + 1 :])
                steps += not progress.ended
                self.now = self.now._replace(marks=marks, steps=steps, lane=(slot + 1) % len(marks))
                if progress.ended:
                    self.idle &= progress.idle
                    ended.add(slot)
                    if len(ended) == len(marks):
                        break
                elif steps > start.steps:
                    if self._sharded and steps == self._length:
                        self._finish()
                    yield batch
        self._finish()

    def _finish(self) -> None:
        self.now = self.now._replace(steps=0, lane=0, done=True)

    def _slot(self, turn: int) -> int:
        return turn % self._lanes if self._sharded else 0

    def _tickets(self) -> Iterator[Ticket]:
        start = self._start
        yield from [self._blank] * start.lane
        for turn in itertools.count(start.lane):
            ticket = self._blank._replace(lane=turn % self._lanes, blank=False)
            if turn < start.lane + self._lanes:
                slot = self._slot(turn)
                ticket = ticket._replace(
                    first=True, start=start.starts[slot], mark=start.marks[slot]
                )
            yield ticket
