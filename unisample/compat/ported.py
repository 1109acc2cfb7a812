"""The base class of ported batch samplers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from unisample.backends.discovery import load_backend, lookup_of
from unisample.backends.protocol import Backend
from unisample.compat.native import (
    derived,
    has_own_iter,
    joined,
    plain_class,
    set_epoch,
    state_of,
)
from unisample.errors import warn
from unisample.plans.links import EpochLink
from unisample.plans.plan import Plan, linked
from unisample.sampling.adopting import Adopted, AdoptedSampler
from unisample.sampling.resumable import BatchSampler, cannot_set, differs
from unisample.sampling.sampler import Sampler
from unisample.world import Locator

_DERIVED = ("nranks", "local_rank", "num_samples", "total_size")


class PortedBatchSampler(BatchSampler):
    """Another project's batch sampler: a class of ours, and also the backend's own kind.

    A constructor ends with `_follow`. A subclass with an `__iter__` of its own may set any
    attribute, and `unisample.loader` reads its batches from that method.
    """

    nranks = derived(lambda self: self._inner.world.size)
    local_rank = derived(lambda self: self._inner.world.rank)
    num_samples = derived(lambda self: self._inner.steps().samples())
    total_size = derived(
        lambda self: sum(self._inner.steps(r).samples() for r in range(self._inner.world.size))
    )
    sampler = derived(lambda self: _Indices(self._inner))

    # `_inner` gives the original's batches, and `_native` is the backend's object around it.
    # `core` is the same sampler, or for a subclass with its own `__iter__` one that reads that.
    _inner: Sampler
    _native: Any
    _backend: Backend
    _link: EpochLink
    _changed: dict[str, Any]
    _is_in_loader = _has_looped = False

    def _follow(self, core: Sampler, backend: str | None, **attributes: Any) -> None:
        """Give the batches of `core`. `attributes` are the original's, and can't be set later."""
        self._join(core, load_backend(backend))
        attributes = {"batch_size": core.plan.batch_size, **attributes}
        if not has_own_iter(self) and "sampler" in vars(self._native):
            attributes.pop("sampler", None)  # trainers look for the backend's there
        vars(self).update(attributes, _link=EpochLink(), _changed={})
        vars(self)["_fixed"] = (*type(self)._fixed, *_DERIVED, *attributes)
        if has_own_iter(self):
            vars(self).setdefault("seed", core.plan.seed)
            locator = Locator(process_group=lookup_of(self._backend))
            self.core = AdoptedSampler(Adopted(self, core.plan.size, locator), None, is_meant=True)

    @property
    def plan(self) -> Plan:
        """Its batches for `unisample.loader`, which then follows this sampler's `set_epoch`."""
        plan: Plan = self.core.plan
        return plan if has_own_iter(self) else linked(plan, self._link)

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        if "_inner" not in vars(self):  # a subclass that has not called our constructor
            return int(vars(self).get("_epoch", 0))
        return int((self.core if self._is_read_by_loader() else self._inner).epoch)

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        PortedBatchSampler.set_epoch(self, epoch)

    def set_epoch(self, epoch: int) -> None:
        if "_inner" not in vars(self):
            self._epoch = epoch
            return
        self._native.set_epoch(epoch)
        self._link.name(epoch)

    def __len__(self) -> int:
        return len(self._inner)

    def __iter__(self) -> Iterator[list[Any]]:
        for name, value in self._changed.items():
            raise cannot_set(name, value)
        self._has_looped = not has_own_iter(self)
        batches: Iterator[list[Any]] = iter(self._native)
        return batches

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self._keeper().state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._keeper().load_state_dict(state)

    def skip(self, steps: int) -> None:
        self._keeper().skip(steps)

    def _core_for_loader(self) -> Sampler:
        self._is_in_loader = True
        core: Sampler = self.core
        return core

    def _is_read_by_loader(self) -> bool:
        """Whether a loader keeps the place. While it reads an epoch, `_inner` is set to that."""
        return has_own_iter(self) and self._is_in_loader and not self._link.is_quiet

    def _keeper(self) -> Any:
        """What has the saved state."""
        if self._link.is_followed and not (self._is_in_loader or self._has_looped):
            why = "an __iter__ of its own" if has_own_iter(self) else "a loader made from its plan"
            warn(
                f"This {type(self).__name__} has {why}, whose place its own state does not hold. "
                "Pass the sampler itself to us.loader, or save and load the loader's state."
            )
        return self.core if self._is_read_by_loader() else self._native

    def _join(self, core: Sampler, backend: Backend) -> None:
        native = backend.batch_sampler(core)
        members = {"set_epoch": set_epoch, "_owner": self}
        if native is core:
            self.__class__ = Sampler.register(joined(plain_class(self), object, **members))
        else:
            self.__class__ = joined(plain_class(self), type(native), **members)
            vars(self).update(vars(native))
        vars(self).update(core=core, _inner=core, _native=native, _backend=backend)

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __getattr__(self, name: str) -> Any:
            inner = vars(self).get("_inner")
            if inner is None or inner is not self._native or name.startswith("_"):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return getattr(inner, name)  # the backend's own kind is the core itself

        def __setattr__(self, name: str, value: Any) -> None:
            if name in vars(self).get("_fixed", ()) and differs(getattr(self, name, None), value):
                if not has_own_iter(self):
                    raise cannot_set(name, value)
                if name not in _DERIVED:
                    self._changed[name] = value
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        if "_inner" not in vars(self):
            return object.__new__, (type(self),), state_of(self)
        state = state_of(self)
        if isinstance(state, dict):  # less what `_join` makes anew
            made = {**vars(self._native), "_native": self._native}
            state = {name: v for name, v in state.items() if made.get(name, made) is not v}
        return _blank, (plain_class(self), self._inner, self._backend), state

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self).get('_inner', '')})"


class _Indices:
    """The `sampler` that an original cuts into batches: this rank's indices in the epoch."""

    def __init__(self, core: Sampler) -> None:
        self._core = core

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._core)

    def __len__(self) -> int:
        return self._core.steps().samples()


def _blank(kind: type[PortedBatchSampler], core: Sampler, backend: Backend) -> PortedBatchSampler:
    sampler = object.__new__(kind)
    sampler._join(core, backend)
    return sampler
