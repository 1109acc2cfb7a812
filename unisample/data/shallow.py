"""A copy of a dataset that shares its samples, and whose attributes can be set."""

from __future__ import annotations

import copy
from typing import TypeVar

_T = TypeVar("_T")


def shallow_copy(dataset: _T) -> _T:
    """`copy.copy`, also for a class whose `__setstate__` adopts the original's own `__dict__`."""
    clone = copy.copy(dataset)
    if clone is not dataset and hasattr(clone, "__dict__") and vars(clone) is vars(dataset):
        object.__setattr__(clone, "__dict__", dict(vars(dataset)))
    return clone
