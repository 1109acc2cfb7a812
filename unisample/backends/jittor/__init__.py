"""The Jittor backend, and torch's data API on Jittor."""

from unisample.backends.jittor.adapter import backend
from unisample.backends.jittor.datasets import Dataset, IterableDataset, TensorDataset
from unisample.backends.jittor.generator import Generator
from unisample.backends.jittor.loader import DataLoader
from unisample.backends.jittor.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
)
from unisample.backends.jittor.variables import default_collate, default_convert
from unisample.loading.worker_info import get_worker_info

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "Generator",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "TensorDataset",
    "backend",
    "default_collate",
    "default_convert",
    "get_worker_info",
]
