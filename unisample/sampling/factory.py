"""Making the sampler for whatever a loader is given to draw by: a plan, or anyone's sampler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple, Protocol, TypeGuard, cast, runtime_checkable

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.foreign import Batched, LinkedBatches
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.protocols import SizedIterable
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.foreign import sampler_over
from unisample.sampling.resumable import BatchSampler
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator


class SamplerOptions(NamedTuple):
    """The arguments of `loader` that concern its sampler."""

    locator: Locator
    tail: Tail | None
    rotate: bool
    allow_changes: bool
    batch_size: int | None = None
    drop_last: bool | None = None

    def refuse_batching(self) -> None:
        """For what has a batch size of its own."""
        for name in ("batch_size", "drop_last"):
            if getattr(self, name) is not None:
                raise belongs_to_plan(name)


def sampler_for_plan(plan: Plan, options: SamplerOptions) -> Sampler:
    """A new sampler."""
    locator, tail = options.locator, options.tail
    if isinstance(plan, LinkedBatches):
        _refuse_what_needs_a_plan(plan.batch_sampler, options)
        return sampler_over(plan.batch_sampler, plan.size, locator, tail)
    rank, size, group = locator
    rotate = options.rotate
    if options.allow_changes and isinstance(plan, Mix):
        return ChangingSampler(
            plan, rank=rank, world_size=size, tail=tail, process_group=group, rotate=rotate
        )
    sampler = Sampler(
        plan, rank=rank, world_size=size, tail=tail, process_group=group, rotate=rotate
    )
    if options.allow_changes:
        warn(
            f"allow_changes=True does nothing for a {type(plan).__name__}: only a Mix can change. "
            "Leave it out, or make this the plan of a named Source. skip does not need it."
        )
    return sampler


def sampler_for(given: object, size: int, options: SamplerOptions) -> Sampler:
    """The sampler of a loader that has `given` as its `plan`, over `size` samples."""
    if isinstance(given, Plan):
        options.refuse_batching()
        return sampler_for_plan(given, options)
    if is_ours(given):
        options.refuse_batching()
        _refuse_what_needs_a_plan(given, options)
        if (options.locator.rank, options.locator.world_size, options.tail) != (None, None, None):
            raise InvalidValueError(
                "A sampler has its own rank, world_size and tail. Leave those out."
            )
        return cast(Sampler, shared_with(given))
    _refuse_what_needs_a_plan(given, options)
    iterable = _checked_sampler(given)
    if options.batch_size is not None:
        return _in_batches(iterable, size, options.batch_size, options)
    if options.drop_last is not None:
        raise InvalidTypeError("drop_last came without batch_size. Pass both, or neither.")
    return sampler_over(iterable, size, options.locator, options.tail)


def belongs_to_plan(name: str) -> InvalidTypeError:
    """The error for an argument of a framework's loader that ours leaves to its plan."""
    if name in ("sampler", "batch_sampler"):
        return InvalidTypeError(
            f"{name} belongs to the plan's place. Write us.loader(dataset, {name}, ...)."
        )
    return InvalidTypeError(f"{name} belongs to the plan, not the loader. Pass it there.")


@runtime_checkable
class _PortedBatchSampler(Protocol):
    def _sampler_for_loader(self) -> Sampler:
        """The sampler that it shares with a loader."""


@runtime_checkable
class _PortedIndexSampler(Protocol):
    def _sampler_in_batches(
        self, batch_size: int, drop_last: bool, options: SamplerOptions
    ) -> Sampler | None:
        """A loader's sampler over its order, or None if a subclass has changed that."""


def _in_batches(
    indices: Iterable[object], size: int, batch_size: int, options: SamplerOptions
) -> Sampler:
    drop_last = False if options.drop_last is None else options.drop_last
    if isinstance(indices, _PortedIndexSampler):
        known = indices._sampler_in_batches(batch_size, drop_last, options)
        if known is not None:
            return known
    batches = Batched(cast(SizedIterable[object], indices), batch_size, drop_last)
    return sampler_over(batches, size, options.locator, options.tail)


def shared_with(given: object) -> Sampler | None:
    """A loader and a batch sampler of ours have one epoch and one position. None for any other."""
    if not is_ours(given):
        return None
    if isinstance(given, _PortedBatchSampler):
        return given._sampler_for_loader()
    return given if isinstance(given, Sampler) else given.core


def is_ours(given: object) -> TypeGuard[Sampler | BatchSampler]:
    """Whether it is a batch sampler of unisample's own."""
    return isinstance(given, Sampler) or (
        isinstance(given, BatchSampler) and hasattr(given, "core")
    )


def _checked_sampler(given: object) -> Iterable[object]:
    is_loader = hasattr(given, "num_workers")
    if not isinstance(given, Iterable) or is_loader or isinstance(given, (str, Mapping, Set)):
        raise InvalidTypeError(
            f"plan={checks.show(given)} is not a plan or a sampler. Pass one such as "
            "Batches(dataset, batch_size)."
        )
    if hasattr(given, "__next__"):
        raise InvalidTypeError(
            f"plan={checks.show(given)} is an iterator, and would be empty after one epoch. Pass a "
            "sampler whose __iter__ starts anew, or a list."
        )
    return given


def _refuse_what_needs_a_plan(given: object, options: SamplerOptions) -> None:
    for name in ("rotate", "allow_changes"):
        if getattr(options, name):
            raise InvalidValueError(
                f"{name}=True needs a plan, and this {type(given).__name__} makes its batches "
                "itself. Leave it out, or pass it with a plan to us.batch_sampler."
            )
