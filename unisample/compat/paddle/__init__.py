"""Paddle's batch samplers and its `MultiDataProvider`, on any backend."""

from unisample.compat.paddle.provider import MultiDataProvider, Part, register_provider
from unisample.compat.paddle.samplers import BatchSampler, DistributedBatchSampler

__all__ = [
    "BatchSampler",
    "DistributedBatchSampler",
    "MultiDataProvider",
    "Part",
    "register_provider",
]
