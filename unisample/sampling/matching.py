"""How a mix goes on from the state of another: its sources are matched by name."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from unisample.errors import StateError
from unisample.plans.blocks import BlockOrder
from unisample.plans.changed_mix import Origin, full_length, next_epoch, samples_a_position
from unisample.plans.mix import Mix
from unisample.plans.mixing.place import Place
from unisample.sampling import block_state
from unisample.sampling.changing_state import (
    PACKED,
    Saved,
    SavedSource,
    block_order,
    describe,
    sources_at,
)


class Match(NamedTuple):
    """Where the new mix starts, the sources that it only remembers, and what differs, in words.

    `origin` is None if the saved run's batches simply go on.
    """

    origin: Origin | None
    removed: list[SavedSource]
    changes: list[str]


def match(saved: Saved, mix: Mix) -> Match:
    """Refuses what could lose or repeat samples."""
    plan, now = describe(mix), saved.now
    if saved.plan["seed"] != mix.seed:
        raise StateError(
            f"The state has seed={saved.plan['seed']} and the plan seed={mix.seed}, which orders "
            f"each source differently. Pass seed={saved.plan['seed']}."
        )
    own = sources_at(mix, Origin.first(mix)._replace(samples=now.samples))
    known = {source.name: source for source in saved.sources}
    before = [source for source in saved.sources if source.weight is not None]
    removed = [s._replace(weight=None) for s in saved.sources if s.name not in _by_name(own)]
    changes = _source_changes(known, own)
    has_same_weights = _weights(before) == _weights(own)
    if not has_same_weights:
        changes.append(f"weights {_shown(before)} to {_shown(own)}")
    settings = [name for name in plan if saved.plan[name] != plan[name]]
    if not changes and [s.name for s in before] != [s.name for s in own]:
        changes.append("the sources' order")
    elif not changes and "schedule" in settings:
        changes.append("the schedule")
    has_same_stream = not changes and not (settings and mix.has_whole_batches)
    has_same_stream &= set(settings) <= {"batch_size"}
    named = [name for name in settings if name not in ("schedule", "unit")]
    changes += [f"{name} {saved.plan[name]!r} to {plan[name]!r}" for name in named]
    if has_same_stream:
        return Match(None, removed, changes)
    keys = itertools.count(max(source.place.key for source in saved.sources) + 1)
    places = tuple(
        _place(known.get(source.name), source, resolved.blocks, keys)
        for source, resolved in zip(own, mix._sources, strict=True)
    )
    errors = tuple(known[source.name].error if source.name in known else 0 for source in own)
    weights = None
    if now.weights is not None and has_same_weights:
        set_weights = dict(zip(_by_name(before), now.weights, strict=True))
        weights = tuple(set_weights[source.name] for source in own)
    elif now.weights is not None:
        changes.append("the plan's weights replace those of set_weights")
    origin = now._replace(weights=weights, places=places, errors=errors)
    return Match(_in_new_epoch(origin, saved, mix, changes), removed, changes)


def whole_runs(origin: Origin, mix: Mix) -> Origin:
    """With the rest of its epoch rounded up to whole runs, as an int `until` is."""
    rest = max(0, full_length(mix) - origin.position)
    return origin._replace(end=origin.position + -(-rest // mix.run_length) * mix.run_length)


def _in_new_epoch(origin: Origin, saved: Saved, mix: Mix, changes: list[str]) -> Origin:
    """`origin` with its position and its epoch's end as the new mix counts them."""
    if not origin.position:
        return origin._replace(end=full_length(mix))
    for until in (saved.plan["until"], mix.until):
        if type(until) is int:
            continue
        if origin.position < origin.end:
            raise StateError(
                f"The state is from the middle of epoch {origin.epoch}, and under until={until!r} "
                f"a mix can change only at an epoch's end ({'; '.join(changes)}). Finish that "
                "epoch with the plan as it was, or skip its rest, and load the state from there."
            )
        return next_epoch(origin, mix)
    plan = describe(mix)
    if all(saved.plan[name] == plan[name] for name in ("until", "unit", "run_length")):
        return origin
    position = -(-origin.position * saved.plan["unit"] // samples_a_position(mix))
    is_longer = mix.until > saved.plan["until"]
    if position >= full_length(mix) or (origin.position == origin.end and not is_longer):
        return next_epoch(origin, mix)
    return whole_runs(origin._replace(position=position), mix)


def _place(
    old: SavedSource | None, new: SavedSource, blocks: BlockOrder | None, keys: itertools.count[int]
) -> Place:
    if old is None:
        return new.place._replace(key=next(keys))
    if new.size < old.size:
        raise StateError(
            f'Source "{new.name}" has shrunk from {old.size} to {new.size} samples, so its indices '
            "no longer mean the same. Give it a new name, and it starts its first pass."
        )
    if not old.place.taken:
        return old.place._replace(size=new.size)
    order, _, packing = new.order.partition(PACKED)
    old_order, _, old_packing = old.order.partition(PACKED)
    if blocks is not None:
        # Blocks that were added at the end leave the order of the old ones as it was.
        order = block_order(blocks, old.size)
        saved = block_state.from_text(old_order)
        label = f'the Blocks of source "{new.name}"'
        if None not in saved[:2] and (way_out := block_state.what_to_pass(saved, blocks, label)):
            raise StateError(
                f'Source "{new.name}" is inside a pass. {way_out} Or give the source a new name, '
                "and it starts its first pass; under readers=1 its share may then change freely."
            )
    if (order, packing) != (old_order, old_packing):
        raise StateError(
            f'Source "{new.name}" has another plan or shuffle than the pass that it is in, or '
            "another packing, and that pass can't be finished without the old one. Keep it as it "
            "was, with any new samples as a source of their own; "
            "or give it a new name, and it starts its first pass."
        )
    return old.place


def _source_changes(known: dict[str, SavedSource], own: list[SavedSource]) -> list[str]:
    changes = []
    for source in own:
        old = known.get(source.name)
        if old is None or old.weight is None:
            changes.append(f'"{source.name}" {"joins" if old is None else "returns"}')
        if old is not None and old.size != source.size:
            changes.append(f'"{source.name}" grows from {old.size} to {source.size}')
        elif old is not None and old.order != source.order:
            changes.append(f'"{source.name}" has another order')
    staying = _by_name(own)
    gone = [n for n, old in known.items() if old.weight is not None and n not in staying]
    return changes + [f'"{name}" leaves' for name in gone]


def _by_name(sources: list[SavedSource]) -> dict[str, SavedSource]:
    return {source.name: source for source in sources}


def _weights(sources: list[SavedSource]) -> dict[str, int | None]:
    return {source.name: source.weight for source in sources}


def _shown(sources: list[SavedSource]) -> str:
    total = sum(source.weight or 0 for source in sources) or 1
    return "/".join(f"{100 * (source.weight or 0) / total:.3g}" for source in sources) + " %"
