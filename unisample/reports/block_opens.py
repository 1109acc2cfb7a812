"""How often a block of storage is opened, for sources that are shuffled by `Blocks`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan, kept_samples
from unisample.reports.run import Run
from unisample.sampling.block_advice import Processes, count_readers, reopening_warning

_MOST_SAMPLES = 2**20
_MOST_EPOCHS = 4
_TOO_OFTEN = 1.5


class BlockUse(NamedTuple):
    """A source's opens of a block in a pass, if each process keeps `kept` of them open."""

    opens: float | None = None
    kept: int | None = None
    warning: str | None = None


def block_use(run: Run, workers: int, epochs: int) -> list[BlockUse]:
    """For each source, judged by the first steps of the first epochs."""
    plan, processes = run.plan, Processes(run.world_size, workers, run.rotate)
    orders = plan._block_orders()
    uses = [BlockUse()] * len(run.names)
    if not any(orders):
        return uses
    found = zip(
        orders, count_readers(plan, processes, 0, 0), _opens(run, workers, epochs), strict=True
    )
    for number, (order, count, opens) in enumerate(found):
        if order is None or count is None:
            continue
        measured = opens if opens is not None and opens > _TOO_OFTEN else None
        is_costly = count.strays or measured
        warning = (
            reopening_warning(plan, number, order, processes, count, measured)
            if is_costly
            else None
        )
        uses[number] = BlockUse(opens, order.kept_open(count.readers), warning)
    return uses


def _opens(run: Run, workers: int, epochs: int) -> list[float | None]:
    """For each source, how many processes take from one of its blocks in one pass, on average."""
    plan, orders = run.plan, run.plan._block_orders()
    carries = isinstance(plan, Mix) and any(source.carries for source in plan.course.sources)
    epochs, total = min(epochs, _MOST_EPOCHS) if carries else 1, run.world_size * workers
    most = max(_MOST_SAMPLES // epochs // (plan.batch_size or 256), total)
    # A block in each pass is a visit. Each pair is a visit and a process, as one number.
    pairs: list[list[Ints]] = [[] for _ in run.sizes]
    for epoch, indices, processes in _first_samples(run, workers, epochs, most):
        start = 0
        for number, (order, size) in enumerate(zip(orders, run.sizes, strict=True)):
            is_own = order is not None and (start <= indices) & (indices < start + size)
            if order is not None and len(own := np.flatnonzero(is_own)):
                passes = _passes(plan, number, epoch, len(own))
                visits = passes * len(order.sizes) + order.block_of(indices[own] - start)
                pairs[number].append(np.unique(visits * total + processes[own]))
            start += size
    joined = [np.unique(np.concatenate(parts)) if parts else None for parts in pairs]
    return [None if both is None else len(both) / len(np.unique(both // total)) for both in joined]


def _first_samples(
    run: Run, workers: int, epochs: int, most: int
) -> Iterator[tuple[int, Ints, Ints]]:
    """For each epoch, the samples of up to `most` batches in full steps, and each one's process."""
    for epoch in range(epochs):
        numbers = run.batch_numbers(epoch, most)
        if numbers.size:
            in_order = np.argsort(numbers, axis=None)
            indices, lengths = run.plan.chunk(numbers.ravel()[in_order], epoch)
            steps, ranks = np.divmod(in_order, run.world_size)
            yield epoch, indices, np.repeat(ranks * workers + steps % workers, lengths)


def _passes(plan: Plan, number: int, epoch: int, count: int) -> Ints:
    """A number for the pass of each of a source's first `count` samples in an epoch."""
    draws = np.arange(count, dtype=np.int64)
    if not isinstance(plan, Mix):
        return np.zeros_like(draws)
    layout, source = plan.course.layout, plan.course.sources[number]
    length = source.size if source.plan is None else kept_samples(source.plan)
    before = int(layout.draws_before(np.zeros(1, dtype=np.int64), epoch)[number, 0])
    done, within = divmod(before, source.pass_length)
    if source.plan is not None and source.whole:
        within *= source.plan.batch_size or 1
    # Passes that start anew with each epoch must not share a number either.
    first = done if source.carries else epoch * _MOST_SAMPLES
    # Only whether two numbers are the same counts, and these stay small.
    passes: Ints = first % 2**22 + (within + draws) // (length or source.size)
    return passes
