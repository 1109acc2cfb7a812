"""What a worker finds out as it reads a source, and sends along with its batches."""

from __future__ import annotations

from typing import NamedTuple

from unisample.streams.trace import OrderTrace

TO_REPEAT = (
    "Make its order follow only the global generators, set_epoch, a Shard's seed, or a generator "
    "that it keeps, and not a count of its own; and shuffle a copy of any list."
)
TO_SHARD = (
    "If it shards itself, or its order can't repeat, pass a callable that returns only the part "
    "that its Shard names; or where all sources are this rank's own, pass world_size=1."
)


class Pass(NamedTuple):
    """Which pass over which source, and which part of it. None is the whole, which all read."""

    label: str
    epoch: int
    number: int
    part: int | None


class Milestone(NamedTuple):
    """The trace of the first `position` items of a pass, or of a `file` that parts of it share."""

    position: int
    trace: OrderTrace
    is_end: bool = False
    file: int | None = None


class PartSize(NamedTuple):
    """The items in a pass over one part of a callable source, which now starts again."""

    size: int


class ShuffleSeed(NamedTuple):
    """What the shuffle of a callable's Hugging Face stream follows."""

    digest: int
    must_agree: bool


# Text is a warning, which would not be seen if a worker gave it.
Fact = Milestone | PartSize | ShuffleSeed | str
Finding = tuple[Pass, Fact]


def partly_alike(label: str, when: str) -> str:
    """The warning for readings that agree in only some fields."""
    return (
        f"Some fields of the items of StreamMix {label} differ {when}, and others don't. If only "
        "those fields are random, pass check_order=False to its Source. If its order differs, "
        f"items are lost. {TO_REPEAT}"
    )
