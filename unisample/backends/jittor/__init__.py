"""The Jittor backend, and torch's data API on Jittor."""

from types import MappingProxyType

from unisample.backends.jittor import adapter, torch_api
from unisample.backends.jittor.adapter import Hooks
from unisample.backends.jittor.torch_api import *  # noqa: F403
from unisample.backends.options import JittorOptions, names_of
from unisample.loading.collate import collate
from unisample.loading.collator import Tensors
from unisample.world.groups import jittor_group

__all__ = ["backend"]
__all__ += torch_api.__all__


class JittorBackend:
    """See `Backend`."""

    options = names_of(JittorOptions)
    process_group, seed = staticmethod(jittor_group), staticmethod(Hooks.seed)
    # Arrays cross from a worker without a copy, and become Vars in the training process.
    collate, tensors = staticmethod(collate), Tensors("jittor")
    sampler_types = MappingProxyType(
        {"Sampler": torch_api.Sampler, "DistributedSampler": torch_api.DistributedSampler}
    )
    batch_sampler, loader = adapter.BatchSampler, adapter.Loader


backend = JittorBackend()
