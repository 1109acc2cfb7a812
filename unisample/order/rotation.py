"""Where the dealing of a step's batches to the ranks starts, under `rotate=True`."""

from __future__ import annotations

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.order.permutation import permute


def seats(steps: Ints, rank: int | Ints, ranks: int, seed: int, epoch: int) -> Ints:
    """Which of each step's batches a rank takes.

    In each round of `ranks` steps it takes every place once. The order differs from round to round,
    since a fixed one could keep pace with a mix's shares, and leave a rank on its sources.

    >>> sorted(seats(np.arange(4), 0, 4, 7, 0).tolist())
    [0, 1, 2, 3]
    """
    rounds, within = np.divmod(steps, ranks)
    keys = hashing.extend_all(hashing.key(seed, "rotate", epoch), rounds)
    taken: Ints = (permute(within, ranks, keys) + rank) % ranks
    return taken
