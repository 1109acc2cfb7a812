"""Trainers don't tell a sampler that they have wrapped it, so the call stack is the evidence."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType


def callers(*modules: str) -> Iterator[FrameType]:
    """The frames of these modules' functions that led here. It is read once an epoch."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back
