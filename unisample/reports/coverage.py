"""How many different samples of each source a run has seen, as its stretches are added."""

from __future__ import annotations

import functools
from typing import Protocol

import numpy as np

from unisample.plans.batches import Batches
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.reports import amounts
from unisample.reports.orders import Effort, Orders, Precision, Seen

# Limits on what is really drawn. Past one, the count so far stands as a bound.
_MOST_DRAWS = 2**26
_MOST_DRAWS_OF_A_SOURCE = 2**21
_MOST_PASSES = 1000
_LARGEST_TABLE = 2**30


class Coverage(Protocol):
    """Follows one plan."""

    @property
    def settled(self) -> bool:
        """Whether adding more would change nothing."""

    def add(self, epoch: int, start: int, stop: int) -> None:
        """Note the samples between two positions of an epoch."""

    def seen(self, effort: Effort) -> list[Seen]:
        """The count for each source."""


def follow(plan: Plan, most_draws: int = _MOST_DRAWS) -> Coverage:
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


class _OfBatches:
    def __init__(self, plan: Batches) -> None:
        self._plan, self._orders = plan, Orders(plan.size)

    @property
    def settled(self) -> bool:
        return self._orders.settled

    def add(self, epoch: int, start: int, stop: int) -> None:
        samples_at = functools.partial(self._plan.samples, epoch=epoch)
        self._orders.add(epoch if self._plan.shuffle else 0, samples_at, start, stop)

    def seen(self, effort: Effort) -> list[Seen]:
        return [self._orders.seen(effort)]


class _ByDrawing:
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
        if amounts.takes_each_once(plan) and stop - start == plan.num_batches(epoch):
            self._count, self._precision = plan.size, "exact"
        if self.settled:
            return
        for indices in amounts.walk(plan, epoch, start, stop):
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

    def seen(self, effort: Effort) -> list[Seen]:
        return [Seen(self._count, self._precision)]


class _PlainSource:
    def __init__(self, mix: Mix, source: int) -> None:
        _, self._passes, sources = mix.workings()
        self._source, self._resolved = source, sources[source]
        self._orders = Orders(self._resolved.size)

    @property
    def settled(self) -> bool:
        return self._orders.settled

    def add(self, epoch: int, first: int, last: int) -> None:
        resolved = self._resolved
        for number, start, stop in amounts.passes_between(first, last, resolved.size):
            if self.settled:
                return
            name = (0 if resolved.carries else epoch, number) if resolved.shuffle else None
            samples_at = functools.partial(self._passes.order_of, self._source, epoch, number)
            self._orders.add(name, samples_at, start, stop)

    def seen(self, effort: Effort) -> Seen:
        return self._orders.seen(effort)


class _PlannedSource:
    def __init__(self, mix: Mix, source: int) -> None:
        _, self._passes, sources = mix.workings()
        self._source, self._resolved = source, sources[source]
        self._plan = plan = self._passes.plan_of(source, 0, 0)[0]
        self._inner = follow(plan, min(_MOST_DRAWS_OF_A_SOURCE + 4 * plan.size, _MOST_DRAWS))
        self._passes_left, self._gave_up = _MOST_PASSES, False

    @property
    def settled(self) -> bool:
        return self._gave_up or self._inner.settled

    def add(self, epoch: int, first: int, last: int) -> None:
        for number, *ends in amounts.passes_between(first, last, self._resolved.pass_length):
            if self.settled:
                return
            if not self._passes_left:
                self._gave_up = True
                return
            self._passes_left -= ends[1] == self._resolved.pass_length
            if self._resolved.whole:
                ends = [amounts.position_of_batch(self._plan, end) for end in ends]
            self._inner.add(self._passes.plan_of(self._source, epoch, number)[1], *ends)

    def seen(self, effort: Effort) -> Seen:
        parts = self._inner.seen(effort)
        samples, kinds = sum(part.samples for part in parts), {part.precision for part in parts}
        if "estimate" in kinds:
            return Seen(samples, "estimate")
        is_bound = "bound" in kinds or (self._gave_up and samples < self._resolved.size)
        return Seen(samples, "bound" if is_bound else "exact")


class _OfMix:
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
            draws = amounts.draws_between(self._mix, epoch, start, stop)
            for source, (first, last) in zip(self._sources, draws, strict=True):
                source.add(epoch, first, last)

    def seen(self, effort: Effort) -> list[Seen]:
        return [source.seen(effort) for source in self._sources]
