"""PaddleClas's sampler and loader configs, on any backend."""

from unisample.compat.paddle import BatchSampler, DistributedBatchSampler
from unisample.compat.paddleclas.build import build_loader, build_sampler
from unisample.compat.paddleclas.datasets import MixDataset
from unisample.compat.paddleclas.registered import register_sampler
from unisample.compat.paddleclas.samplers import (
    DistributedRandomIdentitySampler,
    DomainShuffleBatchSampler,
    MixSampler,
    MultiScaleSampler,
    NaiveIdentityBatchSampler,
    PKSampler,
    RASampler,
)
from unisample.compat.tags import read_config

__all__ = [
    "BatchSampler",
    "DistributedBatchSampler",
    "DistributedRandomIdentitySampler",
    "DomainShuffleBatchSampler",
    "MixDataset",
    "MixSampler",
    "MultiScaleSampler",
    "NaiveIdentityBatchSampler",
    "PKSampler",
    "RASampler",
    "build_loader",
    "build_sampler",
    "read_config",
    "register_sampler",
]
