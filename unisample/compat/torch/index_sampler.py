"""The base class of ported samplers of single indices."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from unisample import checks
from unisample.backends.discovery import load_backend
from unisample.compat.native import (
    has_own_iter,
    joined,
    plain_class,
    set_epoch,
    state_of,
)
from unisample.compat.ordered import Order, Ordered
from unisample.compat.placement import sampler_backend
from unisample.plans.links import AttributeLink, EpochLink
from unisample.plans.plan import Plan, linked
from unisample.sampling.adopting import Adopted, Batched
from unisample.sampling.resumable import cannot_set, differs


class IndexSampler:
    """Each instance is also a `Sampler` of its backend's framework.

    That matters most for `DistributedSampler`: a trainer that does not know it for one shards its
    indices a second time. A constructor ends with `_follow`.
    """

    _order: Order
    _link: EpochLink
    _native_name = "Sampler"

    def __new__(cls, *_args: Any, backend: str | None = None, **_kwargs: Any) -> Any:
        # A subclass may never call our constructor, or may name another backend only there.
        self = object.__new__(cls)
        vars(self)["_link"] = EpochLink()
        if backend is not None or "torch" in sys.modules:
            self._join(backend)
        return self

    @property
    def order(self) -> Order:
        return self._order

    def batches(self, batch_size: int, drop_last: bool = False) -> Plan:
        """The plan of the batches that torch's `DataLoader` makes of this sampler.

        A loader of it counts the epochs itself, can resume, and follows this sampler's `set_epoch`.
        """
        if not has_own_iter(self):
            return linked(Ordered(self.order, batch_size, drop_last), self._link)
        return Adopted(Batched(self, batch_size, drop_last), self.order.size, None)

    def __len__(self) -> int:
        return self.order.total // self.order.replicas

    @property
    def _has_its_order(self) -> bool:
        return not has_own_iter(self)

    def _follow(self, backend: str | None, *fixed: str) -> None:
        """`fixed` are the attributes that the order was made from, and would not follow."""
        self._join(backend)
        vars(self)["_fixed"] = fixed

    def _join(self, backend: str | None) -> None:
        kinds = getattr(load_backend(sampler_backend(backend, "torch")), "sampler_types", {})
        native = kinds.get(self._native_name, kinds.get("Sampler", object))
        self.__class__ = _joined(plain_class(self), native)

    def _is_fixed(self, name: str) -> bool:
        return name in vars(self).get("_fixed", ())

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __setattr__(self, name: str, value: Any) -> None:
            is_ignored = self._is_fixed(name) and not has_own_iter(self)
            if is_ignored and differs(getattr(self, name), value):
                raise cannot_set(name, value)
            object.__setattr__(self, name, value)
            if name == "epoch" and checks.is_integer(value):
                self._link.name(int(value))

    def __reduce__(self) -> tuple[Any, ...]:
        native = vars(type(self)).get("_native", object)
        return _blank, (plain_class(self), native.__module__, native.__name__), state_of(self)


def links_of(sampler: Any) -> tuple[EpochLink, ...]:
    """What tells a batch sampler over this index sampler of a call of its `set_epoch`."""
    if isinstance(sampler, IndexSampler):
        return (sampler._link,)
    link = AttributeLink.of(sampler) if hasattr(sampler, "set_epoch") else None
    return () if link is None else (link,)


def _blank(plain: type, module: str, name: str) -> Any:
    # A process that unpickles a sampler may not have its framework, and needs none to iterate it.
    sampler: Any = object.__new__(_joined(plain, getattr(sys.modules.get(module), name, object)))
    vars(sampler)["_link"] = EpochLink()
    return sampler


@functools.cache
def _joined(plain: type, native: type) -> type:
    members = {"set_epoch": set_epoch} if hasattr(plain, "set_epoch") else {}
    return joined(plain, native, _native=native, **members)
