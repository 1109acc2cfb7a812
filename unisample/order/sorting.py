"""A stable sort of integers, at the speed of NumPy's unstable one."""

from __future__ import annotations

import numpy as np

from unisample.checks import Ints


def stable_order(keys: Ints) -> Ints:
    """`np.argsort(keys, kind="stable")` for keys of at least 0.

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
