"""Another project's order of samples, as a plan."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.fingerprint import shorten, stored_name
from unisample.plans.links import at_epoch, link_of
from unisample.plans.plan import Plan, SamplePlan
from unisample.protocols import SizedIterable


class Order(ABC):
    """Each epoch's indices for all ranks together, before they are cut into batches.

    Attributes:
        size: the length of the dataset.
        total: an epoch's samples, a multiple of `replicas`.
        replicas: the ranks that it is laid out for. An order for 1 may run on any number.
        seed: the order's seed, which the workers' seeds come from too.
        strided: whether ranks take samples in turn, as in torch, and not batches, as in Paddle.
        has_scripts_seed: whether the caller gave none, so that a state's may take its place.
    """

    strided, has_scripts_seed = True, False

    def __init__(self, size: int, total: int, replicas: int = 1, seed: int = 0) -> None:
        self.size, self.total, self.replicas, self.seed = size, total, replicas, seed

    @abstractmethod
    def indices(self, epoch: int) -> Ints:
        """All `total` indices of an epoch."""

    def settings(self) -> dict[str, object]:
        """All that decides the order, beside its size and seed."""
        spread = {"num_replicas": self.replicas} if self.strided else {}
        return {"order": stored_name(self), "total_size": self.total, **spread}

    def with_seed(self, seed: int) -> Order:
        """The same with another seed than the script's."""
        return self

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

    @property
    def _has_scripts_seed(self) -> bool:  # type: ignore[override]
        return self.order.has_scripts_seed

    def _with_seed(self, seed: int) -> Plan:
        other = super()._with_seed(seed)
        object.__setattr__(other, "order", self.order.with_seed(seed))
        return other

    def reseeded(self, key: int) -> Plan:
        # As a mix's source it keeps its order, which all ranks share.
        shared = self._with_seed(0) if self._has_scripts_seed else self
        return Plan._with_seed(shared, shared.key(key))

    def _may_evaluate(self) -> bool:
        return False  # it keeps its original's rule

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


class ForeignOrder(Order):
    """What the caller's own sampler of single indices yields, read once an epoch.

    `size` is None where no dataset is known.
    """

    _stored_name = "ForeignOrder"

    def __init__(
        self,
        name: str,
        sampler: object,
        size: int | None,
        set_epoch: Callable[[int], None] | None = None,
    ) -> None:
        if not isinstance(sampler, SizedIterable):
            raise InvalidTypeError(
                f"{name} gave {checks.show(sampler)}, not a sampler. It needs __iter__ and __len__."
            )
        super().__init__(size or 0, len(sampler))
        self._name, self._sampler, self._set_epoch = name, sampler, set_epoch
        self._highest = checks.LARGEST if size is None else size - 1
        self.link = link_of(sampler)
        self._latest: tuple[int, Ints] | None = None

    def indices(self, epoch: int) -> Ints:
        if self._latest is None or self._latest[0] != epoch:
            indices = per_sample.integers(self._name, self._read(epoch), self._highest)
            if len(indices) != self.total:
                raise InvalidValueError(
                    f"{self._name} gave {len(indices)} indices in epoch {epoch}, and its len() was "
                    f"{self.total}. Make it give that many in every epoch."
                )
            self._latest = (epoch, indices)
        return self._latest[1]

    def evidence(self, epoch: int) -> Ints:
        return self.indices(epoch)

    def fits(self, length: int) -> bool:
        return self._highest in (checks.LARGEST, length - 1)

    def advice(self, world_size: int) -> str | None:
        if world_size == 1:
            return None
        return (
            f"The {world_size} ranks share out the order of a {type(self._sampler).__name__}, and "
            "overlap unless it is the same on each. Seed that sampler alike on all ranks."
        )

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "order": type(self._sampler).__name__}

    def _read(self, epoch: int) -> list[object]:
        if self.link is None and self._set_epoch is None:
            return list(self._sampler)
        with at_epoch(self._sampler, epoch, self.link):
            return list(self._sampler)
