"""Whether the readers of `Blocks` stay with their processes, judged without drawing a sample.

A source's draw number `d` is from its reader `d // run % readers`. So the counts of a few steps
tell how many readers a process takes from, and thus how many blocks it must keep open.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.spans import spans
from unisample.plans.blocks import BlockOrder
from unisample.plans.changed_mix import ChangedMix, Origin, samples_a_position
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.sampling.steps import epoch_length

# How much is looked at: processes, the batches of each, and points of a schedule.
_MOST_PROCESSES, _MOST_BATCHES, _MOST_POINTS = 8, 256, 8

When = Literal["now", "epoch", "schedule"]


class Processes(NamedTuple):
    """Those that open blocks, each for itself. `workers` is 1 where a rank reads by itself."""

    ranks: int
    workers: int
    rotate: bool

    @property
    def total(self) -> int:
        """Over all ranks."""
        return self.ranks * self.workers


class Met(NamedTuple):
    """The most readers of a source that one process takes from.

    `strays` is None if that is only its own part of them. Otherwise it says when it is more: now,
    in later epochs, or from a point of the schedule on.
    """

    readers: int
    strays: When | None


def readers_met(plan: Plan, processes: Processes, epoch: int, position: int) -> list[Met | None]:
    """For each source in `Blocks`, from a place in the run on; None for the others."""
    orders = mix_or_plan(plan)._block_orders()
    met = [Met(-(-o.readers // processes.total), None) if o else None for o in orders]
    shared = {n: order for n, order in enumerate(orders) if order and order.readers > 1}
    if not shared or processes.total == 1:
        return met
    if isinstance(plan, Mix):
        plan = ChangedMix(plan, Origin.first(plan))
    in_earlier_epoch: dict[int, set[tuple[int, int]]] = {}
    with contextlib.suppress(InvalidValueError):  # a later place lies past what a mix can count
        for when, *place in _places(plan, processes.ranks, epoch, position):
            lanes, firsts, counts = _draws(plan, processes.total, *place)
            for number, order in shared.items():
                pairs = _pairs(order, lanes, firsts[number], counts[number])
                count = _most_of_one_lane(pairs)
                if processes.rotate:
                    count = min(order.readers, count * processes.ranks)
                if when == "epoch" and _has_short_epochs(plan, number, order):
                    both = pairs | in_earlier_epoch.setdefault(number, pairs)
                    if _most_of_one_lane(both) > max(count, -(-order.readers // processes.total)):
                        count = order.readers  # each epoch hands them on to other processes
                if (so_far := met[number]) is not None and count > so_far.readers:
                    met[number] = Met(count, so_far.strays or when)
    return met


def mix_or_plan(plan: Plan) -> Plan:
    """The plan that the caller made, of which a `ChangedMix` is the rest."""
    return plan.mix if isinstance(plan, ChangedMix) else plan


def _places(plan: Plan, ranks: int, epoch: int, position: int) -> Iterator[tuple[When, int, int]]:
    """The starts of steps from which a source may fall differently on the batches."""
    yield "now", epoch, position
    yield "epoch", epoch + 1, 0
    if not isinstance(plan, ChangedMix):
        return
    yield "epoch", epoch + 2, 0
    if len(schedule := plan.mix.schedule) == 1:
        return
    gone, left = plan.moment(epoch, position).samples, plan.length(epoch) - position
    step = ranks * _unit(plan)
    for point in [point for point in schedule if point > gone][:_MOST_POINTS]:
        ahead = -(-(point - gone) // samples_a_position(plan.mix))
        if ahead < left:
            yield "schedule", epoch, position + -(-ahead // step) * step
        else:
            later, within = divmod(ahead - left, plan.length(epoch + 1))
            yield "schedule", epoch + 1 + later, -(-within // step) * step


def _unit(plan: Plan) -> int:
    """How far a batch moves the position."""
    return 1 if plan.has_whole_batches else plan.batch_size or 1


def _draws(plan: Plan, processes: int, epoch: int, position: int) -> tuple[Ints, Ints, Ints]:
    """For some full batches: each one's process, and each source's first draw and its count."""
    unit = _unit(plan)
    batches = max(0, epoch_length(plan, epoch) - position) // unit
    some = np.arange(min(processes, _MOST_PROCESSES), dtype=np.int64)
    numbers = (np.arange(_MOST_BATCHES, dtype=np.int64)[:, None] * processes + some).ravel()
    numbers = numbers[numbers < batches]
    starts, lanes = position + numbers * unit, numbers % processes
    if isinstance(plan, ChangedMix) and len(starts):
        return lanes, *plan.sample_numbers(starts, epoch)
    shape = (len(mix_or_plan(plan)._block_orders()), len(starts))
    return lanes, np.broadcast_to(starts, shape), np.full(shape, unit, dtype=np.int64)


def _pairs(order: BlockOrder, lanes: Ints, firsts: Ints, counts: Ints) -> set[tuple[int, int]]:
    """Each process with each reader that it takes from."""
    lanes, firsts, counts = (array[counts > 0] for array in (lanes, firsts, counts))
    if not len(lanes):
        return set()
    turns = firsts // order.run
    lengths = np.minimum((firsts + counts - 1) // order.run - turns + 1, order.readers)
    codes = np.repeat(lanes, lengths) * order.readers + spans(turns, lengths) % order.readers
    return {divmod(code, order.readers) for code in np.unique(codes).tolist()}


def _most_of_one_lane(pairs: set[tuple[int, int]]) -> int:
    return int(np.bincount([lane for lane, _ in pairs] or [0]).max())


def _has_short_epochs(plan: Plan, number: int, order: BlockOrder) -> bool:
    """Whether opening each reader's window anew in each epoch would add half to the opens."""
    if not isinstance(plan, ChangedMix) or (source := plan.mix._sources[number]).plan is not None:
        return False
    blocks = plan.mix._layout.epoch_totals[number] * len(order.sizes) / source.size
    return blocks < 2 * order.readers * order.window
