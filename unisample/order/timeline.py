"""Shares that go on with other weights at given points."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample.checks import Ints
from unisample.order.catching_up import ONE, CatchingUp
from unisample.order.shares import ReservedShares, Shares


class Timeline:
    """Each source's count among the first n draws, across phases. The first phase starts at 0."""

    def __init__(self, phases: Mapping[int, Shares | ReservedShares]) -> None:
        self.starts = sorted(phases)
        self.phases: list[Any] = [phases[0]]
        self._before = [[0] * len(phases[0].weights)]
        for start in self.starts[1:]:
            self._add(phases[start])

    def count(self, n: int) -> list[int]:
        """Each source's count among the first `n` draws."""
        at = self._phase_at(n)
        return _added(self._before[at], self.phases[at].count(n - self.starts[at]))

    def counts(self, points: Ints) -> Ints:
        """`count` at many points: a row for each source, a column for each point."""
        first, last = self._phase_at(int(points.min())), self._phase_at(int(points.max()))
        if not last:
            counts: Ints = self.phases[0].counts(points)
            return counts
        phase = first + np.searchsorted(self.starts[first + 1 : last + 1], points, side="right")
        counts = np.empty((len(self._before[0]), len(points)), dtype=np.int64)
        for at in set(phase.tolist()):
            inside = phase == at
            own = self.phases[at].counts(points[inside] - self.starts[at])
            counts[:, inside] = own + np.array(self._before[at])[:, None]
        return counts

    def _phase_at(self, n: int) -> int:
        return bisect.bisect_right(self.starts, n) - 1

    def _add(self, phase: Any) -> None:
        at = len(self.phases)
        length = self.starts[at] - self.starts[at - 1]
        self._before.append(_added(self._before[-1], self.phases[-1].count(length)))
        self.phases.append(phase)


# Makes shares of the weights, with the given function to split what is not reserved.
MakeShares = Callable[[Sequence[int], Callable[[Sequence[int]], Any]], Any]


class Scheduled(Timeline):
    """A timeline whose rounding is carried from phase to phase. See `catching_up`.

    A phase is worked out only when it is reached.

    Args:
        weights: the weights from each point on, with point 0 among them.
        make: makes each phase.
        errors: the errors at point 0.
        tolerance: while all errors are below this, a later phase's shares simply start afresh.
    """

    def __init__(
        self,
        weights: Mapping[int, Sequence[int]],
        make: MakeShares,
        errors: Sequence[int],
        tolerance: float,
    ) -> None:
        self._weights, self._make, self._tolerance = weights, make, tolerance
        self._errors = [list(errors)]
        self._first_corrected: int | None = None
        split = functools.partial(CatchingUp, errors=errors) if any(errors) else Shares
        super().__init__({0: make(weights[0], split)})
        self.starts = sorted(weights)

    def errors(self, n: int) -> list[int]:
        """Each source's error after the first `n` draws."""
        return self._errors_in(self._phase_at(n), n)

    def corrects_before(self, n: int) -> bool:
        """Whether the first `n` draws differ from those of shares that always start afresh."""
        self._phase_at(n)
        return self._first_corrected is not None and self._first_corrected < n

    def _phase_at(self, n: int) -> int:
        wanted = super()._phase_at(n)
        while (at := len(self.phases)) <= wanted:
            weights, errors = (
                self._weights[self.starts[at]],
                self._errors_in(at - 1, self.starts[at]),
            )
            split: Callable[[Sequence[int]], Any] = Shares
            if max(map(abs, errors)) >= self._tolerance * ONE:
                split = functools.partial(CatchingUp, errors=errors)
                self._first_corrected = self._first_corrected or self.starts[at]
            self._add(self._make(weights, split))
            self._errors.append(errors)
        return wanted

    def _errors_in(self, at: int, n: int) -> list[int]:
        phase, n = self.phases[at], n - self.starts[at]
        total, exact = sum(phase.weights), getattr(phase, "reserved", ())
        own = [
            0 if source in exact else (2 * ONE * n * weight + total) // (2 * total) - ONE * count
            for source, (weight, count) in enumerate(
                zip(phase.weights, phase.count(n), strict=True)
            )
        ]
        return _added(self._errors[at], own)


def _added(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [a + b for a, b in zip(first, second, strict=True)]


def using_up(weights: Sequence[int], sizes: Sequence[int]) -> Timeline:
    """The timeline on which a source drops out when it is next due and has nothing left.

    A stream learns of its end at that same moment, so it can follow the same timeline.
    """
    live, left = list(weights), list(sizes)
    phases, start = {0: Shares(live)}, 0
    while any(live):
        phases[start] = shares = Shares(live)
        length, used_up = shares.most_within(dict(enumerate(left)))
        left = [size - count for size, count in zip(left, shares.count(length), strict=True)]
        live[used_up] = 0
        start += length
    return Timeline(phases)
