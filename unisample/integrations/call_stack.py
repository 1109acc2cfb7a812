"""Recognising a trainer that wraps a sampler or a loader, and has no hook to say so."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from types import FrameType


def callers(modules: Collection[str], function: str | None = None) -> Iterator[FrameType]:
    """The frames of these modules on the call stack, innermost first; or those of one function."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in modules and function in (None, frame.f_code.co_name):
            yield frame
        frame = frame.f_back
