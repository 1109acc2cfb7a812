"""`inspect`, which works out the report on a run from its start."""

from __future__ import annotations

import dataclasses
import itertools

from unisample import checks
from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.reports.advice import warnings_of
from unisample.reports.block_opens import block_use
from unisample.reports.coverage import Budget, coverage_of, population
from unisample.reports.ranks import ranks_without, slowest_ranks
from unisample.reports.report import Report, SourceReport
from unisample.reports.run import MOST_EPOCHS, Run
from unisample.sampling.steps import Tail, epoch_length

# The indices that may be drawn to find how far random orders overlap.
_BUDGET = 2**23


def inspect(
    plan: Plan,
    *,
    world_size: int = 1,
    epochs: int = 1,
    tail: Tail | None = None,
    rotate: bool = False,
    num_workers: int = 0,
) -> Report:
    """What a run of a plan will do. For `Batches` and `Mix` the time is the same at any size.

    Other plans are really drawn, which may take some seconds.

    Args:
        plan: what the run draws.
        world_size: its number of ranks.
        epochs: its number of epochs, from epoch 0.
        tail: as for `batch_sampler`.
        rotate: as for `batch_sampler`.
        num_workers: each rank's worker processes, which each open `Blocks` for themselves.

    >>> plan = us.Mix([us.Source(900, 3, main=True), us.Source(1000, 1)], batch_size=10)
    >>> report = inspect(plan, world_size=4, epochs=2)
    >>> report.steps_per_epoch, [(s.passes, s.never_seen) for s in report.sources]
    (30, [(2.0, 0), (0.6, 400)])
    """
    run = Run(plan, world_size, tail, rotate)
    epochs = checks.integer("epochs", epochs, 1, MOST_EPOCHS)
    totals, coverage = run.totals(epochs), coverage_of(plan)
    for epoch, start, stop, _ in totals.drawn:
        coverage.add(epoch, start, stop)
    samples, padded, dropped = totals.samples, totals.padded, totals.dropped
    if isinstance(plan, Distinct):  # what its drop_last leaves out has no position
        dropped = [dropped[0] + epochs * plan.left_out]
    by_batch = isinstance(plan, Mix) and plan.by == "batch"
    given = run.weighed(totals.drawn + totals.padding) if by_batch else samples
    sizes = run.sizes if isinstance(plan, Mix) else [population(plan)]
    asked, seen, total = _asked(plan, epochs), coverage.seen(Budget(_BUDGET)), sum(given)
    workers = checks.integer("num_workers", num_workers, 0, 1024) or 1
    without, blocks = ranks_without(run, epochs), block_use(run, workers, epochs)
    slowest = slowest_ranks(run)
    sources = tuple(
        SourceReport(
            name=run.names[n],
            size=size,
            share_asked=asked[n],
            share_given=given[n] / (total or 1),
            samples=samples[n],
            passes=samples[n] / (size or 1),
            padded=padded[n],
            dropped=dropped[n],
            never_seen=size - seen[n].samples,
            never_seen_is=seen[n].precision,
            ranks_without=without[n],
            block_opens=blocks[n].opens,
            slowest_rank=slowest[n],
            blocks_kept_open=blocks[n].kept,
        )
        for n, size in enumerate(sizes)
    )
    most = run.steps(0).overall
    report = Report(
        kind=type(plan).__name__,
        world_size=run.world_size,
        epochs=epochs,
        tail=run.tail,
        shares_count="batches" if by_batch else "samples",
        steps_per_epoch=most,
        short_ranks=sum(run.steps(0, rank).count < most for rank in range(run.world_size)),
        steps=totals.steps,
        samples=sum(samples),
        padded=sum(padded),
        dropped=sum(dropped),
        sources=sources,
        warnings=(),
    )
    found = (*warnings_of(run, report), *(use.warning for use in blocks if use.warning))
    return dataclasses.replace(report, warnings=found)


def _asked(plan: Plan, epochs: int) -> list[float]:
    """Each source's share by the weights, with each part of a schedule counted by its length."""
    if not isinstance(plan, Mix):
        return [1.0]
    end, schedule = max(1, epochs * epoch_length(plan, 0)), plan.schedule
    layout = plan.course.layout
    points = [min(layout.position_of(point), end) for point in schedule]
    shares = [0.0] * len(plan.sources)
    parts = itertools.pairwise([*points, end])
    for (start, stop), weights in zip(parts, schedule.values(), strict=True):
        whole = sum(weights) * end
        for source, weight in enumerate(weights):
            shares[source] += weight * (stop - start) / whole
    return shares
