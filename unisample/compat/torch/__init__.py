"""`torch.utils.data`'s samplers and `random_split`, in torch's exact order, on any backend."""

from unisample.compat.torch.batch_sampler import BatchSampler
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torch.split import random_split

__all__ = [
    "BatchSampler",
    "DistributedSampler",
    "RandomSampler",
    "SequentialSampler",
    "random_split",
]
