"""Trial readings of a source, beside those that give batches."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from types import FrameType

from unisample.data.reachable import is_library
from unisample.streams.findings import TO_REPEAT, TO_SHARD, Finding, Milestone, Pass
from unisample.streams.stream import Stream
from unisample.streams.trace import HEAD, OrderTrace

_OWN_TO_A_PROCESS = {os.getpid: "the process id", time.time: "the clock"}
_RANK_VARIABLES = ("RANK", "PROCID", "TRAINER_ID")


def probe(stream: Stream, epoch: int, pass_number: int) -> Iterator[Finding]:
    """Milestones to compare the real reading with, and a warning if it asks who reads it."""
    asked: dict[str, None] = {}

    def watch(frame: FrameType, event: str, argument: object) -> None:
        caller, what = frame, None
        if event == "c_call":
            what = next((name for f, name in _OWN_TO_A_PROCESS.items() if f is argument), None)
        elif event == "call" and frame.f_back is not None and _gives_the_rank(frame):
            caller, what = frame.f_back, "the rank"
        if what and not is_library(caller.f_code.co_filename):
            asked[what] = None

    is_watched = sys.getprofile() is None  # another profiler can't always be put back
    if is_watched:
        sys.setprofile(watch)
    try:
        reading = stream.sample(stream.shard(0, 1, epoch, pass_number))
    finally:
        if is_watched:
            sys.setprofile(None)
    of = Pass(stream.label, epoch, pass_number, None)
    yield from ((of, fact) for fact in reading.facts)
    if asked:
        warning = (
            f"StreamMix {stream.label} looks at {' and '.join(asked)}. If its items or their order "
            f"depend on that, the ranks lose some. {TO_REPEAT} {TO_SHARD} If they don't, pass "
            "check_order=False to its Source."
        )
        yield of, warning


def trace_of_list(stream: Stream) -> Finding:
    """What ranks compare of a list: its length, and items from all over it."""
    trace, items = OrderTrace(), stream.data[:: 1 + len(stream.data) // HEAD]
    for position, item in enumerate(items):
        trace = trace.after(item, position)
    return Pass(stream.label, 0, 0, None), Milestone(len(stream.data), trace, is_end=True)


def _gives_the_rank(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    if name in ("__getitem__", "get", "getenv"):
        key = frame.f_locals.get("key")
        is_variable = name == "getenv" or frame.f_locals.get("self") is os.environ
        return is_variable and isinstance(key, str) and key.endswith(_RANK_VARIABLES)
    return name == "get_rank"
