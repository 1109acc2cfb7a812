"""Reading one stream, pass after pass, and finding a place in it again."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from unisample.errors import InvalidValueError, StateError
from unisample.streams import libraries
from unisample.streams.findings import TO_REPEAT, Fact, Finding, PartSize, Pass, partly_alike
from unisample.streams.kinds import is_stateful
from unisample.streams.reading import Reading
from unisample.streams.recent import Recent
from unisample.streams.shard import Shard
from unisample.streams.stream import Stream
from unisample.streams.trace import OrderTrace

# A source's own state is trusted if it gives again the items that followed it: a sixteenth of the
# pass so far, within these bounds.
_FEWEST_CHECKED, _MOST_CHECKED = 32, 4096
_MOST_RECENT = 2**16


class Saved(NamedTuple):
    """A source's `own` state after it had given `taken` items, and their trace."""

    taken: int = 0
    own: Any = None
    trace: OrderTrace | None = None


class SourceState(NamedTuple):
    """`taken` items into a pass.

    Attributes:
        saved: the source's own state, at or before that place.
        trace: of those items, if it is known.
        is_inherited: whether an earlier release began the pass, without `set_epoch` or a trace.
    """

    pass_number: int = 0
    taken: int = 0
    saved: Saved = Saved()
    trace: OrderTrace | None = None
    is_inherited: bool = False


class Reader:
    """Takes the items of part `number` of `total` of a stream, and tells `report` what it finds."""

    def __init__(
        self, stream: Stream, number: int, total: int, report: Callable[[Finding], None]
    ) -> None:
        self._stream, self._number, self._total, self._report = stream, number, total, report
        self._recent, self._forgets = Recent(), False
        # A one-shot iterator can't be read again, so its own state is all that there is.
        self._is_unchecked = stream.is_quick or stream.one_shot
        self._reading: Reading | None = None
        self._passed = 0  # the items that have left `_reading`, which lags after a seek
        self.seek(0, SourceState())

    def seek(self, epoch: int, state: SourceState) -> None:
        """Go to a place. Nothing is read until an item is needed."""
        reading, back = self._reading, self._passed - state.taken
        its_pass = (epoch, state.pass_number, state.is_inherited, self._stream.version)
        if reading is None or its_pass != self._pass:
            self._reading = None
        elif back > len(self._recent):
            self._reading = None
            if self._stream.carries and not self._stream.is_listed and back <= _MOST_RECENT:
                # Loops are being left early, and workers have read ahead of them.
                self._recent.room = max(self._recent.room, 2 * back)
        elif state.taken == self.taken:
            return
        elif back > 0:
            reading.ahead.extendleft(self._recent.pop() for _ in range(back))
            self._passed = state.taken
        self._pass: tuple[object, ...] = its_pass
        self._epoch = epoch
        self.pass_number: int = state.pass_number
        self.taken: int = state.taken
        self._is_inherited: bool = state.is_inherited
        self._trace, self._saves = state.trace, [state.saved]

    def state(self) -> SourceState:
        """Where the reader is."""
        saves, latest = self._saves, self.taken - self._checked(self.taken)
        while len(saves) > 1 and saves[1].taken <= latest:
            del saves[0]
        return SourceState(self.pass_number, self.taken, saves[0], self._trace, self._is_inherited)

    def has_next(self, wanted: int = 1) -> bool:
        """Whether this pass has another item. If it has to read, it reads `wanted` at once."""
        reading = self._reading
        if reading is not None and reading.ahead and self._passed == self.taken:
            return True
        try:
            reading = self._reading = self._find()
            if not reading.ahead and not reading.has_ended:
                reading.read(wanted if self._stream.seeds or self._stream.is_listed else 1)
                self._save(reading)
            self._tell(*reading.facts)
            reading.facts.clear()
            if not reading.ahead:
                reading.raise_any()
        except BaseException:
            # A generator that has raised would look as if its pass had ended.
            self._reading = None
            raise
        return bool(reading.ahead)

    def is_seen_whole(self) -> bool:
        """Whether a pass is complete. It may have to look at an item that is not yet due."""
        return self.pass_number > 0 or not self.has_next()

    def take(self) -> Any:
        """The item that `has_next` found."""
        item, self._trace = self._pop()
        self.taken += 1
        return item

    def restart(self, wanted: int) -> None:
        """Begin the next pass."""
        if self._stream.is_factory and self._stream.is_traced and self._total > 1:
            self._tell(PartSize(self.taken))
        self.seek(self._epoch, SourceState(self.pass_number + 1))
        if not self.has_next(wanted):
            raise self.empty()

    def empty(self) -> InvalidValueError:
        """The error for a pass without an item."""
        part = f" (part {self._number} of {self._total})" if self._total > 1 else ""
        when = " after starting again" if self.pass_number else ""
        return InvalidValueError(
            f"StreamMix {self._stream.label}{part} is empty{when}. Make every pass give at least "
            'one item, give it weight 0, or use until="each_once".'
        )

    def _pop(self) -> tuple[Any, OrderTrace | None]:
        entry = self._reading.ahead.popleft()  # type: ignore[union-attr]
        self._passed += 1
        if self._recent.room:
            self._recent.add(*entry)
        return entry

    def _find(self) -> Reading:
        """A reading that stands at `taken`."""
        if self._reading is not None and self._passed == self.taken:
            return self._reading
        if self._reading is None and self._stream.is_listed:
            size = len(range(self._number, len(self._stream.data), self._total))
            if 0 < self.taken <= size:
                self._start(self._stream.jump(self._shard(), self.taken), self.taken)
        reading = self._reading or self._by_own_state()
        if reading is None:
            reading = self._stream.begin(self._shard(), tells_epoch=not self._is_inherited)
            self._start(reading, 0)
        if self._passed < self.taken:
            self._check(self._catch_up(reading), reading)
        return reading

    def _shard(self) -> Shard:
        return self._stream.shard(self._number, self._total, self._epoch, self.pass_number)

    def _start(self, reading: Reading, passed: int) -> None:
        self._reading, self._passed = reading, passed
        self._recent.clear()

    def _by_own_state(self) -> Reading | None:
        """A reading that has loaded the source's own state, if that can be trusted."""
        stream, saved = self._stream, self._saves[0]
        is_trusted = stream.is_quick or self._trace is None
        if not saved.taken or (self._forgets and not stream.is_quick):
            return None
        trace = None if is_trusted else saved.trace
        tells = not self._is_inherited
        reading = stream.resume(self._shard(), saved.own, saved.taken, trace, tells_epoch=tells)
        if reading is None:
            return None
        self._start(reading, saved.taken)
        if self._is_unchecked:
            return reading
        forgets = libraries.forgets_buffer(reading.source)
        if self._trace is None:
            return self._instead_of(reading, saved) if forgets else reading
        if not forgets and self._catch_up(reading) == self._trace and self._passed == self.taken:
            return reading
        self._forgets, self._saves = True, [Saved()]
        return None

    def _instead_of(self, inexact: Reading, saved: Saved) -> Reading:
        """For an earlier release's state: the pass read again, if that leads to the same own state.

        It does not where that release has already dropped a buffer in this pass.
        """
        again = self._stream.begin(self._shard(), tells_epoch=False)
        passed = len(again.ahead)
        again.ahead.clear()
        passed += again.read(saved.taken - passed, keep=False)
        if passed == saved.taken and again.source.state_dict() == saved.own:
            self._start(again, passed)
            return again
        self._tell(self._inexact("has lost its shuffle buffer before in this pass"))
        return inexact

    def _inexact(self, why: str) -> str:
        return (
            f"StreamMix {self._stream.label} {why}, and the release that saved this state did not "
            "record its order. So the rest of this pass may lose some items and repeat others. "
            "Later passes are exact."
        )

    def _catch_up(self, reading: Reading) -> OrderTrace | None:
        """Pass over the items up to `taken`, or as many as there are, and give their trace."""
        trace = reading.trace
        while reading.ahead and self._passed < self.taken:
            trace = self._pop()[1]
        if self._passed < self.taken:
            self._recent.clear()
            self._passed += reading.read(self.taken - self._passed, keep=False)
            trace = reading.trace
        if self._passed < self.taken:
            reading.raise_any()
        return trace

    def _check(self, trace: OrderTrace | None, reading: Reading) -> None:
        """Refuse to go on unless the items that were passed over are those that were taken."""
        name = f"StreamMix {self._stream.label}"
        if self._passed < self.taken and not self._stream.is_quick:
            raise StateError(
                f"{name} ended after {self._passed} items, but {self.taken} were taken from it "
                "before. It must give the same items each time it is read."
            )
        self._passed = self.taken
        if trace is not None and self._trace is not None:
            likeness = trace.likeness(self._trace)
            if likeness != "same" and self._stream.has_changed:
                self._tell(
                    f"{name} gives other items since it was changed between epochs. If their order "
                    "has changed too, the rest of this pass loses some. If only their content has, "
                    "pass check_order=False to its Source."
                )
            elif likeness == "different":
                raise StateError(
                    f"{name} was read again to find its place after {self.taken} items, and gave "
                    f"other items or another order, so some would be lost. {TO_REPEAT} To go on "
                    "all the same, pass check_order=False to its Source."
                )
            elif likeness == "partly":
                self._tell(partly_alike(self._stream.label, "when it is read again"))
        elif self._is_inherited and reading.drew:
            self._tell(self._inexact("draws from the global generators"))
        elif (
            self._is_inherited and self._stream.has_generator and (self._epoch or self.pass_number)
        ):
            self._tell(self._inexact("keeps a generator of its own"))
        self._trace = trace

    def _checked(self, taken: int) -> int:
        """How many items must follow an own state, to check it by."""
        if self._is_unchecked:
            return 0
        return min(max(taken // 16, _FEWEST_CHECKED), _MOST_CHECKED)

    def _save(self, reading: Reading) -> None:
        """Take the source's own state, if it is of use and the last one is old enough."""
        source = reading.source
        if reading.drew and not self._is_unchecked:
            self._saves = [Saved()]  # an own state does not hold the generators
        if not is_stateful(source) or reading.has_ended or reading.error is not None:
            return
        given = self._passed + len(reading.ahead)
        if given - self._saves[-1].taken < self._checked(given):
            return
        if not self._is_unchecked:
            can_be_checked = reading.trace.varies if reading.trace else self._is_inherited
            if not can_be_checked or reading.drew or self._forgets:
                return
            if libraries.forgets_buffer(source):
                self._forgets = True
                return
        self._saves.append(Saved(given, copy.deepcopy(source.state_dict()), reading.trace))

    def _tell(self, *facts: Fact) -> None:
        part = self._number if self._stream.is_factory else None
        for fact in facts:
            self._report((Pass(self._stream.label, self._epoch, self.pass_number, part), fact))
