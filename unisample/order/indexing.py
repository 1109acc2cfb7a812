"""Arrays of indices, built quickly: ranges laid end to end, and the order that sorts."""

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


def stable_order(keys: Ints) -> Ints:
    """`np.argsort(keys, kind="stable")` for keys of at least 0, as fast as an unstable sort.

    >>> stable_order(np.array([1, 0, 1, 0])).tolist()
    [1, 3, 0, 2]
    """
    bits = len(keys).bit_length()
    if not len(keys) or int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable").astype(np.int64)
    # With its index in the low bits no two keys are equal, so every way to sort agrees.
    packed: Ints = keys << bits
    packed |= np.arange(len(keys), dtype=np.int64)
    packed.sort()
    packed &= (1 << bits) - 1
    return packed
