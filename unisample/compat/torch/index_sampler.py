"""What makes a sampler of single indices a plan for `unisample.loader`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from unisample import checks
from unisample.compat.native import has_own_iter
from unisample.compat.ordered import Order, Ordered
from unisample.compat.torch.on_backend import OnBackend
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


class IndexSampler(OnBackend):
    """A constructor ends with `_fix`."""

    @functools.cached_property
    def _link(self) -> EpochLink:
        return EpochLink()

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

    if TYPE_CHECKING:  # each subclass has them

        def __iter__(self) -> Iterator[int]: ...

        def __len__(self) -> int: ...

    @property
    def _has_its_order(self) -> bool:
        return not has_own_iter(self)

    def _sampler_in_batches(
        self, batch_size: int, drop_last: bool, options: SamplerOptions
    ) -> Sampler | None:
        if not self._has_its_order:
            return None
        return sampler_for_plan(self.batches(batch_size, drop_last), options)

    def _released_orders(self, _epoch: int) -> None:
        """These have always had torch's."""

    def _fix(self, *names: str) -> None:
        """These attributes would be ignored if they were set."""
        vars(self)["_fixed"] = names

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
