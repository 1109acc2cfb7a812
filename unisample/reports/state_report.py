"""The figures of a run from a saved state: where its sources stand, and what is left.

The fields' names are the keys of `unisample inspect --state --json`.
"""

from __future__ import annotations

import dataclasses

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.plans.mix import Mix
from unisample.reports.counts import Unit, pass_length
from unisample.reports.coverage import population
from unisample.reports.run import MOST_EPOCHS, Run
from unisample.sampling.changing_state import SavedSource, counts_samples
from unisample.sampling.steps import Tail, epoch_length


@dataclasses.dataclass(frozen=True)
class SourceProgress:
    """Where a source stands before the next step. A plan that is no `Mix` is one source.

    Attributes:
        name: the source's name, or "source 0" and so on.
        size: its samples.
        pass_number: the pass under way, from 0.
        taken: how much of that pass has been drawn.
        pass_length: the whole of that pass. None for a removed source that had a plan of its own.
        unit: what those two count. None likewise.
        removed: whether the state only remembers it.
    """

    name: str
    size: int
    pass_number: int
    taken: int
    pass_length: int | None
    unit: Unit | None
    removed: bool = False


@dataclasses.dataclass(frozen=True)
class SourceRemainder:
    """A source's samples with repeats and padding, their share of all, and `samples / size`."""

    name: str
    samples: int
    share: float
    passes: float


@dataclasses.dataclass(frozen=True)
class Remainder:
    """What all ranks get from the state to the end of `last_epoch`."""

    last_epoch: int
    steps: int
    samples: int
    padded: int
    dropped: int
    sources: tuple[SourceRemainder, ...]


@dataclasses.dataclass(frozen=True)
class StateReport:
    """What a run will do once it has loaded a state.

    Attributes:
        kind: the plan's class.
        format: the state's format.
        world_size: the number of ranks.
        tail: the rule for the last step.
        epoch: the epoch of the next step.
        position: how far into that epoch the next step starts.
        epoch_length: the position at that epoch's end.
        unit: what those two count.
        sources: the plan's sources, then the removed ones.
        changes: in words, what differs from the saved run.
        set_weights: the weights from `set_weights`, by name, if they still hold.
        rest_of_epoch: what is left of that epoch.
        rest_of_run: the same with all later epochs.
    """

    kind: str
    format: int
    world_size: int
    tail: Tail
    epoch: int
    position: int
    epoch_length: int
    unit: Unit
    sources: tuple[SourceProgress, ...]
    changes: tuple[str, ...]
    set_weights: dict[str, float] | None
    rest_of_epoch: Remainder
    rest_of_run: Remainder


def state_report(run: Run, epochs: int | None) -> StateReport:
    """`epochs` counts from the start of the run. None ends it with the epoch of the next step."""
    epochs = run.epoch + 1 if epochs is None else checks.integer("epochs", epochs, 1)
    if not run.epoch < epochs <= run.epoch + MOST_EPOCHS:
        raise InvalidValueError(
            f"epochs={epochs} counts from the start of the run, and the state goes on in epoch "
            f"{run.epoch}. Pass from {run.epoch + 1} to {run.epoch + MOST_EPOCHS}."
        )
    plan, length = run.plan, epoch_length(run.plan, run.epoch)
    unit: Unit = "batches" if plan.has_whole_batches else "samples"
    weights = None
    if not isinstance(plan, Mix):
        own = [
            SourceProgress(run.names[0], population(plan), run.epoch, run.position, length, unit)
        ]
    else:
        now = plan.course.moment(run.epoch, run.position)
        own = [
            SourceProgress(name, source.size, at.number, at.taken, *pass_length(source, at))
            for name, source, at in zip(run.names, plan.course.sources, now.progress, strict=True)
        ]
        if now.weights is not None:
            weights = dict(zip(run.names, now.weights, strict=True))
    first = _remainder(run, own, run.epoch + 1)
    return StateReport(
        kind=type(plan).__name__,
        format=run.format,
        world_size=run.world_size,
        tail=run.tail,
        epoch=run.epoch,
        position=run.position,
        epoch_length=length,
        unit=unit,
        sources=(*own, *map(_removed, run.removed)),
        changes=tuple(run.changes),
        set_weights=weights,
        rest_of_epoch=first,
        rest_of_run=first if epochs == run.epoch + 1 else _remainder(run, own, epochs),
    )


def _removed(source: SavedSource) -> SourceProgress:
    at = source.progress
    known = SourceProgress(source.name, source.size, at.number, at.taken, None, None, removed=True)
    if not counts_samples(source.order):
        return known
    length = at.size if at.taken else source.size
    return dataclasses.replace(known, pass_length=length, unit="samples")


def _remainder(run: Run, sources: list[SourceProgress], epochs: int) -> Remainder:
    totals = run.totals(epochs)
    total = sum(totals.samples)
    parts = tuple(
        SourceRemainder(source.name, n, n / (total or 1), n / (source.size or 1))
        for source, n in zip(sources, totals.samples, strict=True)
    )
    return Remainder(
        epochs - 1, totals.steps, total, sum(totals.padded), sum(totals.dropped), parts
    )
