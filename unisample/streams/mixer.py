"""Several sources as one stream of samples, with a mix's shares and `until` rules."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unisample.checks import LARGEST
from unisample.order.shares import Shares
from unisample.plans.mixing.spec import MixSpec
from unisample.streams.pass_generators import with_one_loan
from unisample.streams.reader import SourceReader
from unisample.streams.state import Edition, MixState, SourceState

_TURNS_AT_ONCE = 256

# A source's number, and one of its items.
Draw = tuple[int, object]


class EpochSize(NamedTuple):
    """Under an int `until`: what gives an epoch's samples, and those in a step of all ranks.

    `step` is 0 where the mixer serves only one rank.
    """

    samples: Callable[[int], int]
    step: int = 0


class Mixer:
    """Takes from a reader for each source. `is_part` says whether they read only a part of it.

    Attributes:
        taken: the samples so far in this epoch.
    """

    def __init__(
        self,
        spec: MixSpec,
        readers: Sequence[SourceReader],
        size: EpochSize | None,
        *,
        is_part: bool,
    ) -> None:
        self._spec, self._readers, self._size, self._is_part = spec, readers, size, is_part
        self._limiting = set(spec.limiting)
        self._epoch = self.taken = self._drawn = 0
        self._editions: Sequence[Edition] = ()
        self._start_shares(0, ())

    def state(self) -> MixState:
        """Where the mixer is."""
        sources = tuple(reader.state() for reader in self._readers)
        return MixState(self._epoch, self.taken, self._drawn, self._dropped, sources)

    def seconds_read(self) -> tuple[float, ...]:
        """How long each source has been read for, since this was last asked."""
        seconds = tuple(reader.seconds for reader in self._readers)
        for reader in self._readers:
            reader.seconds = 0.0
        return seconds

    def begin_loop(self) -> None:
        """Let the sources show what their caller has changed since the last loop."""
        for reader in self._readers:
            reader.drop_outdated_copy()

    def follow(self, editions: Sequence[Edition]) -> None:
        """Begin each source's passes by these rules; or with none, by the current ones."""
        if editions != self._editions:
            self._editions = editions
            for number, reader in enumerate(self._readers):
                reader.new_edition = editions[number] if editions else Edition.CURRENT

    def seek(self, epoch: int, state: MixState | None) -> None:
        """Go to a state in `epoch`, or to the epoch's start after a state in the one before.

        Without a state, sources that carry on are read through all earlier epochs.
        """
        if state is None:
            state = self._read_up_to(epoch)
        if state.epoch != epoch:
            state = self._start_after(epoch, state)
        self._epoch, self.taken = epoch, state.taken
        if (self._drawn, self._dropped) != (state.drawn, state.dropped):
            self._start_shares(state.drawn, state.dropped)
        for number, reader in enumerate(self._readers):
            reader.seek(0 if self._spec.carries[number] else epoch, state.sources[number])

    def take(self, count: int) -> list[Draw]:
        """The next samples; fewer only at the epoch's end."""
        return with_one_loan(lambda: self._take(count))

    def _take(self, count: int) -> list[Draw]:
        draws: list[Draw] = []
        count = min(count, self._samples_left(self._epoch, self.taken))
        self._wanted.clear()
        while len(draws) < count:
            if (source := self._next_source(count - len(draws))) is None:
                break
            draws.append((source, self._readers[source].take()))
            self._turns.popleft()
            self._wanted[source] -= 1
            self.taken, self._drawn = self.taken + 1, self._drawn + 1
        return draws

    def _read_up_to(self, epoch: int) -> MixState:
        state = MixState(0, 0, 0, (), (SourceState(),) * len(self._readers))
        if any(self._spec.carries[source] for source in self._spec.drawn):
            for earlier in range(epoch):
                self.seek(earlier, state)
                while self.take(_TURNS_AT_ONCE):
                    pass
                state = self.state()
        return state

    def _start_after(self, epoch: int, end: MixState) -> MixState:
        """The start of an epoch, after the latest place in the one before."""
        if self._size and 0 < self._samples_left(end.epoch, end.taken) < self._size.step:
            # A loop of exactly len() steps never reads a last step that this rank has no part in.
            self.seek(end.epoch, end)
            self.take(self._size.step)
            end = self.state()
        pairs = zip(end.sources, self._spec.carries, strict=True)
        sources = tuple(source if carries else SourceState() for source, carries in pairs)
        return MixState(epoch, 0, end.drawn if self._size else 0, (), sources)

    def _samples_left(self, epoch: int, taken: int) -> int:
        return LARGEST if self._size is None else self._size.samples(epoch) - taken

    def _next_source(self, left: int) -> int | None:
        """The source that is due, made ready to give an item; None at the epoch's end."""
        until = self._spec.until
        while len(self._dropped) < len(self._spec.drawn):
            if not self._wanted:
                self._plan_turns(left)
            source = self._turns[0]
            reader = self._readers[source]
            if reader.has_next(self._wanted[source]):
                is_over = until == "longest" and reader.pass_number and self._all_are_seen()
                return None if is_over else source
            if until == "each_once":
                self._start_shares(0, (*self._dropped, source))
                continue
            ends_the_epoch = source in self._limiting
            if not reader.taken and not (self._is_part and ends_the_epoch):
                raise reader.empty_error()
            if ends_the_epoch or (until == "longest" and self._all_are_seen()):
                return None
            reader.begin_next_pass(self._wanted[source])
            return source
        return None

    def _all_are_seen(self) -> bool:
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
