"""The base class of ported samplers of single indices."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import GenericAlias
from typing import TYPE_CHECKING, Any

from unisample import checks
from unisample.backends.discovery import load_backend
from unisample.compat.native import become, has_own_iter, native_class, plain_class, state_of
from unisample.compat.ordered import Order, Ordered
from unisample.compat.ranks import sampler_backend
from unisample.plans.foreign import Batched, LinkedBatches
from unisample.plans.links import EpochLink
from unisample.plans.plan import Plan, linked
from unisample.sampling.factory import SamplerOptions, sampler_for_plan
from unisample.sampling.resumable import cannot_set, differs
from unisample.sampling.sampler import Sampler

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
            become(self, object)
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
        return LinkedBatches(Batched(self, batch_size, drop_last), self.order.size, None)

    if TYPE_CHECKING:  # each subclass has one

        def __iter__(self) -> Iterator[int]: ...

    def __len__(self) -> int:
        return self.order.total // self.order.replicas

    @property
    def _has_its_order(self) -> bool:
        return not has_own_iter(self)

    def _sampler_in_batches(
        self, batch_size: int, drop_last: bool, options: SamplerOptions
    ) -> Sampler | None:
        if not self._has_its_order:
            return None
        return sampler_for_plan(self.batches(batch_size, drop_last), options)

    def _follow(self, backend: str | None, *fixed: str) -> None:
        """`fixed` are attributes that would be ignored if they were set."""
        self._join(backend)
        vars(self)["_fixed"] = fixed

    def _join(self, backend: str | None) -> None:
        kinds = getattr(load_backend(sampler_backend(backend, "torch")), "sampler_types", {})
        become(self, kinds.get(self._native_name, kinds.get("Sampler", object)))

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
        native = native_class(self)
        return _blank, (plain_class(self), native.__module__, native.__name__), state_of(self)


def _blank(plain: type, module: str, name: str) -> Any:
    # A process that unpickles a sampler may not have its framework, and needs none to iterate it.
    sampler: Any = object.__new__(plain)
    vars(sampler)["_link"] = EpochLink()
    become(sampler, getattr(sys.modules.get(module), name, object))
    return sampler
