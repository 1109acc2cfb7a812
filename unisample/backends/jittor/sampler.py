"""A sampler as a `jittor.dataset.BatchSampler`."""

from __future__ import annotations

import jittor as jt

from unisample.sampling import resumable
from unisample.sampling.sampler import Sampler


class BatchSampler(resumable.BatchSampler, jt.dataset.BatchSampler):
    """Yields this rank's batches of a plan."""

    def __init__(self, core: Sampler) -> None:
        self.core, self.batch_size, self.drop_last = core, core.plan.batch_size, core.plan.drop_last
