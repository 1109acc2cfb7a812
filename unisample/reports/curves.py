"""How shares and coverage move over the steps of a run, for a plot."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unisample.checks import Floats
from unisample.reports.coverage import Budget, Seen, coverage_of
from unisample.reports.run import Run, Stretch


class Curves(NamedTuple):
    """A run at some of its steps, the first of which is 0. Tables have a row for each source.

    Attributes:
        steps: how many steps have been taken.
        given: the samples, or under `by="batch"` the batches, between each two of those.
        seen: the different samples so far; the expected number where random orders overlap, and
            NaN where too many would have to be drawn to tell.
    """

    steps: list[int]
    given: Floats
    seen: Floats


def curves_of(run: Run, epochs: int, points: int = 240) -> Curves:
    """A run at up to `points` evenly spaced steps after the first."""
    total = run.steps_before(epochs)
    marks = sorted({total * point // points for point in range(points + 1)})
    coverage, given, seen = coverage_of(run.plan), [], [[0.0] * len(run.names)]
    stretches: list[Stretch] = []
    before = 0
    for epoch in range(epochs):
        steps, taken = run.steps(epoch), 0
        reached = steps.ending()[0]
        while taken < steps.overall:
            upto = min(marks[len(seen)] - before, steps.overall)
            start, stop = (min(steps.position_after(n), reached) for n in (taken, upto))
            coverage.add(epoch, start, stop)
            stretches.append(Stretch(epoch, start, stop))
            stretches += run.padding(epoch) if upto == steps.overall else []
            taken = upto
            if before + taken == marks[len(seen)]:
                given.append(run.weighed(stretches))
                seen.append([_known(source) for source in coverage.seen(Budget(0))])
                stretches = []
        before += steps.overall
    by_source = np.array(given, dtype=np.float64).reshape(-1, len(run.names)).T
    return Curves(marks, by_source, np.array(seen, dtype=np.float64).T)


def _known(seen: Seen) -> float:
    return math.nan if seen.precision == "bound" else seen.samples
