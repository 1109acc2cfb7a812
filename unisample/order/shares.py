"""Apportionment: how many of the first n draws come from each source."""

from __future__ import annotations

import functools
import heapq
import math
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from unisample.checks import Ints

# One draw, in the unit of a source's error.
ONE = 2**40
_MOST_LEADING = 2**20
_NO_SQUARES = (8, 12, 28, 52, 44, 76, 92, 116)

# A number of draws, and the source that decides it.
_Reach = tuple[int, int]


class Shares:
    """Splits `n` down a Huffman tree of integer weights, rounding to nearest at each node.

    Both parts of a split rise with n, so no count ever falls. A rounding moves a node's part by at
    most 1/2, and a source inherits that in proportion to its weight in the part. Going up a Huffman
    tree, weights grow at least like the Fibonacci numbers, so a count is within
    (1 + 1 + 1/2 + 1/3 + 1/5 + ...) / 2 < 1.7 of its exact share. A split of a multiple of the
    node's weight is exact, so any `sum(weights)` draws in a row hold exactly `weights`.

    Streams are mixed in `parts`, which would all round a small source away. So `part` moves the
    point at which each split rounds up, and the parts' points are spread evenly. Their roundings
    then cancel out: at the root exactly (Hermite's identity), and below it nearly so.

    >>> Shares([7, 2, 1]).count(25)
    [18, 5, 2]
    """

    def __init__(self, weights: Sequence[int], part: int = 0, parts: int = 1) -> None:
        self.weights = tuple(weights)
        # Nodes are numbered sources first, then splits, each after its two parts.
        self._weight = list(weights)
        self._splits: list[tuple[int, int, int]] = []
        heap = [(weight, -source, source) for source, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        while len(heap) > 1:
            lighter, heavier = heapq.heappop(heap), heapq.heappop(heap)
            node, weight = len(self._weight), lighter[0] + heavier[0]
            self._weight.append(weight)
            self._splits.append((node, heavier[2], lighter[2]))
            heapq.heappush(heap, (weight, max(lighter[1], heavier[1]), node))
        self._root = heap[0][2]
        # What each split adds before it rounds down, in units of its weight.
        self._halves = {node: self._weight[node] // 2 for node, _, _ in self._splits}
        depths = {self._root: 0}
        for node, left, right in reversed(self._splits) if parts > 1 else ():
            depths[left] = depths[right] = depths[node] + 1
            place = _spread(parts, depths[node])[part]
            self._halves[node] = (2 * place + 1) * self._weight[node] // (2 * parts)

    def count(self, n: int) -> list[int]:
        """Each source's count among the first `n` draws."""
        counts = [0] * len(self._weight)
        counts[self._root] = n
        for node, left, right in reversed(self._splits):
            total = self._weight[node]
            counts[left] = (counts[node] * self._weight[left] + self._halves[node]) // total
            counts[right] = counts[node] - counts[left]
        return counts[: len(self.weights)]

    def counts(self, points: Ints) -> Ints:
        """`count` at many points: a row for each source, a column for each point."""
        if points.max() >= 2**50:
            return np.array([self.count(n) for n in points.tolist()], dtype=np.int64).T
        counts = np.zeros((len(self._weight), len(points)), dtype=np.int64)
        counts[self._root] = points
        for nodes, lefts, rights, part, total, half in self._levels:
            whole = counts[nodes]
            # Floats get within 1 of the quotient. The products may wrap around, but the remainder
            # that they leave is small, so it is right, and it corrects the guess.
            guess = (whole * (part / total) + 0.5).astype(np.int64)
            remainder = whole * part + half - guess * total
            guess += remainder >= total
            guess -= remainder < 0
            counts[lefts], counts[rights] = guess, whole - guess
        return counts[: len(self.weights)]

    def most_within(self, limits: Mapping[int, int]) -> tuple[int, int]:
        """The largest n at which no source is over its limit, and the source that comes next."""
        n, source = self._reach({source: limit + 1 for source, limit in limits.items()}, min)
        return n - 1, source

    def least_covering(self, needs: Mapping[int, int]) -> int:
        """The smallest n at which every source has its need."""
        return self._reach(needs, max)[0]

    def _reach(self, targets: Mapping[int, int], pick: Callable[[list[_Reach]], _Reach]) -> _Reach:
        """When the first or last of the sources reaches its target, by undoing each split."""
        reached = {s: (target, s) for s, target in targets.items() if self.weights[s]}
        for node, left, right in self._splits:
            total, found = self._weight[node], []
            for part, slack in ((left, (half := self._halves[node])), (right, total - 1 - half)):
                if part in reached:
                    count, source = reached[part]
                    found.append((max(0, -((slack - count * total) // self._weight[part])), source))
            if found:
                reached[node] = pick(found)
        return reached[self._root]

    @functools.cached_property
    def _levels(self) -> list[tuple[Ints, ...]]:
        depth = {self._root: 0}
        rows: dict[int, list[tuple[int, ...]]] = {}
        for node, left, right in reversed(self._splits):
            depth[left] = depth[right] = depth[node] + 1
            row = (node, left, right, self._weight[left], self._weight[node], self._halves[node])
            rows.setdefault(depth[node], []).append(row)
        tables = (np.array(rows[level], dtype=np.int64) for level in range(len(rows)))
        return [(t[:, 0], t[:, 1], t[:, 2], t[:, 3:4], t[:, 4:5], t[:, 5:6]) for t in tables]


@functools.lru_cache(64)
def _spread(parts: int, depth: int) -> list[int]:
    """Each part's place among the rounding points of one depth, unlike that at any other.

    The order is that of the multiples of an irrational number, in integers so that it is the same
    on every machine.
    """
    step = math.isqrt(_NO_SQUARES[(depth - 1) % len(_NO_SQUARES)] << 128) >> 1 if depth else 1
    order = sorted(range(parts), key=lambda part: part * step % 2**64)
    return sorted(range(parts), key=order.__getitem__)


class CatchingUp:
    """Shares that make up for the rounding of the weights before them, so that it never builds up.

    A source's *error* is its exact share of all draws so far, less its count, in units of `ONE`.
    The sources start with `errors`.

    **The bound.** With up to 30 sources whose weights are each at least 1/10,000 of their sum,
    every error lies between -5.7 and 10, whatever the changes and however close together.

    Plain `Shares` follow a change only while all errors are within 4, and add less than 1.7.
    Otherwise `CatchingUp` does, in two parts:

    1. While an error is 5.3 or more, each draw goes to the source with the largest. That one ends
       above -1, as the errors sum to 0. And the mean of the k largest stays at most 7 + 1/(k+1) +
       ... + 1/30, which for k = 1 is under 10: either the drawn source stays among the k, and their
       sum does not rise, or it was above them all, and their mean was at most that of k + 1
       sources, whose sum has risen by at most 1. The errors' total excess over 4.3 is at most 81,
       and each draw lowers it by at least the smallest weight's share. So this part ends within
       810,000 draws.
    2. Then plain shares run, but a source with an error of about -n hands its first n draws to
       sources that are behind. It is not drawn until it has, so its error only rises; and
       afterwards it is within 1 + 1.7. No other error falls below -2.7, or rises by 1.7, so all
       stay under 7.

    A source of weight 0 keeps its error until it is drawn again, and the others are measured from
    their own mean. The proof does not cover that.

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
            gives, takers = self._handed_over
            given = np.minimum(plain, gives[:, None])
            plain = plain - given + _counts_among(takers, given.sum(axis=0), len(plain))
        if leading.any():
            plain += _counts_among(np.array(self._leading, dtype=np.int64), leading, len(plain))
        return plain

    @functools.cached_property
    def _handed_over(self) -> tuple[Ints, Ints]:
        """How many draws each source hands over, and the source that takes each of those."""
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
        return gives, np.array([source for _, source in turns], dtype=np.int64)


def _counts_among(picks: Ints, lengths: Ints, sources: int) -> Ints:
    """How often each source is in `picks[:length]`: a row for each, a column for each length.

    Only these lengths are counted, since a table of all would grow with the sources' square.

    >>> _counts_among(np.array([1, 0, 1]), np.array([3, 1]), 2).tolist()
    [[1, 0], [2, 1]]
    """
    ends, columns = np.unique(lengths, return_inverse=True)
    first_columns = ends.searchsorted(np.arange(ends[-1]), side="right")
    cells = picks[: ends[-1]] * len(ends) + first_columns
    added = np.bincount(cells, minlength=sources * len(ends)).reshape(sources, -1)
    counts: Ints = added.cumsum(axis=1, dtype=np.int64)[:, columns]
    return counts


def shares_of(weights: Sequence[int], errors: Sequence[int] = ()) -> Shares | CatchingUp:
    """The shares of these weights, which make up for the errors if there are any."""
    return CatchingUp(weights, errors) if any(errors) else Shares(weights)


class ReservedShares:
    """Shares in which some sources have a reserved part of every batch; the others share the rest.

    A reserved source is counted in batches, not samples. Every n is a multiple of `batch_size`.
    The others make up for their `errors`.
    """

    def __init__(
        self,
        weights: Sequence[int],
        reserved: Sequence[int],
        batch_size: int,
        errors: Sequence[int] = (),
    ) -> None:
        self.weights = tuple(weights)
        self.reserved = [source for source in reserved if weights[source]]
        self._batch_size = batch_size
        rest = list(weights)
        for source in reserved:
            rest[source] = 0
        self._room = batch_size * sum(rest) // sum(weights)
        self._rest = shares_of(rest, errors) if self._room else None
        self._rest_weights = rest

    def count(self, n: int) -> list[int]:
        """Each source's count among the first `n` samples."""
        counts: list[int] = self.counts(np.array([n], dtype=np.int64))[:, 0].tolist()
        return counts

    def counts(self, points: Ints) -> Ints:
        """`count` at many points: a row for each source, a column for each point."""
        batches = points // self._batch_size
        if self._rest is None:
            counts = np.zeros((len(self.weights), len(points)), dtype=np.int64)
        else:
            counts = self._rest.counts(batches * self._room)
        counts[self.reserved] = batches
        return counts

    def most_within(self, limits: Mapping[int, int]) -> tuple[int, int]:
        """The largest n at which no source is over its limit, and a source that would be."""
        found = [(limits[source], source) for source in self.reserved if source in limits]
        if self._rest is not None and len(found) < len(limits):
            n, source = Shares(self._rest_weights).most_within(limits)
            found.append((n // self._room, source))
        batches, source = min(found)
        return batches * self._batch_size, source

    def least_covering(self, needs: Mapping[int, int]) -> int:
        """The smallest n at which every source has its need."""
        found = [needs[source] for source in self.reserved]
        if self._rest is not None:
            found.append(-(-Shares(self._rest_weights).least_covering(needs) // self._room))
        return max(found) * self._batch_size
