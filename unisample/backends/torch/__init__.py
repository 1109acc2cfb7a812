"""PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from unisample.backends.torch.loader import OPTIONS, Loader
from unisample.backends.torch.sampler import BatchSampler, RankSampler, batch_sampler_of
from unisample.loading.collate import map_arrays
from unisample.loading.dtypes import COMMON_DTYPES, in_one_of
from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler
from unisample.world import World

_DTYPES = COMMON_DTYPES | {
    np.dtype(name)
    for name in ("uint16", "uint32", "uint64")
    if hasattr(torch, name)  # from 2.3
}


class TorchBackend:
    """See `Backend`."""

    options = OPTIONS

    def process_group(self) -> World | None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return World(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return None

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def collate(self, samples: list[Any]) -> Any:
        try:
            return torch.utils.data.default_collate(samples)
        except (ValueError, TypeError):  # such as a flipped view, or another byte order
            samples = map_arrays(samples, lambda a: in_one_of(_DTYPES, a, "torch").copy())
        return torch.utils.data.default_collate(samples)

    def batch_sampler(self, sampler: Sampler) -> BatchSampler:
        return batch_sampler_of(RankSampler(sampler))

    def loader(self, feed: Feed, **options: Any) -> Loader:
        return Loader(feed, **options)


backend = TorchBackend()
