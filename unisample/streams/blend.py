"""Several streams as one stream of samples, with a mix's shares and `until` rules."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.checks import LARGEST
from unisample.order.shares import Shares
from unisample.plans.mixing.spec import MixSpec
from unisample.streams.findings import Finding
from unisample.streams.generators import borrowing
from unisample.streams.reader import Reader, SourceState
from unisample.streams.stream import Stream

_TURNS_AT_ONCE = 256


class MixState(NamedTuple):
    """A place in a blend.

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


class Blend:
    """Reads part `number` of `total` of each stream.

    Under an int `until`, `length` gives an epoch's samples, and `step` is those in a whole step.
    """

    def __init__(
        self,
        spec: MixSpec,
        streams: Sequence[Stream],
        number: int,
        total: int,
        length: Callable[[int], int] | None,
        step: int,
        report: Callable[[Finding], None],
    ) -> None:
        self._spec, self._length, self._step, self._sharded = spec, length, step, total > 1
        self._readers = [Reader(stream, number, total, report) for stream in streams]
        self._limiting = set(spec.limiting)
        self._origin = MixState(0, 0, 0, (), (SourceState(),) * len(streams))
        self._epoch = self.taken = self._drawn = 0
        self._start_shares(0, ())

    def state(self) -> MixState:
        """Where the blend is."""
        sources = tuple(reader.state() for reader in self._readers)
        return MixState(self._epoch, self.taken, self._drawn, self._dropped, sources)

    def seek(self, epoch: int, state: MixState | None) -> None:
        """Go to a state in `epoch`, or to the epoch's start after a state in the one before.

        Without a state, sources that carry on are read through all earlier epochs.
        """
        if state is None:
            state = self._origin
            carries = any(self._spec.carries[source] for source in self._spec.drawn)
            for earlier in range(epoch if carries else 0):
                self.seek(earlier, state)
                while self.take(_TURNS_AT_ONCE):
                    pass
                state = self.state()
        if state.epoch != epoch and 0 < self._left(state.epoch, state.taken) < self._step:
            # A loop of exactly len() steps never reads a last step that this rank has no part in.
            self.seek(state.epoch, state)
            self.take(self._step)
            state = self.state()
        if state.epoch != epoch:
            pairs = zip(state.sources, self._spec.carries, strict=True)
            sources = tuple(source if carries else SourceState() for source, carries in pairs)
            state = MixState(epoch, 0, 0 if self._length is None else state.drawn, (), sources)
        self._epoch, self.taken = epoch, state.taken
        if (self._drawn, self._dropped) != (state.drawn, state.dropped):
            self._start_shares(state.drawn, state.dropped)
        for at, reader in enumerate(self._readers):
            reader.seek(0 if self._spec.carries[at] else epoch, state.sources[at])

    def take(self, count: int) -> list[tuple[int, Any]]:
        """The next samples, each with its source's number; fewer only at the epoch's end."""
        samples: list[tuple[int, Any]] = []
        count = min(count, self._left(self._epoch, self.taken))
        self._wanted.clear()
        with borrowing():
            while len(samples) < count:
                if (source := self._next_source(count - len(samples))) is None:
                    break
                samples.append((source, self._readers[source].take()))
                self._turns.popleft()
                self._wanted[source] -= 1
                self.taken, self._drawn = self.taken + 1, self._drawn + 1
        return samples

    def _left(self, epoch: int, taken: int) -> int:
        return LARGEST if self._length is None else self._length(epoch) - taken

    def _next_source(self, left: int) -> int | None:
        """The source that is due, made ready to give an item; None at the epoch's end."""
        spec = self._spec
        while len(self._dropped) < len(spec.drawn):
            if not self._wanted:
                self._plan_turns(left)
            source = self._turns[0]
            reader = self._readers[source]
            ready = reader.has_next(self._wanted[source])
            if not ready and spec.until == "each_once":
                self._start_shares(0, (*self._dropped, source))
                continue
            if not (ready or reader.taken or (self._sharded and source in self._limiting)):
                raise reader.empty()
            if not ready and source in self._limiting:
                return None
            if spec.until == "longest" and (reader.pass_number or not ready) and self._all_seen():
                return None
            if not ready:
                reader.restart(self._wanted[source])
            return source
        return None

    def _all_seen(self) -> bool:
        return all(self._readers[source].is_seen_whole() for source in self._spec.drawn)

    def _start_shares(self, drawn: int, dropped: tuple[int, ...]) -> None:
        self._drawn, self._dropped = drawn, dropped
        weights = enumerate(self._spec.weights)
        self._weights = [0 if source in dropped else weight for source, weight in weights]
        self._shares: Shares | None = None
        self._turns: collections.deque[int] = collections.deque()
        self._wanted: collections.Counter[int] = collections.Counter()

    def _plan_turns(self, count: int) -> None:
        """Find the sources of the next samples, so that each can read its own at once."""
        shares = self._shares = self._shares or Shares(self._weights)
        while len(self._turns) < count:
            start = self._drawn + len(self._turns)
            counts = shares.counts(np.arange(start, start + _TURNS_AT_ONCE + 1, dtype=np.int64))
            self._turns += np.diff(counts, axis=1).argmax(axis=0).tolist()
        self._wanted.update(itertools.islice(self._turns, count))
