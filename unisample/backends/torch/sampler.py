"""A sampler as a `torch.utils.data.BatchSampler`."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler


class BatchSampler(Resumable, torch.utils.data.BatchSampler):
    """Yields this rank's batches of a plan."""

    def __init__(self, core: Sampler) -> None:
        self.core = core
        self.batch_size = core.plan.batch_size  # type: ignore[assignment]
        self.drop_last = core.tail == "drop"

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self.core)
