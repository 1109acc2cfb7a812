"""What the adapter has to know of each trainer. None of them is imported."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType


def callers(*modules: str) -> Iterator[FrameType]:
    """Frames of these modules on the call stack: no trainer tells a sampler that it wraps it."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back
