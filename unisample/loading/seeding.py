"""Seeding a worker's generators."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable

import numpy as np

from unisample.order import hashing

_draws: dict[int, itertools.count[int]] = {}


def seed_generators(seed_frameworks: Callable[[int], None], key: int) -> None:
    """Seed `random`, `numpy.random` and the frameworks' generators, each with a seed of its own.

    The first two and torch's are Mersenne Twisters, which give the same numbers from one seed.
    """
    random.seed(hashing.extend(key, 0))
    np.random.seed(divmod(hashing.extend(key, 1), 2**32))
    seed_frameworks(hashing.extend(key, 2) >> 1)


def seed_numpy_as_frameworks_do(base: int, worker: int) -> None:
    """The first seed that torch's and Paddle's own workers give `numpy.random`."""
    entropy = [worker, base % 2**32, base >> 32, 0]
    np.random.seed(np.random.SeedSequence(entropy).generate_state(4))


def unseeded_draw(seed: int) -> int:
    """The next of the seeds that follow a framework's `seed`, which leaves its generator alone."""
    if seed not in _draws:
        _draws.clear()
        _draws[seed] = itertools.count()
    # One count for all loaders, or two over the same dataset would shuffle in step.
    return hashing.key("unseeded", seed % 2**32, next(_draws[seed]))
