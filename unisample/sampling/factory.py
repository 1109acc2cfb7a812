"""The core for whatever a loader is given to draw by: a plan, or anyone's sampler."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.sampling.adopting import Adopted, Batched, adopt
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.resumable import BatchSampler
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator


class Dealing(NamedTuple):
    """The arguments that say how a plan's batches reach this rank."""

    locator: Locator
    tail: Tail | None
    rotate: bool
    allow_changes: bool


def core_of_plan(plan: Plan, dealing: Dealing) -> Sampler:
    """A new sampler."""
    locator, tail, rotate, allow_changes = dealing
    if isinstance(plan, Adopted):
        _refuse_for_sampler(plan.batches, dealing)
        return adopt(plan.batches, plan.size, locator, tail)
    where: dict[str, Any] = {**locator._asdict(), "tail": tail, "rotate": rotate}
    if allow_changes and isinstance(plan, Mix):
        return ChangingSampler(plan, **where)
    sampler = Sampler(plan, **where)
    if allow_changes:
        warn(
            f"allow_changes=True does nothing for a {type(plan).__name__}: only a Mix can change. "
            "Leave it out, or make this the plan of a named Source. skip does not need it."
        )
    return sampler


def core_of(given: Any, size: int, dealing: Dealing, batching: Mapping[str, Any]) -> Sampler:
    """`batching` holds the `batch_size` and `drop_last` that came with it, if any."""
    locator, tail = dealing[:2]
    is_ours = isinstance(given, Sampler) or (
        isinstance(given, BatchSampler) and "core" in vars(given)
    )
    if batching and (is_ours or isinstance(given, Plan)):
        raise belongs_to_plan(next(iter(batching)))
    if isinstance(given, Plan):
        return core_of_plan(given, dealing)
    _refuse_for_sampler(given, dealing)
    if is_ours:
        if (locator.rank, locator.world_size, tail) != (None, None, None):
            raise InvalidValueError(
                "A sampler has its own rank, world_size and tail. Leave those out."
            )
        shared = getattr(given, "_core_for_loader", lambda: vars(given).get("core", given))
        core: Sampler = shared()
        return core
    is_loader = hasattr(given, "num_workers")
    if not hasattr(given, "__iter__") or is_loader or isinstance(given, (str, Mapping, Set)):
        raise InvalidTypeError(
            f"plan={checks.show(given)} is not a plan or a sampler. Pass one such as "
            "Batches(dataset, batch_size)."
        )
    if hasattr(given, "__next__"):
        raise InvalidTypeError(
            f"plan={checks.show(given)} is an iterator, and would be empty after one epoch. Pass a "
            "sampler whose __iter__ starts anew, or a list."
        )
    if not batching:
        return adopt(given, size, locator, tail)
    if "batch_size" not in batching:
        raise InvalidTypeError("drop_last came without batch_size. Pass both, or neither.")
    cut = batching["batch_size"], batching.get("drop_last", False)
    if not getattr(given, "_has_its_order", False):
        return adopt(Batched(given, *cut), size, locator, tail)
    if hasattr(given, "_core_in_batches") and locator[:2] == (None, None):
        placed: Sampler = given._core_in_batches(*cut, tail)
        return placed
    return core_of_plan(given.batches(*cut), dealing)


def _refuse_for_sampler(given: object, dealing: Dealing) -> None:
    for name in ("rotate", "allow_changes"):
        if getattr(dealing, name):
            raise InvalidValueError(
                f"{name}=True needs a plan, and this {type(given).__name__} makes its batches "
                "itself. Leave it out, or pass it with a plan to us.batch_sampler."
            )


def belongs_to_plan(name: str) -> InvalidTypeError:
    """The error for an argument of a framework's loader that ours leaves to its plan."""
    if name in ("sampler", "batch_sampler"):
        return InvalidTypeError(
            f"{name} belongs to the plan's place. Write us.loader(dataset, {name}, ...)."
        )
    return InvalidTypeError(f"{name} belongs to the plan, not the loader. Pass it there.")
