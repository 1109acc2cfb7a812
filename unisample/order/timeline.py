"""Shares that start afresh, with other weights, at given points."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence

import numpy as np

from unisample.checks import Ints
from unisample.order.shares import ReservedShares, Shares


class Timeline:
    """Each source's count among the first n draws, across phases. The first phase starts at 0."""

    def __init__(self, phases: Mapping[int, Shares | ReservedShares]) -> None:
        self.starts = sorted(phases)
        self.phases = [phases[start] for start in self.starts]
        self._before = np.zeros((len(phases), len(self.phases[0].weights)), dtype=np.int64)
        for at in range(1, len(phases)):
            length = self.starts[at] - self.starts[at - 1]
            self._before[at] = self._before[at - 1] + self.phases[at - 1].count(length)

    def count(self, n: int) -> list[int]:
        """Each source's count among the first `n` draws."""
        at = bisect.bisect_right(self.starts, n) - 1
        counts: list[int] = (self._before[at] + self.phases[at].count(n - self.starts[at])).tolist()
        return counts

    def counts(self, points: Ints) -> Ints:
        """`count` at many points: a row for each source, a column for each point."""
        if len(self.phases) == 1:
            return self.phases[0].counts(points)
        phase = np.searchsorted(self.starts, points, side="right") - 1
        counts: Ints = self._before[phase].T
        for at in set(phase.tolist()):
            inside = phase == at
            counts[:, inside] += self.phases[at].counts(points[inside] - self.starts[at])
        return counts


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
