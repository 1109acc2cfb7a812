"""Paddle's batch samplers. Each gives the chosen backend's own kind, so they are functions."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Any

from unisample import checks, per_sample
from unisample.compat.foreign import ForeignOrder, is_sampler
from unisample.compat.ordered import Ordered
from unisample.compat.paddle.orders import PaddleDistributed, Unsharded
from unisample.compat.placement import Placement, sampler_backend, world_on
from unisample.compat.torch.samplers import RandomSampler
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.plan import Plan
from unisample.world import ALONE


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
    plan: Plan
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
        plan = Ordered(order, batch_size, drop_last)
    else:
        if name != "dataset" and not hasattr(source, "__len__"):
            raise InvalidTypeError(
                f"{name}={checks.show(source)} has no length. "
                "Pass a list, a tuple, an array or a sampler with __len__."
            )
        size = checks.size_of(name, source) if name == "dataset" else None
        listed = None if name == "dataset" else per_sample.integers(name, source)
        rank = world_on(backend).rank if seed is None else None
        plan = Unsharded(
            size, listed, batch_size, shuffle, drop_last, 0 if seed is None else seed, rank
        )
    return Placement(plan, ALONE).batch_sampler(backend, shuffle=shuffle, drop_last=drop_last)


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
    world = world_on(backend, rank, num_replicas)
    size = checks.size_of("dataset", dataset)
    order = PaddleDistributed(size, world.size, checks.flag("shuffle", shuffle))
    return Placement(Ordered(order, batch_size, drop_last), world).batch_sampler(
        backend,
        dataset=dataset,
        shuffle=shuffle,
        drop_last=drop_last,
        nranks=world.size,
        local_rank=world.rank,
        num_samples=order.total // world.size,
        total_size=order.total,
    )
