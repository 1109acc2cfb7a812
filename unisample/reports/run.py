"""A plan on a number of ranks, from its start or from a saved state: the one model of a run."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import OutOfRangeError, StateError, UnisampleWarning
from unisample.order.permutation import rotated_offsets
from unisample.plans.buckets import Buckets
from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.plans.pk import PK
from unisample.plans.plan import Plan
from unisample.protocols import SavedState
from unisample.reports import counts
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.changing_state import SavedSource
from unisample.sampling.sampler import Sampler
from unisample.sampling.state import format_of, read_state
from unisample.sampling.steps import Steps, Tail, choose_tail, epoch_length
from unisample.world import find_world

MOST_EPOCHS = 100_000
MOST_RANKS = 2**17
# The plans of whole batches whose epochs are known to be all as long.
_EQUAL_EPOCHS = (Buckets, Distinct, Mix, PK)


class Stretch(NamedTuple):
    """The samples between two positions of an epoch, which are given `times` over."""

    epoch: int
    start: int
    stop: int
    times: int = 1


class Totals(NamedTuple):
    """What all ranks get in some epochs.

    Attributes:
        steps: the steps of the ranks that take the most.
        drawn: each epoch's stretch, without its padding.
        padding: the stretches that top up last steps.
        samples: each source's samples, with its padding.
        padded: how many of those are padding.
        dropped: each source's samples that last steps leave out.
    """

    steps: int
    drawn: list[Stretch]
    padding: list[Stretch]
    samples: list[int]
    padded: list[int]
    dropped: list[int]


class Run:
    """What all ranks do together. Steps count from the first, or the next after a state, as 0.

    A real sampler checks the arguments and loads the state, under `allow_changes` if it was saved
    so. Each epoch's steps are the sampler's `Steps`.

    Attributes:
        plan: what is drawn. For a mix that a state changes, that is a copy with another origin.
        names: the sources' names. A plan that is no `Mix` is one source.
        sizes: the sources' sizes.
        epoch: the epoch of step 0.
        position: where that step starts, as a sampler counts.
        format: the state's format, or 0 without a state.
        changes: in words, what differs from the saved run.
        removed: the sources that the state remembers, and the plan does not have.
    """

    def __init__(
        self,
        plan: Plan,
        world_size: int,
        tail: Tail | None,
        rotate: bool = False,
        state: SavedState | None = None,
    ) -> None:
        self.plan, self.rotate = plan, checks.flag("rotate", rotate)
        self.world_size = checks.integer("world_size", world_size, 1, MOST_RANKS)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnisampleWarning)  # a report lists the plan's advice
            self.tail = choose_tail(tail, plan.drop_last, plan.each_once)
            Sampler(plan, rank=0, world_size=world_size, tail=self.tail)  # for its checks
        self.lacks_tail = tail is None and self.tail == "pad" and plan._may_evaluate()
        self.names, self.sizes = ["all"], [plan.size]
        if isinstance(plan, Mix):
            self.names = [s.name or f"source {n}" for n, s in enumerate(plan.sources)]
            self.sizes = list(plan.sizes)
        self._has_equal_epochs = not plan.has_whole_batches or type(plan) in _EQUAL_EPOCHS
        self.epoch = self.position = self.format = 0
        self.changes: Sequence[str] = ()
        self.removed: Sequence[SavedSource] = ()
        if state is not None:
            self._load(state)

    def start(self, epoch: int) -> int:
        """The position of the run's first step in an epoch."""
        if epoch < self.epoch:
            raise OutOfRangeError(
                f"epoch={epoch} is over: the state goes on in epoch {self.epoch}. "
                "Pass that or a later one."
            )
        if self.format and isinstance(self.plan, Mix):
            course = self.plan.course
            if epoch * course.full_length * course.unit > checks.LARGEST:
                raise OutOfRangeError(
                    f"epoch={epoch} lies past {checks.LARGEST:,} samples, the most that a mix "
                    "counts. Pass an earlier epoch or step."
                )
        return self.position if epoch == self.epoch else 0

    def steps(self, epoch: int, rank: int = 0) -> Steps:
        """One rank's steps in an epoch."""
        world = find_world(rank, self.world_size)
        return Steps(self.plan, world, self.tail, epoch, self.start(epoch), rotate=self.rotate)

    def steps_before(self, epoch: int) -> int:
        """The run's steps before its first in an epoch."""
        if self._has_equal_epochs and checks.integer("epoch", epoch) > self.epoch:
            first, later = (self.steps(self.epoch + n).overall for n in (0, 1))
            return first + (epoch - self.epoch - 1) * later
        last = checks.integer("epoch", epoch, self.epoch, self.epoch + MOST_EPOCHS)
        return sum(self.steps(number).overall for number in range(self.epoch, last))

    def locate(self, step: int) -> tuple[int, int]:
        """The epoch of a step of the run, and its number among the run's steps there."""
        left = checks.integer("step", step)
        for epoch in range(self.epoch, self.epoch + MOST_EPOCHS):
            length = self.steps(epoch).overall
            if not length:
                reason = f"epoch {epoch} has no steps" if self.format else "the plan has no samples"
                raise OutOfRangeError(f"step={step} never comes: {reason}.")
            if left < length or (self._has_equal_epochs and epoch > self.epoch):
                return epoch + left // length, left % length
            left -= length
        raise OutOfRangeError(
            f"step={step} lies past {MOST_EPOCHS:,} epochs, the most that are added up for a plan "
            "whose epochs differ in length. Pass an earlier one."
        )

    def is_uneven(self, epoch: int) -> bool:
        """Whether some rank takes a step fewer than the others in an epoch."""
        last = self.steps(epoch, self.world_size - 1)
        return last.count < last.overall

    def batch_numbers(self, epoch: int, most: int) -> Ints:
        """The numbers of up to `most` batches in the first full steps of a whole epoch.

        The table has a row for each step, and a column for each rank.
        """
        size, steps = self.world_size, self.steps(epoch)
        count = min(most // size, steps.overall - (steps.last_step() != (0, 0)))
        # `Steps.numbers` gives one rank's, and there may be a hundred thousand ranks.
        at, ranks = np.divmod(np.arange(count * size, dtype=np.int64), size)
        taken = (
            rotated_offsets(at, ranks, size, self.plan.seed, epoch)
            if self.rotate and count
            else ranks
        )
        numbers: Ints = (at * size + taken).reshape(count, size)
        return numbers

    def totals(self, epochs: int) -> Totals:
        """The figures from step 0 until `epochs` are over, counted from epoch 0."""
        steps, drawn, padding, left_out = 0, [], [], []
        for epoch in range(self.epoch, epochs):
            own = self.steps(epoch)
            reached = own.ending()[0]
            steps += own.overall
            drawn.append(Stretch(epoch, self.start(epoch), reached))
            padding += self.padding(epoch)
            left_out.append(Stretch(epoch, reached, epoch_length(self.plan, epoch)))
        unpadded, padded, dropped = map(self.samples, (drawn, padding, left_out))
        samples = [own + spare for own, spare in zip(unpadded, padded, strict=True)]
        return Totals(steps, drawn, padding, samples, padded, dropped)

    def padding(self, epoch: int) -> list[Stretch]:
        """What tops up an epoch's last step."""
        plan, spare = self.plan, self.steps(epoch).ending()[1]
        if not spare:
            return []
        if plan.stream_length is None:
            return _as_stretches(epoch, plan.spare_batches(spare, epoch))
        # Samples come from the epoch's start, or from a change in it, and go round if need be.
        first, piece = plan._first_position(epoch), (plan.drop_last and plan.batch_size) or 1
        kept = (plan.stream_length - first) // piece * piece
        rounds, rest = divmod(spare, kept)
        return [Stretch(epoch, first, first + kept, rounds), Stretch(epoch, first, first + rest)]

    def samples(self, stretches: list[Stretch]) -> list[int]:
        """Each source's samples in these stretches."""
        return self._add_up(counts.samples_between, stretches)

    def weighed(self, stretches: list[Stretch]) -> list[int]:
        """The same in what the weights count, which under `by="batch"` is batches."""
        return self._add_up(counts.weighed_between, stretches)

    def _add_up(
        self, between: Callable[[Plan, int, int, int], list[int]], stretches: list[Stretch]
    ) -> list[int]:
        totals = [0] * len(self.names)
        for epoch, start, stop, times in stretches:
            if stop > start and times:
                for source, count in enumerate(between(self.plan, epoch, start, stop)):
                    totals[source] += count * times
        return totals

    def _load(self, state: SavedState) -> None:
        self.format = format_of(state)
        sampler = self._sampler_for(state)
        sampler.load_state_dict(state)
        if isinstance(sampler, ChangingSampler):
            self.changes, self.removed = list(sampler.changes), sampler.removed
        sampler._begin()  # for the first loop's warnings
        coming = sampler.coming()
        self.plan, self.epoch, self.position = coming.plan, coming.epoch, coming.position_after(0)

    def _sampler_for(self, state: SavedState) -> Sampler:
        plan, size = self.plan, self.world_size
        if self.format == 1:
            if read_state(state)[0].get("kind") == "StreamMix":
                raise StateError(
                    "The state is a stream's, which has no indices and no plan file. Pass the "
                    "state of a loader that has a plan."
                )
            return Sampler(plan, rank=0, world_size=size, tail=self.tail)
        if not isinstance(plan, Mix):
            raise StateError(
                f"The state has format 2, which only a Mix saves, and the plan is a "
                f"{type(plan).__name__}. Pass the file of a Mix with named sources."
            )
        return ChangingSampler(plan, rank=0, world_size=size, tail=self.tail)


def _as_stretches(epoch: int, batches: Ints) -> list[Stretch]:
    """Batches by their numbers, with neighbours that come equally often as one stretch."""
    stretches: list[Stretch] = []
    for number, times in sorted(Counter(batches.tolist()).items()):
        if stretches and (stretches[-1].stop, stretches[-1].times) == (number, times):
            stretches[-1] = stretches[-1]._replace(stop=number + 1)
        else:
            stretches.append(Stretch(epoch, number, number + 1, times))
    return stretches
