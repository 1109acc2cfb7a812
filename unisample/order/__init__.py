"""Integer arithmetic: hashing, permutations, apportionment, packing.

Every batch follows from these functions, so what they return never changes. A plan of your own
gets its randomness from the three that stand here, which check their arguments.
"""

from __future__ import annotations

from collections.abc import Iterable

from unisample import checks, per_sample
from unisample.checks import Floats, Ints
from unisample.order import hashing, permutation

__all__ = ["permute", "shuffled", "uniform"]


def permute(positions: Iterable[int], size: int, key: int) -> Ints:
    """What stands at `positions` in the permutation of `range(size)` that a `Plan.key` picks.

    >>> permute([3, 4], 10, key=7).tolist() == shuffled(10, key=7)[3:5].tolist()
    True
    """
    size = checks.integer("size", size)
    return permutation.permute(
        per_sample.integers("positions", positions, size - 1), size, _hashed(key)
    )


def shuffled(size: int, key: int) -> Ints:
    """The whole permutation of `range(size)` that a `Plan.key` picks."""
    return permutation.shuffled(checks.integer("size", size), _hashed(key))


def uniform(counters: Iterable[int], key: int) -> Floats:
    """A number strictly between 0 and 1 for each counter, picked by a `Plan.key`."""
    return hashing.uniform(_hashed(key), per_sample.integers("counters", counters))


def _hashed(key: int) -> int:
    # A small number is no good as a key until it is hashed.
    return hashing.key(checks.seed(key, "key"))
