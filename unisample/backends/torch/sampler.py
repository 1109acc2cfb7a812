"""A sampler as a `torch.utils.data.BatchSampler`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from unisample.backends.torch.trainers import accelerate, lightning, torchdata, transformers
from unisample.backends.torch.trainers.epochs import Epochs, EpochsViaSampler
from unisample.errors import InvalidValueError
from unisample.sampling import resumable
from unisample.sampling.sampler import Sampler


class RankSampler(Epochs, data.DistributedSampler[Any]):
    """The `.sampler` that trainers look for: it is sharded already, and it takes `set_epoch`."""

    is_a_loaders_sampler = True
    rank = property(lambda self: self.core.world.rank)
    num_replicas = property(lambda self: self.core.world.size)

    def __len__(self) -> int:
        return int(self.core.steps().samples())

    def __iter__(self) -> Iterator[Any]:
        """This rank's indices in the current or coming epoch. It moves nothing on."""
        self.catch_up()
        if isinstance(self.core, Sampler):
            accelerate.check_wrappers(self.core)
            transformers.check(self.core)
        return itertools.chain.from_iterable(self.core.steps())


class BatchSampler(
    lightning.Rebuildable, EpochsViaSampler, resumable.BatchSampler, data.BatchSampler
):
    """Yields this rank's batches of a plan. `BatchSampler.of` makes one."""

    _is_read_ahead = False

    @property
    def even_batches(self) -> bool:
        """Whether all ranks take the same steps. accelerate's `join_uneven_inputs` sets it."""
        return bool(self.core.tail != "exact")

    @even_batches.setter
    def even_batches(self, value: bool) -> None:
        if bool(value) != self.even_batches:
            tail = "pad" if value else "exact"
            raise InvalidValueError(
                f'even_batches={value} can\'t change a loader with tail="{self.core.tail}". '
                f'Pass tail="{tail}" to us.loader.'
            )

    def skip(self, steps: int) -> None:
        super().skip(steps)
        if self._is_read_ahead:
            torchdata.warn_of_delay("skip")

    def set_weights(self, weights: resumable.Weights) -> None:
        super().set_weights(weights)
        if self._is_read_ahead:
            torchdata.warn_of_delay("set_weights")

    def __iter__(self) -> Iterator[list[int]]:
        self._is_read_ahead = torchdata.reads_ahead()
        transformers.check_not_batched()
        self.sampler.catch_up()
        accelerate.check_wrappers(self.core)
        transformers.check(self.core)
        return torchdata.Batches.of(self.core)
