"""A sampler as a `paddle.io.DistributedBatchSampler`."""

from __future__ import annotations

from collections.abc import Iterator

import paddle

from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler


class BatchSampler(Resumable, paddle.io.DistributedBatchSampler):
    """Yields this rank's batches of a plan, and has the attributes that training code reads."""

    core: Sampler

    def __init__(self, core: Sampler) -> None:
        self.core = core
        self.batch_size = core.plan.batch_size
        self.shuffle = getattr(core.plan, "shuffle", True)
        self.drop_last = core.tail == "drop"

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self.core)

    @property
    def nranks(self) -> int:
        return self.core.world.size

    @property
    def local_rank(self) -> int:
        return self.core.world.rank

    @property
    def epoch(self) -> int:
        return self.core.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.core.set_epoch(epoch)

    @property
    def num_samples(self) -> int:
        """This rank's samples in an epoch."""
        return self.core.steps().samples()

    @property
    def total_size(self) -> int:
        """All ranks' samples in an epoch."""
        return sum(self.core.steps(rank).samples() for rank in range(self.nranks))
