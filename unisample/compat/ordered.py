"""Another project's order of samples, as a plan."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from unisample.checks import Ints
from unisample.plans.fingerprint import shorten, stored_name
from unisample.plans.plan import Plan, SamplePlan


class Order(ABC):
    """Each epoch's indices for all ranks together, before they are cut into batches.

    Attributes:
        size: the length of the dataset.
        total: an epoch's samples, a multiple of `replicas`.
        replicas: the ranks that it is laid out for. An order for 1 may run on any number.
        seed: the order's seed, which the workers' seeds come from too.
        strided: whether ranks take samples in turn, as in torch, and not batches, as in Paddle.
    """

    strided = True

    def __init__(self, size: int, total: int, replicas: int = 1, seed: int = 0) -> None:
        self.size, self.total, self.replicas, self.seed = size, total, replicas, seed

    @abstractmethod
    def indices(self, epoch: int) -> Ints:
        """All `total` indices of an epoch."""

    def settings(self) -> dict[str, object]:
        """All that decides the order, beside its size and seed."""
        spread = {"num_replicas": self.replicas} if self.strided else {}
        return {"order": stored_name(self), "total_size": self.total, **spread}

    def evidence(self, epoch: int) -> Ints | None:
        """What a state must record of an epoch, where `settings` does not decide its order."""
        return None

    def fits(self, length: int) -> bool:
        """Whether it is for a dataset of this length."""
        return length == self.size

    def advice(self, world_size: int) -> str | None:
        """What is wrong with running it on this many ranks."""
        if self.replicas in (1, world_size):
            return None
        return (
            f"This order is laid out for num_replicas={self.replicas} and runs on {world_size} "
            "rank(s), so its batches are not the original's. Pass the same rank and world_size to "
            "the loader as to the sampler."
        )


class OrderPlan(Plan):
    """What the plans over an `Order` share."""

    order: Order

    def fits(self, length: int) -> bool:
        return self.order.fits(length)

    def advice(self, world_size: int) -> str | None:
        return self.order.advice(world_size)

    def fingerprint(self, epoch: int, position: int) -> dict[str, object]:
        end = self.num_batches(epoch) if self.stream_length is None else self.stream_length
        evidence = self.order.evidence(epoch) if 0 < position < end else None
        drawn = {} if evidence is None else {"the epoch's order": shorten(evidence)}
        return {**super().fingerprint(epoch, position), **drawn}


class Ordered(OrderPlan, SamplePlan):
    """An order in batches, such that each rank gets what it gets in the original."""

    _stored_name = "Ordered"

    def __init__(self, order: Order, batch_size: int, drop_last: bool = False) -> None:
        super().__init__(
            order.size, batch_size, order.seed, stream_length=order.total, drop_last=drop_last
        )
        self.order, self.shuffle = order, bool(order.settings().get("shuffle", True))
        if self.drop_last and order.total < self.batch_size * order.replicas:
            # The originals give an empty epoch here, which a sampler would refuse.
            self.stream_length, self.drop_last = 0, False

    def samples(self, positions: Ints, epoch: int) -> Ints:
        order = self.order
        if order.strided and order.replicas > 1:
            step = self.batch_size * order.replicas
            starts = positions - positions % step
            widths = np.minimum(step, order.total - starts) // order.replicas
            ranks, places = np.divmod(positions - starts, widths)
            positions = starts + places * order.replicas + ranks
        return self.cached("indices", lambda: order.indices(epoch), epoch)[positions]

    def settings(self) -> dict[str, object]:
        interleaved = self.order.strided and self.order.replicas > 1
        cut = {"batch_size": self.batch_size} if interleaved else {}
        return {**self.order.settings(), **cut, "drop_last": self.drop_last}


class Sequential(Order):
    """Every index, from the first."""

    _stored_name = "Sequential"

    def __init__(self, size: int) -> None:
        super().__init__(size, size)

    def indices(self, epoch: int) -> Ints:
        return np.arange(self.size, dtype=np.int64)

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "shuffle": False}
