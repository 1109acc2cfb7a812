"""The warnings of a report: what is allowed in a run, and probably not meant."""

from __future__ import annotations

from collections.abc import Iterator

from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.reports.ranks import uneven_work
from unisample.reports.report import Report, SourceReport, counted, never_seen, percent
from unisample.reports.run import Run

_MANY_PASSES = 50
_MANY_PASSES_AN_EPOCH = 5
_MUCH_OF_A_RUN = 0.05


def warnings_of(run: Run, report: Report) -> Iterator[str]:
    """Each warning as a sentence or two, with the way out."""
    plan = run.plan
    if not report.samples:
        yield "The plan has no samples to give."
        return
    if advice := plan.advice(report.world_size):
        yield advice
    yield from uneven_work(run, report)
    for number, source in enumerate(report.sources):
        if isinstance(plan, Mix):
            yield from _of_source(plan, number, source, report)
        elif _is_overused(source, report.epochs):
            yield f"The samples are repeated {source.passes:,.0f} times. Shorten the epoch."
    if report.padded and run.lacks_tail:
        yield (
            f"Padding repeats {counted(report.padded, 'sample')}, which for a plan with "
            'shuffle=False a loader refuses unless it is given tail="pad". To evaluate, use '
            'tail="exact".'
        )
    elif report.padded and (plan.each_once or report.padded > _MUCH_OF_A_RUN * report.samples):
        yield (
            f"Padding repeats {counted(report.padded, 'sample')}, "
            f'{percent(report.padded / report.samples)} of the run. To evaluate, use tail="exact".'
        )
    yield from _of_dropping(run, report)
    if run.tail == "exact" and not plan.each_once and any(map(run.is_uneven, range(report.epochs))):
        yield (
            "The ranks take different numbers of steps, which hangs training that syncs at each "
            'step. To train, use tail="pad".'
        )


def _of_dropping(run: Run, report: Report) -> Iterator[str]:
    plan, dropped = run.plan, report.dropped
    planned = report.samples - report.padded + dropped
    much = 0 if plan.each_once else _MUCH_OF_A_RUN * planned
    # Less than a batch is a remainder, as any plan has.
    if isinstance(plan, Distinct) and plan.left_out >= (plan.batch_size or 1):
        left_out = report.epochs * plan.left_out
        if dropped > much:
            yield (
                f"drop_last=True leaves out {counted(left_out, 'sample')}, "
                f"{percent(left_out / planned)} of the run, since the values of keys repeat too "
                "often for full batches. Pass drop_last=False for shorter batches, lower "
                "batch_size, or remove samples with common values."
            )
        dropped -= left_out
    if dropped > much:
        # Padding does not bring back what drop_last leaves out.
        ways = ["pass drop_last=False"] * plan.drop_last + ["pad them"] * (run.tail == "drop")
        yield (
            f"Last steps drop {counted(dropped, 'sample')}, {percent(dropped / planned)} of the "
            f"run. Lower batch_size, or {' and '.join(ways) or 'pad them'}."
        )


def _is_overused(source: SourceReport, epochs: int) -> bool:
    # Many epochs are many passes, and meant to be.
    return source.passes >= max(_MANY_PASSES, _MANY_PASSES_AN_EPOCH * epochs)


def _to_all_ranks(mix: Mix, ranks: int) -> str:
    """How a source comes to every rank. Rotating would take each reader of `Blocks` there too."""
    if all(order is None or order.readers == 1 for order in mix._block_orders()):
        return "Pass rotate=True to the loader."
    if mix.by == "batch":
        return f"Pass run_length={ranks} to the Mix."
    return (
        "Choose weights and a batch_size that give it a whole number of samples in a batch. "
        "rotate=True would have every rank open every block."
    )


def _of_source(mix: Mix, number: int, source: SourceReport, report: Report) -> Iterator[str]:
    resolved = mix.course.sources[number]
    label = resolved.label[0].upper() + resolved.label[1:]
    if not source.share_asked or not source.size:
        return
    if not source.samples:
        yield f"{label} has a weight, yet gives nothing in this run. Raise its weight."
        return
    if source.ranks_without:
        yield (
            f"{label} never reaches {counted(source.ranks_without, 'rank')}, since its samples "
            f"fall on the same places of every step. {_to_all_ranks(mix, report.world_size)}"
        )
    if _is_overused(source, report.epochs):
        yield (
            f"{label} is repeated {source.passes:,.0f} times, so a model may learn it by heart. "
            "Lower its weight, or end the epoch sooner."
        )
    # A source that carries on will come to the rest of its samples.
    skipped = 0 if resolved.carries or source.never_seen_is == "bound" else source.never_seen
    if skipped and not (resolved.shuffle or resolved.plan):
        yield (
            f"{label} is not shuffled and starts again in each epoch, so no number of epochs "
            f"reaches its last {counted(source.never_seen, 'sample')}. Shuffle it."
        )
    elif 2 * skipped > source.size:
        yield (
            f"{label} is mostly unused: {never_seen(source)} of its {source.size:,} samples are "
            "never seen. Raise its weight, or run longer."
        )
    gap = abs(source.share_given - source.share_asked)
    if not mix.each_once and gap > max(0.01, source.share_asked / 10):
        yield (
            f"{label} is given {percent(source.share_given)} where {percent(source.share_asked)} "
            "was asked, as an epoch is too short for its shares. Make it longer."
        )
