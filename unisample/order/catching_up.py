"""Shares that make up for the rounding of the weights before them, so that it never builds up.

A source's *error* is its exact share of all draws so far, less its count, in units of `ONE`.

**The bound.** With up to 30 sources whose weights are each at least 1/10,000 of their sum, every
error lies between -5.7 and 10, whatever the changes and however close together.

Plain `Shares` follow a change only while all errors are within 4, and add less than 1.7. Otherwise
`CatchingUp` does, in two parts:

1. While an error is 5.3 or more, each draw goes to the source with the largest. That one ends above
   -1, as the errors sum to 0. And the mean of the k largest stays at most 7 + 1/(k+1) + ... + 1/30,
   which for k = 1 is under 10: either the drawn source stays among the k, and their sum does not
   rise, or it was above them all, and their mean was at most that of k + 1 sources, whose sum has
   risen by at most 1. The errors' total excess over 4.3 is at most 81, and each draw lowers it by
   at least the smallest weight's share. So this part ends within 810,000 draws.
2. Then plain shares run, but a source with an error of about -n hands its first n draws to sources
   that are behind. It is not drawn until it has, so its error only rises; and afterwards it is
   within 1 + 1.7. No other error falls below -2.7, or rises by 1.7, so all stay under 7.

A source of weight 0 keeps its error until it is drawn again, and the others are measured from their
own mean. The proof does not cover that.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from unisample.checks import Ints
from unisample.order.shares import Shares

ONE = 2**40
_MOST_LEADING = 2**20


class CatchingUp:
    """`Shares` of `weights`, for sources that start with `errors`.

    >>> CatchingUp([1, 1], [2 * ONE, -2 * ONE]).count(10)
    [7, 3]
    """

    def __init__(self, weights: Sequence[int], errors: Sequence[int]) -> None:
        self.weights, self._shares = tuple(weights), Shares(weights)
        self._live = live = [source for source, weight in enumerate(weights) if weight]
        total, mean = sum(weights), sum(errors[source] for source in live)
        # In a unit in which the mean and each draw's shares are whole numbers.
        self._unit = ONE * total * len(live)
        self._errors = [(errors[source] * len(live) - mean) * total for source in live]
        self._gains = [weights[source] * ONE * len(live) for source in live]
        self._leading: list[int] = []

    def count(self, n: int) -> list[int]:
        """Each source's count among the first `n` draws."""
        rest = n - self._lead(n)
        plain = np.array(self._shares.count(rest), dtype=np.int64)[:, None]
        counts: list[int] = self._with(np.array([n - rest]), plain)[:, 0].tolist()
        return counts

    def counts(self, points: Ints) -> Ints:
        """`count` at many points: a row for each source, a column for each point."""
        leading = np.minimum(points, self._lead(int(points.max())))
        return self._with(leading, self._shares.counts(points - leading))

    def _lead(self, n: int) -> int:
        """Work out the first part as far as draw `n`, and give its draws up to there."""
        picks, errors, limit = self._leading, self._errors, 53 * self._unit // 10
        while len(picks) < min(n, _MOST_LEADING) and max(errors) >= limit:
            errors[:] = map(operator.add, errors, self._gains)
            errors[at := errors.index(max(errors))] -= self._unit
            picks.append(self._live[at])
        return min(n, len(picks))

    def _with(self, leading: Ints, plain: Ints) -> Ints:
        """The counts after `leading` draws of the first part, and these of the plain shares."""
        if plain.any():
            gives, received = self._handed_over
            given = np.minimum(plain, gives[:, None])
            plain = plain - given + received[given.sum(axis=0)].T
        if leading.any():
            picks = np.array(self._leading)
            for source in self._live:
                plain[source] += np.searchsorted(np.flatnonzero(picks == source), leading)
        return plain

    @functools.cached_property
    def _handed_over(self) -> tuple[Ints, Ints]:
        """How many draws each source hands over, and what each has of the first k of all those."""
        whole, rests = map(list, zip(*(divmod(e, self._unit) for e in self._errors), strict=True))
        for at in sorted(range(len(rests)), key=lambda at: -rests[at])[: -sum(whole)]:
            whole[at] += 1
        gives = np.zeros(len(self.weights), dtype=np.int64)
        gives[self._live] = [max(0, -n) for n in whole]
        turns = sorted(
            (k * self._unit - error, source)
            for source, error, n in zip(self._live, self._errors, whole, strict=True)
            for k in range(n)
        )
        received = np.zeros((len(turns) + 1, len(gives)), dtype=np.int64)
        received[range(1, len(turns) + 1), [source for _, source in turns]] = 1
        return gives, received.cumsum(axis=0)
