"""The run that the command's arguments describe: a plan file, and maybe a state file."""

from __future__ import annotations

import argparse
import json

from unisample.errors import StateError, warn
from unisample.files.plan import load_plan
from unisample.files.text import SAVE_AS_UTF8, FileError, is_utf8, read_text
from unisample.plans.batches import Batches
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.plans.repeated import Repeated
from unisample.protocols import State
from unisample.reports.run import Run
from unisample.sampling.changing_state import PACKED, read, sources_at
from unisample.sampling.state import format_of

# Room for as many sources as a plan file can have.
_MOST_BYTES = 2**24
_HOW = "Write it with json.dump(loader.state_dict(), file)."
# The plans that may have been given the rows, and then hold their packing in their fingerprint.
_SEE_ROWS = (Batches, Mix, Repeated)


def read_run(arguments: argparse.Namespace) -> Run:
    """The run from its start, or from `--state`. A refused state's error begins with its file."""
    plan, path = load_plan(arguments.file), arguments.state
    options = (arguments.world_size, arguments.tail, arguments.rotate)
    if path is None:
        return Run(plan, *options)
    try:
        return Run(plan, *options, state=_without_packing(_read_state(path), plan))
    except StateError as error:
        raise FileError(f"{path}: {error}") from error
    except OverflowError as error:
        raise FileError(
            f"{path}: The state is damaged: its counts are too large. {_HOW}"
        ) from error
    except RecursionError:
        raise FileError(f"{path}: this is nested too deeply for a state. {_HOW}") from None


def _read_state(path: str) -> State:
    try:
        text = read_text(path, _MOST_BYTES)
    except FileError as error:
        raise FileError(f"{error} --state takes a JSON file. {_HOW}") from error
    try:
        state = json.loads(text)
    except ValueError as error:
        raise FileError(f"{path}: this is not valid JSON: {error}. {_HOW}") from error
    if not is_utf8(text):
        raise FileError(f"{path}: a name in it is not UTF-8. {SAVE_AS_UTF8}.")
    if not isinstance(state, dict):
        raise FileError(f"{path}: this is not a JSON object, so it is no state. {_HOW}")
    return state


def _without_packing(state: State, plan: Plan) -> State:
    """The state that the run would have saved over sizes alone.

    A plan file can give only the number of `Packed` rows, and no index depends on their packing.
    """
    if format_of(state) == 1:
        return _of_format_1(state, plan)
    return _of_format_2(state, plan) if isinstance(plan, Mix) else state


def _of_format_1(state: State, plan: Plan) -> State:
    saved = state.get("plan")
    if not isinstance(saved, dict) or "packing" not in saved:
        return state
    saved = {name: value for name, value in saved.items() if name != "packing"}
    if isinstance(plan, Mix) and any(isinstance(s.plan, _SEE_ROWS) for s in plan.sources):
        own = plan.fingerprint(0, 0)["plans"]
        if saved.get("plans") not in (None, own):
            _warn_unchecked("the sources' plans")
            saved["plans"] = own
    return {**state, "plan": saved}


def _of_format_2(state: State, mix: Mix) -> State:
    own = {source.name: source for source in sources_at(mix, mix.course.origin)}
    plans = {source.name: source.plan for source in mix.sources}
    rows = []
    for saved, row in zip(read(state).sources, state["sources"], strict=True):
        order, packed, _ = saved.order.partition(PACKED)
        # Another number of rows is another packing, which the run would have to accept too.
        if not packed or saved.name not in own or own[saved.name].size != saved.size:
            rows.append(row)
            continue
        is_hidden = order.startswith("#") and isinstance(plans[saved.name], _SEE_ROWS)
        if is_hidden and order != own[saved.name].order:
            _warn_unchecked(f'the plan of source "{saved.name}"')
            order = own[saved.name].order
        rows.append([order if cell == saved.order else cell for cell in row])
    return {**state, "sources": rows}


def _warn_unchecked(what: str) -> None:
    warn(
        f"The state has one digest for a packing and {what}, so the file can't be checked against "
        "it there. See that the file has the run's arguments. A state can be checked if the run "
        "gives such a plan len(rows) in place of the rows."
    )
