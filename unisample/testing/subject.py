"""The backend under test, and reading what it gives."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from unisample import api
from unisample.backends.discovery import load_backend
from unisample.backends.protocol import Backend
from unisample.plans.plan import Plan
from unisample.protocols import Array
from unisample.sampling.resumable import BatchSampler, Loader
from unisample.sampling.sampler import Sampler
from unisample.streams.mix import StreamMix
from unisample.testing.datasets import Indices


class Subject(NamedTuple):
    """The arguments of `conformance_suite`. Its samplers and loaders are rank 0 of 1 by default."""

    name: str
    tensor_type: type | str | None
    sampler_type: type | str | None
    loader_type: type | str | None
    draw: Callable[[], float] | None

    @property
    def backend(self) -> Backend:
        return load_backend(self.name)

    def sampler(self, plan: Plan, **options: Any) -> BatchSampler:
        return api.batch_sampler(plan, backend=self.name, **{"world_size": 1, **options})

    def loader(self, plan: Plan | StreamMix, dataset: object = None, **options: Any) -> Loader:
        """By default over a dataset whose samples are their own indices."""
        if dataset is None:
            dataset = plan if isinstance(plan, StreamMix) else Indices(plan.size)
        return api.loader(dataset, plan, backend=self.name, **{"world_size": 1, **options})

    def make(self, what: str, plan: Plan, **options: object) -> BatchSampler | Loader:
        """A "sampler" or a "loader", for the rules that hold for both."""
        return self.sampler(plan, **options) if what == "sampler" else self.loader(plan, **options)


def is_a(value: object, kind: type | str | None) -> bool:
    """Whether a value is of a type, given as itself or by name. None is any type."""
    return isinstance(
        value, pkgutil.resolve_name(kind) if isinstance(kind, str) else kind or object
    )


def array(tensor: object) -> Array:
    """A framework's tensor as a NumPy array."""
    return np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor)


def plain(batch: object) -> object:
    """A batch in Python's own lists, dicts, numbers and strings."""
    if batch is None or isinstance(batch, (str, bytes, int, float)):
        return batch
    if isinstance(batch, Mapping):
        return {key: plain(value) for key, value in batch.items()}
    if isinstance(batch, (list, tuple)):
        return [plain(item) for item in batch]
    return array(batch).tolist()


def loop(batches: Iterable[object], steps: int | None = None) -> list[Any]:
    """One loop's batches in their plain form. With `steps`, it is left by `break` after so many."""
    taken = []
    for batch in batches:
        taken.append(plain(batch))
        if len(taken) == steps:
            break
    return taken


def expected(plan: Plan, epoch: int = 0, **where: Any) -> list[Any]:
    """An epoch's batches as the core gives them, without any backend."""
    sampler = Sampler(plan, **{"world_size": 1, **where})
    sampler.set_epoch(epoch)
    return loop(sampler)
