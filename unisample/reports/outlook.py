"""The figures of a saved state: where its sources stand, and what is left of the run."""

from __future__ import annotations

import dataclasses

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.reports.coverage import population
from unisample.reports.places import Unit, extent
from unisample.reports.resumed_run import ResumedRun
from unisample.reports.run import MOST_EPOCHS, Stretch
from unisample.sampling.changing_state import SavedSource, counts_samples
from unisample.sampling.steps import Tail, epoch_length


@dataclasses.dataclass(frozen=True)
class Standing:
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
class Part:
    """A source's samples with repeats and padding, their share of all, and `samples / size`."""

    name: str
    samples: int
    share: float
    passes: float


@dataclasses.dataclass(frozen=True)
class Rest:
    """What all ranks get from the state to the end of `last_epoch`."""

    last_epoch: int
    steps: int
    samples: int
    padded: int
    dropped: int
    sources: tuple[Part, ...]


@dataclasses.dataclass(frozen=True)
class Outlook:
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
    sources: tuple[Standing, ...]
    changes: tuple[str, ...]
    set_weights: dict[str, float] | None
    rest_of_epoch: Rest
    rest_of_run: Rest


def look_ahead(run: ResumedRun, epochs: int | None) -> Outlook:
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
    if run.mix is None:
        own = [Standing(run.names[0], population(plan), run.epoch, run.position, length, unit)]
    else:
        plan, now = run.mix.mix, run.mix.moment(run.epoch, run.position)
        own = [
            Standing(name, source.size, place.number, place.taken, *extent(source, place))
            for name, source, place in zip(
                run.names, plan.workings().sources, now.places, strict=True
            )
        ]
        if now.weights is not None:
            weights = dict(zip(run.names, now.weights, strict=True))
    first = _rest(run, own, run.epoch + 1)
    return Outlook(
        kind=type(plan).__name__,
        format=run.format,
        world_size=run.world_size,
        tail=run.tail,
        epoch=run.epoch,
        position=run.position,
        epoch_length=length,
        unit=unit,
        sources=(*own, *map(_remembered, run.removed)),
        changes=tuple(run.changes),
        set_weights=weights,
        rest_of_epoch=first,
        rest_of_run=first if epochs == run.epoch + 1 else _rest(run, own, epochs),
    )


def _remembered(source: SavedSource) -> Standing:
    place = source.place
    known = Standing(source.name, source.size, place.number, place.taken, None, None, removed=True)
    if not counts_samples(source.order):
        return known
    length = place.size if place.taken else source.size
    return dataclasses.replace(known, pass_length=length, unit="samples")


def _rest(run: ResumedRun, sources: list[Standing], epochs: int) -> Rest:
    steps, given, padding, left_out = 0, [], [], []
    for epoch in range(run.epoch, epochs):
        own = run.steps(epoch)
        reached = own.ending()[0]
        steps += own.overall
        given.append(Stretch(epoch, run.start(epoch), reached))
        padding += run.padding(epoch)
        left_out.append(Stretch(epoch, reached, epoch_length(run.plan, epoch)))
    drawn, padded, dropped = map(run.samples, (given, padding, left_out))
    samples = [n + spare for n, spare in zip(drawn, padded, strict=True)]
    total = sum(samples)
    parts = tuple(
        Part(source.name, n, n / (total or 1), n / (source.size or 1))
        for source, n in zip(sources, samples, strict=True)
    )
    return Rest(epochs - 1, steps, total, sum(padded), sum(dropped), parts)
