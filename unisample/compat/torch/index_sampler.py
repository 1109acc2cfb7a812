"""The base class of ported samplers of single indices."""

from __future__ import annotations

import functools
import sys
from types import GenericAlias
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
from unisample.plans.links import EpochLink
from unisample.plans.plan import Plan, linked
from unisample.sampling.adopting import Adopted, Batched
from unisample.sampling.resumable import cannot_set, differs

_DECIDE_THE_ORDER = (
    *("dataset", "data_source", "drop_last", "generator", "num_samples", "replacement"),
    *("seed", "shuffle", "total_size"),
)


class IndexSampler:
    """Each instance is also a `Sampler` of its backend's framework.

    That matters most for `DistributedSampler`: a trainer that does not know it for one shards its
    indices a second time. A constructor ends with `_follow`.
    """

    _link: EpochLink
    _native_name = "Sampler"

    def __new__(cls, *_args: Any, backend: str | None = None, **_kwargs: Any) -> Any:
        # A subclass may never call our constructor, or may name another backend only there.
        self = object.__new__(cls)
        vars(self)["_link"] = EpochLink()
        if backend is not None or "torch" in sys.modules:
            self._join(backend)
        else:
            self.__class__ = _joined(plain_class(self), object)
        return self

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    @property
    def order(self) -> Order:
        """Each epoch's indices, by the attributes as they are now."""
        raise NotImplementedError

    def batches(self, batch_size: int, drop_last: bool = False) -> Plan:
        """The plan of the batches that torch's `DataLoader` makes of this sampler.

        A loader of it counts the epochs itself, can resume, and follows this sampler's `set_epoch`.
        """
        if self._has_its_order:
            return linked(Ordered(self.order, batch_size, drop_last), self._link)
        return Adopted(Batched(self, batch_size, drop_last), self.order.size, None)

    def __len__(self) -> int:
        return self.order.total // self.order.replicas

    @property
    def _has_its_order(self) -> bool:
        return not has_own_iter(self)

    def _follow(self, backend: str | None, *fixed: str) -> None:
        """`fixed` are attributes that would be ignored if they were set."""
        self._join(backend)
        vars(self)["_fixed"] = fixed

    def _join(self, backend: str | None) -> None:
        kinds = getattr(load_backend(sampler_backend(backend, "torch")), "sampler_types", {})
        native = kinds.get(self._native_name, kinds.get("Sampler", object))
        self.__class__ = _joined(plain_class(self), native)

    def _is_fixed(self, name: str) -> bool:
        is_in_a_plan = self._link.is_followed and name in _DECIDE_THE_ORDER
        return is_in_a_plan or name in vars(self).get("_fixed", ())

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __setattr__(self, name: str, value: Any) -> None:
            is_ignored = self._is_fixed(name) and self._has_its_order
            if is_ignored and differs(getattr(self, name, None), value):
                raise cannot_set(name, value)
            object.__setattr__(self, name, value)
            if name == "epoch" and checks.is_integer(value):
                self._link.name(int(value))

    def __reduce__(self) -> tuple[Any, ...]:
        native = vars(type(self)).get("_native", object)
        return _blank, (plain_class(self), native.__module__, native.__name__), state_of(self)


def _blank(plain: type, module: str, name: str) -> Any:
    # A process that unpickles a sampler may not have its framework, and needs none to iterate it.
    sampler: Any = object.__new__(_joined(plain, getattr(sys.modules.get(module), name, object)))
    vars(sampler)["_link"] = EpochLink()
    return sampler


@functools.cache
def _joined(plain: type, native: type) -> type:
    members = {"set_epoch": set_epoch} if hasattr(plain, "set_epoch") else {}
    return joined(plain, native, _native=native, **members)
