"""PaddleClas's sampler and loader configs, on any backend.

Each class's constructor builds its plan, and `config.py` calls the one that a section names.
"""

from unisample.compat.config import read_config
from unisample.compat.paddle import BatchSampler, DistributedBatchSampler
from unisample.compat.paddleclas.config import build_loader, build_sampler, register_sampler
from unisample.compat.paddleclas.identity import (
    DistributedRandomIdentitySampler,
    DomainShuffleBatchSampler,
    NaiveIdentityBatchSampler,
    PKSampler,
)
from unisample.compat.paddleclas.mix import MixDataset, MixSampler
from unisample.compat.paddleclas.multi_scale import MultiScaleSampler
from unisample.compat.paddleclas.repeated import RASampler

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
