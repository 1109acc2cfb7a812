"""How far a rank has come in an epoch of a mix of streams, and its form in a saved state."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unisample.plans.mixing.spec import MixSpec
from unisample.sampling.state import damaged, whole_number
from unisample.streams.blend import MixState
from unisample.streams.reader import Saved, SourceState
from unisample.streams.trace import OrderTrace

MixStates = tuple[MixState | None, ...]
# What the fields of a `RankState` are called in a saved state, which can never change.
_KEYS = ("starts", "marks", "steps", "lane", "done", "cut_short", "rank")
# The `rank` of a state whose parts come from different ones.
SEVERAL = -1


class RankState(NamedTuple):
    """A place in an epoch. Workers that read everything share one `MixState`; others have one each.

    Attributes:
        starts: the states that the epoch began after; None to read up to it from the run's start.
        latest: the states after the last batch delivered.
        steps: the batches delivered; 0 once the epoch is done, when ranks may differ in them.
        worker: the worker whose turn it is.
        done: whether the epoch is finished.
        cut_short: whether an earlier epoch was left unfinished.
        rank: whose states these are; 0 where all ranks have the same.
    """

    starts: MixStates
    latest: MixStates
    steps: int = 0
    worker: int = 0
    done: bool = False
    cut_short: bool = False
    rank: int = 0

    def following(self) -> RankState:
        """The start of the next epoch, in which sources that carry on go on from here."""
        cut_short = self.cut_short or not self.done
        return RankState(self.latest, self.latest, cut_short=cut_short, rank=self.rank)


def write_position(position: RankState) -> dict[str, Any]:
    """The position as JSON, if the sources' own states are."""

    def plain(state: MixState | None) -> list[Any] | None:
        if state is None:
            return None
        # A distributed checkpoint may take each key from another rank, so each says whose it is.
        sources = list(map(_source_row, state.sources))
        return [*state[:3], list(state.dropped), sources, position.rank]

    states = [list(map(plain, each)) for each in position[:2]]
    return dict(zip(_KEYS, [*states, *position[2:]], strict=True))


def _source_row(state: SourceState) -> list[Any] | tuple[Any, ...]:
    """`torch.distributed.checkpoint` loads only a fresh state's keys, and makes keys of a list's
    mappings and tensors. So an own state that has any becomes JSON text, or stands in a tuple.
    """
    saved, own = state.saved, state.saved.own
    counts = [state.pass_number, state.taken, saved.taken]
    traces = [trace and trace.text() for trace in (state.trace, saved.trace)]
    notes = [*traces, state.is_inherited]
    if not _has_keys(own):
        return [*counts, copy.deepcopy(own), False, *notes]
    with contextlib.suppress(TypeError, ValueError):
        if _is_same(json.loads(text := json.dumps(own)), own):
            return [*counts, text, True, *notes]
    return (*counts, copy.deepcopy(own), False, *notes)


def _has_keys(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_keys, value))
    return isinstance(value, Mapping) or hasattr(value, "shape")


def _is_same(loaded: Any, own: Any) -> bool:
    """JSON turns tuples into lists, and numbers as keys into strings."""
    return repr(loaded) == repr(own)


def read_position(saved: Any, epoch: int, workers: int, spec: MixSpec) -> RankState:
    """The position in a state, checked."""

    def row(value: Any, length: int | None = None) -> list[Any]:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(value, (list, tuple)) or length not in (None, len(value)):
            raise damaged("position", value)
        return list(value)

    def whole(values: list[Any]) -> list[int]:
        return [whole_number("position", value) for value in values]

    def source_state(value: Any) -> SourceState:
        if len(row(value)) == 4:  # as earlier releases wrote it
            value = [*value, False, None, None, value[1] != 0]
        *counts, own, is_json, trace, saved_trace, is_inherited = row(value, 8)
        pass_number, taken, saved_at = whole(counts)
        try:
            own = json.loads(own) if is_json else copy.deepcopy(own)
            traces = [None if t is None else OrderTrace.from_text(t) for t in (trace, saved_trace)]
        except (TypeError, ValueError):
            raise damaged("position", value) from None
        if saved_at > taken:
            raise damaged("position", value)
        own_state = Saved(saved_at, own, traces[1])
        return SourceState(pass_number, taken, own_state, traces[0], bool(is_inherited))

    def mix_state(value: Any) -> MixState | None:
        if value is None:
            return None
        if len(row(value)) == 5:  # as earlier releases wrote it
            value = [*value, saved["rank"]]
        at, taken, drawn, owner = whole([*row(value, 6)[:3], value[5]])
        owners.add(owner)
        dropped = whole(row(value[3]))
        droppable = spec.drawn if spec.until == "each_once" else []
        too_far = isinstance(spec.until, int) and taken > spec.until
        if at > epoch or too_far or sorted(dropped) != sorted({*dropped} & {*droppable}):
            raise damaged("position", value)
        sources = tuple(map(source_state, row(value[4], len(spec.sources))))
        return MixState(at, taken, drawn, tuple(dropped), sources)

    if not isinstance(saved, dict) or set(saved) != set(_KEYS):
        raise damaged("position", saved)
    owners: set[int] = set()
    starts, latest = (tuple(map(mix_state, row(saved[name], workers))) for name in _KEYS[:2])
    steps, worker, rank = whole([saved["steps"], saved["lane"], saved["rank"]])
    flags = saved["done"], saved["cut_short"]
    if worker >= workers or not set(map(type, flags)) <= {bool, np.bool_}:
        raise damaged("position", saved)
    rank = SEVERAL if len(owners) > 1 else min(owners, default=rank)
    return RankState(starts, latest, steps, worker, bool(flags[0]), bool(flags[1]), rank)
