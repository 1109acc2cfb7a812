"""Lightning and Fabric build loaders and batch samplers anew, from their classes and arguments.

Fabric then wraps the loader. No hook tells of either, so this file looks for the modules below on
the call stack.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch.utils.data import DistributedSampler

from unisample.errors import InvalidValueError
from unisample.integrations.call_stack import callers
from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler

if TYPE_CHECKING:
    from typing_extensions import Self

_FABRIC_WRAPPERS = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")
_BUILDERS = (
    "lightning.pytorch.utilities.data",
    "lightning.fabric.utilities.data",
    "pytorch_lightning.utilities.data",
    "lightning_fabric.utilities.data",
)


class Rebuildable(Resumable):
    """A batch sampler that can be built anew from its class and torch's three arguments.

    Those don't name the plan, so each batch sampler has a class of its own, which holds it.
    """

    core: Sampler
    _ranks: Any  # the adapter's `RankSampler`
    _of: Callable[[object], Rebuildable]

    @classmethod
    def of(cls, ranks: object) -> Self:
        """The batch sampler for a `RankSampler`."""
        members = {"_ranks": ranks, "_of": cls.of, "__module__": cls.__module__}
        own_class: type[Self] = type(cls.__name__, (cls,), members)
        return own_class(ranks)

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        """A ported sampler's class takes other arguments, so for Lightning it gives a copy."""
        ported = vars(cls).get("_owner")  # not a base class's
        if ported is None or not any(callers(_BUILDERS)):
            return super().__new__(cls)
        type(ported._native)(*args, **kwargs)  # for its checks
        same: Self = copy.copy(ported)
        return same

    def __init__(
        self, sampler: object, batch_size: int | None = None, drop_last: bool = False
    ) -> None:
        self.sampler, self.core = self._ranks, self._ranks.core
        self.batch_size, self.drop_last = self.core.batch_size, self.core.tail == "drop"
        if batch_size not in (None, self.batch_size):
            raise InvalidValueError(
                f"batch_size={batch_size} is not the plan's, {self.batch_size}. Make a new plan."
            )
        if isinstance(sampler, DistributedSampler) and sampler is not self.sampler:
            rank, size = self.core.world
            if (sampler.rank, sampler.num_replicas) != (rank, size):
                raise InvalidValueError(
                    f"The trainer takes this for rank {sampler.rank} of {sampler.num_replicas}, "
                    f"and the sampler for rank {rank} of {size}. Pass the trainer's as rank and "
                    "world_size, or set use_distributed_sampler=False."
                )

    def __reduce__(self) -> tuple[Callable[[object], Rebuildable], tuple[object]]:
        return self._of, (self.sampler,)


def given_batch_sampler(options: Mapping[str, object]) -> object:
    """The batch sampler that Lightning passes to a loader which it builds anew, or None."""
    given = options.get("batch_sampler")
    # For `predict` it comes in a wrapper. The only other reason is `overfit_batches`.
    if isinstance(given, Rebuildable) and given.core.plan._is_shuffled():
        raise InvalidValueError(
            "The trainer can't turn a plan's shuffling off, so overfit_batches would get other "
            "batches in each epoch. Use a plan with shuffle=False."
        )
    return given


def is_counting_loops() -> bool:
    """Whether the caller is Fabric's wrapper, which sets the epoch as each loop begins."""
    return any(callers(_FABRIC_WRAPPERS, "__iter__"))
