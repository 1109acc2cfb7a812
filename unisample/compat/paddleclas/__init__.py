"""PaddleClas's sampler and loader configs, on any backend."""

from unisample.compat.paddleclas.build import MixSampler, PKSampler, build_loader, build_sampler
from unisample.compat.paddleclas.datasets import MixDataset
from unisample.compat.tags import read_config

__all__ = [
    "MixDataset",
    "MixSampler",
    "PKSampler",
    "build_loader",
    "build_sampler",
    "read_config",
]
