"""The format of saved state, and the checks on the way back in."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from unisample import checks
from unisample.errors import StateError
from unisample.plans.blocks import RUN
from unisample.plans.foreign import ORDERS
from unisample.protocols import SavedState, State
from unisample.sampling.block_state import NOTE
from unisample.sampling.cursor import EpochPosition

# Format 2 is for `allow_changes`. See `changing_state.py`.
NEWEST = 2
_KEYS = ("format", "plan", "epoch", "position")
# States of earlier releases lack these, so they are not compared as the others are.
_NOTES = ("names", "rounding", "spread", "split", NOTE, ORDERS)
_DEEPEST = 100
_TO_CHANGE = (
    " To change a Mix, name its sources and pass allow_changes=True; load this state into the plan "
    "as it was, and load that loader's state_dict() into the new one."
)
_AS_SAVED = "Pass what state_dict() returned, whole."


def write_state(
    fingerprint: State, epoch: int, position: object, fresh: State | None = None
) -> State:
    """The state as a JSON object, with the nested keys of the `fresh` fingerprint of a run's start.

    `torch.distributed.checkpoint` loads only the keys that a fresh state has. So any other entry
    rides beside the plan's kind, as text: it takes a list whole only if that holds no mapping.
    """
    fresh = fingerprint if fresh is None else fresh
    riding = {
        name: value
        for name, value in fingerprint.items()
        if name not in fresh or (dict in (type(value), type(fresh[name])) and value != fresh[name])
    }
    plan = {name: fresh[name] if name in riding else fingerprint.get(name) for name in fresh}
    plan |= {"kind": [plan["kind"], json.dumps(riding)]} if riding else {}
    return {"format": 1, "plan": plan, "epoch": epoch, "position": position}


def format_of(state: object) -> int:
    """The format of a state that this release can read."""
    if not isinstance(state, Mapping):
        raise StateError(f"The state is a {type(state).__name__}, not a dict. {_AS_SAVED}")
    _check_depth(state)
    version = whole_number("format", state["format"], 1) if "format" in state else 1
    if version > NEWEST:
        raise StateError(
            f"The state has format {version}, and this unisample reads up to format {NEWEST}. "
            "Upgrade unisample."
        )
    return version


def _check_depth(state: SavedState) -> None:
    """One that holds itself has no end either."""
    level: dict[int, Any] = {id(state): state}
    for _ in range(_DEEPEST):
        level = {
            id(child): child
            for value in level.values()
            for child in (value.values() if isinstance(value, Mapping) else value)
            if isinstance(child, (Mapping, list, tuple))
        }
        if not level:
            return
    raise StateError(f"The state is damaged: it is nested over {_DEEPEST} deep. {_AS_SAVED}")


def read_state(state: SavedState) -> tuple[State, EpochPosition]:
    """The fingerprint and the place in a state of format 1. The caller checks the position."""
    if format_of(state) == 2:
        raise StateError(
            "The state has format 2: it was saved under allow_changes=True. Pass that here too."
        )
    missing = [key for key in _KEYS if key not in state]
    if missing:
        raise StateError(f"The state lacks {', '.join(map(repr, missing))}. {_AS_SAVED}")
    unknown = [key for key in state if key not in _KEYS]
    if unknown:
        raise StateError(f"The state has the unknown key {checks.show(unknown[0])}. {_AS_SAVED}")
    if not isinstance(state["plan"], Mapping):
        raise damaged("plan", state["plan"])
    plan = dict(state["plan"])
    if isinstance(kind := plain(plan.get("kind")), list):
        try:
            name, riding = kind
            plan |= {"kind": name, **json.loads(riding)}
        except (TypeError, ValueError, RecursionError):
            raise damaged("kind", kind) from None
        _check_depth(plan)
    return plan, EpochPosition(whole_number("epoch", state["epoch"]), state["position"])


def whole_number(name: str, value: Any, minimum: int = 0) -> int:
    """An integer from a state."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not checks.is_integer(value) or not minimum <= value <= checks.LARGEST:
        raise damaged(name, value)
    return int(value)


def plain(value: Any) -> Any:
    """A copy of part of a state, with Python's own numbers and lists whatever stored it."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def damaged(name: str, value: object) -> StateError:
    """The error for a value that no state has."""
    return StateError(f"The state is damaged: its {name!r} is {checks.show(value)}. {_AS_SAVED}")


def check_same_split(saved: object, own: str | None, of: str = "its dataset") -> None:
    """Refuse a state that was saved over other subsets, if both are known."""
    if None not in (saved, own) and saved != own:
        raise StateError(
            f"The state was saved over another split of {of}, so samples that were held out may "
            "now be trained on. Split it with the same seed as then. Where each rank has a Subset "
            "of its own, save a state on each."
        )


def check_same_plan(saved: SavedState, own: SavedState, of_blocks: Sequence[str] = ()) -> None:
    """Refuse a fingerprint that differs, and name each difference.

    `of_blocks` says what to pass to `Blocks`, of which a fingerprint has only a digest.
    """
    names = ["kind"] if saved.get("kind") != own["kind"] else list({**own, **saved})
    names = [n for n in names if n not in _NOTES and _show(saved, n) != _show(own, n)]
    if of_blocks and names and set(names) <= {"shuffle", "plans", RUN}:
        raise StateError(
            f"The state is from another plan. {' '.join(of_blocks)} Or start this plan afresh with "
            "set_epoch."
        )
    differences = [
        f"{name} is {_show(saved, name)} in the state and {_show(own, name)} here" for name in names
    ]
    was, now = (_plain_names(fingerprint) for fingerprint in (saved, own))
    if was and now and was[0] == now[0] and was != now:
        differences.append("its named sources stand in another order")
    if "shuffle" in names and RUN in own and RUN in saved and not of_blocks:
        known = NOTE in saved
        differences.append(f"Blocks may have other sizes{'' if known else ', window or readers'}")
    elif RUN in names and "shuffle" not in names and not of_blocks:
        differences.append(
            "the run of Blocks follows the batch size, or a source's share of it, unless run= "
            "holds it at the state's"
        )
    if differences:
        raise StateError(
            f"The state is from another plan: {'; '.join(differences)}. Build the plan as it was, "
            f"or start this one afresh with set_epoch.{_TO_CHANGE * (own['kind'] == 'Mix')}"
            + "".join(f" {way_out}" for way_out in of_blocks)
        )


def _plain_names(fingerprint: SavedState) -> list[str]:
    names = fingerprint.get("names")
    return [_show({"": part}, "") for part in names] if isinstance(names, list) else []


def _show(fingerprint: SavedState, name: str) -> str:
    if name not in fingerprint:
        return "missing"
    return json.dumps(plain(fingerprint[name]), sort_keys=True, default=repr)
