"""One loop's way through its epoch, which a skip or a change turns while it runs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from unisample.sampling.steps import Steps

_T = TypeVar("_T")


class Route:
    """`steps` are those since the latest turn. Called with the batches delivered, it gives the
    position after them; None is the epoch's end.
    """

    def __init__(self, steps: Steps) -> None:
        self.steps, self._given, self._before = steps, 0, 0

    @property
    def taken(self) -> int:
        """The steps since the latest turn, with one whose batch has just failed."""
        return self._given - self._before

    def turn(self, steps: Steps) -> None:
        """Go on with these."""
        self.steps, self._before = steps, self._given

    def batches(self, load: Callable[[Route], Iterable[_T]]) -> Generator[_T, None, None]:
        """What `load` gives. That follows each turn, or ends at one, and is then called again."""
        while True:
            steps = self.steps
            for batch in load(self):
                self._given += 1
                yield batch
            if self.steps is steps or self.taken >= self.steps.count:
                return

    def until_turn(self, load: Callable[[Steps], Iterable[_T]]) -> Generator[_T, None, None]:
        """For `batches`: what a `load` gives that knows nothing of turns."""
        steps = self.steps
        for batch in load(steps):
            yield batch
            if self.steps is not steps:
                return

    def __call__(self, delivered: int | None) -> int:
        steps = self.steps.overall if delivered is None else max(0, delivered - self._before)
        return self.steps.position_after(steps)
