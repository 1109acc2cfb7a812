"""A plan on a number of ranks."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from typing import NamedTuple

from unisample import checks
from unisample.errors import OutOfRangeError, UnisampleWarning
from unisample.plans.buckets import Buckets
from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.plans.pk import PK
from unisample.plans.plan import Plan, kept_samples
from unisample.reports import amounts
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps, Tail
from unisample.world import find_world

MOST_EPOCHS = 100_000
MOST_RANKS = 2**17


class Stretch(NamedTuple):
    """The samples between two positions of an epoch, which are given `times` over."""

    epoch: int
    start: int
    stop: int
    times: int = 1


class Run:
    """What all ranks do together. It refuses what a sampler would refuse."""

    def __init__(
        self, plan: Plan, world_size: int, tail: Tail | None, rotate: bool = False
    ) -> None:
        self.plan, self.rotate = plan, checks.flag("rotate", rotate)
        self.world_size = checks.integer("world_size", world_size, 1, MOST_RANKS)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnisampleWarning)  # a report lists the plan's advice
            self.tail = Sampler(plan, rank=0, world_size=world_size, tail=tail).tail
        self.names = ["all"]
        if isinstance(plan, Mix):
            self.names = [s.name or f"source {n}" for n, s in enumerate(plan.sources)]
        is_known = type(plan) in (Buckets, Distinct, Mix, PK)
        self._has_equal_epochs = not plan.has_whole_batches or is_known

    def steps(self, epoch: int, rank: int = 0) -> Steps:
        """One rank's steps in an epoch."""
        return Steps(
            self.plan, find_world(rank, self.world_size), self.tail, epoch, rotate=self.rotate
        )

    def steps_before(self, epoch: int) -> int:
        """The steps of the run before an epoch starts."""
        if self._has_equal_epochs:
            return checks.integer("epoch", epoch) * self.steps(0).overall
        earlier = range(checks.integer("epoch", epoch, 0, MOST_EPOCHS))
        return sum(self.steps(number).overall for number in earlier)

    def locate(self, step: int) -> tuple[int, int]:
        """The epoch of a step of the run, and its number there."""
        left, length = checks.integer("step", step), self.steps(0).overall
        if not length:
            raise OutOfRangeError(f"step={step} never comes: the plan has no samples.")
        if self._has_equal_epochs:
            return divmod(left, length)
        for epoch in range(MOST_EPOCHS):
            length = self.steps(epoch).overall
            if left < length:
                return epoch, left
            left -= length
        raise OutOfRangeError(
            f"step={step} lies past {MOST_EPOCHS:,} epochs, the most that are added up for a plan "
            "whose epochs differ in length. Pass an earlier one."
        )

    def is_uneven(self, epoch: int) -> bool:
        """Whether some rank takes a step fewer than the others in an epoch."""
        last = self.steps(epoch, self.world_size - 1)
        return last.count < last.overall

    def padding(self, epoch: int) -> list[Stretch]:
        """What tops up an epoch's last step."""
        spare = self.steps(epoch).ending()[1]
        if not spare:
            return []
        if not self.plan.has_whole_batches:
            rounds, rest = divmod(spare, kept := kept_samples(self.plan))
            return [Stretch(epoch, 0, kept, rounds), Stretch(epoch, 0, rest)]
        counts = sorted(Counter(self.plan.spare_batches(spare, epoch).tolist()).items())
        runs = itertools.groupby(enumerate(counts), lambda at: (at[1][0] - at[0], at[1][1]))
        stretches = []
        for (_, times), run in runs:
            numbers = [number for _, (number, _) in run]
            stretches.append(Stretch(epoch, numbers[0], numbers[-1] + 1, times))
        return stretches

    def samples(self, stretches: list[Stretch]) -> list[int]:
        """Each source's samples in these stretches."""
        totals = [0] * len(self.names)
        for epoch, start, stop, times in stretches:
            if stop > start:
                for source, n in enumerate(amounts.samples_between(self.plan, epoch, start, stop)):
                    totals[source] += n * times
        return totals

    def turns(self, stretches: list[Stretch]) -> list[int]:
        """The same in what the weights count, which under `by="batch"` is batches."""
        plan = self.plan
        if not isinstance(plan, Mix) or plan.by == "sample":
            return self.samples(stretches)
        sources = plan.workings().sources
        batch_size = plan.settings()["batch_size"]
        totals = [0] * len(sources)
        for epoch, start, stop, times in stretches:
            for source, (first, last) in enumerate(amounts.draws_between(plan, epoch, start, stop)):
                per_batch = 1 if sources[source].whole else batch_size
                totals[source] += -((first - last) // per_batch) * times
        return totals
