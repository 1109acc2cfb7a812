"""A rank among others."""

from __future__ import annotations

from typing import NamedTuple


class World(NamedTuple):
    """This process's rank, and the number of ranks."""

    rank: int
    size: int


ALONE = World(0, 1)
