"""Paddle's batch samplers. Each gives the chosen backend's own kind, so they are functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sized
from typing import Any

from unisample import checks, per_sample
from unisample.compat.foreign import ForeignOrder, is_sampler
from unisample.compat.ordered import Ordered
from unisample.compat.paddle.orders import PaddleDistributed, Unsharded
from unisample.compat.placement import (
    PlacedSampler,
    Placement,
    as_batch_sampler,
    locator_on,
    sampler_backend,
)
from unisample.compat.torch.samplers import RandomSampler
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.plan import Plan
from unisample.sampling.sampler import Sampler
from unisample.world import ALONE, World


def BatchSampler(
    dataset: Sized | None = None,
    indices: Iterable[int] | None = None,
    shuffle: bool = False,
    batch_size: int = 1,
    drop_last: bool = False,
    *,
    sampler: Iterable[int] | None = None,
    seed: int | None = None,
    backend: str | None = None,
) -> Any:
    """Batches of a dataset's indices, or of the given ones. Every rank gets all of them.

    Args:
        dataset: anything with `__len__`.
        indices: in place of `dataset`, a list, tuple or array. It is left as it is.
        shuffle: whether each epoch has a random order.
        batch_size: samples in a batch.
        drop_last: whether to leave out a short last batch.
        sampler: in place of `indices`, the same or a sampler, which is read in each epoch.
        seed: picks the orders, the same on all ranks. With None each rank has its own.
        backend: whose kind of batch sampler this is; by default Paddle's, if it is installed.

    >>> list(BatchSampler(indices=[5, 6, 7], batch_size=2, backend="numpy"))
    [[5, 6], [7]]
    """
    arguments = {"dataset": dataset, "indices": indices, "sampler": sampler}
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) != 1:
        raise InvalidValueError(
            f"BatchSampler got {' and '.join(given) or 'neither dataset nor indices'}. "
            "Pass exactly one of dataset, indices and sampler."
        )
    [name], backend = given, sampler_backend(backend, "paddle")
    source: Any = arguments[name]
    if name != "dataset" and is_sampler(source):
        if checks.flag("shuffle", shuffle):
            raise InvalidValueError(
                "shuffle=True came with a sampler, which has its own order. Leave shuffle out."
            )
        if seed is not None:
            raise InvalidValueError(
                f"seed={checks.show(seed)} came with a sampler, which has its own order. "
                "Seed the sampler instead."
            )
        is_ours = (
            isinstance(source, RandomSampler) and type(source).__iter__ is RandomSampler.__iter__
        )
        order = source.order if is_ours else ForeignOrder(name, source, None)
        core = Sampler(Ordered(order, batch_size, drop_last), world_size=1)
    else:
        if name != "dataset" and not hasattr(source, "__len__"):
            raise InvalidTypeError(
                f"{name}={checks.show(source)} has no length. "
                "Pass a list, a tuple, an array or a sampler with __len__."
            )
        size = checks.size_of(name, source) if name == "dataset" else None
        listed = None if name == "dataset" else per_sample.integers(name, source)
        make = functools.partial(Unsharded, size, listed, batch_size, shuffle, drop_last)
        if seed is None:
            core = PlacedSampler(functools.partial(_own_order, make), locator_on(backend))
        else:
            core = Sampler(make(seed, None), world_size=1)
    return as_batch_sampler(core, backend, shuffle=shuffle, drop_last=drop_last)


def _own_order(make: Callable[[int, int], Plan], world: World) -> Placement:
    return Placement(make(0, world.rank), ALONE)


def DistributedBatchSampler(
    dataset: Sized,
    batch_size: int,
    num_replicas: int | None = None,
    rank: int | None = None,
    shuffle: bool = False,
    drop_last: bool = False,
    *,
    backend: str | None = None,
) -> Any:
    """What Paddle's gives, index for index. Its `plan` gives the same through `unisample.loader`.

    Args:
        dataset: anything with `__len__`.
        batch_size: samples in a batch, on each rank.
        num_replicas: the number of ranks. None asks the process group, then the launcher.
        rank: this process's rank, likewise.
        shuffle: whether each epoch has a random order, which depends on its number alone.
        drop_last: whether to leave out a short last batch.
        backend: whose kind of batch sampler this is; by default Paddle's, if it is installed.

    >>> list(DistributedBatchSampler(range(7), 3, num_replicas=2, rank=1, backend="numpy"))
    [[3, 4, 5], [0]]
    """
    backend = sampler_backend(backend, "paddle")
    size, shuffle = checks.size_of("dataset", dataset), checks.flag("shuffle", shuffle)
    place = functools.partial(_distributed, size, batch_size, shuffle, drop_last)
    core = _Distributed(place, locator_on(backend, rank, num_replicas))
    return as_batch_sampler(core, backend, dataset=dataset, shuffle=shuffle, drop_last=drop_last)


def _distributed(size: int, batch_size: int, shuffle: bool, drop: bool, world: World) -> Placement:
    return Placement(Ordered(PaddleDistributed(size, world.size, shuffle), batch_size, drop), world)


class _Distributed(PlacedSampler):
    """With the original's attributes, on any backend."""

    nranks = property(lambda self: self.world.size)
    local_rank = property(lambda self: self.world.rank)
    total_size = property(lambda self: self.plan.order.total)
    num_samples = property(lambda self: self.total_size // self.nranks)
