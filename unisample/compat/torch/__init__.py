"""torch's data API with `backend=`, whose samplers are also plans for `unisample.loader`."""

from unisample.compat.torch.batch_sampler import BatchSampler
from unisample.compat.torch.on_backend import (
    DataLoader,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
    default_convert,
    random_split,
)
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.torch_api import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    Generator,
    IterableDataset,
    Sampler,
    StackDataset,
    Subset,
    TensorDataset,
    get_worker_info,
)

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
