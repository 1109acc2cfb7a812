"""How many samples lie between two positions of an epoch, by arithmetic wherever that can tell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.plans.buckets import Buckets
from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.plans.mixing.passes import PassProgress, ResolvedSource
from unisample.plans.multi_scale import MultiScale
from unisample.plans.plan import Plan

Unit = Literal["samples", "batches"]

_CHUNK_SAMPLES = 2**16
_MOST_PASSES = 10_000


def samples_between(plan: Plan, epoch: int, start: int, stop: int) -> list[int]:
    """Each source's samples between two of a sampler's positions. Other plans are one source."""
    if isinstance(plan, Mix):
        course = plan.course
        if course.origin.when == (0, 0) and not any(source.whole for source in course.sources):
            # Each draw is a sample then, and many sources' draws are counted in one call.
            return [last - first for first, last in draws_between(plan, epoch, start, stop)]
        firsts, lasts = (course.moment(epoch, at).progress for at in (start, stop))
        ends = enumerate(zip(firsts, lasts, strict=True))
        return [_of_source(plan, number, first, last) for number, (first, last) in ends]
    if not plan.has_whole_batches:
        return [stop - start]
    if plan.batch_size is not None:
        return [(stop - start) * plan.batch_size]
    end = plan.num_batches(epoch)
    if takes_each_once(plan) and 2 * (stop - start) > end:
        return [plan.size - _walked(plan, epoch, 0, start) - _walked(plan, epoch, stop, end)]
    return [_walked(plan, epoch, start, stop)]


def weighed_between(plan: Plan, epoch: int, start: int, stop: int) -> list[int]:
    """The same in what the weights count, for a run from its start."""
    if not isinstance(plan, Mix) or plan.by == "sample":
        return samples_between(plan, epoch, start, stop)
    size, draws = plan.course.batching.size, draws_between(plan, epoch, start, stop)
    return [
        last - first if source.whole else -((first - last) // size)
        for source, (first, last) in zip(plan.course.sources, draws, strict=True)
    ]


def draws_between(mix: Mix, epoch: int, start: int, stop: int) -> list[list[int]]:
    """Each source's count of draws at two positions of a mix whose origin is the run's start."""
    positions = np.array([start, stop], dtype=np.int64)
    draws: list[list[int]] = mix.course.layout.draws_before(positions, epoch).tolist()
    return draws


def pass_length(source: ResolvedSource, progress: PassProgress) -> tuple[int, Unit]:
    """What `progress.taken` comes to at the end of its pass, and what it counts."""
    plan = source.plan
    if plan is None:
        return progress.size if progress.taken else source.size, "samples"
    if plan.stream_length is None:
        return source.pass_length, "batches"
    if not source.whole:
        return max(source.pass_length, progress.taken), "samples"
    dropped = (plan.stream_length - progress.taken) % (plan.batch_size or 1) * plan.drop_last
    return plan.stream_length - dropped, "samples"


def takes_each_once(plan: Plan) -> bool:
    """Whether this plan of whole batches is known to have every sample once in an epoch."""
    return type(plan) in (Buckets, MultiScale) or (type(plan) is Distinct and not plan.left_out)


def walk(plan: Plan, epoch: int, start: int, stop: int) -> Iterator[Ints]:
    """The indices between two positions, really drawn, a chunk at a time."""
    count = 1 if plan.has_whole_batches else _CHUNK_SAMPLES
    while start < stop:
        count = min(count, stop - start)
        if plan.has_whole_batches:
            indices = plan.chunk(np.arange(start, start + count, dtype=np.int64), epoch).indices
        else:
            indices = plan.windows(np.full(1, start, np.int64), np.full(1, count, np.int64), epoch)
        yield indices if indices.ndim == 1 else indices[:, -1]
        start += count
        count = max(1, _CHUNK_SAMPLES * count // len(indices))


def _walked(plan: Plan, epoch: int, start: int, stop: int) -> int:
    return sum(map(len, walk(plan, epoch, start, stop)))


def _of_source(mix: Mix, number: int, first: PassProgress, last: PassProgress) -> int:
    """A source's samples between two points of its passes."""
    source = mix.course.sources[number]
    length, unit = pass_length(source, first._replace(taken=0))
    # Only where a pass is counted in batches must the source's plan say what they hold.
    plan = mix.course.passes.plan_of(number, 0, 0)[0] if unit == "batches" else None

    def within(pass_number: int, start: int, stop: int) -> int:
        if plan is None or start == stop:
            return stop - start
        return sum(samples_between(plan, pass_number, start, stop))

    if first.number == last.number:
        return within(first.number, first.taken, last.taken)
    ends = within(first.number, first.taken, pass_length(source, first)[0])
    ends += within(last.number, 0, last.taken)
    full = range(first.number + 1, last.number)
    each = length if plan is None or not full else _samples_in_every_epoch(plan)
    if each is not None:
        return ends + each * len(full)
    if len(full) > _MOST_PASSES:
        raise InvalidValueError(
            f"Mix {source.label} makes {len(full):,} passes in an epoch, and they may differ in "
            "size, so each would have to be drawn. Inspect a shorter epoch."
        )
    return ends + sum(within(pass_number, 0, length) for pass_number in full)


def _samples_in_every_epoch(plan: Plan) -> int | None:
    """For a plan of whole batches; None if its epochs may differ."""
    if takes_each_once(plan):
        return plan.size
    if plan.batch_size is None:
        return None
    return sum(samples_between(plan, 0, 0, plan.num_batches()))
