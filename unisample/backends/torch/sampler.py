"""A sampler as torch's `DistributedSampler` and as its `BatchSampler`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from torch.utils import data

from unisample.integrations.mixins import BatchSamplerMixin, SamplerMixin
from unisample.protocols import Key
from unisample.sampling import resumable


class RankSampler(SamplerMixin, data.DistributedSampler[Key]):
    """The `.sampler` that trainers look for: it is sharded already, and it takes `set_epoch`."""

    is_a_loaders_sampler = True
    rank = property(lambda self: self.core.world.rank)
    num_replicas = property(lambda self: self.core.world.size)

    def __len__(self) -> int:
        return self.core.steps().samples()

    def __iter__(self) -> Iterator[Key]:
        """This rank's indices in the current or coming epoch. It moves nothing on."""
        self.begin_loop()
        return itertools.chain.from_iterable(self.core.steps())


class BatchSampler(BatchSamplerMixin, resumable.BatchSampler, data.BatchSampler):
    """Yields this rank's batches of a plan. `BatchSampler.of` makes one."""
