"""The torch backend, and torch's own data API on unisample's workers."""

from __future__ import annotations

from unisample import torch_api
from unisample.backends.options import TorchOptions, names_of
from unisample.backends.torch import loader as loaders
from unisample.backends.torch.collate import collate
from unisample.backends.torch.data_loader import DataLoader, Torch
from unisample.backends.torch.tensors import TENSORS
from unisample.backends.torch.worker import Hooks
from unisample.sampling.sampler import Sampler as Core
from unisample.torch_api import *  # noqa: F403
from unisample.world.groups import torch_group

__all__ = ["DataLoader", "backend"]
__all__ += torch_api.__all__


class TorchBackend:
    """See `Backend`."""

    options = names_of(TorchOptions)
    collate, seed = staticmethod(collate), staticmethod(Hooks.seed)
    tensors = TENSORS
    loader, process_group = loaders.Loader, staticmethod(torch_group)

    def batch_sampler(self, sampler: Core) -> loaders.BatchSampler:
        return loaders.BatchSampler.of(loaders.RankSampler(sampler))


backend = TorchBackend()
torch_api.export(globals(), Torch(backend))
