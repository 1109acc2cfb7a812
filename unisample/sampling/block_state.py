"""The arguments of `Blocks` in a state, in the clear, so that a refusal can say what to pass."""

from __future__ import annotations

import re
from collections.abc import Sequence

from unisample.plans.blocks import BlockOrder
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.protocols import SavedState, State

# Its name in a state of format 1.
NOTE = "Blocks"
_NAMES = ("window", "readers", "run")
# This keeps a state under 1 KB.
_MOST_SOURCES = 16


def arguments(order: BlockOrder) -> list[int | None]:
    """Its `window`, its `readers`, and its `run` if that decides the order."""
    return [order.window, order.readers, order.deciding_run]


def as_text(order: BlockOrder) -> str:
    """The same, as format 2 has them."""
    pairs = zip(_NAMES, arguments(order), strict=True)
    return " ".join(f"{name}={value}" for name, value in pairs if value is not None)


def from_text(text: str) -> list[int | None]:
    """The `arguments` in a text that has `as_text` in it."""
    found = dict(re.findall(r" (\w+)=(\d{1,19})\b", text))
    return [int(found[name]) if name in found else None for name in _NAMES]


def note(plan: Plan) -> State:
    """What a state of format 1 holds of a plan's `Blocks`."""
    listed = [arguments(order) for order in plan._block_orders() if order]
    return {NOTE: listed} if 0 < len(listed) <= _MOST_SOURCES else {}


def what_to_pass(saved: Sequence[int | None], order: BlockOrder, blocks: str) -> str | None:
    """How `order` gets the `saved` arguments, if it has others. Errors call it `blocks`."""
    rows = zip(_NAMES, saved, arguments(order), strict=True)
    # With one reader the plan has a run too, which may well be the saved one.
    wrong = [
        (name, was, order.run if now is None else now)
        for name, was, now in rows
        if was is not None and was != (order.run if now is None else now)
    ]
    if not wrong:
        return None
    then, here = (" and ".join(f"{row[0]}={row[side]}" for row in wrong) for side in (1, 2))
    text = f"The state has {then} for {blocks}, and the plan {here}. Pass {then} to them."
    window, readers, run = saved
    if wrong[-1][0] == "run" and run != order.share:
        kept = min(len(order.sizes), 2 * (window or 0) * (readers or 0))
        text += (
            f" That is not their share of a batch, so keep up to {kept} blocks open in each "
            "process."
        )
    return text


def ways_out(fingerprint: SavedState, plan: Plan) -> list[str]:
    """`what_to_pass` for each source of a plan, by a state of format 1."""
    labels = (
        [f" of {source.label}" for source in plan.course.sources] if isinstance(plan, Mix) else [""]
    )
    own = [(o, label) for o, label in zip(plan._block_orders(), labels, strict=True) if o]
    saved = fingerprint.get(NOTE)
    if not isinstance(saved, list) or len(saved) != len(own) or not all(map(_is_whole, saved)):
        return []
    found = (
        what_to_pass(row, order, f"the Blocks{label}")
        for row, (order, label) in zip(saved, own, strict=True)
    )
    return [text for text in found if text]


def _is_whole(row: object) -> bool:
    return isinstance(row, list) and len(row) == 3 and type(row[0]) is type(row[1]) is int
