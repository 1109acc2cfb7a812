"""Places in a source, in a mix of streams and in a rank's epoch, and their form in a saved state.

A saved position has the keys of `_KEYS`. Its `starts` and `marks` hold a row for each `MixState`:

    [epoch, taken, drawn, dropped, a row for each source, rank]

A source's row is:

    [pass, taken, taken at its own state, that state, whether that is JSON text,
     trace, trace at its own state, whether the edition is UNTRACED, edition]

With `parts` there is a row for each part, and the further key `circle` holds a `Circle`.
The own state of `shard.split` and of a `PackedStream` is a list of numbers: their bookmark.

Earlier releases wrote only the start of each row.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.plans.mixing.spec import MixSpec
from unisample.protocols import State
from unisample.sampling.state import damaged, plain, whole_number
from unisample.streams.trace import OrderTrace

_KEYS = ("starts", "marks", "steps", "lane", "done", "cut_short", "rank")
# The `rank` of a state whose parts come from different ones.
SEVERAL_RANKS = -1


class Edition(enum.IntEnum):
    """The rules for a pass's order. A pass that an earlier release began is finished by its rules.

    UNTRACED calls no `set_epoch`, seeds no generator that a source keeps, and has no trace.
    SHARED_DRAWS reads the whole files of `shard.split` under the pass's generators, and does not
    seed the generators that a source keeps in a long list, a tuple or a slot.
    """

    UNTRACED = 0
    SHARED_DRAWS = 1
    CURRENT = 2


class OwnState(NamedTuple):
    """What a source's `state_dict` gave after `taken` items, and their trace."""

    taken: int = 0
    value: object = None
    trace: OrderTrace | None = None


class SourceState(NamedTuple):
    """`taken` items into a pass.

    Attributes:
        own: the source's own state, at or before that place.
        trace: of those items, if it is known.
        edition: the rules by which they were read.
    """

    pass_number: int = 0
    taken: int = 0
    own: OwnState = OwnState()
    trace: OrderTrace | None = None
    edition: Edition = Edition.CURRENT


class MixState(NamedTuple):
    """A place in the samples of all sources together.

    Attributes:
        epoch: its epoch.
        taken: the samples so far in that epoch.
        drawn: the samples since the shares last started afresh.
        dropped: the sources that are used up, under "each_once".
        sources: the place in each source.
    """

    epoch: int
    taken: int
    drawn: int
    dropped: tuple[int, ...]
    sources: tuple[SourceState, ...]

    def reach(self) -> tuple[int, int]:
        """What puts two states of one part in order."""
        return self.epoch, self.taken


MixStates = tuple[MixState | None, ...]


class Circle(NamedTuple):
    """How far the ranks have come round the parts of a mix with `parts`, in batches.

    Under a named `until`, a part that has ended has empty turns. The ranks pass over those, and so
    drift apart.

    Attributes:
        before: the batches of earlier epochs, under an int `until`.
        shorts: how many of those were each part's and short, if any can be.
        start: where in the epoch these ranks began.
        ranks: how many they are.
        turns: this rank's since then.
        earlier: for each earlier set of ranks, its start and then each one's turns, while any of
            their batches lies ahead.
        assumed: the place before which no part is taken to have ended, as one state can't tell.
    """

    before: int = 0
    shorts: tuple[int, ...] = ()
    start: int = 0
    ranks: int = 1
    turns: int = 0
    earlier: tuple[tuple[int, ...], ...] = ()
    assumed: int = 0

    @property
    def reached(self) -> int:
        """The number in the epoch of the batch that rank 0 would have next."""
        return self.start + self.turns * self.ranks

    def is_delivered(self, number: int) -> bool:
        """Whether an earlier set of ranks has had this batch."""
        for start, *turns in self.earlier:
            turn, rank = divmod(number - start, len(turns))
            if turn < turns[rank]:
                return True
        return False

    def joined(self, turns: Sequence[int]) -> Circle:
        """Where other ranks begin, once each of these has had so many turns."""
        start = self.start + min(own * len(turns) + rank for rank, own in enumerate(turns))
        sets = (*self.earlier, (self.start, *turns))
        ahead = tuple(each for each in sets if each[0] + max(each[1:]) * len(each[1:]) > start)
        return self._replace(start=start, turns=0, earlier=ahead)


class RankState(NamedTuple):
    """A place in an epoch. It has a `MixState` for each part that the rank may read, or None.

    Attributes:
        starts: the states that the epoch began after; None to read up to it from the run's start.
        latest: the states after the last batch delivered.
        steps: the batches delivered; 0 once the epoch is done, when ranks may differ in them.
        worker: the worker whose turn it is.
        done: whether the epoch is finished.
        cut_short: whether an earlier epoch was left unfinished.
        rank: whose states these are; 0 where all ranks have the same.
        editions: each source's, for reading up to a place that another rank's state has given.
        circle: only with `parts`.
    """

    starts: MixStates
    latest: MixStates
    steps: int = 0
    worker: int = 0
    done: bool = False
    cut_short: bool = False
    rank: int = 0
    editions: tuple[Edition, ...] = ()
    circle: Circle | None = None

    @property
    def is_under_way(self) -> bool:
        """Whether any of the epoch's batches has been delivered."""
        return bool(self.steps or self.done or (self.circle and self.circle.reached))

    def epoch_start(self) -> RankState:
        """The start of this epoch."""
        circle = self.circle and Circle(self.circle.before, self.circle.shorts)
        return self._replace(latest=self.starts, steps=0, worker=0, done=False, circle=circle)

    def next_epoch_start(self) -> RankState:
        """The start of the next epoch, in which sources that carry on go on from here."""
        cut_short = self.cut_short or not self.done
        return self._replace(starts=self.latest, cut_short=cut_short).epoch_start()

    def oldest_editions(self) -> tuple[Edition, ...]:
        """For each source, the oldest rules by which a traced pass over it is being read."""
        by_source = zip(*(state.sources for state in self.latest if state), strict=True)
        oldest = (min(place.edition for place in places) for places in by_source)
        return tuple(max(edition, Edition.SHARED_DRAWS) for edition in oldest)


def write_position(position: RankState) -> State:
    """The position as JSON, if the sources' own states are."""
    return {
        "starts": [_mix_row(state, position.rank) for state in position.starts],
        "marks": [_mix_row(state, position.rank) for state in position.latest],
        "steps": position.steps,
        "lane": position.worker,
        "done": position.done,
        "cut_short": position.cut_short,
        "rank": position.rank,
        **({"circle": plain(position.circle)} if position.circle else {}),
    }


def _mix_row(state: MixState | None, rank: int) -> list[object] | None:
    if state is None:
        return None
    # A distributed checkpoint may take each key from another rank, so each row says whose it is.
    sources = list(map(_source_row, state.sources))
    return [state.epoch, state.taken, state.drawn, list(state.dropped), sources, rank]


def _source_row(state: SourceState) -> Sequence[object]:
    """`torch.distributed.checkpoint` loads only a fresh state's keys, and makes keys of a list's
    mappings and tensors. So an own state that has any becomes JSON text, or stands in a tuple.
    """
    own = state.own.value
    counts = [state.pass_number, state.taken, state.own.taken]
    traces = [trace and trace.text() for trace in (state.trace, state.own.trace)]
    notes = [*traces, state.edition is Edition.UNTRACED, int(state.edition)]
    if not _has_keys(own):
        return [*counts, copy.deepcopy(own), False, *notes]
    with contextlib.suppress(TypeError, ValueError):
        text = json.dumps(own)
        # JSON turns tuples into lists, and numbers as keys into strings.
        if repr(json.loads(text)) == repr(own):
            return [*counts, text, True, *notes]
    return (*counts, copy.deepcopy(own), False, *notes)


def _has_keys(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_has_keys, value))
    return isinstance(value, Mapping) or hasattr(value, "shape")


def read_position(
    saved: object, epoch: int, slots: int, spec: MixSpec, has_parts: bool
) -> RankState:
    """The position in a state, checked. It has so many `slots` for a `MixState`."""
    if not isinstance(saved, dict) or set(saved) != {*_KEYS, *["circle"] * has_parts}:
        raise damaged("position", saved)
    steps, worker, rank = _numbers([saved["steps"], saved["lane"], saved["rank"]])
    done, cut_short = saved["done"], saved["cut_short"]
    if worker >= slots or not {type(done), type(cut_short)} <= {bool, np.bool_}:
        raise damaged("position", saved)
    states: list[MixState | None] = []
    owners: set[int] = set()
    for value in _row(saved["starts"], slots) + _row(saved["marks"], slots):
        if value is None:
            states.append(None)
            continue
        row = _row(value, 5, 6)
        states.append(_read_mix_row(row, epoch, spec))
        owners.update(_numbers(row[5:]) or [rank])
    rank = SEVERAL_RANKS if len(owners) > 1 else min(owners, default=rank)
    starts, latest = tuple(states[:slots]), tuple(states[slots:])
    circle = _read_circle(saved["circle"], slots) if has_parts else None
    return RankState(starts, latest, steps, worker, bool(done), bool(cut_short), rank, (), circle)


def _read_circle(value: object, parts: int) -> Circle:
    before, shorts, start, ranks, turns, earlier, assumed = _row(value, len(Circle._fields))
    before, start, ranks, turns, assumed = _numbers([before, start, ranks, turns, assumed])
    sets = tuple(tuple(_numbers(_row(each))) for each in _row(earlier))
    if not ranks or any(len(each) < 2 for each in sets):
        raise damaged("position", value)
    shorts = tuple(_numbers(_row(shorts, 0, parts)))
    return Circle(before, shorts, start, ranks, turns, sets, assumed)


def _read_mix_row(row: list[object], latest_epoch: int, spec: MixSpec) -> MixState:
    epoch, taken, drawn = _numbers(row[:3])
    dropped = _numbers(_row(row[3]))
    droppable = spec.drawn if spec.until == "each_once" else []
    is_too_far = epoch > latest_epoch or (isinstance(spec.until, int) and taken > spec.until)
    if is_too_far or sorted(dropped) != sorted({*dropped} & {*droppable}):
        raise damaged("position", row)
    sources = tuple(map(_read_source_row, _row(row[4], len(spec.sources))))
    return MixState(epoch, taken, drawn, tuple(dropped), sources)


def _read_source_row(value: object) -> SourceState:
    row = _row(value, 4, 8, 9)
    if len(row) == 4:
        row += [False, None, None, True]
    if len(row) == 8:
        row += [int(Edition.UNTRACED if row[7] else Edition.SHARED_DRAWS)]
    pass_number, taken, own_taken, number = _numbers([*row[:3], row[8]])
    own, is_json, *texts = row[3:7]
    try:
        own = json.loads(own) if is_json else copy.deepcopy(own)
        trace, own_trace = (None if text is None else OrderTrace.from_text(text) for text in texts)
        edition = Edition(number)
    except (TypeError, ValueError, RecursionError):
        raise damaged("position", value) from None
    if own_taken > taken:
        raise damaged("position", value)
    return SourceState(pass_number, taken, OwnState(own_taken, own, own_trace), trace, edition)


def _row(value: object, *lengths: int) -> list[Any]:
    """A list with one of these lengths, if any are given."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, (list, tuple)) or (lengths and len(value) not in lengths):
        raise damaged("position", value)
    return list(value)


def _numbers(values: Sequence[object]) -> list[int]:
    return [whole_number("position", value) for value in values]
