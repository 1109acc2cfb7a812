"""The core for whatever a loader is given to draw by: a plan, or anyone's sampler."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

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


def core_of_plan(
    plan: Plan, locator: Locator, tail: Tail | None, allow_changes: bool = False
) -> Sampler:
    """A new sampler. `locator` has the caller's rank and world size."""
    if isinstance(plan, Adopted):
        return adopt(plan.batches, plan.size, locator, tail)
    where: dict[str, Any] = {**locator._asdict(), "tail": tail}
    if allow_changes and isinstance(plan, Mix):
        return ChangingSampler(plan, **where)
    sampler = Sampler(plan, **where)
    if allow_changes:
        warn(
            f"allow_changes=True does nothing for a {type(plan).__name__}: only a Mix can change. "
            "Leave it out, or make this the plan of a named Source. skip does not need it."
        )
    return sampler


def core_of(
    given: Any,
    size: int,
    locator: Locator,
    tail: Tail | None,
    batching: Mapping[str, Any],
    allow_changes: bool,
) -> Sampler:
    """`batching` holds the `batch_size` and `drop_last` that came with it, if any."""
    is_ours = isinstance(given, Sampler) or (
        isinstance(given, BatchSampler) and "core" in vars(given)
    )
    if batching and (is_ours or isinstance(given, Plan)):
        raise belongs_to_plan(next(iter(batching)))
    if isinstance(given, Plan):
        return core_of_plan(given, locator, tail, allow_changes)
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
    return core_of_plan(given.batches(*cut), locator, tail)


def belongs_to_plan(name: str) -> InvalidTypeError:
    """The error for an argument of a framework's loader that ours leaves to its plan."""
    if name in ("sampler", "batch_sampler"):
        return InvalidTypeError(
            f"{name} belongs to the plan's place. Write us.loader(dataset, {name}, ...)."
        )
    return InvalidTypeError(f"{name} belongs to the plan, not the loader. Pass it there.")
