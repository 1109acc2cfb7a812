"""Cutting a stream of unknown length, which every rank reads, into one rank's batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from unisample.sampling.steps import deal
from unisample.world import World

_T = TypeVar("_T")


def rank_batches(
    items: Iterable[_T], batch_size: int, drop_last: bool, world: World
) -> Iterator[list[_T]]:
    """What a sampler of `Batches` would give this rank. `batch_size` is per rank.

    >>> [list(rank_batches("abcdefg", 2, False, World(rank, 2))) for rank in (0, 1)]
    [[['a', 'b'], ['e', 'f']], [['c', 'd'], ['g', 'a']]]
    """
    stream, start = iter(items), world.rank * batch_size
    step = list(islice(stream, batch_size * world.size))
    spares = step[: world.size - 1]
    while len(step) == batch_size * world.size:
        yield step[start : start + batch_size]
        step.clear()  # so that two steps of samples are never held at once
        step.extend(islice(stream, batch_size * world.size))
    if step and not drop_last:
        own, spare = deal(len(step), world, "pad")
        yield step[own.start : own.stop] + ([] if spare is None else [spares[spare % len(spares)]])
