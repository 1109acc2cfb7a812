"""Whether all workers and ranks read a source in the same order.

Each of them keeps its own share of an iterable, so items are lost unless they do. Workers send what
they find along with their batches. Ranks leave it for each other, and never wait.
"""

from __future__ import annotations

from collections.abc import Iterable

from unisample.errors import InvalidValueError, warn
from unisample.streams.findings import (
    TO_REPEAT,
    TO_SHARD,
    Finding,
    Milestone,
    PartSize,
    Pass,
    ShuffleSeed,
    partly_alike,
)
from unisample.streams.trace import HEAD, OrderTrace
from unisample.world import ALONE, World
from unisample.world.store import first_offer

# Parts of a source that differ in size by more than this get a warning.
_UNEVEN = 1.5
# After these, only passes whose number is a power of two are compared.
_FIRST_PASSES = 8
_UNCHECKED = "pass check_order=False to its Source."


class Meeting:
    """Where the ranks' loops over one mix meet.

    Attributes:
        name: the same on all ranks for one mix, and different for any other.
        loops: those so far that were more than a peek. The data may change between them.
    """

    def __init__(self, name: str) -> None:
        self.name, self.loops = name, 0


class Agreement:
    """Compares each finding of a loop with the first of its kind, of this rank or any other."""

    def __init__(self, meeting: Meeting, workers: int) -> None:
        self._meeting, self._workers = meeting, workers
        self._warned: set[object] = set()
        self._seeds: dict[tuple[str, int | None], tuple[Pass, int]] = {}

    def loop(self, world: World) -> LoopAgreement:
        """The comparisons of a new loop."""
        return LoopAgreement(self, self._meeting, world, self._workers)

    def warn(self, kind: object, message: str) -> None:
        """Warn once of each kind of thing."""
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)

    def note_seed(self, of: Pass, seed: int) -> None:
        """Warn if a pass is shuffled as the one before was."""
        earlier, its_seed = self._seeds.get((of.label, of.part), (of, seed))
        self._seeds[of.label, of.part] = of, seed
        if earlier != of and its_seed == seed:
            self.warn(
                (of.label, "one order"),
                f"StreamMix {of.label} returns a stream that is shuffled in the same way on every "
                f"pass. Shuffle it with seed=shard.seed; or if that is meant, {_UNCHECKED}",
            )


class LoopAgreement:
    """One loop's comparisons. Other ranks come in once it is no peek, which they may not share."""

    def __init__(self, owner: Agreement, meeting: Meeting, world: World, workers: int) -> None:
        self._owner, self._meeting, self._world, self._workers = owner, meeting, world, workers
        self._firsts: dict[str, str] = {}
        self._held: list[Finding] | None = []
        self._name = ""

    def hear(self, findings: Iterable[Finding]) -> None:
        """Raise or warn of what the findings show."""
        for of, fact in findings:
            if self._held is not None:
                self._held.append((of, fact))
            if isinstance(fact, str):
                self._owner.warn(fact, fact)
            elif isinstance(fact, ShuffleSeed):
                self._owner.note_seed(of, fact.digest)
            self._compare(of, fact)

    def meet(self) -> None:
        """Compare with the other ranks from now on, and what has been found so far."""
        if self._held is not None:
            held, self._held = self._held, None
            self._meeting.loops += 1
            self._name = f"unisample/{self._meeting.name}/{self._meeting.loops}"
            for of, fact in held:
                self._compare(of, fact)

    def _compare(self, of: Pass, fact: object) -> None:
        is_compared = of.number < _FIRST_PASSES or of.number.bit_count() == 1
        if self._workers * self._world.size == 1 or not is_compared:
            return
        if isinstance(fact, PartSize):
            self._compare_size(of, fact.size)
        elif isinstance(fact, ShuffleSeed) and fact.must_agree:
            self._compare_seed(of, fact.digest)
        elif isinstance(fact, Milestone) and (of.part is None or fact.file is not None):
            self._compare_order(of, fact)
        elif isinstance(fact, Milestone) and fact.trace.varies and _is_head(fact):
            self._compare_heads(of, fact.trace)

    def _first(self, of: Pass, what: object, *value: object) -> list[str]:
        """What was first told of this pass, which may be `value` itself."""
        key = f"{self._name}/{(*of[:3], what)}"
        if key not in self._firsts:
            world = self._world if self._held is None else ALONE
            self._firsts[key] = first_offer(world, key, " ".join(map(str, value)))
        return self._firsts[key].split(" ")

    def _compare_order(self, of: Pass, found: Milestone) -> None:
        what, own = (found.file, found.is_end or found.position), self._world.rank
        rank, position, trace = self._first(of, what, own, found.position, found.trace.text())
        likeness = found.trace.likeness(OrderTrace.from_text(trace))
        where = f"on ranks {rank} and {own}"
        if int(rank) == own:
            where = "from one reading to the next, or between workers"
        fix = f"{TO_REPEAT} {TO_SHARD}"
        if found.file is not None:
            where = f"for file {found.file} of shard.split, in the parts that share it"
            fix = "Shuffle what shard.split returns, or give read a seed without shard.number."
        if likeness == "different" or int(position) != found.position:
            raise InvalidValueError(
                f"StreamMix {of.label} gives other items or another order {where}. Each keeps its "
                f"share of what it reads, so items would be lost. {fix} If only the items' content "
                f"is random, {_UNCHECKED}"
            )
        if likeness == "partly":
            self._owner.warn((of.label, "order"), partly_alike(of.label, where))

    def _compare_seed(self, of: Pass, seed: int) -> None:
        if int(self._first(of, "seed", seed)[0]) != seed:
            raise InvalidValueError(
                f"The parts of StreamMix {of.label} are shuffled by different seeds. Hugging Face "
                "shuffles before split_dataset_by_node takes its share, so items would be lost. "
                "Pass seed=shard.seed to every shuffle."
            )

    def _compare_heads(self, of: Pass, trace: OrderTrace) -> None:
        if (part := int(self._first(of, trace.text(), of.part)[0])) != of.part:
            self._owner.warn(
                (of.label, "heads"),
                f"Parts {part} and {of.part} of StreamMix {of.label} begin with the same items, so "
                "those come twice. Make the callable return only part shard.number of "
                f"shard.total, as shard.split does; or {_UNCHECKED}",
            )

    def _compare_size(self, of: Pass, own: int) -> None:
        part, size = map(int, self._first(of, "size", of.part, own))
        if max(size, own) > _UNEVEN * min(size, own) + 1:
            self._owner.warn(
                (of.label, "sizes"),
                f"Parts {part} and {of.part} of StreamMix {of.label} have {size} and {own} items, "
                "so the smaller one's come more often. Cut it with shard.split, over files of one "
                f"size; or pass it as an iterable, which is cut by items; or {_UNCHECKED}",
            )


def _is_head(found: Milestone) -> bool:
    """Whether it covers enough of a part's start that a header does not make parts look alike."""
    return found.position == HEAD or (found.is_end and 4 <= found.position < HEAD)
