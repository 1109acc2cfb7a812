"""Runs of consecutive integers, laid end to end."""

from __future__ import annotations

import numpy as np

from unisample.checks import Ints


def spans(starts: Ints, lengths: Ints) -> Ints:
    """`range(start, start + length)` for each pair, in one array.

    >>> spans(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    if not len(starts):
        return np.empty(0, dtype=np.int64)
    ends = np.cumsum(lengths)
    shifts = starts - ends + lengths
    if shifts.min() == shifts.max():
        return np.arange(shifts[0], shifts[0] + ends[-1], dtype=np.int64)
    if lengths.min() == lengths.max():
        rows: Ints = starts[:, None] + np.arange(lengths[0], dtype=np.int64)
        return rows.ravel()
    result: Ints = np.repeat(shifts, lengths)
    result += np.arange(len(result), dtype=np.int64)
    return result


def starts_of(lengths: Ints) -> Ints:
    """Where each of these lengths starts, when they are laid end to end."""
    starts: Ints = np.cumsum(lengths, dtype=np.int64) - lengths
    return starts
