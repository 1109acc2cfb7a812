"""A plan on a number of ranks, from a saved state on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unisample import checks
from unisample.errors import OutOfRangeError, StateError
from unisample.plans.changed_mix import ChangedMix, Origin, full_length, samples_a_position
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.reports import places
from unisample.reports.run import MOST_EPOCHS, Run, Stretch
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.changing_state import SavedSource
from unisample.sampling.sampler import Sampler
from unisample.sampling.state import format_of, read_state
from unisample.sampling.steps import Steps, Tail
from unisample.world import find_world


class ResumedRun(Run):
    """What all ranks do once they have loaded a state. Steps count from the next one, as 0.

    A real sampler loads the state, under `allow_changes` if it was saved so.

    Attributes:
        plan: what is drawn, which for a mix that has changed is not the given plan.
        mix: the same as a `ChangedMix`; None if the plan is no mix.
        format: the state's format.
        epoch: the epoch of the next step.
        position: where that step starts, as a sampler counts.
        changes: in words, what differs from the saved run.
        removed: the sources that the state remembers, and the plan does not have.
    """

    def __init__(
        self, plan: Plan, state: Mapping[str, Any], world_size: int, tail: Tail | None, rotate: bool
    ) -> None:
        super().__init__(plan, world_size, tail, rotate)
        self.format = format_of(state)
        sampler = self._sampler(state)
        sampler.load_state_dict(state)
        self.changes: list[str] = []
        self.removed: list[SavedSource] = []
        if isinstance(sampler, ChangingSampler):
            self.changes, self.removed = list(sampler.changes), sampler.removed
        sampler._begin()  # for the first loop's warnings
        coming = sampler.coming()
        self.plan, self.epoch, self.position = coming.plan, coming.epoch, coming.position_after(0)
        self.mix = self.plan if isinstance(self.plan, ChangedMix) else None
        if isinstance(self.plan, Mix):
            self.mix = ChangedMix(self.plan, Origin.first(self.plan))

    def start(self, epoch: int) -> int:
        """The position of the first step that is left in an epoch."""
        if epoch < self.epoch:
            raise OutOfRangeError(
                f"epoch={epoch} is over: the state goes on in epoch {self.epoch}. "
                "Pass that or a later one."
            )
        if self.mix is not None:
            each = full_length(self.mix.mix) * samples_a_position(self.mix.mix)
            if epoch * each > checks.LARGEST:
                raise OutOfRangeError(
                    f"epoch={epoch} lies past {checks.LARGEST:,} samples, the most that a mix "
                    "counts. Pass an earlier epoch or step."
                )
        return self.position if epoch == self.epoch else 0

    def steps(self, epoch: int, rank: int = 0) -> Steps:
        """One rank's steps in what is left of an epoch."""
        world = find_world(rank, self.world_size)
        return Steps(self.plan, world, self.tail, epoch, self.start(epoch), rotate=self.rotate)

    def steps_before(self, epoch: int) -> int:
        """The steps between the state and the first that is left in an epoch."""
        if self._has_equal_epochs and epoch > self.epoch:
            first, later = (self.steps(self.epoch + n).overall for n in (0, 1))
            return first + (epoch - self.epoch - 1) * later
        last = checks.integer("epoch", epoch, self.epoch, self.epoch + MOST_EPOCHS)
        return sum(self.steps(number).overall for number in range(self.epoch, last))

    def locate(self, step: int) -> tuple[int, int]:
        """The epoch of a step, and its number among those that are left there."""
        left = checks.integer("step", step)
        for epoch in range(self.epoch, self.epoch + MOST_EPOCHS):
            length = self.steps(epoch).overall
            if not length:
                raise OutOfRangeError(f"step={step} never comes: epoch {epoch} has no steps.")
            if left < length or (self._has_equal_epochs and epoch > self.epoch):
                return epoch + left // length, left % length
            left -= length
        raise OutOfRangeError(
            f"step={step} lies over {MOST_EPOCHS:,} epochs after the state, the most that are "
            "added up for a plan whose epochs differ in length. Pass an earlier one."
        )

    def padding(self, epoch: int) -> list[Stretch]:
        """What tops up an epoch's last step. After a change that comes from the change on."""
        plan, spare = self.plan, self.steps(epoch).ending()[1]
        if plan.stream_length is None or not spare:
            return super().padding(epoch)
        first, piece = plan._first_position(epoch), (plan.drop_last and plan.batch_size) or 1
        kept = (plan.stream_length - first) // piece * piece
        rounds, rest = divmod(spare, kept)
        return [Stretch(epoch, first, first + kept, rounds), Stretch(epoch, first, first + rest)]

    def samples(self, stretches: list[Stretch]) -> list[int]:
        """Each source's samples in these stretches."""
        if self.mix is None:
            return super().samples(stretches)
        totals = [0] * len(self.names)
        for epoch, start, stop, times in stretches:
            if stop > start and times:
                for source, n in enumerate(places.samples_between(self.mix, epoch, start, stop)):
                    totals[source] += n * times
        return totals

    def _sampler(self, state: Mapping[str, Any]) -> Sampler:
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
