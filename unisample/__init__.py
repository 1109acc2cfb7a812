"""One sampler for PyTorch, PaddlePaddle and Jittor.

The same plan and seed give the same batches on every framework, on any number of processes, before
and after a restart.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Each name is imported at its first use, so a program pays only for the parts that it runs.
_HOMES = {
    "BatchSampler": "sampling.resumable",
    "BatchInfo": "loading.batch_info",
    "Batches": "plans.batches",
    "Blocks": "plans.blocks",
    "Buckets": "plans.buckets",
    "Comparison": "recordings.comparison",
    "Concat": "data.views",
    "Distinct": "plans.distinct",
    "Loader": "sampling.resumable",
    "LoaderStats": "loading.stats",
    "Mix": "plans.mix",
    "MultiScale": "plans.multi_scale",
    "PK": "plans.pk",
    "Packed": "data.packed",
    "PackedStream": "streams.packed",
    "Plan": "plans.plan",
    "Repeated": "plans.repeated",
    "Report": "reports.report",
    "SamplePlan": "plans.plan",
    "Shard": "streams.shard",
    "Source": "plans.mixing.source",
    "SourceReport": "reports.report",
    "StateError": "errors",
    "StreamBatch": "streams.worker",
    "StreamMix": "streams.mix",
    "Subset": "data.views",
    "UnisampleError": "errors",
    "UnisampleWarning": "errors",
    "Weighted": "plans.weighted",
    "Windows": "data.windows",
    "available_backends": "backends.discovery",
    "batch_info": "loading.batch_info",
    "batch_sampler": "api",
    "collate_flat": "collators",
    "collate_masked": "collators",
    "compare": "recordings.comparison",
    "inspect": "reports.inspection",
    "load_plan": "files.plan",
    "loader": "api",
    "record": "recordings.file",
    "split_dataset": "data.split",
}

if TYPE_CHECKING:
    from unisample.api import batch_sampler as batch_sampler
    from unisample.api import loader as loader
    from unisample.backends.discovery import available_backends as available_backends
    from unisample.collators import collate_flat as collate_flat
    from unisample.collators import collate_masked as collate_masked
    from unisample.data.packed import Packed as Packed
    from unisample.data.split import split_dataset as split_dataset
    from unisample.data.views import Concat as Concat
    from unisample.data.views import Subset as Subset
    from unisample.data.windows import Windows as Windows
    from unisample.errors import StateError as StateError
    from unisample.errors import UnisampleError as UnisampleError
    from unisample.errors import UnisampleWarning as UnisampleWarning
    from unisample.files.plan import load_plan as load_plan
    from unisample.loading.batch_info import BatchInfo as BatchInfo
    from unisample.loading.batch_info import batch_info as batch_info
    from unisample.loading.stats import LoaderStats as LoaderStats
    from unisample.plans.batches import Batches as Batches
    from unisample.plans.blocks import Blocks as Blocks
    from unisample.plans.buckets import Buckets as Buckets
    from unisample.plans.distinct import Distinct as Distinct
    from unisample.plans.mix import Mix as Mix
    from unisample.plans.mixing.source import Source as Source
    from unisample.plans.multi_scale import MultiScale as MultiScale
    from unisample.plans.pk import PK as PK
    from unisample.plans.plan import Plan as Plan
    from unisample.plans.plan import SamplePlan as SamplePlan
    from unisample.plans.repeated import Repeated as Repeated
    from unisample.plans.weighted import Weighted as Weighted
    from unisample.recordings.comparison import Comparison as Comparison
    from unisample.recordings.comparison import compare as compare
    from unisample.recordings.file import record as record
    from unisample.reports.inspection import inspect as inspect
    from unisample.reports.report import Report as Report
    from unisample.reports.report import SourceReport as SourceReport
    from unisample.sampling.resumable import BatchSampler as BatchSampler
    from unisample.sampling.resumable import Loader as Loader
    from unisample.streams.mix import StreamMix as StreamMix
    from unisample.streams.packed import PackedStream as PackedStream
    from unisample.streams.shard import Shard as Shard
    from unisample.streams.worker import StreamBatch as StreamBatch
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
