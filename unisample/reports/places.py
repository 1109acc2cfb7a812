"""How far the sources of a mix that may have changed have come, counted from their places."""

from __future__ import annotations

from typing import Literal

from unisample.errors import InvalidValueError
from unisample.plans.changed_mix import ChangedMix
from unisample.plans.mixing.place import Place
from unisample.plans.mixing.resolved import ResolvedSource
from unisample.reports import amounts

Unit = Literal["samples", "batches"]


def extent(source: ResolvedSource, place: Place) -> tuple[int, Unit]:
    """What `place.taken` comes to at the end of its pass, and what it counts."""
    plan = source.plan
    if plan is None:
        return place.size if place.taken else source.size, "samples"
    if plan.stream_length is None:
        return source.pass_length, "batches"
    if not source.whole:
        return max(source.pass_length, place.taken), "samples"
    dropped = (plan.stream_length - place.taken) % (plan.batch_size or 1) * plan.drop_last
    return plan.stream_length - dropped, "samples"


def samples_between(changed: ChangedMix, epoch: int, start: int, stop: int) -> list[int]:
    """Each source's samples between two of a sampler's positions."""
    firsts, lasts = (changed.moment(epoch, position).places for position in (start, stop))
    pairs = enumerate(zip(firsts, lasts, strict=True))
    return [_between(changed, number, first, last) for number, (first, last) in pairs]


def _between(changed: ChangedMix, number: int, first: Place, last: Place) -> int:
    source = changed.mix.workings().sources[number]
    length, unit = extent(source, first._replace(taken=0))
    plan = changed._passes.plan_of(number, 0, 0)[0] if unit == "batches" else None

    def within(pass_number: int, start: int, stop: int) -> int:
        if plan is None or start == stop:
            return stop - start
        return sum(amounts.samples_between(plan, pass_number, start, stop))

    if first.number == last.number:
        return within(first.number, first.taken, last.taken)
    ends = within(first.number, first.taken, extent(source, first)[0])
    ends += within(last.number, 0, last.taken)
    full = range(first.number + 1, last.number)
    each = length if plan is None or not full else amounts._samples_in_every_epoch(plan)
    if each is not None:
        return ends + each * len(full)
    if len(full) > amounts._MOST_PASSES:
        raise InvalidValueError(
            f"Mix {source.label} makes {len(full):,} passes in an epoch, and they may differ in "
            "size, so each would have to be drawn. Inspect a shorter epoch."
        )
    return ends + sum(within(pass_number, 0, length) for pass_number in full)
