"""The base class of ported batch samplers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from unisample.backends.discovery import load_backend, lookup_of
from unisample.backends.protocol import Backend
from unisample.compat.native import become, has_own_iter, plain_class, state_of
from unisample.errors import InvalidValueError
from unisample.plans.foreign import LinkedBatches
from unisample.plans.links import EpochLink
from unisample.plans.plan import Plan, linked
from unisample.protocols import Key, State
from unisample.sampling.foreign import ForeignSampler
from unisample.sampling.resumable import BatchSampler, cannot_set, differs
from unisample.sampling.sampler import Sampler
from unisample.torch_api.samplers import derived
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
    _native: BatchSampler
    _backend: Backend
    _link: EpochLink
    # What such a subclass has set, and our `__iter__` would ignore.
    _ignored: dict[str, object]
    # A subclass may never call our constructor, and then has only an epoch.
    _is_made, _epoch = False, 0
    _is_in_loader = _has_looped = False

    def _follow(self, sampler: Sampler, backend: str | None, /, **attributes: object) -> None:
        """Give the sampler's batches. `attributes` are the original's, and can't be set later."""
        self._join(sampler, load_backend(backend))
        self._link, self._ignored = EpochLink(), {}
        attributes = {"batch_size": sampler.batch_size, **attributes}
        if not has_own_iter(self) and "sampler" in vars(self._native):
            attributes.pop("sampler", None)  # trainers look for the backend's there
        vars(self).update(attributes)  # past a subclass's properties of those names
        self._fixed = (*type(self)._fixed, *_DERIVED, *attributes)
        if has_own_iter(self):
            vars(self).setdefault("seed", sampler.plan.seed)
            locator = Locator(process_group=lookup_of(self._backend))
            plan = LinkedBatches(self, sampler.plan.size, locator)
            self.core = ForeignSampler(plan, None, is_meant=True)

    @property
    def plan(self) -> Plan:
        """Its batches for `unisample.loader`, which then follows this sampler's `set_epoch`."""
        return self.core.plan if has_own_iter(self) else linked(self.core.plan, self._link)

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        if not self._is_made:
            return self._epoch
        return (self.core if self._is_read_by_loader() else self._inner).epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        PortedBatchSampler.set_epoch(self, epoch)

    def set_epoch(self, epoch: int) -> None:
        if not self._is_made:
            self._epoch = epoch
            return
        self._native.set_epoch(epoch)
        self._link.name(epoch)

    def __len__(self) -> int:
        return len(self._inner)

    def __iter__(self) -> Iterator[list[Any]]:
        for name, value in self._ignored.items():
            raise cannot_set(name, value)
        self._has_looped = not has_own_iter(self)
        return iter(self._native)

    def state_dict(self) -> State:
        return self._keeper_of_place().state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._keeper_of_place().load_state_dict(state)

    def skip(self, steps: int) -> None:
        self._keeper_of_place().skip(steps)

    def _sampler_for_loader(self) -> Sampler:
        self._is_in_loader = True
        return self.core

    def _is_read_by_loader(self) -> bool:
        """Whether a loader keeps the place. While it reads an epoch, `_inner` is set to that."""
        return has_own_iter(self) and self._is_in_loader and not self._link.is_being_read

    def _keeper_of_place(self) -> Sampler | BatchSampler:
        if self._link.is_followed and not (self._is_in_loader or self._has_looped):
            why = "an __iter__ of its own" if has_own_iter(self) else "a loader made from its plan"
            raise InvalidValueError(
                f"This {type(self).__name__} has {why}, whose place its own state does not hold. "
                "Pass the sampler itself to us.loader, or save and load the loader's state."
            )
        return self.core if self._is_read_by_loader() else self._native

    def _join(self, sampler: Sampler, backend: Backend) -> None:
        native = backend.batch_sampler(sampler)
        if native is sampler:  # this backend's own kind is `Sampler`, which `__getattr__` plays
            become(self, object, _owner=self)
            Sampler.register(type(self))
        else:
            become(self, type(native), _owner=self)
            vars(self).update(vars(native))
        self.core = self._inner = sampler
        self._native, self._backend, self._is_made = native, backend, True

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") or not self._is_made or self._native is not self._inner:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return getattr(self._inner, name)

        def __setattr__(self, name: str, value: object) -> None:
            if self._is_made and name in self._fixed and differs(getattr(self, name, None), value):
                if not has_own_iter(self):
                    raise cannot_set(name, value)
                if name not in _DERIVED:
                    self._ignored[name] = value
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[object, ...]:
        state = state_of(self)
        if not self._is_made:
            return object.__new__, (type(self),), state
        if isinstance(state, dict):  # less what `_join` makes anew
            made = {**vars(self._native), "_native": self._native}
            state = {name: v for name, v in state.items() if made.get(name, made) is not v}
        return _blank, (plain_class(self), self._inner, self._backend), state

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inner if self._is_made else ''})"


class _Indices:
    """The `sampler` that an original cuts into batches: this rank's indices in the epoch."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def __iter__(self) -> Iterator[Key]:
        return itertools.chain.from_iterable(self._sampler)

    def __len__(self) -> int:
        return self._sampler.steps().samples()


def _blank(
    kind: type[PortedBatchSampler], sampler: Sampler, backend: Backend
) -> PortedBatchSampler:
    ported = object.__new__(kind)
    ported._join(sampler, backend)
    return ported
