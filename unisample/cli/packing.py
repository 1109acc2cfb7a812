"""A state of a run over `Packed` rows, for a plan file, which can state only their number."""

from __future__ import annotations

from typing import Any

from unisample.errors import warn
from unisample.plans.batches import Batches
from unisample.plans.changed_mix import Origin
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.plans.repeated import Repeated
from unisample.sampling.changing_state import PACKED, read, sources_at
from unisample.sampling.state import format_of

# The plans that may have been given the rows, and then hold their packing in their fingerprint.
_SEE_ROWS = (Batches, Mix, Repeated)


def without_packing(state: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """The state that the run would have saved over sizes alone. No index depends on a packing."""
    if format_of(state) == 1:
        return _of_format_1(state, plan)
    return _of_format_2(state, plan) if isinstance(plan, Mix) else state


def _of_format_1(state: dict[str, Any], plan: Plan) -> dict[str, Any]:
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


def _of_format_2(state: dict[str, Any], mix: Mix) -> dict[str, Any]:
    own = {source.name: source for source in sources_at(mix, Origin.first(mix))}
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
