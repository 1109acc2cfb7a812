"""Several sources as one stream of samples, with a mix's shares and `until` rules."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np

from unisample.checks import LARGEST
from unisample.order.shares import Shares
from unisample.plans.mixing.spec import MixSpec
from unisample.sampling.iterator import still_searching
from unisample.streams.pass_generators import with_one_loan
from unisample.streams.reader import Part, SourceReader
from unisample.streams.state import Edition, MixState, SourceState

_TURNS_AT_ONCE = 256
# The samples that are held at a time while they are passed over.
_PASSED_AT_ONCE = 32

# A source's number, and one of its items.
Draw = tuple[int, object]


class Mixer:
    """Takes from a reader for each source, of which it reads this `part`.

    Args:
        step: for a mix that is not sharded, the samples in a step of all ranks. Under an int
            `until` it then ends each epoch itself.
        spreads: whether the parts round their shares at different points.

    Attributes:
        taken: the samples so far in this epoch.
        drawn: those since the shares last started afresh: under an int `until`, in the whole run.
    """

    def __init__(
        self,
        spec: MixSpec,
        readers: Sequence[SourceReader],
        part: Part,
        step: int | None,
        *,
        spreads: bool,
    ) -> None:
        self._spec, self._readers, self._is_part = spec, readers, part.total > 1
        self._rounding = part if spreads else Part()
        self._step, self._size = step or 0, spec.until if step and type(spec.until) is int else None
        self._limiting = set(spec.limiting)
        self._epoch = self.taken = self.drawn = 0
        self._editions: Sequence[Edition] = ()
        self._start_shares(0, ())

    def state(self) -> MixState:
        """Where the mixer is."""
        sources = tuple([reader.state() for reader in self._readers])
        return MixState(self._epoch, self.taken, self.drawn, self._dropped, sources)

    def seconds_read(self) -> tuple[float, ...]:
        """How long each source has been read for, since this was last asked."""
        seconds = tuple([reader.seconds for reader in self._readers])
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

        Without a state, sources that carry on are read through all earlier epochs, if it knows
        their length.
        """
        if state is None:
            state = self._read_up_to(epoch)
        if state.epoch != epoch:
            state = self._start_after(epoch, state)
        self._epoch, self.taken = epoch, state.taken
        if (self.drawn, self._dropped) != (state.drawn, state.dropped):
            self._start_shares(state.drawn, state.dropped)
        for number, reader in enumerate(self._readers):
            reader.seek(0 if self._spec.carries[number] else epoch, state.sources[number])

    def take(self, count: int) -> list[Draw]:
        """The next samples; fewer only at the epoch's end."""
        return with_one_loan(lambda: self._take(count))

    def pass_over(self, count: int) -> int:
        """Read the next samples without holding them, and say how many there were."""
        passed = 0
        while passed < count and (more := len(self.take(min(count - passed, _PASSED_AT_ONCE)))):
            passed += more
            still_searching.get()()
        return passed

    def _take(self, count: int) -> list[Draw]:
        draws: list[Draw] = []
        count = min(count, self._samples_left(self.taken))
        while (left := count - len(draws)) > 0:
            if not self._has_next(left):
                break
            turns = self._sure_turns(left)
            counts = collections.Counter(turns)
            items = {each: iter(self._readers[each].take(n)) for each, n in counts.items()}
            draws += [(source, next(items[source])) for source in turns]
            del self._turns[: len(turns)]
            self.taken, self.drawn = self.taken + len(turns), self.drawn + len(turns)
        return draws

    def _sure_turns(self, left: int) -> list[int]:
        """The next turns, up to where a pass or the epoch may end. The first is sure."""
        turns, readers = self._turns[:left], self._readers
        for source, wanted in collections.Counter(turns).items():  # in the order of their turns
            if source in turns and (ready := readers[source].ready(wanted)) < wanted:
                own = [at for at, each in enumerate(turns) if each == source]
                turns = turns[: own[ready]] if ready < len(own) else turns
        if self._spec.until == "longest" and any(readers[each].pass_number for each in {*turns}):
            # It ends at a turn of a source that has started again, once all others are used up.
            unseen = [at for at, each in enumerate(turns) if not readers[each].pass_number]
            turns = turns[: max(unseen, default=0) + 1]
        return turns

    def _read_up_to(self, epoch: int) -> MixState:
        state = MixState(0, 0, 0, (), (SourceState(),) * len(self._readers))
        has_ends = self._size is not None or type(self._spec.until) is not int
        if has_ends and any(self._spec.carries[source] for source in self._spec.drawn):
            for earlier in range(epoch):
                self.seek(earlier, state)
                self.pass_over(LARGEST)
                state = self.state()
        return state

    def _start_after(self, epoch: int, end: MixState) -> MixState:
        """The start of an epoch, after the latest place in the one before."""
        if 0 < self._samples_left(end.taken) < self._step:
            # A loop of exactly len() steps never reads a last step that this rank has no part in.
            self.seek(end.epoch, end)
            self.pass_over(self._step)
            end = self.state()
        pairs = zip(end.sources, self._spec.carries, strict=True)
        sources = tuple(source if carries else SourceState() for source, carries in pairs)
        return MixState(epoch, 0, end.drawn if type(self._spec.until) is int else 0, (), sources)

    def _samples_left(self, taken: int) -> int:
        return LARGEST if self._size is None else int(self._size) - taken

    def _has_next(self, left: int) -> bool:
        """Make the source that is due ready to give an item. False at the epoch's end."""
        until = self._spec.until
        while len(self._dropped) < len(self._spec.drawn):
            self._plan_turns(left)
            source = self._turns[0]
            reader, wanted = self._readers[source], self._turns[:left].count(source)
            if reader.has_next(wanted):
                return not (until == "longest" and reader.pass_number and self._all_are_seen())
            if until == "each_once":
                self._start_shares(0, (*self._dropped, source))
                continue
            ends_the_epoch = source in self._limiting
            if not (reader.taken or self._is_part):
                raise reader.empty_error()
            if ends_the_epoch or (until == "longest" and self._all_are_seen()):
                return False
            reader.begin_next_pass(wanted)
            return True
        return False

    def _all_are_seen(self) -> bool:
        return all(self._readers[source].is_seen_whole() for source in self._spec.drawn)

    def _start_shares(self, drawn: int, dropped: tuple[int, ...]) -> None:
        self.drawn, self._dropped = drawn, dropped
        weights = enumerate(self._spec.weights)
        self._weights = [0 if source in dropped else weight for source, weight in weights]
        self._shares: Shares | None = None
        self._turns: list[int] = []

    def _plan_turns(self, count: int) -> None:
        """Find the sources of the next samples, so that each can read its own at once."""
        shares = self._shares = self._shares or Shares(self._weights, *self._rounding)
        at_once = max(_TURNS_AT_ONCE, 2**11 // len(self._weights))
        while len(self._turns) < count:
            start = self.drawn + len(self._turns)
            counts = shares.counts(np.arange(start, start + at_once + 1, dtype=np.int64))
            self._turns += np.diff(counts, axis=1).argmax(axis=0).tolist()
