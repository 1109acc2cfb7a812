"""A sampler as a `jittor.dataset.BatchSampler`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jittor as jt

from unisample.sampling import batch_sampler
from unisample.sampling.sampler import Sampler


class BatchSampler(batch_sampler.BatchSampler, jt.dataset.BatchSampler):
    """Yields this rank's batches of a plan."""

    core: Sampler

    def __init__(self, core: Sampler) -> None:
        self.core, self.batch_size, self.drop_last = core, core.plan.batch_size, core.plan.drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.core)

    def __repr__(self) -> str:
        return repr(self.core)
