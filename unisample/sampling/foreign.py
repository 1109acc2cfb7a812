"""Someone else's sampler in a loader: which ranks take its batches."""

from __future__ import annotations

from collections.abc import Iterable

from unisample import checks
from unisample.errors import InvalidValueError, StateError
from unisample.plans.foreign import LinkedBatches, own_and_inner
from unisample.protocols import SavedState
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator


class ForeignSampler(Sampler):
    """Takes all that a batch sampler gives in this process, as a framework's loader would.

    `is_meant` says that the caller wants this on several ranks too, whatever the sampler is for.
    """

    plan: LinkedBatches
    minds_other_ranks = True

    def __init__(self, plan: LinkedBatches, tail: Tail | None, *, is_meant: bool) -> None:
        super().__init__(plan, rank=0, world_size=1, tail=tail)
        self._is_meant = is_meant
        self._check_ranks()

    def __len__(self) -> int:
        # To read an epoch early would miss what the caller changes before its loop.
        return self.plan.stated_length(self.epoch) or super().__len__()

    def load_state_dict(self, state: SavedState) -> None:
        (epoch, position), plan = self._read(state)[0], self.plan
        if (
            plan.world.size > 1
            and 0 < position < plan.num_batches(epoch)
            and not plan.repeats(epoch)
        ):
            raise StateError(
                f"The {plan.kind} gives epoch {epoch} in another order each time, so the rest of "
                "it would repeat some samples and miss others. Seed its order from the epoch that "
                f"set_epoch is told, or start the epoch anew with loader.set_epoch({epoch})."
            )
        super().load_state_dict(state)

    def _begin(self) -> None:
        self._check_ranks()
        epoch, position = self._cursor.coming()
        self.plan.begin(epoch, position or 0)

    def _check_ranks(self) -> None:
        ranks = self.plan.world.size
        if ranks > 1 and not self._is_meant and _stated_ranks(self.plan.batch_sampler) == 1:
            raise InvalidValueError(
                f"The {self.plan.kind} has no num_replicas or nranks above 1, so each of the "
                f"{ranks} ranks would take all that it gives. To share that out, seed it alike on "
                "all ranks and pass rank and world_size to us.loader. If it gives only this rank's "
                "part already, pass world_size=1."
            )


def sampler_over(
    batch_sampler: Iterable[object], size: int, locator: Locator, tail: Tail | None
) -> Sampler:
    """Our sampler for someone else's. Only a stated rank or world size shares its batches out."""
    rank, world_size, group = locator
    if (rank, world_size) != (None, None) and (ranks := locator.guess().size) > 1:
        if (stated := _stated_ranks(batch_sampler)) == 1:
            plan = LinkedBatches(batch_sampler, size, None)
            return Sampler(plan, rank=rank, world_size=world_size, tail=tail, process_group=group)
        if stated != ranks:
            raise InvalidValueError(
                f"world_size={ranks} came with a sampler that is made for {stated} ranks. "
                "Leave rank and world_size out."
            )
    if tail not in (None, "exact"):
        raise InvalidValueError(
            f'tail="{tail}" can\'t change the batches that a sampler has made. Leave it out.'
        )
    own = Locator(process_group=group) if world_size == 1 else locator
    return ForeignSampler(LinkedBatches(batch_sampler, size, own), tail, is_meant=world_size == 1)


def _stated_ranks(batch_sampler: object) -> int:
    """The ranks that a batch sampler, or the sampler inside it, says it is made for."""
    names = ("num_replicas", "nranks", "world_size", "num_processes")
    values = (getattr(part, name, None) for part in own_and_inner(batch_sampler) for name in names)
    return max([1, *(int(value) for value in values if checks.is_integer(value))])
