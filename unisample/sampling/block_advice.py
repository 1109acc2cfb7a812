"""What it costs if several processes open each of the `Blocks`, and what mends it."""

from __future__ import annotations

from fractions import Fraction

from unisample.errors import warn
from unisample.plans.blocks import BlockOrder
from unisample.plans.changed_mix import ChangedMix
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.sampling.block_readers import Met, Processes, mix_or_plan, readers_met

_WHEN = {"epoch": " in later epochs", "schedule": " once the schedule changes the weights"}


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
        orders = mix_or_plan(plan)._block_orders()
        if not any(
            order and order.readers > self._told.get(n, 1) for n, order in enumerate(orders)
        ):
            return
        processes = Processes(ranks, self.workers, rotate)
        found = readers_met(plan, processes, epoch, position)
        for number, (order, met) in enumerate(zip(orders, found, strict=True)):
            if order and met and met.strays and met.readers > self._told.get(number, 1):
                self._told[number] = met.readers
                warn(too_often(plan, number, order, processes, met))


def too_often(
    plan: Plan,
    number: int,
    order: BlockOrder,
    processes: Processes,
    met: Met,
    opens: float | None = None,
) -> str:
    """The warning for a source. Without measured `opens` it gives the most that `met` allows."""
    given = mix_or_plan(plan)
    whose = f"of {given._sources[number].label} " if isinstance(given, Mix) else ""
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


def _way_out(plan: Plan, number: int, order: BlockOrder, processes: Processes, met: Met) -> str:
    given, total = mix_or_plan(plan), processes.total
    mix = given if isinstance(given, Mix) else None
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
    is_changed = isinstance(plan, ChangedMix) and any(plan.origin[:2])
    has_set_weights = isinstance(plan, ChangedMix) and plan.origin.weights is not None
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
    source, weights = mix._sources[number], mix.weights
    if source.plan is None or source.whole or not weights[number]:
        return order.share
    return Fraction(mix._batch_size * weights[number], sum(weights))


def _and_smaller(order: BlockOrder, processes: Processes) -> str:
    """With under two blocks a reader, cutting them between processes opens most of them twice."""
    sizes, total = order.sizes, processes.total
    # The rest of a pass is dealt evenly to the ranks, but reaches only some of their workers.
    has_rest = processes.workers > 1 and int(sizes.sum()) % (order.run * total)
    is_cut = len(sizes) % total or sizes.min() != sizes.max() or has_rest
    return ", and store it in smaller blocks" * bool(len(sizes) < 2 * total and is_cut)


def _whole_steps(mix: Mix, number: int, processes: int) -> int | None:
    """The next `until` that ends on a full step, if the source carries on from one that is not."""
    step, length = mix._batch_size * processes, mix._layout.draws.length
    if mix.by != "sample" or not mix._sources[number].carries or not length % step:
        return None
    return -(-length // step) * step
