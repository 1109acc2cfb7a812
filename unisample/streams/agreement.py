"""Whether all workers and ranks read a source in the same order.

Each of them keeps its own share of an iterable, so items are lost unless they do. Workers send what
they find along with their batches. Ranks leave it for each other, and never wait.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from unisample.errors import InvalidValueError, warn
from unisample.streams.trace import Trace
from unisample.world import World
from unisample.world.store import first_offer

TO_REPEAT = (
    "Make it shuffle by the global generators, by set_epoch, by a fixed seed or by a Shard's seed."
)
TO_SHARD = (
    "If it shards itself, or its order can't repeat, pass a callable that returns only the part "
    "that its Shard names; or where all sources are this rank's own, pass world_size=1."
)
# Parts of a source that differ in size by more than this get a warning.
_UNEVEN = 1.5
_MOST_KEYS = 2**14
# After these, only passes whose number is a power of two are compared.
_FIRST_PASSES = 8


class Milestone(NamedTuple):
    """The trace of a pass's first `position` items. `part` is None where all read the same."""

    label: str
    epoch: int
    pass_number: int
    part: int | None
    position: int
    trace: Trace
    is_end: bool = False


class PartSize(NamedTuple):
    """The items in a pass over one part of a callable source, which now starts again."""

    label: str
    epoch: int
    pass_number: int
    part: int
    size: int


# Text is a warning, which would not be seen if a worker gave it.
Finding = Milestone | PartSize | str


def partly_alike(label: str, when: str) -> str:
    """The warning for readings that agree in only some fields."""
    return (
        f"Some fields of the items of StreamMix {label} differ {when}, and others don't. If its "
        f"order differs, items are lost. {TO_REPEAT} If only those fields are random, pass "
        "check_order=False to its Source."
    )


class Agreement:
    """Compares each finding with the first of its kind, of this rank or any other.

    Args:
        name: the same on all ranks for one mix, and different for any other.
        workers: how many of this rank's read the sources.
    """

    def __init__(self, name: str, workers: int) -> None:
        self._name, self._workers = name, workers
        self._firsts: dict[str, str] = {}
        self._warned: set[object] = set()

    def hear(self, findings: Iterable[Finding], world: World) -> None:
        """Raise or warn of what the findings show."""
        for finding in findings:
            if isinstance(finding, str):
                self._warn(finding, finding)
            elif self._workers * world.size > 1 and _is_compared(finding.pass_number):
                if isinstance(finding, PartSize):
                    self._compare_size(finding, world)
                elif finding.part is None:
                    self._compare_order(finding, world)
                elif finding.position == 8:
                    self._compare_heads(finding, world)

    def _first(self, key: tuple[object, ...], world: World, *value: object) -> list[str]:
        """What was first told under this key, which may be `value` itself."""
        name = f"unisample/{self._name}/{key}"
        if name not in self._firsts:
            self._firsts[name] = first_offer(world, name, " ".join(map(str, value)))
            if len(self._firsts) > _MOST_KEYS:
                del self._firsts[next(iter(self._firsts))]
        return self._firsts[name].split(" ")

    def _compare_order(self, found: Milestone, world: World) -> None:
        key = (*found[:3], "end" if found.is_end else found.position)
        rank, position, trace = self._first(
            key, world, world.rank, found.position, found.trace.text()
        )
        likeness = found.trace.likeness(Trace.from_text(trace))
        where = "from one reading to the next, or between workers"
        if int(rank) != world.rank:
            where = f"on ranks {rank} and {world.rank}"
        if likeness == "different" or int(position) != found.position:
            raise InvalidValueError(
                f"StreamMix {found.label} gives other items or another order {where}. Each keeps "
                f"its share of what it reads, so items would be lost. {TO_REPEAT} {TO_SHARD} If "
                "only the items' content is random, pass check_order=False to its Source."
            )
        if likeness == "partly":
            self._warn((found.label, "order"), partly_alike(found.label, where))

    def _compare_heads(self, found: Milestone, world: World) -> None:
        key = (*found[:3], world.size, self._workers, found.trace.text())
        if (
            found.trace.varies
            and (part := int(self._first(key, world, found.part)[0])) != found.part
        ):
            self._warn(
                (found.label, "heads"),
                f"Parts {part} and {found.part} of StreamMix {found.label} begin with the same "
                "items, so those come twice. Make the callable return only part shard.number of "
                "shard.total, as shard.split does; or pass check_order=False to its Source.",
            )

    def _compare_size(self, found: PartSize, world: World) -> None:
        key = (*found[:3], world.size, self._workers, "size")
        part, size = map(int, self._first(key, world, found.part, found.size))
        if max(size, found.size) > _UNEVEN * min(size, found.size) + 1:
            self._warn(
                (found.label, "sizes"),
                f"Parts {part} and {found.part} of StreamMix {found.label} have {size} and "
                f"{found.size} items, so the smaller one's come more often. Cut it with "
                "shard.split, over files of one size; or pass it as an iterable, which is cut by "
                "items; or pass check_order=False to its Source.",
            )

    def _warn(self, kind: object, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)


def _is_compared(pass_number: int) -> bool:
    return pass_number < _FIRST_PASSES or pass_number.bit_count() == 1
