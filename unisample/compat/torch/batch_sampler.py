"""Batch samplers over a sampler of single indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from unisample.compat.ordered import ForeignOrder, Order, Ordered
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.ranks import RankPlan, ReplanningSampler, sampler_backend
from unisample.compat.torch.index_sampler import IndexSampler
from unisample.compat.torch.samplers import DistributedSampler
from unisample.plans.plan import Plan, linked
from unisample.world import ALONE, Locator, World


class BatchSampler(PortedBatchSampler):
    """What torch's gives: a sampler's indices, cut into batches.

    Args:
        sampler: gives the indices. It follows this batch sampler's epochs, and its `set_epoch`
            sets those. One that is not from `unisample.compat.torch` is read once in each.
        batch_size: samples in a batch.
        drop_last: whether to leave out a short last batch.
        backend: whose kind of batch sampler this is; by default torch's, if it is installed.

    >>> list(BatchSampler(range(5), 2, backend="numpy"))
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        sampler: Iterable[int],
        batch_size: int,
        drop_last: bool = False,
        *,
        backend: str | None = None,
    ) -> None:
        plan_of = functools.partial(Ordered, batch_size=batch_size, drop_last=drop_last)
        core, backend = batches_over(sampler, None, plan_of), sampler_backend(backend, "torch")
        self._follow(core, backend, sampler=sampler, drop_last=drop_last)


def batches_over(
    sampler: Any, size: int | None, plan_of: Callable[[Order], Plan]
) -> ReplanningSampler:
    """The sampler for a plan over an index sampler's order."""
    return ReplanningSampler(functools.partial(_place, sampler, size, plan_of), locator_of(sampler))


def locator_of(sampler: Any) -> Locator:
    """What an index sampler's order depends on."""
    is_ours = isinstance(sampler, IndexSampler) and isinstance(sampler, DistributedSampler)
    return sampler._locator if is_ours else Locator(0, 1)


def _place(sampler: Any, size: int | None, plan_of: Callable[[Order], Plan], _: World) -> RankPlan:
    order, world = order_of("sampler", sampler, size, None)
    return RankPlan(following(plan_of(order), order, sampler), world or ALONE)


def following(plan: Plan, order: Order, sampler: Any) -> Plan:
    """The plan over an index sampler's order, which then hears of that sampler's `set_epoch`."""
    link = order.link if isinstance(order, ForeignOrder) else sampler._link
    return plan if link is None else linked(plan, link)


def order_of(
    name: str, sampler: Any, size: int | None, set_epoch: Any
) -> tuple[Order, World | None]:
    """An index sampler's order, and its rank if it states one."""
    # A subclass from elsewhere may have an order of its own.
    if (
        not isinstance(sampler, IndexSampler)
        or type(sampler).__module__ != DistributedSampler.__module__
    ):
        return ForeignOrder(name, sampler, size, set_epoch), None
    if isinstance(sampler, DistributedSampler):
        return sampler.order, locator_of(sampler).guess()
    return sampler.order, None
