"""torch's data API on torch itself: its base classes, its global generator and its pinning."""

from __future__ import annotations

import functools
from typing import Any, ClassVar, TypeVar

import torch
from torch.utils import data

from unisample import torch_api
from unisample.backends.torch.loader import accelerator, start_pinning
from unisample.backends.torch.tensors import pin_memory
from unisample.backends.torch.worker import Hooks
from unisample.loading.feed import closing
from unisample.sampling.iterator import attempt
from unisample.torch_api.loader import Results, apply
from unisample.workers.pool import WorkerPool

_T_co = TypeVar("_T_co", covariant=True)
# These have no order and read no sample, and other code tests for them.
_TORCHS_OWN = ("BatchSampler", "Dataset", "IterableDataset", "Sampler")


class DataLoader(torch_api.DataLoader[_T_co], data.DataLoader[_T_co]):
    """A `torch.utils.data.DataLoader` that gives the same batches sooner, and can resume."""

    # To build a loader anew, Lightning records the arguments of each subclass that has its own.
    __init__ = torch_api.DataLoader.__init__

    def _finish(self, results: Results, *, is_ours: bool) -> Results:
        if (device := accelerator() if self.pin_memory else None) is None:
            self._warn_of_pinning()
            return results
        if not self.num_workers:
            return apply(pin_memory, results)
        start = functools.partial(start_pinning, device, device.current_device())
        work = functools.partial(attempt, pin_memory)
        pinning = WorkerPool(work, 1, threads=True, prefetch_factor=1, worker_init_fn=start)
        return _through(pinning, results)


def _through(pool: WorkerPool[Any, Any], results: Results) -> Results:
    with closing(results) as running:
        yield from pool.map(running)


class Torch(torch_api.Framework):
    """See `Framework`."""

    bases: ClassVar = {
        name: getattr(data, name) for name in torch_api.__all__ if name in data.__all__
    }
    own: ClassVar = {
        **{name: getattr(data, name) for name in _TORCHS_OWN},
        **{"DataLoader": DataLoader, "Generator": torch.Generator},
    }
    hooks = Hooks

    def global_generator(self) -> torch.Generator:
        return torch.default_generator

    def scripts_seed(self) -> int:
        return torch.initial_seed()
