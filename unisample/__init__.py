"""One sampler for PyTorch, PaddlePaddle and Jittor.

The same plan and seed give the same batches on every framework, on any number of processes, before
and after a restart.
"""

from unisample.api import batch_sampler, loader
from unisample.backends.discovery import available_backends
from unisample.data.concat import Concat
from unisample.data.split import split_dataset
from unisample.data.subset import Subset
from unisample.errors import StateError, UnisampleError, UnisampleWarning
from unisample.plans.batches import Batches
from unisample.plans.buckets import Buckets
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.multi_scale import MultiScale
from unisample.plans.pk import PK
from unisample.plans.plan import Plan, SamplePlan
from unisample.plans.repeated import Repeated
from unisample.plans.weighted import Weighted
from unisample.streams.lane import StreamBatch
from unisample.streams.mix import StreamMix
from unisample.streams.reader import Shard

__version__ = "0.1.0"

__all__ = [
    "PK",
    "Batches",
    "Buckets",
    "Concat",
    "Mix",
    "MultiScale",
    "Plan",
    "Repeated",
    "SamplePlan",
    "Shard",
    "Source",
    "StateError",
    "StreamBatch",
    "StreamMix",
    "Subset",
    "UnisampleError",
    "UnisampleWarning",
    "Weighted",
    "available_backends",
    "batch_sampler",
    "loader",
    "split_dataset",
]
