"""Paddle's batch samplers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sized
from typing import Any

from unisample import checks, per_sample
from unisample.compat.foreign import ForeignOrder
from unisample.compat.native import derived
from unisample.compat.ordered import Ordered
from unisample.compat.paddle.orders import PaddleDistributed, Unsharded
from unisample.compat.placement import (
    PlacedSampler,
    Placement,
    locator_on,
    sampler_backend,
)
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.torch.batch_sampler import following
from unisample.compat.torch.samplers import RandomSampler
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.foreign import is_sampler
from unisample.plans.plan import Plan
from unisample.sampling.sampler import Sampler
from unisample.world import ALONE, World


class BatchSampler(PortedBatchSampler):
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

    def __init__(
        self,
        dataset: Sized | None = None,
        indices: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
        *,
        sampler: Iterable[int] | None = None,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        arguments = {"dataset": dataset, "indices": indices, "sampler": sampler}
        given = [name for name, value in arguments.items() if value is not None]
        if len(given) != 1:
            raise InvalidValueError(
                f"BatchSampler got {' and '.join(given) or 'neither dataset nor indices'}. "
                "Pass exactly one of dataset, indices and sampler."
            )
        [name], backend = given, sampler_backend(backend, "paddle")
        source: Any = arguments[name]
        attributes: dict[str, Any] = {"shuffle": shuffle, "drop_last": drop_last}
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
                isinstance(source, RandomSampler)
                and type(source).__iter__ is RandomSampler.__iter__
            )
            order = source.order if is_ours else ForeignOrder(name, source, None)
            core = Sampler(
                following(Ordered(order, batch_size, drop_last), order, source), world_size=1
            )
            attributes["sampler"] = source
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
        self._follow(core, backend, **attributes)


def _own_order(make: Callable[[int, int], Plan], world: World) -> Placement:
    return Placement(make(0, world.rank), ALONE)


class DistributedBatchSampler(PortedBatchSampler):
    """What Paddle's gives, index for index.

    Args:
        dataset: anything with `__len__`.
        batch_size: samples in a batch, on each rank.
        num_replicas: the number of ranks. None asks the process group, then the launcher.
        rank: this process's rank, likewise.
        shuffle: whether each epoch has a random order, which depends on its number alone.
        drop_last: whether to leave out a short last batch.
        seed: for the augmentations in a loader's workers. It does not change the order.
        backend: whose kind of batch sampler this is; by default Paddle's, if it is installed.

    >>> list(DistributedBatchSampler(range(7), 3, num_replicas=2, rank=1, backend="numpy"))
    [[3, 4, 5], [0]]
    """

    total_size = derived(lambda self: self._inner.plan.order.total)
    num_samples = derived(lambda self: self._inner.plan.order.total // self._inner.world.size)

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        *,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        backend = sampler_backend(backend, "paddle")
        size, shuffle = checks.size_of("dataset", dataset), checks.flag("shuffle", shuffle)
        place = functools.partial(_distributed, size, batch_size, shuffle, drop_last, seed)
        core = PlacedSampler(place, locator_on(backend, rank, num_replicas))
        self._follow(core, backend, dataset=dataset, shuffle=shuffle, drop_last=drop_last)


def _distributed(
    size: int, batch_size: int, shuffle: bool, drop_last: bool, seed: int, world: World
) -> Placement:
    order = PaddleDistributed(size, world.size, shuffle, seed)
    return Placement(Ordered(order, batch_size, drop_last), world)
