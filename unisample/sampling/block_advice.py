"""Whether the readers of `Blocks` stay with their processes, and what to pass if they don't.

A source's draw number `d` is from its reader `d // run % readers`. So the counts of a few steps
tell how many readers a process takes from, and thus how many blocks it must keep open, without
drawing a sample.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError, warn
from unisample.order.indexing import spans
from unisample.plans.blocks import BlockOrder
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.sampling.steps import epoch_length

# How much is looked at: processes, the batches of each, and points of a schedule.
_MOST_PROCESSES, _MOST_BATCHES, _MOST_POINTS = 8, 256, 8

When = Literal["now", "epoch", "schedule"]
_WHEN = {"epoch": " in later epochs", "schedule": " once the schedule changes the weights"}


class Processes(NamedTuple):
    """Those that open blocks, each for itself. `workers` is 1 where a rank reads by itself."""

    ranks: int
    workers: int
    rotate: bool

    @property
    def total(self) -> int:
        """Over all ranks."""
        return self.ranks * self.workers


class ReaderCount(NamedTuple):
    """The most readers of a source that one process takes from.

    `strays` is None if that is only its own part of them. Otherwise it says when it is more: now,
    in later epochs, or from a point of the schedule on.
    """

    readers: int
    strays: When | None


class BlockWatch:
    """Warns a sampler's caller when a process must keep more blocks open than it was told so far.

    Attributes:
        workers: each rank's worker processes, which only a loader knows.
    """

    def __init__(self) -> None:
        self.workers = 1
        self._told: dict[int, int] = {}

    def check(self, plan: Plan, ranks: int, rotate: bool, epoch: int, position: int) -> None:
        """Look at the run from this place on."""
        orders = plan._block_orders()
        if not any(
            order and order.readers > self._told.get(n, 1) for n, order in enumerate(orders)
        ):
            return
        processes = Processes(ranks, self.workers, rotate)
        found = count_readers(plan, processes, epoch, position)
        for number, (order, met) in enumerate(zip(orders, found, strict=True)):
            if order and met and met.strays and met.readers > self._told.get(number, 1):
                self._told[number] = met.readers
                warn(reopening_warning(plan, number, order, processes, met))


def count_readers(
    plan: Plan, processes: Processes, epoch: int, position: int
) -> list[ReaderCount | None]:
    """For each source in `Blocks`, from a place in the run on; None for the others."""
    orders = plan._block_orders()
    met = [ReaderCount(-(-o.readers // processes.total), None) if o else None for o in orders]
    shared = {n: order for n, order in enumerate(orders) if order and order.readers > 1}
    if not shared or processes.total == 1:
        return met
    in_earlier_epoch: dict[int, set[tuple[int, int]]] = {}
    with contextlib.suppress(InvalidValueError):  # a later start lies past what a mix can count
        for when, *start in _starts(plan, processes.ranks, epoch, position):
            owners, firsts, counts = _draws(plan, processes.total, *start)
            for number, order in shared.items():
                pairs = _pairs(order, owners, firsts[number], counts[number])
                count = _most_of_one_process(pairs)
                if processes.rotate:
                    count = min(order.readers, count * processes.ranks)
                if when == "epoch" and _has_short_epochs(plan, number, order):
                    both = pairs | in_earlier_epoch.setdefault(number, pairs)
                    if _most_of_one_process(both) > max(
                        count, -(-order.readers // processes.total)
                    ):
                        count = order.readers  # each epoch hands them on to other processes
                if (so_far := met[number]) is not None and count > so_far.readers:
                    met[number] = ReaderCount(count, so_far.strays or when)
    return met


def _starts(plan: Plan, ranks: int, epoch: int, position: int) -> Iterator[tuple[When, int, int]]:
    """The starts of steps from which a source may fall differently on the batches."""
    yield "now", epoch, position
    yield "epoch", epoch + 1, 0
    if not isinstance(plan, Mix):
        return
    yield "epoch", epoch + 2, 0
    if len(schedule := plan.schedule) == 1:
        return
    course = plan.course
    gone, left = course.moment(epoch, position).samples, course.length(epoch) - position
    step = ranks * _unit(plan)
    for point in [point for point in schedule if point > gone][:_MOST_POINTS]:
        ahead = -(-(point - gone) // course.unit)
        if ahead < left:
            yield "schedule", epoch, position + -(-ahead // step) * step
        else:
            later, within = divmod(ahead - left, course.length(epoch + 1))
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
    starts, owners = position + numbers * unit, numbers % processes
    if isinstance(plan, Mix) and len(starts):
        return owners, *plan.course.sample_numbers(starts, epoch)
    shape = (len(plan._block_orders()), len(starts))
    return owners, np.broadcast_to(starts, shape), np.full(shape, unit, dtype=np.int64)


def _pairs(order: BlockOrder, owners: Ints, firsts: Ints, counts: Ints) -> set[tuple[int, int]]:
    """Each process with each reader that it takes from."""
    owners, firsts, counts = (array[counts > 0] for array in (owners, firsts, counts))
    if not len(owners):
        return set()
    turns = firsts // order.run
    lengths = np.minimum((firsts + counts - 1) // order.run - turns + 1, order.readers)
    codes = np.repeat(owners, lengths) * order.readers + spans(turns, lengths) % order.readers
    return {divmod(code, order.readers) for code in np.unique(codes).tolist()}


def _most_of_one_process(pairs: set[tuple[int, int]]) -> int:
    return int(np.bincount([process for process, _ in pairs] or [0]).max())


def _has_short_epochs(plan: Plan, number: int, order: BlockOrder) -> bool:
    """Whether opening each reader's window anew in each epoch would add half to the opens."""
    if not isinstance(plan, Mix) or (source := plan.course.sources[number]).plan is not None:
        return False
    blocks = plan.course.layout.epoch_totals[number] * len(order.sizes) / source.size
    return blocks < 2 * order.readers * order.window


def reopening_warning(
    plan: Plan,
    number: int,
    order: BlockOrder,
    processes: Processes,
    met: ReaderCount,
    opens: float | None = None,
) -> str:
    """The warning for a source. Without measured `opens` it gives the most that `met` allows."""
    whose = f"of {plan.course.sources[number].label} " if isinstance(plan, Mix) else ""
    if opens is None:
        most = min(processes.total, -(-met.readers * processes.total // order.readers))
        times = f"up to {most} times a pass{_WHEN.get(str(met.strays), '')}"
    else:
        times = f"{opens:.3g} times a pass"
    cost = f"Each block {whose}is opened {times}"
    if met.strays:
        # A state refuses other readers or another run, so only room helps a run that has begun.
        cost += (
            f", if each process keeps {order.kept_open(met.readers)} open, and far more often with "
            "fewer. To go on with a run, keep that many open. A new run can do better"
        )
    return f"{cost}. {_way_out(plan, number, order, processes, met)}"


def _way_out(
    plan: Plan, number: int, order: BlockOrder, processes: Processes, met: ReaderCount
) -> str:
    mix, total = plan if isinstance(plan, Mix) else None, processes.total
    too_few = f"{len(order.sizes)} blocks are too few to share out. Store it in smaller ones."
    one_reader = (
        f"readers=1 to its Blocks: each process then opens each block once, and keeps "
        f"{order.kept_open(1)} open."
    )
    or_one_reader = f" Or pass {one_reader}" * (order.readers > 1)
    for_changes = f"Where the weights or the batch size change, pass {one_reader}"
    if len(order.sizes) < total:
        return too_few + or_one_reader * bool(met.strays)
    if processes.rotate and processes.ranks > 1:
        return "rotate=True hands each reader to all ranks in turn. Leave it out."
    is_changed = mix is not None and mix.course.origin.when > (0, 0)
    has_set_weights = mix is not None and mix.course.origin.weights is not None
    if mix and mix.by == "sample" and (has_set_weights or met.strays == "schedule"):
        return for_changes
    share = order.share if mix is None else _share(mix, number, order)
    if share.denominator != 1:
        readers = f", and pass readers={total} to its Blocks" * bool(order.readers % total)
        return (
            f"Its share of a batch is {float(share):.4g} samples. Choose weights and a batch_size "
            f"that make it a whole number{readers}.{or_one_reader}"
        )
    if mix and mix.by == "batch" and mix.run_length % total:
        readers = f", and readers={total} to its Blocks" * bool(order.readers % total)
        return f"Pass run_length={total} to the Mix{readers}."
    if order.readers % total:
        return f"Pass readers={total} to its Blocks{_and_smaller(order, processes)}."
    if order.run != share:
        again = f" {for_changes}" * (order.readers > 1)
        return f"Pass run={share} to its Blocks, which is its share of a batch.{again}"
    if mix and met.strays and (until := _whole_steps(mix, number, total)):
        return f"Its epoch ends inside a step of all processes. Pass until={until} to the Mix."
    if is_changed:
        return for_changes
    if not met.strays:
        fewer = f"Pass readers={total} to its Blocks{_and_smaller(order, processes)}."
        return fewer if order.readers > total else too_few
    if mix and mix.by == "sample":
        return (
            "Its samples in a batch vary, with the other sources' rounding. Give each source a "
            f"fixed, whole number of samples in a batch.{or_one_reader}"
        )
    return f"Its batches do not reach the processes in a fixed turn. Pass {one_reader}"


def _share(mix: Mix, number: int, order: BlockOrder) -> Fraction:
    """A source's samples in a batch. The `Blocks` of its own plan know only that plan's batches."""
    source, weights = mix.course.sources[number], mix.weights
    if source.plan is None or source.whole or not weights[number]:
        return order.share
    return Fraction(mix.course.batching.size * weights[number], sum(weights))


def _and_smaller(order: BlockOrder, processes: Processes) -> str:
    """With under two blocks a reader, cutting them between processes opens most of them twice."""
    sizes, total = order.sizes, processes.total
    # The rest of a pass is dealt evenly to the ranks, but reaches only some of their workers.
    has_rest = processes.workers > 1 and int(sizes.sum()) % (order.run * total)
    is_cut = len(sizes) % total or sizes.min() != sizes.max() or has_rest
    return ", and store it in smaller blocks" * bool(len(sizes) < 2 * total and is_cut)


def _whole_steps(mix: Mix, number: int, processes: int) -> int | None:
    """The next `until` that ends on a full step, if the source carries on from one that is not."""
    step, length = mix.course.batching.size * processes, mix.course.layout.draws.length
    if mix.by != "sample" or not mix.course.sources[number].carries or not length % step:
        return None
    return -(-length // step) * step
