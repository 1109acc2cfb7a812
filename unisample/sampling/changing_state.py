"""State format 2, which a mix under `allow_changes` saves.

It has all that a different mix needs to go on: see `docs/changing.md`. Whatever depends on the
sources stands in one list without mappings, which `torch.distributed.checkpoint` takes whole.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from unisample import checks
from unisample.data.view import packing_of
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order.catching_up import ONE
from unisample.plans.blocks import BlockOrder
from unisample.plans.changed_mix import Origin, samples_a_position
from unisample.plans.fingerprint import digest, shorten
from unisample.plans.mix import Mix
from unisample.plans.mixing.place import Place
from unisample.sampling import block_state
from unisample.sampling.state import damaged, plain, whole_number

_KEYS = {"format", "plan", "epoch", "position", "end", "samples", "origin", "sources", "check"}
_PLAN = {"kind", "seed", "until", "by", "batch_size", "run_length", "drop_last", "schedule", "unit"}
_SOURCE = ("name", "key", "size", "order", "weight", "now", "origin")
# In a source's `order`, the digest of its packing follows this.
PACKED = ", packed "


class SavedSource(NamedTuple):
    """A source as a state has it.

    Attributes:
        size: its size at the save.
        order: a digest of how its passes are ordered, and its rows packed.
        weight: the plan's own whole weight for it at the save; None if it has been removed.
    """

    name: str
    size: int
    order: str
    weight: int | None
    place: Place
    error: int


class Saved(NamedTuple):
    """A state, checked. `sources` has the mix's, in the order of both moments, then the removed."""

    plan: dict[str, Any]
    now: Origin
    origin: Origin
    sources: list[SavedSource]


def describe(mix: Mix) -> dict[str, Any]:
    """The settings that are not a single source's."""

    def build() -> dict[str, Any]:
        spec = mix._spec
        until = ["main", *(mix.sources[n].name for n in spec.mains)]
        return {
            "kind": "Mix",
            "seed": mix.seed,
            "until": until if mix.until == "main" else mix.until,
            "by": mix.by,
            "batch_size": mix._batch_size,
            "run_length": mix.run_length,
            "drop_last": mix.drop_last,
            "schedule": shorten([spec.temperature, *spec.schedule.items()]),
            "unit": samples_a_position(mix),
        }

    described: dict[str, Any] = plain(mix.cached("described", build))
    return described


def sources_at(mix: Mix, moment: Origin) -> list[SavedSource]:
    """A mix's sources as they stand at a moment."""

    def orders() -> list[str]:
        drawn = [
            str(shorten(source.plan.fingerprint(2**62, 1)))
            if source.plan is not None
            else block_order(source.blocks, source.size)
            if source.blocks is not None
            else ("shuffled" if source.shuffle else "in order")
            for source in mix._sources
        ]
        packings = (packing_of(source.data) for source in mix.sources)
        return [
            f"{order}{PACKED}{shorten(packing)}" if packing else order
            for order, packing in zip(drawn, packings, strict=True)
        ]

    names, weights = [str(s.name) for s in mix.sources], mix._spec.weights_at(moment.samples)
    columns = (
        names,
        mix.sizes,
        mix.cached("orders", orders),
        weights,
        moment.places,
        moment.errors,
    )
    return [SavedSource(*row) for row in zip(*columns, strict=True)]


def block_order(blocks: BlockOrder, size: int) -> str:
    """The `order` of a source in blocks, when it had this size."""
    return f"Blocks {blocks.layout(size)} {block_state.as_text(blocks)}"


def counts_samples(order: str) -> bool:
    """Whether a source of this `order` has no plan, so that a pass is each of its samples."""
    return order.startswith(("shuffled", "in order", "Blocks "))


def write(mix: Mix, origin: Origin, now: Origin, removed: Sequence[SavedSource]) -> dict[str, Any]:
    """The state as a JSON object."""

    def at(moment: Origin, number: int) -> list[Any]:
        weight = moment.weights and moment.weights[number]
        return [*moment.places[number][1:], moment.errors[number], weight]

    def row(source: SavedSource, now: list[Any], origin: list[Any] | None) -> dict[str, Any]:
        settings = {"size": source.size, "order": source.order, "weight": source.weight}
        return {
            "name": source.name,
            "key": source.place.key,
            **settings,
            "now": now,
            "origin": origin,
        }

    rows = [row(s, at(now, n), at(origin, n)) for n, s in enumerate(sources_at(mix, now))]
    rows += [row(s, [*s.place[1:], s.error, None], None) for s in removed]
    place = dict(zip(("epoch", "position", "end", "samples"), now[:4], strict=True))
    state = {"format": 2, "plan": describe(mix), **place, "origin": list(origin[:4])}
    listed = [[row[name] for name in _SOURCE] for row in rows]
    return {**state, "sources": listed, "check": _check(now, rows)}


def read(state: Mapping[str, Any]) -> Saved:
    """A state of format 2."""
    state = _mapping("keys", plain(dict(state)), _KEYS)
    plan = _mapping("plan", state["plan"], _PLAN)
    for name in ("batch_size", "run_length", "unit"):
        whole_number(name, plan[name], 1)
    listed = (_list("sources", row, len(_SOURCE)) for row in _list("sources", state["sources"]))
    rows = [dict(zip(_SOURCE, row, strict=True)) for row in listed]
    sources = [_source(row) for row in rows]
    count = sum(source.weight is not None for source in sources)
    names, keys = {s.name for s in sources}, {s.place.key for s in sources}
    is_sorted = count and all(source.weight is not None for source in sources[:count])
    if not is_sorted or not len(names) == len(keys) == len(sources):
        raise damaged("sources", state["sources"])
    head = [state[name] for name in ("epoch", "position", "end", "samples")]
    now = _moment("now", head, rows[:count])
    origin = _moment("origin", _list("origin", state["origin"], 4), rows[:count])
    if origin[:2] > ((now.epoch + 1, 0) if now.position == now.end else now[:2]):
        raise damaged("origin", state["origin"])
    if state["check"] != _check(now, rows):
        raise damaged("check", state["check"])
    return Saved(plan, now, origin, sources)


def _check(now: Origin, rows: list[dict[str, Any]]) -> str:
    """Without it, a source that got lost would pass for a new one, and repeat its samples."""
    places = [[row["name"], row["key"], *row["now"][:3]] for row in rows]
    return digest(json.dumps([now[:4], places]).encode())


def _source(row: Mapping[str, Any]) -> SavedSource:
    if not (isinstance(row["name"], str) and isinstance(row["order"], str)):
        raise damaged("sources", row)
    weight = None if row["weight"] is None else whole_number("weight", row["weight"])
    place, error, _ = _stand("now", row)
    return SavedSource(
        row["name"], whole_number("size", row["size"]), row["order"], weight, place, error
    )


def _moment(name: str, head: list[Any], rows: list[dict[str, Any]]) -> Origin:
    labels = ("epoch", "position", "end", "samples")
    epoch, position, end, samples = map(whole_number, labels, head)
    if position > end:
        raise damaged("position", position)
    places, errors, weights = zip(*(_stand(name, row) for row in rows), strict=True)
    if (None in weights and set(weights) != {None}) or set(weights) == {0}:
        raise damaged(name, weights)
    return Origin(
        epoch, position, end, samples, None if None in weights else weights, places, errors
    )


def _stand(name: str, row: Mapping[str, Any]) -> tuple[Place, int, float | None]:
    *numbers, error, weight = _list(name, row[name], 5)
    place = Place(*(whole_number(name, number) for number in (row["key"], *numbers)))
    is_plain = counts_samples(row["order"])
    if place.size > whole_number("size", row["size"]) or (is_plain and place.taken > place.size):
        raise damaged(name, row[name])
    try:
        checks.integer(name, error, -(2**12) * ONE, 2**12 * ONE)
        return place, error, None if weight is None else float(checks.weight(name, weight))
    except (InvalidTypeError, InvalidValueError):
        raise damaged(name, row[name]) from None


def _mapping(name: str, value: Any, keys: set[str]) -> dict[str, Any]:
    if not isinstance(value, dict) or value.keys() != keys:
        raise damaged(name, sorted(map(str, value)) if isinstance(value, dict) else value)
    return value


def _list(name: str, value: Any, length: int | None = None) -> list[Any]:
    if not isinstance(value, list) or length not in (None, len(value)):
        raise damaged(name, value)
    return value
