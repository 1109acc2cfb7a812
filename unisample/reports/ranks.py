"""How evenly a run treats its ranks: sources that some never get, and work that some wait for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from unisample.checks import Floats
from unisample.order import hashing
from unisample.order.indexing import spans, starts_of
from unisample.order.permutation import permute
from unisample.plans.buckets import Buckets
from unisample.plans.chunk import Chunk
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.reports.report import Report
from unisample.reports.run import Run

# The most cells that are looked at, of a table with a row for each source and a column a batch.
_MOST_CELLS = 2**21
# With this many batches for each rank, chance would leave none out.
_PLENTY = 16
_MOST_EPOCHS = 64
# Of a longer epoch, random steps with about this many samples are measured.
_MOST_SAMPLES = 2**20
# A small source would have a set-up for each of very many passes in those.
_MOST_PASSES = 256
_UNEVEN = 1.15


def ranks_without(run: Run, epochs: int) -> list[int]:
    """For each source, the ranks that get none of it though there is plenty for all."""
    plan, size = run.plan, run.world_size
    if not isinstance(plan, Mix) or size == 1:
        return [0] * len(run.names)
    layout, given = plan.course.layout, np.zeros((len(run.names), size), dtype=np.int64)
    batches_left = _MOST_CELLS // len(run.names)
    for epoch in range(min(epochs, _MOST_EPOCHS)):
        numbers = run.batch_numbers(epoch, batches_left)
        if numbers.size:
            has = layout.batches(numbers.ravel(), epoch)[1] > 0
            given += has.reshape(len(given), -1, size).sum(axis=1)
        batches_left -= numbers.size
    is_plenty = given.sum(axis=1) >= _PLENTY * size
    without: list[int] = ((given == 0).sum(axis=1) * is_plenty).tolist()
    return without


def slowest_ranks(run: Run) -> list[float | None]:
    """`SourceReport.slowest_rank` for each source."""
    plan, ranks = run.plan, run.world_size
    sources, steps = _buckets_by_source(plan), plan.num_batches() // ranks
    if ranks == 1 or not steps or not any(sources):
        return [None] * len(sources)
    chunk = _some_steps(plan, ranks, steps)
    costs = (np.sum([_costs(chunk, *each) for each in found], axis=0) for found in sources)
    return [_slowest(own.reshape(-1, ranks)) if own.any() else None for own in costs]


def uneven_work(run: Run, report: Report) -> Iterator[str]:
    """A warning for each source whose ranks wait for another, and need not."""
    plan, ranks = run.plan, run.world_size
    for source, found in zip(report.sources, _buckets_by_source(plan), strict=True):
        if (source.slowest_rank or 1) < _UNEVEN:
            continue
        if not isinstance(plan, Mix):
            where, aligned = "", ""
        else:
            where = f" of {source.name}"
            is_aligned = plan.by == "batch" and not plan.run_length % ranks
            aligned = "" if is_aligned else f', and by="batch", run_length={ranks} to the Mix'
        if aligned or any(buckets.run_length % ranks for _, buckets in found):
            yield (
                f"The slowest rank's batch{where} costs {source.slowest_rank:.2f} times the mean, "
                f"and the others wait for it. Pass run_length={ranks} to Buckets{aligned}."
            )


def _buckets_by_source(plan: Plan, start: int = 0) -> list[list[tuple[int, Buckets]]]:
    """For each source, the `Buckets` in it at any depth, with the index that each starts at."""
    if not isinstance(plan, Mix):
        return [[(start, plan)] if isinstance(plan, Buckets) else []]
    sources = []
    for source, size in zip(plan.sources, plan.sizes, strict=True):
        inner = [] if source.plan is None else _buckets_by_source(source.plan, start)
        sources.append([each for found in inner for each in found])
        start += size
    return sources


def _some_steps(plan: Plan, ranks: int, steps: int) -> Chunk:
    """All ranks' batches in the first epoch's full steps, or in as many as are affordable."""
    key, count = hashing.key("slowest rank"), plan.num_batches()
    probed = np.sort(permute(np.arange(min(count, 64), dtype=np.int64), count, key))
    samples = plan.chunk(probed, 0).lengths.mean()
    cost = max(samples / _MOST_SAMPLES, plan._passes_per_batch() / _MOST_PASSES)
    affordable = int(1 / cost) // ranks
    picked = np.sort(permute(np.arange(min(steps, affordable + 1), dtype=np.int64), steps, key))
    return plan.chunk(spans(picked * ranks, np.full_like(picked, ranks)), 0)


def _costs(chunk: Chunk, start: int, buckets: Buckets) -> Floats:
    """The longest length times the count, of each batch's samples from `buckets`."""
    indices, firsts = chunk.indices - start, starts_of(chunk.lengths)
    is_own = (indices >= 0) & (indices < buckets.size)
    lengths = buckets.lengths.take(indices, mode="clip") * is_own
    costs: Floats = np.maximum.reduceat(lengths, firsts).astype(np.float64)
    return costs * np.add.reduceat(is_own, firsts, dtype=np.int64)


def _slowest(costs: Floats) -> float:
    """`costs` has a row for each step, with 0 for the ranks that draw another source."""
    waited, worked = (costs.max(axis=1) * (costs > 0).sum(axis=1)).sum(), costs.sum()
    return round(float(waited / worked), 3)
