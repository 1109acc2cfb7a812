"""Samples that are excluded, and what a loader hears of those that are missing from a row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from unisample import per_sample
from unisample.checks import Ints
from unisample.errors import InvalidValueError


class Excluded:
    """The indices in an `exclude` argument, of which there is at least one."""

    def __init__(self, indices: Ints) -> None:
        self._sorted = indices

    @staticmethod
    def of(exclude: Iterable[int] | None, size: int) -> Excluded | None:
        """Checks the argument, for a dataset of that size."""
        if exclude is None:
            return None
        listed = list(exclude) if isinstance(exclude, (set, frozenset)) else exclude
        indices = np.unique(per_sample.integers("exclude", listed, size - 1))
        if 0 < size == len(indices):
            raise InvalidValueError(f"exclude names all {size} samples. Leave some to train on.")
        return Excluded(indices) if len(indices) else None

    def among(self, indices: Sequence[int]) -> set[int]:
        """Those of `indices` that are excluded."""
        asked = np.array(indices, np.int64)
        found = self._sorted.take(self._sorted.searchsorted(asked), mode="clip")
        return set(asked[found == asked].tolist())

    def first_other(self) -> int:
        """The lowest index that is not excluded."""
        return int(np.count_nonzero(self._sorted == np.arange(len(self._sorted))))

    def __contains__(self, index: int) -> bool:
        at = self._sorted.searchsorted(index)
        return bool(at < len(self._sorted) and self._sorted[at] == index)


class SampleInRow(NamedTuple):
    """A sample of a `Packed`, by that one's digest and its index in that one's dataset."""

    packing: str | None
    number: int


Failures = list[tuple[SampleInRow, Exception]]


class RowFaults(NamedTuple):
    """A loader that replaces empty rows is reading. Unless `failed` is None, samples may fail."""

    failed: Failures | None


class EmptyRowError(Exception):
    """Tells that loader of a row with nothing left to learn from, whose loss would be NaN."""


# Not an argument, since the rows may lie behind any dataset of the caller's.
row_faults: ContextVar[RowFaults | None] = ContextVar("row_faults", default=None)
