"""A trial reading of a source, for ranks that may not be able to compare their readings."""

from __future__ import annotations

import os
import sys
import sysconfig
import time
from collections.abc import Iterator
from types import FrameType

from unisample.streams.agreement import TO_REPEAT, TO_SHARD, Finding, Milestone
from unisample.streams.stream import Stream

_OWN_TO_A_PROCESS = {os.getpid: "the process id", time.time: "the clock"}
_RANK_VARIABLES = ("RANK", "PROCID", "TRAINER_ID")


def probe(stream: Stream, epoch: int, pass_number: int) -> Iterator[Finding]:
    """Milestones to compare the real reading with, and a warning if it asks who reads it."""
    libraries = (*(sysconfig.get_path(n) for n in ("stdlib", "purelib", "platlib")), "<frozen")
    asked: dict[str, None] = {}

    def watch(frame: FrameType, event: str, argument: object) -> None:
        caller, what = frame, None
        if event == "c_call":
            what = next((name for f, name in _OWN_TO_A_PROCESS.items() if f is argument), None)
        elif event == "call" and frame.f_back is not None and _gives_the_rank(frame):
            caller, what = frame.f_back, "the rank"
        if what and not caller.f_code.co_filename.startswith(libraries):
            asked[what] = None

    is_watched = sys.getprofile() is None  # another profiler can't always be put back
    if is_watched:
        sys.setprofile(watch)
    try:
        reading = stream.sample(stream.shard(0, 1, epoch, pass_number))
    finally:
        if is_watched:
            sys.setprofile(None)
    key = (stream.label, epoch, pass_number, None)
    yield from (Milestone(*key, position, trace) for position, trace in reading.milestones)
    if reading.has_ended and reading.trace is not None:
        yield Milestone(*key, reading.position, reading.trace, is_end=True)
    if asked:
        yield (
            f"StreamMix {stream.label} looks at {' and '.join(asked)}. If its items or their order "
            f"depend on that, the ranks lose some. {TO_REPEAT} {TO_SHARD} If they don't, pass "
            "check_order=False to its Source."
        )


def _gives_the_rank(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    if name in ("__getitem__", "get", "getenv"):
        key = frame.f_locals.get("key")
        is_variable = name == "getenv" or frame.f_locals.get("self") is os.environ
        return is_variable and isinstance(key, str) and key.endswith(_RANK_VARIABLES)
    return name == "get_rank"
