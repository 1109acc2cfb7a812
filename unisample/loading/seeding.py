"""Seeding a worker's generators for each batch."""

from __future__ import annotations

import random
from collections.abc import Callable

import numpy as np

from unisample.order import hashing


def seed_generators(key: int, seed_framework: Callable[[int], None]) -> None:
    """Seed `random`, `numpy.random` and the framework's generator, each with a seed of its own.

    All three may be Mersenne Twisters, which would give the same numbers from the same seed.
    """
    random.seed(hashing.extend(key, 0))
    np.random.seed(divmod(hashing.extend(key, 1), 2**32))
    seed_framework(hashing.extend(key, 2) >> 1)
