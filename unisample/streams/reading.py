"""One reading of one pass over a source."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from unisample.streams.ending import checked
from unisample.streams.generators import OwnGenerators
from unisample.streams.trace import Trace

_END = object()


class Reading:
    """Reads items into `ahead`, and keeps those at `first`, `first + step` and so on.

    Args:
        make: gives the source, under the pass's generators.
        generators: None to leave the source with the caller's.
        trace: that of the items before `position`, or None to keep none.

    Attributes:
        ahead: the items that wait to be taken, each with the trace up to it.
        position: how many items the source has given in this pass, kept or not.
        milestones: positions that all readings come to, with the trace there.
        error: what the source raised after the items in `ahead`.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        generators: OwnGenerators | None,
        trace: Trace | None,
        *,
        first: int = 0,
        step: int = 1,
        position: int = 0,
    ) -> None:
        self._generators, self.trace, self.position = generators, trace, position
        self._first, self._step = first, step
        self.ahead: collections.deque[tuple[Any, Trace | None]] = collections.deque()
        self.milestones: list[tuple[int, Trace]] = []
        self.has_ended = False
        self.error: Exception | None = None
        with self.own():
            self.source = make()
            self._items: Iterator[Any] = checked(self.source)

    @property
    def drew(self) -> bool:
        """Whether the source has drawn from the global generators."""
        return self._generators is not None and self._generators.drew

    def own(self) -> contextlib.AbstractContextManager[None]:
        """Gives the global generators to this pass."""
        return contextlib.nullcontext() if self._generators is None else self._generators.use()

    def read(self, count: int, *, keep: bool = True) -> int:
        """Read up to `count` of this part's items, and say how many there were."""
        done = 0
        if self.has_ended or self.error is not None:
            return done
        with self.own():
            try:
                while done < count and (item := next(self._items, _END)) is not _END:
                    position, self.position = self.position, self.position + 1
                    if self.trace is not None:
                        self.trace = self.trace.after(item, position)
                        if _is_milestone(self.position):
                            self.milestones.append((self.position, self.trace))
                    if position % self._step == self._first:
                        done += 1
                        if keep:
                            self.ahead.append((item, self.trace))
            except Exception as error:
                self.error = error
                return done
        self.has_ended = done < count
        return done


def _is_milestone(position: int) -> bool:
    """8, 10, 12, 14, 16, 20 and so on: four each time that the position doubles."""
    return position >= 8 and position < 8 * (position & -position)
