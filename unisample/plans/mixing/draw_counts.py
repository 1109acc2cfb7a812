"""How long an epoch of a mix is, and how many draws each source has had at any point of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.shares import Shares
from unisample.order.timeline import MakeShares, Scheduled, Timeline, using_up
from unisample.plans.mixing.spec import MixSpec


def _unreserved(weights: Sequence[int], split: Callable[[Sequence[int]], Any]) -> Any:
    return split(weights)


class DrawCounts:
    """A spec's `until` rule, worked out in draws: samples, or runs of batches.

    Args:
        spec: the mix's rules.
        capacities: the draws that make one pass of each source.
        draws: turns a number of samples, from `until` or the schedule, into draws.
        make_shares: turns whole weights into shares.
        draw_size: the samples in a draw.

    Attributes:
        length: the draws in an epoch.
        ended_by: under "main" and "shortest", the source that would repeat next.
    """

    def __init__(
        self,
        spec: MixSpec,
        capacities: Sequence[int],
        draws: Callable[[int], int],
        make_shares: MakeShares = _unreserved,
        draw_size: int = 1,
    ) -> None:
        self._spec, self._most = spec, checks.LARGEST // draw_size
        self.ended_by: int | None = None
        if spec.until == "each_once":
            self.timeline = using_up(spec.weights, capacities)
            self.length = sum(capacities[source] for source in spec.drawn)
        elif isinstance(spec.until, int):
            weights = {draws(point): w for point, w in spec.schedule.items()}
            self.timeline = Scheduled(weights, make_shares, spec.errors, spec.tolerance)
            self.length = draws(spec.until)
        else:
            shares = make_shares(spec.weights, Shares)
            self.timeline = Timeline({0: shares})
            if spec.until == "longest":
                self.length = shares.least_covering({s: capacities[s] for s in spec.drawn})
            else:
                limits = {source: capacities[source] for source in spec.limiting}
                self.length, self.ended_by = shares.most_within(limits)
        if self.length > self._most:
            raise InvalidValueError(
                f"An epoch under until={spec.until!r} would have over 2**62 samples. "
                "Raise the smallest weight, or pass a number of samples as until."
            )

    @functools.cached_property
    def totals(self) -> list[int]:
        """Each source's draws in the first epoch; under a named rule, in every epoch."""
        return self.timeline.count(self.length)

    def before(self, points: Ints, epoch: int) -> Ints:
        """Each source's draws before `points` of an epoch, with those it carried into the epoch."""
        if (epoch + 1) * self.length > self._most:
            raise InvalidValueError(f"epoch={epoch} lies past 2**62 samples. Use an earlier one.")
        if isinstance(self._spec.until, int):
            return self.timeline.counts(points + epoch * self.length)
        counts = self.timeline.counts(points)
        if epoch:
            counts = counts + epoch * np.c_[self.totals] * np.c_[self._spec.carries]
        return counts

    def warn_of_idle_sources(self, given: Sequence[int]) -> None:
        """Shares that start afresh too soon never reach a source of small weight.

        `given` is each source's draws in the batches of an epoch.
        """
        spec, timeline = self._spec, self.timeline
        if isinstance(spec.until, int):
            ever = [any(weights) for weights in zip(*spec.schedule.values(), strict=True)]
            ended = [
                was and not w for was, w in zip(ever, spec.weights_at(checks.LARGEST), strict=True)
            ]
            spec.warn_if_idle(
                ended,
                timeline.count(timeline.starts[-1]),
                "before the schedule gives it the weight 0. Raise its weight, or move that point",
            )
        elif spec.until != "each_once":
            spec.warn_if_idle(spec.weights, given)
