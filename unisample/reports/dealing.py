"""Which rank gets which batch at the start of a run, and the sources that some never see."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.order.rotation import seats
from unisample.plans.mix import Mix
from unisample.reports.run import Run

# The most cells that are looked at, of a table with a row for each source and a column a batch.
_MOST_CELLS = 2**21
# With this many batches for each rank, chance would leave none out.
_PLENTY = 16


class Dealt(NamedTuple):
    """Some batches of an epoch: each one's number, step and rank."""

    epoch: int
    numbers: Ints
    steps: Ints
    ranks: Ints


def first_steps(run: Run, epochs: int, most: int) -> Iterator[Dealt]:
    """The run's full steps, as far as they have at most `most` batches."""
    for epoch in range(min(epochs, 64)):
        dealt = full_steps(run, epoch, most)
        if len(dealt.numbers):
            yield dealt
        most -= len(dealt.numbers)


def full_steps(run: Run, epoch: int, most: int) -> Dealt:
    """The same of one epoch."""
    size, steps = run.world_size, run.steps(epoch)
    count = min(most // size, steps.overall - (steps.last_step() != (0, 0)))
    at, ranks = np.divmod(np.arange(count * size, dtype=np.int64), size)
    taken = seats(at, ranks, size, run.plan.seed, epoch) if run.rotate and count else ranks
    return Dealt(epoch, at * size + taken, at, ranks)


def ranks_without(run: Run, epochs: int) -> list[int]:
    """For each source, the ranks that get none of it though there is plenty for all."""
    plan, size = run.plan, run.world_size
    if not isinstance(plan, Mix) or size == 1:
        return [0] * len(run.names)
    layout, given = plan.workings().layout, np.zeros((len(run.names), size), dtype=np.int64)
    for dealt in first_steps(run, epochs, _MOST_CELLS // len(run.names)):
        has = layout.batches(dealt.numbers, dealt.epoch)[1] > 0
        given += has.reshape(len(given), -1, size).sum(axis=1)
    is_plenty = given.sum(axis=1) >= _PLENTY * size
    without: list[int] = ((given == 0).sum(axis=1) * is_plenty).tolist()
    return without
