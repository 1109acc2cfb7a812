"""How many different samples of each source a run has seen.

Where every pass is a permutation, arithmetic on the stretches that were drawn tells. Any other plan
is really drawn, up to a limit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Literal, NamedTuple, Protocol

import numpy as np

from unisample.checks import Ints
from unisample.order.indexing import spans
from unisample.plans.batches import Batches
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan, kept_samples
from unisample.reports import counts

Precision = Literal["exact", "estimate", "bound"]

# Limits on what is really drawn. Past one, the count so far stands as a bound.
_MOST_DRAWS = 2**26
_MOST_DRAWS_OF_A_SOURCE = 2**21
_MOST_PASSES = 1000
_LARGEST_TABLE = 2**30


class Seen(NamedTuple):
    """A number of different samples. A "bound" is at most the true number."""

    samples: int
    precision: Precision = "exact"


class Budget:
    """How many more indices a report may draw, which keeps it quick at any size."""

    def __init__(self, indices: int) -> None:
        self._left = indices

    def spend(self, indices: int) -> bool:
        """Take this many, if they are left."""
        if indices > self._left:
            return False
        self._left -= indices
        return True


class Coverage(Protocol):
    """Follows one plan."""

    @property
    def settled(self) -> bool:
        """Whether adding more would change nothing."""

    def add(self, epoch: int, start: int, stop: int) -> None:
        """Note the samples between two positions of an epoch."""

    def seen(self, budget: Budget) -> list[Seen]:
        """The count for each source."""


def coverage_of(plan: Plan, most_draws: int = _MOST_DRAWS) -> Coverage:
    """The quickest way to follow a plan."""
    if isinstance(plan, Mix):
        return _OfMix(plan)
    if type(plan) is Batches and plan.indices is None:
        return _OfBatches(plan)
    return _ByDrawing(plan, most_draws)


def population(plan: Plan) -> int:
    """The samples that a plan draws from: for `Batches` of given indices, only those."""
    if isinstance(plan, Batches) and plan.indices is not None:
        return plan.cached("population", lambda: len(np.unique(np.asarray(plan.indices))))
    return plan.size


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


class _Permutations:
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

    def seen(self, budget: Budget) -> Seen:
        """The different samples so far; their expected number if it takes too much to tell."""
        if self.settled:
            return Seen(self._size)
        size, orders = self._size, sorted(self._orders.values(), key=lambda order: -order.drawn)
        drawn = sum(order.drawn for order in orders)
        if len(orders) < 2:
            return Seen(drawn)
        if drawn <= size and budget.spend(drawn):
            taken = np.sort(np.concatenate([order.samples(drawn=True) for order in orders]))
            return Seen(1 + int(np.count_nonzero(np.diff(taken))))
        unseen = size - orders[0].drawn
        left = orders[0].samples(drawn=False) if budget.spend(unseen) else None
        for at, order in enumerate(orders[1:], 1):
            is_few = 2 * order.drawn < size
            if left is None or not budget.spend(min(order.drawn, size - order.drawn)):
                chance = math.prod((size - other.drawn) / size for other in orders[at:])
                return Seen(size - round(unseen * chance), "estimate")
            left = left[np.isin(left, order.samples(drawn=is_few), invert=is_few)]
            unseen = len(left)
            if not unseen:
                break
        return Seen(size - unseen)


class _OfBatches:
    """A `Batches` over a whole dataset, whose every epoch is a permutation."""

    def __init__(self, plan: Batches) -> None:
        self._plan, self._orders = plan, _Permutations(plan.size)

    @property
    def settled(self) -> bool:
        return self._orders.settled

    def add(self, epoch: int, start: int, stop: int) -> None:
        samples_at = functools.partial(self._plan.samples, epoch=epoch)
        self._orders.add(epoch if self._plan.shuffle else 0, samples_at, start, stop)

    def seen(self, budget: Budget) -> list[Seen]:
        return [self._orders.seen(budget)]


class _ByDrawing:
    """Any plan. It marks what is drawn in a table, or for a vast plan keeps it in a set."""

    def __init__(self, plan: Plan, most_draws: int) -> None:
        self._plan, self._count, self._population = plan, 0, population(plan)
        self._table = np.zeros(plan.size, dtype=bool) if plan.size <= _LARGEST_TABLE else None
        self._set: set[int] = set()
        self._left = _MOST_DRAWS_OF_A_SOURCE if self._table is None else most_draws
        self._precision: Precision = "exact"

    @property
    def settled(self) -> bool:
        return self._count == self._population or self._precision != "exact"

    def add(self, epoch: int, start: int, stop: int) -> None:
        plan = self._plan
        if counts.takes_each_once(plan) and stop - start == plan.num_batches(epoch):
            self._count, self._precision = plan.size, "exact"
        if self.settled:
            return
        for indices in counts.walk(plan, epoch, start, stop):
            if self._left <= 0:
                self._precision = "bound"
            elif self._table is None:
                self._set.update(indices.tolist())
                self._count = len(self._set)
            else:
                self._count += len(np.unique(indices[~self._table[indices]]))
                self._table[indices] = True
            self._left -= len(indices)
            if self.settled:
                return

    def seen(self, budget: Budget) -> list[Seen]:
        return [Seen(self._count, self._precision)]


class _PlainSource:
    """A source of a mix that has no plan of its own. It is told of draws, not positions."""

    def __init__(self, mix: Mix, source: int) -> None:
        self._passes, self._source = mix.course.passes, source
        self._resolved = mix.course.sources[source]
        self._orders = _Permutations(self._resolved.size)

    @property
    def settled(self) -> bool:
        return self._orders.settled

    def add(self, epoch: int, first: int, last: int) -> None:
        resolved = self._resolved
        for number, start, stop in _passes_between(first, last, resolved.size):
            if self.settled:
                return
            name = (0 if resolved.carries else epoch, number) if resolved.shuffle else None
            samples_at = functools.partial(self._passes.order_of, self._source, epoch, number)
            self._orders.add(name, samples_at, start, stop)

    def seen(self, budget: Budget) -> Seen:
        return self._orders.seen(budget)


class _PlannedSource:
    """A source of a mix with a plan of its own, each of whose epochs is a pass."""

    def __init__(self, mix: Mix, source: int) -> None:
        self._passes, self._source = mix.course.passes, source
        self._resolved = mix.course.sources[source]
        self._plan = plan = self._passes.plan_of(source, 0, 0)[0]
        self._inner = coverage_of(plan, min(_MOST_DRAWS_OF_A_SOURCE + 4 * plan.size, _MOST_DRAWS))
        self._passes_left, self._gave_up = _MOST_PASSES, False

    @property
    def settled(self) -> bool:
        return self._gave_up or self._inner.settled

    def add(self, epoch: int, first: int, last: int) -> None:
        for number, *ends in _passes_between(first, last, self._resolved.pass_length):
            if self.settled:
                return
            if not self._passes_left:
                self._gave_up = True
                return
            self._passes_left -= ends[1] == self._resolved.pass_length
            if self._resolved.whole:
                ends = [_position_of_batch(self._plan, end) for end in ends]
            self._inner.add(self._passes.plan_of(self._source, epoch, number)[1], *ends)

    def seen(self, budget: Budget) -> Seen:
        parts = self._inner.seen(budget)
        samples, kinds = sum(part.samples for part in parts), {part.precision for part in parts}
        if "estimate" in kinds:
            return Seen(samples, "estimate")
        is_bound = "bound" in kinds or (self._gave_up and samples < self._resolved.size)
        return Seen(samples, "bound" if is_bound else "exact")


class _OfMix:
    """A mix, whose sources are followed one by one."""

    def __init__(self, mix: Mix) -> None:
        self._mix = mix
        self._sources = [
            _PlainSource(mix, number) if source.plan is None else _PlannedSource(mix, number)
            for number, source in enumerate(mix.sources)
        ]

    @property
    def settled(self) -> bool:
        return all(source.settled for source in self._sources)

    def add(self, epoch: int, start: int, stop: int) -> None:
        if not self.settled:
            draws = counts.draws_between(self._mix, epoch, start, stop)
            for source, (first, last) in zip(self._sources, draws, strict=True):
                source.add(epoch, first, last)

    def seen(self, budget: Budget) -> list[Seen]:
        return [source.seen(budget) for source in self._sources]


def _passes_between(first: int, last: int, length: int) -> Iterator[tuple[int, int, int]]:
    """A source's draws, cut into passes: each one's number, and the start and stop within it."""
    if last > first:
        for number in range(first // length, -(-last // length)):
            yield number, max(first - number * length, 0), min(last - number * length, length)


def _position_of_batch(plan: Plan, number: int) -> int:
    """Where a batch starts, in the unit of a sampler's position."""
    if plan.has_whole_batches:
        return number
    return min(number * (plan.batch_size or 1), kept_samples(plan))
