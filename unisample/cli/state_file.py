"""The run that goes on from the file of `--state`."""

from __future__ import annotations

import json

from unisample.cli.packing import without_packing
from unisample.errors import StateError
from unisample.files.text import FileError, read_text
from unisample.plans.plan import Plan
from unisample.reports.resumed_run import ResumedRun
from unisample.sampling.steps import Tail

# Room for as many sources as a plan file can have.
_MOST_BYTES = 2**24
_HOW = "Write it with json.dump(loader.state_dict(), file)."


def resume(plan: Plan, path: str, world_size: int, tail: Tail | None, rotate: bool) -> ResumedRun:
    """Load the state into the plan. A refusal begins with the file's name."""
    try:
        return ResumedRun(plan, without_packing(_read(path), plan), world_size, tail, rotate)
    except StateError as error:
        raise FileError(f"{path}: {error}") from error
    except OverflowError as error:
        raise FileError(
            f"{path}: The state is damaged: its counts are too large. {_HOW}"
        ) from error
    except RecursionError:
        raise FileError(f"{path}: this is nested too deeply for a state. {_HOW}") from None


def _read(path: str) -> dict[str, object]:
    try:
        text = read_text(path, _MOST_BYTES)
    except FileError as error:
        raise FileError(f"{error} --state takes a JSON file. {_HOW}") from error
    try:
        state = json.loads(text)
    except ValueError as error:
        raise FileError(f"{path}: this is not valid JSON: {error}. {_HOW}") from error
    if not isinstance(state, dict):
        raise FileError(f"{path}: this is not a JSON object, so it is no state. {_HOW}")
    return state
