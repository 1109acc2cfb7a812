"""How many samples lie between two positions of an epoch, by arithmetic wherever that can tell."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.plans.buckets import Buckets
from unisample.plans.distinct import Distinct
from unisample.plans.mix import Mix
from unisample.plans.multi_scale import MultiScale
from unisample.plans.plan import Plan, kept_samples
from unisample.sampling.steps import epoch_length

_CHUNK_SAMPLES = 2**16
_MOST_PASSES = 10_000


def samples_between(plan: Plan, epoch: int, start: int, stop: int) -> list[int]:
    """Each source's samples between two of a sampler's positions. Other plans are one source."""
    if isinstance(plan, Mix):
        sources = plan.workings().sources
        return [
            _in_whole_batches(plan, source, epoch, *draws)
            if resolved.whole
            else draws[1] - draws[0]
            for source, (resolved, draws) in enumerate(
                zip(sources, draws_between(plan, epoch, start, stop), strict=True)
            )
        ]
    if not plan.has_whole_batches:
        return [stop - start]
    if plan.batch_size is not None:
        return [(stop - start) * plan.batch_size]
    end = plan.num_batches(epoch)
    if takes_each_once(plan) and 2 * (stop - start) > end:
        return [plan.size - _walked(plan, epoch, 0, start) - _walked(plan, epoch, stop, end)]
    return [_walked(plan, epoch, start, stop)]


def draws_between(mix: Mix, epoch: int, start: int, stop: int) -> list[list[int]]:
    """Each source's count of draws at two positions."""
    positions = np.array([start, stop], dtype=np.int64)
    layout = mix.workings().layout
    draws: list[list[int]] = layout.draws_before(positions, epoch).tolist()
    return draws


def takes_each_once(plan: Plan) -> bool:
    """Whether this plan of whole batches is known to have every sample once in an epoch."""
    return type(plan) in (Buckets, MultiScale) or (type(plan) is Distinct and not plan.left_out)


def passes_between(first: int, last: int, length: int) -> Iterator[tuple[int, int, int]]:
    """A source's draws, cut into passes: each one's number, and the start and stop within it."""
    if last > first:
        for number in range(first // length, -(-last // length)):
            yield number, max(first - number * length, 0), min(last - number * length, length)


def position_of_batch(plan: Plan, number: int) -> int:
    """Where a batch starts, in the unit of a sampler's position."""
    if plan.has_whole_batches:
        return number
    return min(number * (plan.batch_size or 1), kept_samples(plan))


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


def _in_whole_batches(mix: Mix, source: int, epoch: int, first: int, last: int) -> int:
    """The samples in a run of the batches of a source's own plan."""
    _, passes, sources = mix.workings()
    plan, length = passes.plan_of(source, epoch, 0)[0], sources[source].pass_length

    def within(number: int, start: int, stop: int) -> int:
        inner = passes.plan_of(source, epoch, number)[1]
        ends = (position_of_batch(plan, start), position_of_batch(plan, stop))
        return sum(samples_between(plan, inner, *ends))

    if last == first:
        return 0
    each, full = _samples_in_every_epoch(plan), range(-(-first // length), last // length)
    if each is not None and full:
        ends = ((first, full.start * length), (full.stop * length, last))
        parts = (part for end in ends for part in passes_between(*end, length))
        return each * len(full) + sum(within(*part) for part in parts)
    if len(full) > _MOST_PASSES:
        raise InvalidValueError(
            f"Mix {sources[source].label} makes {len(full):,} passes in an epoch, and they may "
            "differ in size, so each would have to be drawn. Inspect a shorter epoch."
        )
    return sum(within(*part) for part in passes_between(first, last, length))


def _samples_in_every_epoch(plan: Plan) -> int | None:
    if not plan.has_whole_batches:
        return kept_samples(plan)
    if takes_each_once(plan):
        return plan.size
    if plan.batch_size is None:
        return None
    return sum(samples_between(plan, 0, 0, epoch_length(plan, 0)))
