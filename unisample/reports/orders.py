"""How many different samples a source has given, from the stretches drawn of each of its orders."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.order.spans import spans

Precision = Literal["exact", "estimate", "bound"]


class Seen(NamedTuple):
    """A number of different samples. A "bound" is at most the true number."""

    samples: int
    precision: Precision = "exact"


class Effort:
    """How many more indices a report may draw, which keeps it quick at any size."""

    def __init__(self, indices: int) -> None:
        self._left = indices

    def spend(self, indices: int) -> bool:
        """Take this many, if they are left."""
        if indices > self._left:
            return False
        self._left -= indices
        return True


class _Order:
    """One order of a source's samples, and the stretches of it that were drawn."""

    def __init__(self, size: int, samples_at: Callable[[Ints], Ints]) -> None:
        self._size, self._samples_at = size, samples_at
        self._stretches: list[tuple[int, int]] = []
        self.drawn = 0

    def add(self, start: int, stop: int) -> None:
        stretches, later = self._stretches, []
        while stretches and stretches[-1][1] >= start:
            first, last = stretches.pop()
            if first > stop:
                later.append((first, last))
            else:
                start, stop = min(start, first), max(stop, last)
                self.drawn -= last - first
        stretches += [(start, stop), *reversed(later)]
        self.drawn += stop - start

    def samples(self, *, drawn: bool) -> Ints:
        bounds = [bound for stretch in self._stretches for bound in stretch]
        pairs = np.array(bounds if drawn else [0, *bounds, self._size], dtype=np.int64)
        return self._samples_at(spans(pairs[::2], pairs[1::2] - pairs[::2]))


class Orders:
    """A source whose every pass is a permutation.

    One order, or any whole pass, settles the count by arithmetic. The overlap of parts of several
    random orders can only be found by drawing either what they took or what they left.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._orders: dict[Hashable, _Order] = {}
        self.settled = not size

    def add(
        self, name: Hashable, samples_at: Callable[[Ints], Ints], start: int, stop: int
    ) -> None:
        """Note a stretch of the order of this name."""
        if not self.settled and stop > start:
            order = self._orders.setdefault(name, _Order(self._size, samples_at))
            order.add(start, stop)
            self.settled = order.drawn == self._size

    def seen(self, effort: Effort) -> Seen:
        """The different samples so far; their expected number if it takes too much to tell."""
        if self.settled:
            return Seen(self._size)
        size, orders = self._size, sorted(self._orders.values(), key=lambda order: -order.drawn)
        drawn = sum(order.drawn for order in orders)
        if len(orders) < 2:
            return Seen(drawn)
        if drawn <= size and effort.spend(drawn):
            taken = np.sort(np.concatenate([order.samples(drawn=True) for order in orders]))
            return Seen(1 + int(np.count_nonzero(np.diff(taken))))
        unseen = size - orders[0].drawn
        left = orders[0].samples(drawn=False) if effort.spend(unseen) else None
        for at, order in enumerate(orders[1:], 1):
            is_few = 2 * order.drawn < size
            if left is None or not effort.spend(min(order.drawn, size - order.drawn)):
                chance = math.prod((size - other.drawn) / size for other in orders[at:])
                return Seen(size - round(unseen * chance), "estimate")
            left = left[np.isin(left, order.samples(drawn=is_few), invert=is_few)]
            unseen = len(left)
            if not unseen:
                break
        return Seen(size - unseen)
