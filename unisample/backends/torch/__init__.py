"""PyTorch."""

from __future__ import annotations

from types import MappingProxyType

from torch.utils import data

from unisample.backends.options import TorchOptions, names_of
from unisample.backends.torch.collate import collate
from unisample.backends.torch.loader import BatchSampler, Loader, RankSampler
from unisample.backends.torch.tensors import from_array
from unisample.backends.torch.worker import Hooks
from unisample.loading.collator import Tensors
from unisample.sampling.sampler import Sampler
from unisample.world.groups import torch_group


class TorchBackend:
    """See `Backend`."""

    options = names_of(TorchOptions)
    collate, seed = staticmethod(collate), staticmethod(Hooks.seed)
    tensors = Tensors("torch", from_array)
    sampler_types = MappingProxyType(
        {"Sampler": data.Sampler, "DistributedSampler": data.DistributedSampler}
    )
    loader, process_group = Loader, staticmethod(torch_group)

    def batch_sampler(self, sampler: Sampler) -> BatchSampler:
        return BatchSampler.of(RankSampler(sampler))


backend = TorchBackend()
