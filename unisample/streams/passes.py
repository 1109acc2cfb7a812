"""One way through one pass over a source, under the pass's generators and with its trace."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

from unisample.data.private_copy import Copier
from unisample.streams.ending import Indexed, items_of
from unisample.streams.pass_generators import PassGenerators
from unisample.streams.state import Edition
from unisample.streams.trace import Fact, Milestone, OrderTrace

_Item = TypeVar("_Item")


class Turns(NamedTuple):
    """Which items of a source a part keeps: those at `first`, `first + step` and so on."""

    first: int = 0
    step: int = 1

    def position_after(self, taken: int) -> int:
        """How many items the source has given once the part has taken `taken`."""
        return taken and self.first + (taken - 1) * self.step + 1


EVERY_ITEM = Turns()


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
        with self._running():
            self.source = make()
            self.unread = items_of(self.source)

    @property
    def drew(self) -> bool:
        """Whether the source has drawn from the global generators."""
        return self.generators is not None and self.generators.drew

    def read(self, count: int, *, keep: bool = True) -> int:
        """Read up to `count` of this part's items, and say how many there were."""
        if count <= 0 or self.has_ended or self.error is not None:
            return 0
        done, (first, step) = 0, self._turns
        with self._running():
            try:
                for item in self.unread:
                    position, self.position = self.position, self.position + 1
                    if self.trace is not None:
                        self.trace = self.trace.after(item, position, self.field)
                        if _is_milestone(self.position):
                            self.facts.append(Milestone(self.position, self.trace))
                    if position % step == first:
                        done += 1
                        if keep:
                            self.ahead.append((item, self.trace))
                        if done == count:
                            return done
            except Exception as error:
                self.error = error
                return done
        self.has_ended = True
        if self.trace is not None:
            self.facts.append(Milestone(self.position, self.trace, is_end=True))
        return done

    def raise_if_failed(self) -> None:
        """Raise what the source raised, and let go of it, or it would keep the loop alive."""
        if self.error is not None:
            errors, self.error = [self.error], None
            raise errors.pop()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        token = running_pass.set(self)
        try:
            with contextlib.nullcontext() if self.generators is None else self.generators.use():
                yield
        finally:
            running_pass.reset(token)


# The pass whose source's code is running, for a `shard.split` in that code.
running_pass: ContextVar[Pass[Any] | None] = ContextVar("running_pass", default=None)


def _is_milestone(position: int) -> bool:
    """8, 10, 12, 14, 16, 20 and so on: four each time that the position doubles."""
    return position >= 8 and position < 8 * (position & -position)
