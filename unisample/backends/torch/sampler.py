"""A sampler as a `torch.utils.data.BatchSampler`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DistributedSampler

from unisample.backends.torch import trainers
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.sampling import batch_sampler
from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler


class RankSampler(DistributedSampler[Any]):
    """The `.sampler` that trainers look for: it is sharded already, and it takes `set_epoch`."""

    def __init__(self, core: Any) -> None:
        self.core = core
        # The epoch less a wrapper's count of loops; None when the caller has moved the epoch.
        self._lead: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on. A wrapper's count goes on from where the caller put the sampler."""
        if trainers.is_counting_loops():
            if isinstance(self.core, Sampler):  # on every rank, even one that will not iterate
                trainers.check_wrappers(self.core)
            if self._lead is None:
                self._lead = self.core.epoch - epoch
            self.core.set_epoch(epoch + self._lead)
        else:
            self.core.set_epoch(epoch)
            self._lead = None

    def load(self, state: Mapping[str, Any]) -> None:
        """Pass a state on."""
        self.core.load_state_dict(state)
        self._lead = None

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        return int(self.core.epoch)

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    @property
    def rank(self) -> int:  # type: ignore[override]
        """This process's rank, as it is now."""
        return int(self.core.world.rank)

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """The world size, as it is now."""
        return int(self.core.world.size)

    def __len__(self) -> int:
        return int(self._steps().samples())

    def __iter__(self) -> Iterator[Any]:
        """This rank's indices in the current or coming epoch. It moves nothing on."""
        return itertools.chain.from_iterable(self._steps())

    def _steps(self) -> Any:
        if not isinstance(self.core, Sampler):
            raise InvalidTypeError("A StreamMix has no indices. Loop over the loader.")
        return self.core.steps()


class Steered(Resumable):
    """Moves the epoch by way of `sampler`, which has to know when the caller does."""

    sampler: Any

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.load(state)


class _Batches(itertools.chain[list[int]]):
    """One loop. Its state is for torchdata, which saves an iterator's beside the sampler's."""

    _loop: Any
    _core: Sampler

    @classmethod
    def of(cls, core: Sampler) -> _Batches:
        batches = cls(loop := iter(core))
        batches._loop, batches._core = loop, core
        return batches

    def state_dict(self) -> dict[str, bool]:
        return {"begun": inspect.getgeneratorstate(self._loop) != inspect.GEN_CREATED}

    def load_state_dict(self, state: Mapping[str, bool]) -> None:
        # torchdata prefetches from the iterator of a finished epoch, and then throws it away.
        # If that ran on into the next epoch, the next epoch would be lost.
        if state["begun"] and self._core.epoch != self._core.state_dict()["epoch"]:
            self._loop.close()


class BatchSampler(Steered, batch_sampler.BatchSampler, torch.utils.data.BatchSampler):
    """Yields this rank's batches of a plan. `batch_sampler_of` makes one.

    Lightning builds a batch sampler anew from nothing but its class and torch's three arguments.
    So each has a class of its own, which holds the plan's sampler.
    """

    _ranks: RankSampler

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
        if trainers.is_rebuilding_to_predict():
            trainers.warn_if_inexact(self.core, "predict")

    def __iter__(self) -> Iterator[list[int]]:
        trainers.check_wrappers(self.core)
        return _Batches.of(self.core)

    def __reduce__(self) -> tuple[Any, ...]:
        return batch_sampler_of, (self.sampler,)

    def __repr__(self) -> str:
        return f"BatchSampler({self.core!r})"


def batch_sampler_of(ranks: RankSampler) -> BatchSampler:
    """The batch sampler for a plan's sampler."""
    kind = type("BatchSampler", (BatchSampler,), {"_ranks": ranks, "__module__": __name__})
    sampler: BatchSampler = kind(ranks)
    return sampler
