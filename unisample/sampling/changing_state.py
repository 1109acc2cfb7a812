"""State format 2, which a mix under `allow_changes` saves, and how any mix goes on from it.

The state has all that a different mix needs, whose sources are matched by name: see
`docs/formats.md`. Whatever depends on the sources stands in one list without mappings, which
`torch.distributed.checkpoint` takes whole.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unisample import checks
from unisample.data.views import packing_of
from unisample.errors import InvalidTypeError, InvalidValueError, StateError
from unisample.order.shares import ONE
from unisample.plans.blocks import BlockOrder
from unisample.plans.fingerprint import digest, shorten
from unisample.plans.mix import Mix
from unisample.plans.mixing.course import Moment
from unisample.plans.mixing.passes import PassProgress, ResolvedSource
from unisample.protocols import SavedState, State
from unisample.sampling import block_state
from unisample.sampling.state import damaged, plain, whole_number

_KEYS = {"format", "plan", "epoch", "position", "end", "samples", "origin", "sources", "check"}
_PLAN = {"kind", "seed", "until", "by", "batch_size", "run_length", "drop_last", "schedule", "unit"}
# The numbers of a moment that are no single source's.
_HEAD = ("epoch", "position", "end", "samples")
# In a source's `order`, the digest of its packing follows this.
PACKED = ", packed "


class SavedSource(NamedTuple):
    """A source as a state has it.

    Attributes:
        size: its size at the save.
        order: a digest of how its passes are ordered, and its rows packed.
        weight: the plan's own whole weight for it at the save; None if it has been removed.
        split: a digest of what its subsets have picked, if that is known.
    """

    name: str
    size: int
    order: str
    weight: int | None
    progress: PassProgress
    error: int
    split: str | None = None


class Saved(NamedTuple):
    """A state, checked. `sources` has the mix's, in the order of both moments, then the removed."""

    plan: State
    now: Moment
    origin: Moment
    sources: list[SavedSource]


class Match(NamedTuple):
    """Where the new mix starts, the sources that it only remembers, and what differs, in words.

    `origin` is None if the saved run's batches simply go on.
    """

    origin: Moment | None
    removed: list[SavedSource]
    changes: list[str]


class _Cells(NamedTuple):
    """A source's part of a moment. `weight` is the one that `set_weights` gave it."""

    progress: PassProgress
    error: int
    weight: float | None

    def listed(self) -> list[float | None]:
        _, number, taken, size = self.progress
        return [number, taken, size, self.error, self.weight]


def write(
    mix: Mix,
    origin: Moment,
    now: Moment,
    removed: Sequence[SavedSource],
    splits: Sequence[str | None],
) -> State:
    """The state as a JSON object. `splits` has each source's."""

    def cells(moment: Moment, number: int) -> list[float | None]:
        weight = None if moment.weights is None else moment.weights[number]
        return _Cells(moment.progress[number], moment.errors[number], weight).listed()

    def row(source: SavedSource, at_save: object, at_origin: object) -> list[object]:
        name, size, order, weight, progress, _, split = source
        return [name, progress.key, size, order, weight, at_save, at_origin, *filter(None, [split])]

    own = [s._replace(split=split) for s, split in zip(sources_at(mix, now), splits, strict=True)]
    rows = [row(source, cells(now, n), cells(origin, n)) for n, source in enumerate(own)]
    rows += [row(s, _Cells(s.progress, s.error, None).listed(), None) for s in removed]
    return {
        "format": 2,
        "plan": _settings(mix),
        **{name: getattr(now, name) for name in _HEAD},
        "origin": [getattr(origin, name) for name in _HEAD],
        "sources": rows,
        "check": _checksum(now, [*own, *removed]),
    }


def sources_at(mix: Mix, moment: Moment) -> list[SavedSource]:
    """A mix's sources as they stand at a moment."""
    pairs = zip(mix.course.sources, mix.sources, strict=True)
    orders = mix.cached("orders", lambda: [_order(drawn, given.data) for drawn, given in pairs])
    names = [str(source.name) for source in mix.sources]
    weights = mix.course.spec.weights_at(moment.samples)
    rows = zip(names, mix.sizes, orders, weights, moment.progress, moment.errors, strict=True)
    return [SavedSource(*row) for row in rows]


def counts_samples(order: str) -> bool:
    """Whether a source of this `order` has no plan, so that a pass is each of its samples."""
    return order.startswith(("shuffled", "in order", "Blocks "))


def _settings(mix: Mix) -> State:
    """The settings that are not a single source's."""
    spec = mix.course.spec
    mains = [mix.sources[number].name for number in spec.mains]
    schedule = mix.cached(
        "all weights", lambda: shorten([spec.temperature, *spec.schedule.items()])
    )
    return {
        "kind": "Mix",
        "seed": mix.seed,
        "until": ["main", *mains] if mix.until == "main" else mix.until,
        "by": mix.by,
        "batch_size": mix.course.batching.size,
        "run_length": mix.run_length,
        "drop_last": mix.drop_last,
        "schedule": plain(schedule),
        "unit": mix.course.unit,
    }


def _order(source: ResolvedSource, data: object) -> str:
    if source.plan is not None:
        order = str(shorten(source.plan.fingerprint(2**62, 1)))
    elif source.blocks is not None:
        order = _order_in_blocks(source.blocks, source.size)
    else:
        order = "shuffled" if source.shuffle else "in order"
    packing = packing_of(data)
    return f"{order}{PACKED}{shorten(packing)}" if packing else order


def _order_in_blocks(blocks: BlockOrder, size: int) -> str:
    """The `order` of a source in blocks, when it had this size."""
    return f"Blocks {blocks.layout(size)} {block_state.as_text(blocks)}"


def _checksum(now: Moment, sources: Sequence[SavedSource]) -> str:
    """Without it, a source that got lost would pass for a new one, and repeat its samples."""
    head = [getattr(now, name) for name in _HEAD]
    rows = [[source.name, *source.progress] for source in sources]
    return digest(json.dumps([head, rows]).encode())


def read(state: SavedState) -> Saved:
    """A state of format 2, or an error if it is damaged."""
    state = _mapping("keys", plain(dict(state)), _KEYS)
    plan = _mapping("plan", state["plan"], _PLAN)
    for name in ("batch_size", "run_length", "unit"):
        whole_number(name, plan[name], 1)
    rows = [_Row(*_list("sources", row, 7, 8)) for row in _list("sources", state["sources"])]
    sources = [row.source() for row in rows]
    count = sum(source.weight is not None for source in sources)
    names, keys = {s.name for s in sources}, {s.progress.key for s in sources}
    has_removed_last = count and all(source.weight is not None for source in sources[:count])
    if not has_removed_last or not len(names) == len(keys) == len(sources):
        raise damaged("sources", state["sources"])
    now = _moment("now", [state[name] for name in _HEAD], rows[:count])
    origin = _moment("origin", _list("origin", state["origin"], len(_HEAD)), rows[:count])
    # After an epoch's end, the origin may be the start of the next.
    if origin.when > ((now.epoch + 1, 0) if now.position == now.end else now.when):
        raise damaged("origin", state["origin"])
    if state["check"] != _checksum(now, sources):
        raise damaged("check", state["check"])
    return Saved(plan, now, origin, sources)


class _Row(NamedTuple):
    """A source's list in a state, not yet checked."""

    name: object
    key: object
    size: object
    order: object
    weight: object
    now: object
    origin: object
    split: object = None

    def source(self) -> SavedSource:
        if not (isinstance(self.name, str) and isinstance(self.order, str)):
            raise damaged("sources", self._asdict())
        weight = None if self.weight is None else whole_number("weight", self.weight)
        progress, error, _ = self.cells("now")
        size = whole_number("size", self.size)
        split = None if self.split is None else str(self.split)
        return SavedSource(self.name, size, self.order, weight, progress, error, split)

    def cells(self, moment: str) -> _Cells:
        """Its part of the moment "now" or "origin"."""
        listed = _list(moment, self.now if moment == "now" else self.origin, 5)
        *numbers, error, weight = listed
        progress = PassProgress(*(whole_number(moment, n) for n in (self.key, *numbers)))
        is_past_end = counts_samples(str(self.order)) and progress.taken > progress.size
        if progress.size > whole_number("size", self.size) or is_past_end:
            raise damaged(moment, listed)
        try:
            return _Cells(
                progress,
                checks.integer(moment, error, -(2**12) * ONE, 2**12 * ONE),
                None if weight is None else float(checks.weight(moment, weight)),
            )
        except (InvalidTypeError, InvalidValueError):
            raise damaged(moment, listed) from None


def _moment(name: str, head: Sequence[object], rows: Sequence[_Row]) -> Moment:
    epoch, position, end, samples = map(whole_number, _HEAD, head)
    if position > end:
        raise damaged("position", position)
    progress, errors, weights = zip(*(row.cells(name) for row in rows), strict=True)
    if (None in weights and set(weights) != {None}) or set(weights) == {0}:
        raise damaged(name, weights)
    set_weights = None if None in weights else weights
    return Moment(epoch, position, end, samples, set_weights, progress, errors)


def _mapping(name: str, value: object, keys: set[str]) -> State:
    if not isinstance(value, dict) or value.keys() != keys:
        raise damaged(name, sorted(map(str, value)) if isinstance(value, dict) else value)
    return value


def _list(name: str, value: object, *lengths: int) -> list[object]:
    if not isinstance(value, list) or (lengths and len(value) not in lengths):
        raise damaged(name, value)
    return value


def match(saved: Saved, mix: Mix) -> Match:
    """How a mix goes on from a state. What could lose or repeat samples is refused."""
    plan, now = _settings(mix), saved.now
    if saved.plan["seed"] != mix.seed:
        raise StateError(
            f"The state has seed={saved.plan['seed']} and the plan seed={mix.seed}, which orders "
            f"each source differently. Pass seed={saved.plan['seed']}."
        )
    own = sources_at(mix, mix.course.origin._replace(samples=now.samples))
    known = {source.name: source for source in saved.sources}
    before = [source for source in saved.sources if source.weight is not None]
    staying = _by_name(own)
    removed = [s._replace(weight=None) for s in saved.sources if s.name not in staying]
    has_same_weights = _weights(before) == _weights(own)
    settings = [name for name in plan if saved.plan[name] != plan[name]]
    changes = _source_changes(known, own)
    if not has_same_weights:
        changes.append(f"weights {_shown(before)} to {_shown(own)}")
    if not changes and [s.name for s in before] != [s.name for s in own]:
        changes.append("the sources' order")
    elif not changes and "schedule" in settings:
        changes.append("the schedule")
    # A stream of samples is the same whatever batches it is cut into.
    harmless = set() if mix.has_whole_batches else {"batch_size"}
    has_same_draws = not changes and set(settings) <= harmless
    named = [name for name in settings if name not in ("schedule", "unit")]
    changes += [f"{name} {saved.plan[name]!r} to {plan[name]!r}" for name in named]
    if has_same_draws:
        return Match(None, removed, changes)
    keys = itertools.count(max(source.progress.key for source in saved.sources) + 1)
    progress = tuple(
        _progress(known.get(source.name), source, resolved.blocks, keys)
        for source, resolved in zip(own, mix.course.sources, strict=True)
    )
    errors = tuple(known[source.name].error if source.name in known else 0 for source in own)
    weights = None
    if now.weights is not None and has_same_weights:
        set_weights = dict(zip(_by_name(before), now.weights, strict=True))
        weights = tuple(set_weights[source.name] for source in own)
    elif now.weights is not None:
        changes.append("the plan's weights replace those of set_weights")
    origin = now._replace(weights=weights, progress=progress, errors=errors)
    return Match(_in_new_epoch(origin, saved, mix, changes), removed, changes)


def _in_new_epoch(origin: Moment, saved: Saved, mix: Mix, changes: list[str]) -> Moment:
    """`origin` with its position and its epoch's end as the new mix counts them."""
    course = mix.course
    if not origin.position:
        return origin._replace(end=course.full_length)
    for until in (saved.plan["until"], mix.until):
        if type(until) is int:
            continue
        if origin.position < origin.end:
            raise StateError(
                f"The state is from the middle of epoch {origin.epoch}, and under until={until!r} "
                f"a mix can change only at an epoch's end ({'; '.join(changes)}). Finish that "
                "epoch with the plan as it was, or skip its rest, and load the state from there."
            )
        return course.next_epoch(origin)
    plan = _settings(mix)
    if all(saved.plan[name] == plan[name] for name in ("until", "unit", "run_length")):
        return origin
    position = -(-origin.position * saved.plan["unit"] // course.unit)
    is_longer = mix.until > saved.plan["until"]
    if position >= course.full_length or (origin.position == origin.end and not is_longer):
        return course.next_epoch(origin)
    return course.with_whole_runs(origin._replace(position=position))


def _progress(
    old: SavedSource | None, new: SavedSource, blocks: BlockOrder | None, keys: Iterator[int]
) -> PassProgress:
    """Where a source goes on. A new one takes the next of `keys`."""
    if old is None:
        return new.progress._replace(key=next(keys))
    if new.size < old.size:
        raise StateError(
            f'Source "{new.name}" has shrunk from {old.size} to {new.size} samples, so its indices '
            "no longer mean the same. Give it a new name, and it starts its first pass."
        )
    if not old.progress.taken:
        return old.progress._replace(size=new.size)
    order, _, packing = new.order.partition(PACKED)
    old_order, _, old_packing = old.order.partition(PACKED)
    if blocks is not None:
        # Blocks that were added at the end leave the order of the old ones as it was.
        order = _order_in_blocks(blocks, old.size)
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
    return old.progress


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
