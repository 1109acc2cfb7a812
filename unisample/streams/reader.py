"""Reading one source, pass after pass, and finding a place in it again.

A place is found, from the cheapest way on: among the items given last; by a list's index; by the
source's own state, if the items that follow it prove that right; or by reading the pass again.
"""

from __future__ import annotations

import collections
import copy
import functools
import pickle
import time
from collections.abc import Callable
from typing import NamedTuple

from unisample.data.global_generators import can_swap
from unisample.errors import InvalidValueError, StateError
from unisample.protocols import is_stateful
from unisample.streams import libraries
from unisample.streams.passes import Bookmarked, Pass
from unisample.streams.shard import Shard
from unisample.streams.state import Edition, OwnState, SourceState
from unisample.streams.stream import Stream
from unisample.streams.trace import (
    STRIDE,
    TO_NAME_A_FIELD,
    TO_REPEAT,
    Fact,
    OrderTrace,
    PartSize,
    PassId,
    Report,
)

# A source's own state is trusted if it gives again the items that followed it: a sixteenth of the
# pass so far, within these bounds.
_FEWEST_CHECKED, _MOST_CHECKED = 32, 4096
# The most that is kept of the items given last.
_MOST_RECENT, _MOST_RECENT_BYTES = 2**16, 2**28
# A new worker reads much again if that is over an eighth of an epoch, and over so many items.
_LITTLE = 1000
# A part is taken to have no items at all after so many empty passes in a row.
_MOST_EMPTY = 64
_TO_KEEP_WORKERS = "Pass persistent_workers=True to the loader"


class Part(NamedTuple):
    """Part `number` of the `total` into which each source is cut."""

    number: int = 0
    total: int = 1


class SourceReader:
    """Takes the items of one part of a source, and tells `report` what it finds.

    Args:
        takes_over: in a new worker that goes on where an earlier loop's has stopped, the samples
            that the latest epoch took. Else None.

    Attributes:
        pass_number: the pass that is being read.
        taken: the items taken in it.
        new_edition: the rules for passes that begin from now on.
        seconds: the time spent reading, since its owner last reset this.
    """

    def __init__(
        self, stream: Stream, part: Part, report: Callable[[Report], None], takes_over: int | None
    ) -> None:
        self._stream, self._part, self._report, self._takes_over = stream, part, report, takes_over
        self._epoch = self.pass_number = self.taken = 0
        self._edition = self.new_edition = Edition.CURRENT
        self.seconds = 0.0
        self._trace: OrderTrace | None = None
        self._pass: Pass[object] | None = None
        self._passed = 0  # the items that have left `_pass`, which lags behind `taken` after a seek
        self._recent = _RecentItems()
        self._own_states = [OwnState()]
        self._own_state_forgets = self._has_bookmarks = False
        self._state: SourceState | None = None
        # A one-shot iterator can't be read again, so its own state is all that there is.
        self._trusts_own_state = stream.is_quick or stream.is_one_shot

    def seek(self, epoch: int, state: SourceState) -> None:
        """Go to a place. Nothing is read until an item is needed."""
        if state is self._state and state.taken and epoch == self._epoch:
            return
        edition = state.edition if state.taken else self.new_edition
        wanted_pass = epoch, state.pass_number, edition
        back = self._passed - state.taken
        if self._pass is None or wanted_pass != (self._epoch, self.pass_number, self._edition):
            self._pass = None
        elif back > len(self._recent):
            self._pass = None
            if self._stream.carries and not self._stream.is_listed and back <= _MOST_RECENT:
                # Loops are being left early, and workers have read ahead of them.
                self._recent.room = max(self._recent.room, 2 * back)
        elif state.taken == self.taken:
            return
        elif back > 0:
            self._pass.ahead.extendleft(self._recent.pop() for _ in range(back))
            self._passed = state.taken
        self._epoch, self.pass_number, self._edition = wanted_pass
        self._state = None
        self.taken, self._trace = state.taken, self._of_field(state.trace)
        self._own_states = [state.own._replace(trace=self._of_field(state.own.trace))]

    def drop_outdated_copy(self) -> None:
        """Before a loop. A pass that goes on from the last one would miss the caller's changes."""
        if self._pass and self._pass.copier and self._pass.copier.is_outdated():
            self._pass = None

    def state(self) -> SourceState:
        """Where the reader is."""
        if self._state is None:
            own = self._own_state()
            self._state = SourceState(self.pass_number, self.taken, own, self._trace, self._edition)
        return self._state

    def has_next(self, wanted: int = 1) -> bool:
        """Whether this pass has another item. If it has to read, it reads `wanted` at once."""
        current, stream = self._pass, self._stream
        if current is not None and current.ahead and self._passed == self.taken:
            return True
        began, self._state = time.perf_counter(), None
        try:
            if current is None or self._passed != self.taken:
                current = self._find_place()
            if not current.ahead and not current.has_ended:
                current.read(wanted if stream.seeds or stream.is_listed else 1)
                self._save_own_state(current)
            if current.bookmarks:
                self._keep_bookmarks(current)
            self._tell(*current.facts)
            current.facts.clear()
            if not current.ahead:
                current.raise_if_failed()
            elif stream.field is not None:
                stream.check_field(current.ahead[0][0])
        except BaseException:
            # A generator that has raised would look as if its pass had ended.
            self._pass = None
            raise
        self.seconds += time.perf_counter() - began
        return bool(current.ahead)

    def is_seen_whole(self) -> bool:
        """Whether a pass is complete. It may have to look at an item that is not yet due."""
        return self.pass_number > 0 or not self.has_next()

    def ready(self, wanted: int) -> int:
        """How many items can be taken now. If there are none, it reads up to `wanted`."""
        return len(self._pass.ahead) if self.has_next(wanted) and self._pass else 0

    def take(self, count: int) -> list[object]:
        """Items that are `ready`."""
        if (current := self._pass) is None:
            raise IndexError("No item has been read.")
        pop = functools.partial(self._pop, current) if self._recent.room else current.ahead.popleft
        entries = [pop() for _ in range(count)]
        self._passed = self.taken = self.taken + count
        self._trace, self._state = entries[-1][1], None
        return [item for item, _ in entries]

    def begin_next_pass(self, wanted: int) -> None:
        """Go on from a pass that has ended, and read `wanted` items.

        A callable's part may be empty in some passes, since each deals the files anew.
        """
        is_a_part = self._stream.is_factory and self._part.total > 1
        if is_a_part and self._stream.is_traced and self.taken:
            self._tell(PartSize(self.taken))
        first = self.pass_number + 1
        for number in range(first, first + (_MOST_EMPTY if is_a_part else bool(self.taken))):
            self.seek(self._epoch, SourceState(number))
            if self.has_next(wanted):
                return
        raise self.empty_error()

    def empty_error(self) -> InvalidValueError:
        """The error for a source, or a part of one, without an item."""
        number, total = self._part
        part = f" (part {number} of {total})" if total > 1 else ""
        when = " after starting again" if self.pass_number and total == 1 else ""
        fewer = "use fewer parts, " * (total > 1)
        return InvalidValueError(
            f"StreamMix {self._stream.label}{part} is empty{when}. Make every pass give at least "
            f'one item, {fewer}give it weight 0, or use until="each_once".'
        )

    def _pop(self, current: Pass[object]) -> tuple[object, OrderTrace | None]:
        entry = current.ahead.popleft()
        self._passed += 1
        if self._recent.room:
            self._recent.add(*entry)
        return entry

    def _find_place(self) -> Pass[object]:
        """A pass that stands at `taken`."""
        stream, found = self._stream, self._pass
        if self._takes_over is not None and self.taken and stream.is_quick:
            raise InvalidValueError(
                f'StreamMix {stream.label} has resume="quick" and carries on from epoch to epoch, '
                "so each epoch's new workers would lose the items that its state forgets. "
                f"{_TO_KEEP_WORKERS}, or leave resume out."
            )
        if found is None:
            found = self._by_index() or self._by_own_state() or self._from_the_start()
        if self._passed < self.taken:
            self._check_read_again(self._catch_up(found), found)
        self._takes_over = None
        return found

    def _by_index(self) -> Pass[object] | None:
        if not self._stream.is_listed:
            return None
        size = len(range(self._part.number, len(self._stream.data), self._part.total))
        if not 0 < self.taken <= size:
            return None
        return self._switch_to(self._stream.jump(self._shard(), self.taken), self.taken)

    def _by_own_state(self) -> Pass[object] | None:
        """A pass that has loaded the source's own state, if that can be trusted."""
        stream, own = self._stream, self._own_states[0]
        if not own.taken or (self._own_state_forgets and not stream.is_quick):
            return None
        if stream.is_quick or self._trace is None:
            own = own._replace(trace=None)
        if (resumed := stream.resume(self._shard(), self._edition, own)) is None:
            return None
        self._switch_to(resumed, own.taken)
        self._has_bookmarks = isinstance(resumed.source, Bookmarked)
        if self._trusts_own_state:
            return resumed
        forgets = libraries.forgets_buffer(resumed.source)
        if self._trace is None:
            return self._with_buffer(resumed, own) if forgets else resumed
        if not forgets and self._catch_up(resumed) == self._trace and self._passed == self.taken:
            return resumed
        self._own_state_forgets, self._own_states = True, [OwnState()]
        return None

    def _with_buffer(self, without_buffer: Pass[object], own: OwnState) -> Pass[object]:
        """For a state without a trace: the pass read again, if that leads to the same own state.

        It does not where the release that saved it has already dropped a buffer in this pass.
        """
        again = self._stream.begin(self._shard(), Edition.UNTRACED)
        passed = len(again.ahead)
        again.ahead.clear()
        passed += again.read(own.taken - passed, keep=False)
        source = again.source
        if passed == own.taken and is_stateful(source) and source.state_dict() == own.value:
            return self._switch_to(again, passed)
        self._tell_inexact("has lost its shuffle buffer before in this pass")
        return without_buffer

    def _from_the_start(self) -> Pass[object]:
        return self._switch_to(self._stream.begin(self._shard(), self._edition), 0)

    def _switch_to(self, found: Pass[object], passed: int) -> Pass[object]:
        self._pass, self._passed = found, passed
        self._recent.clear()
        return found

    def _shard(self) -> Shard:
        return self._stream.shard(*self._part, self._epoch, self.pass_number)

    def _catch_up(self, current: Pass[object]) -> OrderTrace | None:
        """Pass over the items up to `taken`, or as many as there are, and give their trace."""
        self._tell_cost(self.taken - self._passed)
        trace = current.trace
        while current.ahead and self._passed < self.taken:
            trace = self._pop(current)[1]
        if self._passed < self.taken:
            self._recent.clear()
            self._passed += current.read(self.taken - self._passed, keep=False)
            trace = current.trace
        if self._passed < self.taken:
            current.raise_if_failed()
        return trace

    def _check_read_again(self, trace: OrderTrace | None, current: Pass[object]) -> None:
        """Refuse to go on unless the items that were passed over are those that were taken."""
        stream = self._stream
        if self._passed < self.taken and not stream.is_quick:
            fix = "" if self._takes_over is None else f" {_TO_KEEP_WORKERS}, and it is read once."
            raise StateError(
                f"StreamMix {stream.label} ended after {self._passed} items, but {self.taken} were "
                f"taken from it before. It must give the same items each time it is read.{fix}"
            )
        self._passed = self.taken
        if trace is not None and self._trace is not None:
            if (likeness := trace.likeness(self._trace)) != "same":
                raise self._other_items_error(is_partly_alike=likeness == "partly")
        elif self._edition is Edition.UNTRACED:
            if current.drew:
                self._tell_inexact("draws from the global generators")
            elif stream.has_generator and (self._epoch or self.pass_number):
                self._tell_inexact("keeps a generator of its own")
        self._trace = trace

    def _other_items_error(self, *, is_partly_alike: bool) -> StateError:
        sentences = [
            f"StreamMix {self._stream.label} was read again to find its place after {self.taken} "
            "items, and gave other items or another order, so some would be lost."
        ]
        if self._takes_over is not None:
            sentences.append(f"{_TO_KEEP_WORKERS}, or each epoch's new workers must read it again.")
        if self._stream.seeds and not can_swap():
            sentences.append("The global generators repeat only in a loop of the main thread.")
        if self._stream.is_factory and not is_partly_alike:
            sentences.append(
                "If its files have changed, put them back; or start a new loader on the new ones, "
                "with another seed and no state."
            )
        sentences.append(TO_NAME_A_FIELD if is_partly_alike else TO_REPEAT)
        sentences.append("To go on and lose those, pass check_order=False to its Source.")
        return StateError(" ".join(sentences))

    def _own_state(self) -> OwnState:
        """The latest that has enough items after it to be checked by. Older ones are let go.

        A bookmark needs only one that is traced, and is never passed over for more than the one
        before it, so that no third file is read again.
        """
        kept, taken = self._own_states, self.taken
        latest = taken - (STRIDE if self._has_bookmarks else self._items_to_check(taken))
        while len(kept) > 1 and (
            kept[1].taken <= latest
            or (self._has_bookmarks and len(kept) > 2 and kept[2].taken < taken)
        ):
            del kept[0]
        return kept[0]

    def _keep_bookmarks(self, current: Pass[object]) -> None:
        """None holds once the source has drawn from generators that its files share."""
        has_moved = current.generators is not None and current.generators.have_moved
        if self._stream.is_factory and not (has_moved or self._own_state_forgets):
            self._has_bookmarks = True
            for bookmark in current.bookmarks:
                if bookmark.taken > self._own_states[-1].taken:
                    self._own_states.append(bookmark)
        current.bookmarks.clear()

    def _items_to_check(self, taken: int) -> int:
        """How many items must follow an own state, to check it by."""
        if self._trusts_own_state:
            return 0
        return min(max(taken // 16, _FEWEST_CHECKED), _MOST_CHECKED)

    def _save_own_state(self, current: Pass[object]) -> None:
        """Take the source's own state, if it is of use and the last one is old enough."""
        if not is_stateful(source := current.source):
            return
        if current.drew and not self._trusts_own_state:
            self._own_states = [OwnState()]  # an own state does not hold the generators
        if current.has_ended or current.error is not None:
            return
        given = self._passed + len(current.ahead)
        if given - self._own_states[-1].taken < self._items_to_check(given):
            return
        if not self._trusts_own_state:
            is_of_use = current.trace.varies if current.trace else self._edition is Edition.UNTRACED
            if not is_of_use or current.drew or self._own_state_forgets:
                return
            if libraries.forgets_buffer(source):
                self._own_state_forgets = True
                return
        self._own_states.append(OwnState(given, copy.deepcopy(source.state_dict()), current.trace))

    def _of_field(self, trace: OrderTrace | None) -> OrderTrace | None:
        """A state that was saved before `check_order` named a field has followed all fields."""
        field = self._stream.field
        return trace if trace is None or field is None else trace.only(field)

    def _tell_cost(self, count: int) -> None:
        """Warn if a new worker has to read much again, or anything that it can't check."""
        if self._takes_over is None or not count:
            return
        is_traced = self._stream.is_traced
        if count > max(self._takes_over // 8, _LITTLE) or not is_traced:
            risk = "" if is_traced else ", and lose items unless its order repeats"
            self._tell(
                f"StreamMix {self._stream.label} carries on from epoch to epoch, so each epoch's "
                f"new workers read it again up to their place{risk}. {_TO_KEEP_WORKERS}."
            )

    def _tell_inexact(self, why: str) -> None:
        self._tell(
            f"StreamMix {self._stream.label} {why}, and the release that saved this state did not "
            "record its order. So the rest of this pass may lose some items and repeat others. "
            "Later passes are exact."
        )

    def _tell(self, *facts: Fact) -> None:
        part = self._part.number if self._stream.is_factory else None
        for fact in facts:
            of = PassId(self._stream.label, self._epoch, self.pass_number, part)
            self._report(Report(of, fact))


class _RecentItems:
    """The items given last, in case a loop is left before they are delivered.

    They are held pickled, since a `collate_fn` may change the items themselves.

    Attributes:
        room: how many to hold. None are, until the reader has had to go back.
    """

    def __init__(self) -> None:
        self.room = self._bytes = 0
        self._entries: collections.deque[tuple[bytes, OrderTrace | None]] = collections.deque()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, item: object, trace: OrderTrace | None) -> None:
        """Hold one more, and let the oldest go."""
        try:
            pickled = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        except Exception:  # so the source is read again instead
            self.clear()
            return
        self._entries.append((pickled, trace))
        self._bytes += len(pickled)
        while len(self._entries) > self.room or self._bytes > _MOST_RECENT_BYTES:
            self._bytes -= len(self._entries.popleft()[0])

    def pop(self) -> tuple[object, OrderTrace | None]:
        """Take the latest back."""
        pickled, trace = self._entries.pop()
        self._bytes -= len(pickled)
        return pickle.loads(pickled), trace

    def clear(self) -> None:
        """Let all go."""
        self._entries.clear()
        self._bytes = 0
