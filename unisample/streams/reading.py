"""One reading of one pass over a source."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from unisample.streams.ending import checked
from unisample.streams.findings import Fact, Milestone
from unisample.streams.generators import OwnGenerators
from unisample.streams.trace import OrderTrace

_END = object()
# How many of a shared file's items are read at a time, to spread the cost of the generators.
_AT_ONCE = 8

_current: ContextVar[Reading | None] = ContextVar("reading", default=None)


class Reading:
    """Reads items into `ahead`, and keeps those at `first`, `first + step` and so on.

    Args:
        make: gives the source, under the pass's generators.
        generators: None to leave the source with the caller's.
        trace: that of the items before `position`, or None to keep none.

    Attributes:
        ahead: the items that wait to be taken, each with the trace up to it.
        position: how many items the source has given in this pass, kept or not.
        facts: what there is to tell of it, such as its trace at positions that all readings reach.
        error: what the source raised after the items in `ahead`.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        generators: OwnGenerators | None,
        trace: OrderTrace | None,
        *,
        first: int = 0,
        step: int = 1,
        position: int = 0,
    ) -> None:
        self.generators, self.trace, self.position = generators, trace, position
        self._first, self._step = first, step
        self.ahead: collections.deque[tuple[Any, OrderTrace | None]] = collections.deque()
        self.facts: list[Fact] = []
        self.has_ended = False
        self.error: Exception | None = None
        with self._own():
            self.source = make()
            self._items: Iterator[Any] = checked(self.source)

    @property
    def drew(self) -> bool:
        """Whether the source has drawn from the global generators."""
        return self.generators is not None and self.generators.drew

    def read(self, count: int, *, keep: bool = True) -> int:
        """Read up to `count` of this part's items, and say how many there were."""
        done = 0
        if self.has_ended or self.error is not None:
            return done
        with self._own():
            try:
                while done < count and (item := next(self._items, _END)) is not _END:
                    position, self.position = self.position, self.position + 1
                    if self.trace is not None:
                        self.trace = self.trace.after(item, position)
                        if _is_milestone(self.position):
                            self.facts.append(Milestone(self.position, self.trace))
                    if position % self._step == self._first:
                        done += 1
                        if keep:
                            self.ahead.append((item, self.trace))
            except Exception as error:
                self.error = error
                return done
        self.has_ended = done < count
        if self.has_ended and self.trace is not None:
            self.facts.append(Milestone(self.position, self.trace, is_end=True))
        return done

    def raise_any(self) -> None:
        """Raise what the source raised, and let go of it, or it would keep the loop alive."""
        errors, self.error = [self.error] if self.error is not None else [], None
        if errors:
            raise errors.pop()

    @contextlib.contextmanager
    def _own(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with contextlib.nullcontext() if self.generators is None else self.generators.use():
                yield
        finally:
            _current.reset(token)


def shared_items(
    make: Callable[[], Any], file: int, key: int, first: int, step: int
) -> Iterator[Any]:
    """One part's turns at a file that several parts read, inside the reading of a callable source.

    The parts come to it at different times, so it needs generators and a trace of its own.
    """
    outer = _current.get()
    generators = OwnGenerators(key) if outer and outer.generators else None
    trace = OrderTrace() if outer and outer.trace is not None else None
    reading = Reading(make, generators, trace, first=first, step=step)
    while not reading.has_ended:
        reading.read(_AT_ONCE)
        if outer is not None:
            milestones = (fact for fact in reading.facts if isinstance(fact, Milestone))
            outer.facts += [milestone._replace(file=file) for milestone in milestones]
            if outer.generators is not None:
                outer.generators.drew |= reading.drew
        reading.facts.clear()
        while reading.ahead:
            yield reading.ahead.popleft()[0]
        reading.raise_any()


def _is_milestone(position: int) -> bool:
    """8, 10, 12, 14, 16, 20 and so on: four each time that the position doubles."""
    return position >= 8 and position < 8 * (position & -position)
