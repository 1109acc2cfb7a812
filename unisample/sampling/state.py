"""The format of saved state, and the checks on the way back in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unisample import checks
from unisample.errors import StateError
from unisample.sampling.cursor import EpochPosition

FORMAT = 1
_KEYS = ("format", "plan", "epoch", "position")
_AS_SAVED = "Pass what state_dict() returned, whole."


def write_state(fingerprint: dict[str, Any], epoch: int, position: Any) -> dict[str, Any]:
    """The state as a JSON object."""
    return {"format": FORMAT, "plan": fingerprint, "epoch": epoch, "position": position}


def read_state(state: Any) -> tuple[Mapping[str, Any], EpochPosition]:
    """The fingerprint and the place in a state. The caller checks the position."""
    if not isinstance(state, Mapping):
        raise StateError(f"The state is a {type(state).__name__}, not a dict. {_AS_SAVED}")
    version = whole_number("format", state["format"], 1) if "format" in state else FORMAT
    if version > FORMAT:
        raise StateError(
            f"The state has format {version}, and this unisample reads up to format {FORMAT}. "
            "Upgrade unisample."
        )
    missing = [key for key in _KEYS if key not in state]
    if missing:
        raise StateError(f"The state lacks {', '.join(map(repr, missing))}. {_AS_SAVED}")
    unknown = [key for key in state if key not in _KEYS]
    if unknown:
        raise StateError(f"The state has the unknown key {checks.show(unknown[0])}. {_AS_SAVED}")
    if not isinstance(state["plan"], Mapping):
        raise damaged("plan", state["plan"])
    return state["plan"], EpochPosition(whole_number("epoch", state["epoch"]), state["position"])


def whole_number(name: str, value: Any, minimum: int = 0) -> int:
    """An integer from a state."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not checks.is_integer(value) or not minimum <= value <= checks.LARGEST:
        raise damaged(name, value)
    return int(value)


def damaged(name: str, value: object) -> StateError:
    """The error for a value that no state has."""
    return StateError(f"The state is damaged: its {name!r} is {checks.show(value)}. {_AS_SAVED}")


def check_same_plan(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Refuse a fingerprint that differs, and name each difference."""
    names = ["kind"] if saved.get("kind") != own["kind"] else list({**own, **saved})
    differences = [
        f"{name} is {_show(saved, name)} in the state and {_show(own, name)} here"
        for name in names
        if _show(saved, name) != _show(own, name)
    ]
    if differences:
        raise StateError(
            f"The state is from another plan: {'; '.join(differences)}. Build the plan as it was, "
            "or start this one afresh with set_epoch."
        )


def _show(fingerprint: Mapping[str, Any], name: str) -> str:
    import json

    if name not in fingerprint:
        return "missing"
    return json.dumps(fingerprint[name], sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    """Some checkpoint formats give numbers and lists back as NumPy's, or as tensors."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)
