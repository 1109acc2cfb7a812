"""Whether all workers and ranks read a source in the same order.

Each of them keeps its own share of an iterable, so items are lost unless they do. Workers send
their reports along with their batches. Ranks leave them for each other, and never wait.

Ranks run the same loops in the same order, so a loop is compared with the loop of the same number
on the other ranks. Peeks are not counted, since one rank may peek alone.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable

from unisample.data.global_generators import can_swap
from unisample.errors import InvalidValueError, warn
from unisample.order import hashing
from unisample.streams.setup import Setup
from unisample.streams.trace import (
    HEAD,
    TO_NAME_A_FIELD,
    TO_REPEAT,
    Milestone,
    OrderTrace,
    PartSize,
    PassId,
    Report,
    SharedFiles,
    ShuffleSeed,
)
from unisample.world import ALONE, World
from unisample.world.store import first_offer

# Parts of a source that differ in size by more than this get a warning.
_UNEVEN = 1.5
# After these, only passes whose number is a power of two are compared.
_FIRST_PASSES = 8
_UNCHECKED = "pass check_order=False to its Source."
_TO_SHARD = (
    "If it shards itself, or its order can't repeat, pass a callable that returns only the part "
    "that its Shard names; or where all sources are this rank's own, pass world_size=1."
)

# This process's loops so far. Mixes of another shape are counted apart, so that a loop which only
# one rank runs, as for evaluation, does not put the count for training out of step.
_loops: collections.Counter[tuple[World, int]] = collections.Counter()


class Warnings:
    """What one sampler has warned of, over all its loops."""

    def __init__(self) -> None:
        self._given: set[object] = set()
        self._seeds: dict[tuple[str, int | None], tuple[PassId, int]] = {}

    def once(self, kind: object, message: str) -> None:
        """Warn unless this kind of thing has been warned of."""
        if kind not in self._given:
            self._given.add(kind)
            warn(message)

    def note_seed(self, of: PassId, seed: int) -> None:
        """Warn if a pass is shuffled as the one before was."""
        earlier, its_seed = self._seeds.get((of.label, of.part), (of, seed))
        self._seeds[of.label, of.part] = of, seed
        if earlier != of and its_seed == seed:
            self.once(
                (of.label, "one order"),
                f"StreamMix {of.label} returns a stream that is shuffled in the same way on every "
                f"pass. Shuffle it with seed=shard.seed; or if that is meant, {_UNCHECKED}",
            )


class Comparison:
    """Compares each report of one loop with the first of its kind, of this rank or any other."""

    def __init__(self, setup: Setup, world: World, readers: int, warnings: Warnings) -> None:
        self._setup, self._world, self._warnings = setup, world, warnings
        self._has_other_readers = readers > 1
        self._firsts: dict[str, str] = {}
        # The loop's name on all ranks, which it gets once it is no peek, and the reports till then.
        self._name: str | None = None
        self._held: list[Report] = []

    def add(self, reports: Iterable[Report]) -> None:
        """Raise or warn of what the reports show."""
        for report in reports:
            if self._name is None:
                self._held.append(report)
            if isinstance(report.fact, str):
                self._warnings.once(report.fact, report.fact)
            elif isinstance(report.fact, ShuffleSeed):
                self._warnings.note_seed(report.of, report.fact.digest)
            elif isinstance(report.fact, SharedFiles) and self._setup.parts:
                self._warn_of_shared_files(report.of, report.fact)
            self._compare(report)

    def join_other_ranks(self) -> None:
        """The loop is no peek. Compare with the other ranks from now on, and what came so far."""
        if self._name is not None:
            return
        setup = self._setup
        labels = [stream.label for stream in setup.streams]
        shape = hashing.key(repr([labels, setup.spec.until, setup.batch_size]))
        _loops[self._world, shape] += 1
        self._name = f"unisample/{shape:x}/{_loops[self._world, shape]}"
        for stream in setup.streams:
            stream.has_been_looped = True
        held, self._held = self._held, []
        for report in held:
            self._compare(report)

    def _warn_of_shared_files(self, of: PassId, shared: SharedFiles) -> None:
        reads = 1 + shared.left_over * (shared.readers - 1) / shared.files
        self._warnings.once(
            (of.label, "files"),
            f"parts={self._setup.parts} does not divide the {shared.files} files of StreamMix "
            f"{of.label}, so several parts read the same files, and an item is read {reads:.3g} "
            "times on average. The batches are right. To read each once, pass parts that do.",
        )

    def _compare(self, report: Report) -> None:
        of, fact = report
        is_compared = of.number < _FIRST_PASSES or of.number.bit_count() == 1
        if not (self._has_other_readers and is_compared):
            return
        if isinstance(fact, PartSize):
            self._compare_size(of, fact.size)
        elif isinstance(fact, ShuffleSeed) and fact.must_agree:
            self._compare_seed(of, fact.digest)
        elif isinstance(fact, Milestone) and (of.part is None or fact.file is not None):
            self._compare_order(of, fact)
        elif isinstance(fact, Milestone) and fact.trace.varies and _is_head(fact):
            self._compare_heads(of, fact.trace)

    def _first(self, of: PassId, what: object, *value: object) -> list[str]:
        """What was first reported of this pass, which may be `value` itself."""
        key = f"{self._name}/{(of.label, of.epoch, of.number, what)}"
        if key not in self._firsts:
            world = ALONE if self._name is None else self._world
            self._firsts[key] = first_offer(world, key, " ".join(map(str, value)))
        return self._firsts[key].split(" ")

    def _compare_order(self, of: PassId, own: Milestone) -> None:
        what, own_rank = (own.file, own.is_end or own.position), self._world.rank
        rank, position, trace = self._first(of, what, own_rank, own.position, own.trace.text())
        likeness = own.trace.likeness(OrderTrace.from_text(trace))
        if likeness == "same" and int(position) == own.position:
            return
        fix = f"{TO_REPEAT} {_TO_SHARD}"
        if own.file is not None:
            where = f"for file {own.file} of shard.split, in the parts that share it"
            fix = "Shuffle what shard.split returns, or give read a seed without shard.number."
        elif int(rank) == own_rank:
            where = "from one reading to the next, or between workers"
        else:
            where = f"on ranks {rank} and {own_rank}"
        if not can_swap():
            fix += " Without workers, the global generators repeat only in the main thread."
        if likeness == "partly":
            fix += f" {TO_NAME_A_FIELD}"
        raise InvalidValueError(
            f"StreamMix {of.label} gives other items or another order {where}. Each keeps its "
            f"share of what it reads, so items would be lost. {fix} If only the items' content "
            f"is random, {_UNCHECKED}"
        )

    def _compare_seed(self, of: PassId, seed: int) -> None:
        if int(self._first(of, "seed", seed)[0]) != seed:
            raise InvalidValueError(
                f"The parts of StreamMix {of.label} are shuffled by different seeds. Hugging Face "
                "shuffles before a part takes its share, so items would be lost. Give every "
                "shuffle one seed on all ranks; in a callable, seed=shard.seed."
            )

    def _compare_heads(self, of: PassId, trace: OrderTrace) -> None:
        if (part := int(self._first(of, trace.text(), of.part)[0])) != of.part:
            raise InvalidValueError(
                f"Parts {part} and {of.part} of StreamMix {of.label} begin with the same items, so "
                "those would come twice. Make the callable return only part shard.number of "
                f"shard.total, as shard.split does; or {_UNCHECKED}"
            )

    def _compare_size(self, of: PassId, own: int) -> None:
        part, size = map(int, self._first(of, "size", of.part, own))
        if max(size, own) > _UNEVEN * min(size, own) + 1:
            self._warnings.once(
                (of.label, "sizes"),
                f"Parts {part} and {of.part} of StreamMix {of.label} have {size} and {own} items, "
                "so the smaller one's come more often. Give each part many files, by fewer parts "
                "or smaller files, with shard.split; or pass it as an iterable, which is cut by "
                f"items; or if that is meant, {_UNCHECKED}",
            )


def _is_head(milestone: Milestone) -> bool:
    """Whether it covers enough of a part's start that a header does not make parts look alike."""
    return milestone.position == HEAD or (milestone.is_end and 4 <= milestone.position < HEAD)
