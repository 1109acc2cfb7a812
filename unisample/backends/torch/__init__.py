"""PyTorch."""

from __future__ import annotations

import torch

from unisample.backends.options import TorchOptions, names_of
from unisample.backends.torch.collate import collate
from unisample.backends.torch.loader import Loader
from unisample.backends.torch.sampler import BatchSampler, RankSampler
from unisample.backends.torch.tensors import from_array
from unisample.backends.torch.worker import Hooks
from unisample.loading.collation import Tensors
from unisample.sampling.sampler import Sampler
from unisample.world import World


class TorchBackend:
    """See `Backend`."""

    options = names_of(TorchOptions)
    collate, seed = staticmethod(collate), staticmethod(Hooks.seed)
    tensors = Tensors("torch", from_array)
    loader = Loader

    def process_group(self) -> World | None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return World(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return None

    def batch_sampler(self, sampler: Sampler) -> BatchSampler:
        return BatchSampler.of(RankSampler(sampler))


backend = TorchBackend()
