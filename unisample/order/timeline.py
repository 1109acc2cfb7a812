"""Shares that go on with other weights at given points."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from unisample.checks import Ints
from unisample.order.shares import ONE, CatchingUp, ReservedShares, Shares, shares_of

Phase = Shares | CatchingUp | ReservedShares
# Makes a phase from its weights, and from the errors that it has to make up for.
MakePhase = Callable[[Sequence[int], Sequence[int]], Phase]


class Timeline:
    """Each source's count among the first n draws, across phases. The first phase starts at 0."""

    def __init__(self, phases: Mapping[int, Phase]) -> None:
        self.starts = sorted(phases)
        self.phases = [phases[0]]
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
            return self.phases[0].counts(points)
        phase = first + np.searchsorted(self.starts[first + 1 : last + 1], points, side="right")
        counts = np.empty((len(self._before[0]), len(points)), dtype=np.int64)
        for at in set(phase.tolist()):
            inside = phase == at
            own = self.phases[at].counts(points[inside] - self.starts[at])
            counts[:, inside] = own + np.array(self._before[at])[:, None]
        return counts

    def _phase_at(self, n: int) -> int:
        return bisect.bisect_right(self.starts, n) - 1

    def _add(self, phase: Phase) -> None:
        at = len(self.phases)
        length = self.starts[at] - self.starts[at - 1]
        self._before.append(_added(self._before[-1], self.phases[-1].count(length)))
        self.phases.append(phase)


class Scheduled(Timeline):
    """A timeline whose rounding is carried from phase to phase. See `CatchingUp`.

    A phase is worked out only when it is reached.

    Args:
        weights: the weights from each point on, with point 0 among them.
        errors: the errors at point 0.
        tolerance: while all errors are below this, a later phase's shares simply start afresh.
        make: makes each phase.
    """

    def __init__(
        self,
        weights: Mapping[int, Sequence[int]],
        errors: Sequence[int],
        tolerance: float,
        make: MakePhase = shares_of,
    ) -> None:
        self._weights, self._make, self._tolerance = weights, make, tolerance
        self._errors = [list(errors)]
        self._first_corrected: int | None = None
        super().__init__({0: make(weights[0], errors)})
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
            start = self.starts[at]
            errors = self._errors_in(at - 1, start)
            is_corrected = max(map(abs, errors)) >= self._tolerance * ONE
            if is_corrected and self._first_corrected is None:
                self._first_corrected = start
            self._add(self._make(self._weights[start], errors if is_corrected else ()))
            self._errors.append(errors)
        return wanted

    def _errors_in(self, at: int, n: int) -> list[int]:
        phase, n = self.phases[at], n - self.starts[at]
        total = sum(phase.weights)
        exact = set(phase.reserved if isinstance(phase, ReservedShares) else ())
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
