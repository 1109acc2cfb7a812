"""A sampler as a `torch.utils.data.BatchSampler`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from unisample.backends.torch.trainers import accelerate, lightning, torchdata
from unisample.backends.torch.trainers.epochs import Epochs, EpochsViaSampler
from unisample.sampling import resumable


class RankSampler(Epochs, data.DistributedSampler[Any]):
    """The `.sampler` that trainers look for: it is sharded already, and it takes `set_epoch`."""

    rank = property(lambda self: self.core.world.rank)
    num_replicas = property(lambda self: self.core.world.size)

    def __len__(self) -> int:
        return int(self.core.steps().samples())

    def __iter__(self) -> Iterator[Any]:
        """This rank's indices in the current or coming epoch. It moves nothing on."""
        return itertools.chain.from_iterable(self.core.steps())


class BatchSampler(
    lightning.Rebuildable, EpochsViaSampler, resumable.BatchSampler, data.BatchSampler
):
    """Yields this rank's batches of a plan. `BatchSampler.of` makes one."""

    def __iter__(self) -> Iterator[list[int]]:
        accelerate.check_wrappers(self.core)
        return torchdata.Batches.of(self.core)
