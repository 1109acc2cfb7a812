"""torch's data API, with no framework imported. Each backend's module shows it as its own.

`from unisample.torch_api import *` gives type checkers every name but `DataLoader`, of which a
built-in backend has a subclass. `export` then binds them all to that backend.
"""

from unisample.torch_api.binding import export as export
from unisample.torch_api.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    TensorDataset,
)
from unisample.torch_api.framework import Framework as Framework
from unisample.torch_api.functions import (
    default_collate,
    default_convert,
    get_worker_info,
    random_split,
)
from unisample.torch_api.generator import Generator
from unisample.torch_api.loader import DataLoader as DataLoader
from unisample.torch_api.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from unisample.torch_api.views import StackDataset, Subset

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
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
