"""A sampler as a `paddle.io.DistributedBatchSampler`."""

from __future__ import annotations

from typing import Any

import paddle

from unisample.errors import UnisampleError
from unisample.plans.plan import Plan
from unisample.sampling import resumable
from unisample.sampling.sampler import Sampler


class BatchSampler(resumable.BatchSampler, paddle.io.DistributedBatchSampler):
    """Yields this rank's batches of a plan, and has the attributes that training code reads."""

    core: Sampler

    def __init__(self, core: Sampler, dataset: Any = None) -> None:
        self.core = core
        self.dataset = _dataset_of(core.plan) if dataset is None else dataset
        self.batch_size = core.plan.batch_size
        self.shuffle = getattr(core.plan, "shuffle", True)
        self.drop_last = core.tail == "drop"

    @property
    def nranks(self) -> int:
        """The world size."""
        return self.core.world.size

    @property
    def local_rank(self) -> int:
        """This process's rank among all, which is what Paddle means by the name."""
        return self.core.world.rank

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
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


def _dataset_of(plan: Plan) -> Any:
    """The plan's dataset. A plan that knows only a size gets something of that length."""
    try:
        return getattr(plan, "dataset", range(plan.size))
    except UnisampleError:
        return range(plan.size)
