"""Paddle's batch samplers, and their orders."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sized

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.compat.ordered import ForeignOrder, Order, Ordered
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.ranks import RankPlan, ReplanningSampler, locator_on, sampler_backend
from unisample.compat.torch.batch_sampler import following
from unisample.compat.torch.samplers import RandomSampler
from unisample.data.global_generators import peek_at_numpy
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.batches import Batches
from unisample.plans.foreign import is_sampler
from unisample.sampling.sampler import Sampler
from unisample.torch_api.samplers import derived
from unisample.world import ALONE, Locator, World, has_other_ranks


class BatchSampler(PortedBatchSampler):
    """Batches of a dataset's indices, or of the given ones. Every rank gets all of them.

    Args:
        dataset: anything with `__len__`.
        indices: in place of `dataset`, a list, tuple or array. It is left as it is.
        shuffle: whether each epoch has a random order.
        batch_size: samples in a batch.
        drop_last: whether to leave out a short last batch.
        sampler: in place of `indices`, the same or a sampler, which is read in each epoch.
        seed: picks the orders, the same on all ranks. With None each rank has its own, which
            follows `numpy.random.seed`.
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
        given = {name: value for name, value in arguments.items() if value is not None}
        if len(given) != 1:
            raise InvalidValueError(
                f"BatchSampler got {' and '.join(given) or 'neither dataset nor indices'}. "
                "Pass exactly one of dataset, indices and sampler."
            )
        [(name, source)], backend = given.items(), sampler_backend(backend, "paddle")
        if dataset is None and is_sampler(source):
            _refuse_second_order(shuffle, seed)
            batches = _batches_of_sampler(name, source, batch_size, drop_last)
            self._follow(batches, backend, shuffle=shuffle, drop_last=drop_last, sampler=source)
            return
        if dataset is None and not hasattr(source, "__len__"):
            raise InvalidTypeError(
                f"{name}={checks.show(source)} has no length. "
                "Pass a list, a tuple, an array or a sampler with __len__."
            )
        size = None if dataset is None else checks.size_of(name, dataset)
        listed = per_sample.integers(name, source) if dataset is None else None
        make = functools.partial(Unsharded, size, listed, batch_size, shuffle, drop_last)
        if seed is None:
            batches = order_for_each_rank(make, None, locator_on(backend))
        else:
            batches = Sampler(make(seed, None), world_size=1)
        self._follow(batches, backend, shuffle=shuffle, drop_last=drop_last)


def _refuse_second_order(shuffle: bool, seed: int | None) -> None:
    if checks.flag("shuffle", shuffle):
        raise InvalidValueError(
            "shuffle=True came with a sampler, which has its own order. Leave shuffle out."
        )
    if seed is not None:
        raise InvalidValueError(
            f"seed={checks.show(seed)} came with a sampler, which has its own order. "
            "Seed the sampler instead."
        )


def _batches_of_sampler(name: str, sampler: object, batch_size: int, drop_last: bool) -> Sampler:
    order: Order
    if isinstance(sampler, RandomSampler) and type(sampler).__iter__ is RandomSampler.__iter__:
        order = sampler.order
    else:
        order = ForeignOrder(name, sampler, None)
    return Sampler(following(Ordered(order, batch_size, drop_last), order, sampler), world_size=1)


def order_for_each_rank(
    make: functools.partial[Unsharded], seed: int | None, locator: Locator
) -> Sampler:
    """A sampler that gives each rank the whole of a plan of its own.

    Without a seed it follows `numpy.random`, which Paddle's own draws from.
    """
    own = peek_at_numpy() if seed is None else seed
    return ReplanningSampler(functools.partial(_whole_plan, make, own, seed is None), locator)


def _whole_plan(
    make: functools.partial[Unsharded], seed: int, is_scripts: bool, world: World
) -> RankPlan:
    plan = make(seed, world.rank)
    if is_scripts and not plan.shuffle:
        plan = make(0, world.rank)
    plan._has_scripts_seed = is_scripts and plan.shuffle
    return RankPlan(plan, ALONE)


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
        planner = functools.partial(_distributed_plan, size, batch_size, shuffle, drop_last, seed)
        batches = ReplanningSampler(planner, locator_on(backend, rank, num_replicas))
        self._follow(batches, backend, dataset=dataset, shuffle=shuffle, drop_last=drop_last)


def _distributed_plan(
    size: int, batch_size: int, shuffle: bool, drop_last: bool, seed: int, world: World
) -> RankPlan:
    order = PaddleDistributed(size, world.size, shuffle, seed)
    return RankPlan(Ordered(order, batch_size, drop_last), world)


def paddle_shuffled(indices: Ints, epoch: int) -> Ints:
    """Paddle's shuffle, in place. NumPy has frozen the stream of `RandomState`."""
    np.random.RandomState(epoch % 2**32).shuffle(indices)
    return indices


class PaddleDistributed(Order):
    """`DistributedBatchSampler`'s: topped up first, and then shuffled by the epoch alone."""

    _stored_name = "PaddleDistributed"
    strided = False

    def __init__(self, size: int, replicas: int, shuffle: bool, seed: int = 0) -> None:
        super().__init__(size, -(-size // replicas) * replicas, replicas, seed)
        self._shuffle = shuffle

    def indices(self, epoch: int) -> Ints:
        indices = np.resize(np.arange(self.size, dtype=np.int64), self.total)
        return paddle_shuffled(indices, epoch) if self._shuffle else indices

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "shuffle": self._shuffle}


class Unsharded(Batches):
    """`BatchSampler`'s: every rank draws all samples, and given `rank` in an order of its own.

    The rank is no part of the saved state, so each rank can go on from any other's.
    """

    _stored_name = "Unsharded"
    _is_one_order = False

    def __init__(
        self,
        data: Sized | int | None,
        indices: Iterable[int] | None,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        seed: int,
        rank: int | None,
    ) -> None:
        super().__init__(
            data, batch_size, indices=indices, shuffle=shuffle, drop_last=drop_last, seed=seed
        )
        self._rank = rank
        if self.drop_last and self.stream_length < self.batch_size:
            # The original gives an empty epoch here, which a sampler would refuse.
            self.stream_length, self.drop_last = 0, False

    def key(self, *words: int | str) -> int:
        return super().key(*words, self._rank) if self._rank else super().key(*words)

    def _may_evaluate(self) -> bool:
        return False  # it keeps its original's rule

    def advice(self, world_size: int) -> None:
        if world_size > 1 and self.shuffle and self._rank is not None and has_other_ranks():
            raise InvalidValueError(
                f"Each rank shuffles a BatchSampler's plan differently, so the {world_size} ranks' "
                "shares would overlap. Pass world_size=1 to the loader, or use "
                "DistributedBatchSampler."
            )
