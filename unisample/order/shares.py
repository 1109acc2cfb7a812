"""Apportionment: how many of the first n draws come from each source."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample.checks import Ints


class Shares:
    """Splits `n` down a Huffman tree of integer weights, rounding to nearest at each node.

    Both parts of a split rise with n, so no count ever falls. A rounding moves a node's part by at
    most 1/2, and a source inherits that in proportion to its weight in the part. Going up a Huffman
    tree, weights grow at least like the Fibonacci numbers, so a count is within
    (1 + 1 + 1/2 + 1/3 + 1/5 + ...) / 2 < 1.7 of its exact share. A split of a multiple of the
    node's weight is exact, so any `sum(weights)` draws in a row hold exactly `weights`.

    >>> Shares([7, 2, 1]).count(25)
    [18, 5, 2]
    """

    def __init__(self, weights: Sequence[int]) -> None:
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

    def count(self, n: int) -> list[int]:
        """Each source's count among the first `n` draws."""
        counts = [0] * len(self._weight)
        counts[self._root] = n
        for node, left, right in reversed(self._splits):
            total = self._weight[node]
            counts[left] = (counts[node] * self._weight[left] + total // 2) // total
            counts[right] = counts[node] - counts[left]
        return counts[: len(self.weights)]

    def counts(self, points: Ints) -> Ints:
        """`count` at many points: a row for each source, a column for each point."""
        if points.max() >= 2**50:
            return np.array([self.count(n) for n in points.tolist()], dtype=np.int64).T
        counts = np.zeros((len(self._weight), len(points)), dtype=np.int64)
        counts[self._root] = points
        for nodes, lefts, rights, part, total in self._levels:
            whole = counts[nodes]
            # Floats get within 1 of the quotient. The products may wrap around, but the remainder
            # that they leave is small, so it is right, and it corrects the guess.
            guess = (whole * (part / total) + 0.5).astype(np.int64)
            remainder = whole * part + (total >> 1) - guess * total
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

    def _reach(self, targets: Mapping[int, int], pick: Callable[..., Any]) -> tuple[int, int]:
        """When the first or last of the sources reaches its target, by undoing each split."""
        reached = {s: (target, s) for s, target in targets.items() if self.weights[s]}
        for node, left, right in self._splits:
            total, found = self._weight[node], []
            for part, slack in ((left, total // 2), (right, total - 1 - total // 2)):
                if part in reached:
                    count, source = reached[part]
                    found.append((max(0, -((slack - count * total) // self._weight[part])), source))
            if found:
                reached[node] = pick(found)
        return reached[self._root]

    @functools.cached_property
    def _levels(self) -> list[tuple[Ints, Ints, Ints, Ints, Ints]]:
        depth = {self._root: 0}
        rows: dict[int, list[tuple[int, ...]]] = {}
        for node, left, right in reversed(self._splits):
            depth[left] = depth[right] = depth[node] + 1
            row = (node, left, right, self._weight[left], self._weight[node])
            rows.setdefault(depth[node], []).append(row)
        tables = (np.array(rows[level], dtype=np.int64) for level in range(len(rows)))
        return [(t[:, 0], t[:, 1], t[:, 2], t[:, 3:4], t[:, 4:5]) for t in tables]


class ReservedShares:
    """Shares in which some sources have a reserved part of every batch; the others share the rest.

    A reserved source is counted in batches, not samples. Every n is a multiple of `batch_size`.
    `split` makes the others' shares.
    """

    def __init__(
        self,
        weights: Sequence[int],
        reserved: Sequence[int],
        batch_size: int,
        split: Callable[[Sequence[int]], Any] = Shares,
    ) -> None:
        self.weights = tuple(weights)
        self.reserved = [source for source in reserved if weights[source]]
        self._batch_size = batch_size
        rest = [0 if source in reserved else weight for source, weight in enumerate(weights)]
        self._room = batch_size * sum(rest) // sum(weights)
        self._rest: Shares | None = split(rest) if self._room else None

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
            n, source = self._rest.most_within(limits)
            found.append((n // self._room, source))
        batches, source = min(found)
        return batches * self._batch_size, source

    def least_covering(self, needs: Mapping[int, int]) -> int:
        """The smallest n at which every source has its need."""
        found = [needs[source] for source in self.reserved]
        if self._rest is not None:
            found.append(-(-self._rest.least_covering(needs) // self._room))
        return max(found) * self._batch_size
