"""Lightning and Fabric, which build loaders and batch samplers anew from their arguments."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from torch.utils.data import DistributedSampler

from unisample.backends.torch.trainers import callers
from unisample.errors import InvalidValueError, warn
from unisample.loading.tasks import Watcher

_WRAPPERS = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")
_BUILDERS = ("lightning.pytorch.utilities.data", "pytorch_lightning.utilities.data")
_FABRIC_BUILDERS = ("lightning.fabric.utilities.data", "lightning_fabric.utilities.data")
_T = TypeVar("_T", bound="Rebuildable")


class Rebuildable:
    """A batch sampler that can be built anew from its class and torch's three arguments.

    So each has a class of its own, which holds the plan's sampler.
    """

    _ranks: Any
    _of: Any

    @classmethod
    def of(cls: type[_T], ranks: Any) -> _T:
        """The batch sampler for a `RankSampler`."""
        own = {"_ranks": ranks, "_of": cls.of, "__module__": cls.__module__}
        return cast(_T, type(cls.__name__, (cls,), own)(ranks))

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """A ported sampler's class takes other arguments, so for Lightning it gives a copy."""
        if "_owner" in vars(cls) and any(callers(*_BUILDERS, *_FABRIC_BUILDERS)):
            owner = vars(cls)["_owner"]
            type(owner._native)(*args, **kwargs)  # for its checks
            return copy.copy(owner)
        return super().__new__(cls)

    def __init__(
        self, sampler: Any, batch_size: int | None = None, drop_last: bool = False
    ) -> None:
        self.sampler, self.core = self._ranks, self._ranks.core
        self.batch_size, self.drop_last = self.core.plan.batch_size, self.core.tail == "drop"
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
        if any(frame.f_locals.get("mode") == "predict" for frame in callers(*_BUILDERS)):
            self.core.warn_if_inexact("predict")

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self.sampler,)


def given(options: Mapping[str, Any]) -> Any:
    """The batch sampler that Lightning passes to a loader which it builds anew, or None."""
    rebuilt = options.get("batch_sampler")
    if isinstance(rebuilt, Rebuildable) and getattr(rebuilt.core.plan, "shuffle", True):
        warn(
            "The trainer can't turn a plan's shuffling off, so overfit_batches gets other "
            "batches in each epoch. Use a plan with shuffle=False."
        )
    return rebuilt


def is_counting_loops() -> bool:
    """Whether Fabric's wrapper is the caller. It counts a peek as an epoch, and ours is right."""
    return any(frame.f_code.co_name == "__iter__" for frame in callers(*_WRAPPERS))


def watchers(loader: Any) -> list[Watcher]:
    """For `predict` it wraps the batch sampler, and its writers read the indices from that."""
    wrapper = loader.batch_sampler
    if wrapper is None or isinstance(wrapper, Rebuildable):
        return []
    wrapper.seen_batch_indices = []
    return [lambda indices, _: wrapper.seen_batch_indices.append(indices)]
