"""torch's data API on Jittor. `unisample.backends.jittor` exports it."""

from unisample.backends.jittor.torch_api.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    TensorDataset,
)
from unisample.backends.jittor.torch_api.generator import Generator
from unisample.backends.jittor.torch_api.loader import DataLoader, default_collate, default_convert
from unisample.backends.jittor.torch_api.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from unisample.backends.jittor.torch_api.split import random_split
from unisample.backends.jittor.torch_api.views import StackDataset, Subset
from unisample.workers.job import get_worker_info

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "Generator",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]
