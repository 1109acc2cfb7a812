"""One way through one pass over a source, under the pass's generators and with its trace."""

from __future__ import annotations

import collections
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

from unisample.data.private_copy import Copier
from unisample.sampling.iterator import still_searching
from unisample.streams.ending import Indexed, items_of
from unisample.streams.pass_generators import PassGenerators
from unisample.streams.state import Edition, OwnState
from unisample.streams.trace import HEAD, STRIDE, Fact, Milestone, OrderTrace

_Item = TypeVar("_Item")
_T = TypeVar("_T")


class Turns(NamedTuple):
    """Which items of a source a part keeps: those at `first`, `first + step` and so on."""

    first: int = 0
    step: int = 1

    def position_after(self, taken: int) -> int:
        """How many items the source has given once the part has taken `taken`."""
        return taken and self.first + (taken - 1) * self.step + 1


EVERY_ITEM = Turns()


class Bookmarked(ABC):
    """A source of our own, which can start again at some places without what came before them."""

    @abstractmethod
    def start_at(self, bookmark: Sequence[int]) -> bool:
        """Make it start at a place that it has marked, unless that can't be one of its own."""

    def mark(self, bookmark: Sequence[int]) -> None:
        """Its next item is the first after this place. Only a pass's own source counts."""
        outer = running_pass.get()
        if outer is not None and outer.source is self:
            outer.bookmarks.append(OwnState(outer.position, list(bookmark), outer.trace))


class Pass(Generic[_Item]):
    """Reads a source's items into `ahead`.

    Args:
        make: gives the source. It is called under the pass's generators.
        generators: None to leave the source with the caller's.
        trace: that of the items before `position`, or None to keep none.
        field: the only field of the items that the trace follows, if any.
        turns: which items are kept.
        position: how many items the source has given before, if it does not start at its first.
        edition: the rules that `shard.split` follows inside the source.

    Attributes:
        source: what `make` gave.
        unread: the rest of its items.
        ahead: the items that wait to be taken, each with the trace up to it.
        position: how many items the source has given in this pass, kept or not.
        facts: what there is to report, such as the trace at positions that all readers reach.
        bookmarks: those that a `Bookmarked` source has marked.
        error: what the source raised after the items in `ahead`.
        copier: what made `source`, if that is a copy.
    """

    def __init__(
        self,
        make: Callable[[], Iterable[_Item] | Indexed[_Item]],
        generators: PassGenerators | None = None,
        trace: OrderTrace | None = None,
        *,
        field: str | None = None,
        turns: Turns = EVERY_ITEM,
        position: int = 0,
        edition: Edition = Edition.CURRENT,
    ) -> None:
        self.generators, self.trace, self.field = generators, trace, field
        self._turns, self.position, self.edition = turns, position, edition
        self.ahead: collections.deque[tuple[_Item, OrderTrace | None]] = collections.deque()
        self.facts: list[Fact] = []
        self.has_ended = False
        self.error: Exception | None = None
        self.copier: Copier | None = None
        self.bookmarks: list[OwnState] = []
        self.source: Any = None  # what `make` gives, which may be of any of the caller's classes
        self._milestone = _milestone_after(position)
        self.source, self.unread = self._running(lambda: (source := make(), items_of(source)))

    @property
    def drew(self) -> bool:
        """Whether the source has drawn from the global generators."""
        return self.generators is not None and self.generators.drew

    def read(self, count: int, *, keep: bool = True) -> int:
        """Read up to `count` of this part's items, and say how many there were."""
        if count <= 0 or self.has_ended or self.error is not None:
            return 0
        return self._running(lambda: self._read(count, keep))

    def start_at(self, source: Bookmarked, bookmark: Sequence[int]) -> bool:
        """Before it is read: make its source start at a bookmark, if that can."""
        if found := source.start_at(bookmark):
            self.unread = items_of(self.source)
        return found

    def raise_if_failed(self) -> None:
        """Raise what the source raised, and let go of it, or it would keep the loop alive."""
        if self.error is not None:
            errors, self.error = [self.error], None
            raise errors.pop()

    def _read(self, count: int, keep: bool) -> int:
        done, (first, step), ahead, searching = 0, self._turns, self.ahead, still_searching.get()
        position, trace, traced_at = self.position, self.trace, 0
        try:
            for item in self.unread:
                self.position = position + 1
                if trace is not None and position >= traced_at:
                    trace, traced_at = self._follow(trace, item, position)
                if not keep:
                    searching()
                if position % step == first:
                    done += 1
                    if keep:
                        ahead.append((item, trace))
                    if done == count:
                        return done
                position += 1
        except Exception as error:
            self.error = error
            return done
        self.has_ended = True
        if self.trace is not None:
            self.facts.append(Milestone(self.position, self.trace, is_end=True))
        return done

    def _follow(self, trace: OrderTrace, item: object, position: int) -> tuple[OrderTrace, int]:
        """The trace with an item, and the next position at which there is anything to do."""
        trace = self.trace = trace.after(item, position, self.field)
        if (position := position + 1) == self._milestone:
            self.facts.append(Milestone(position, trace))
            self._milestone = _milestone_after(position)
        traced = position if position < HEAD else position + -position % STRIDE
        return trace, min(traced, self._milestone - 1)

    def _running(self, work: Callable[[], _T]) -> _T:
        token = running_pass.set(self)
        try:
            return work() if self.generators is None else self.generators.run(work)
        finally:
            running_pass.reset(token)


# The pass whose source's code is running, for a `shard.split` in that code.
running_pass: ContextVar[Pass[Any] | None] = ContextVar("running_pass", default=None)


def _milestone_after(position: int) -> int:
    """8, 10, 12, 14, 16, 20 and so on: four each time that the position doubles."""
    step = 1 << max(position.bit_length() - 3, 1)
    return max(8, position - position % step + step)
