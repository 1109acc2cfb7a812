"""How often a block of storage is opened, for sources that are shuffled by `Blocks`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from unisample.plans.blocks import BlockOrder
from unisample.plans.mix import Mix
from unisample.reports.dealing import first_steps
from unisample.reports.run import Run

_MOST_SAMPLES = 2**20
_TOO_OFTEN = 1.5


def block_opens(run: Run, workers: int) -> list[float | None]:
    """For each source, the processes that open one of its blocks in a pass; None without `Blocks`.

    Each process is taken to keep its window open. It is judged by the run's first steps.
    """
    plan, orders = run.plan, run.plan._block_orders()
    opens: list[float | None] = [None] * len(run.names)
    most = max(_MOST_SAMPLES // (plan.batch_size or 256), run.world_size * workers)
    dealt = next(first_steps(run, 1, most), None) if any(orders) else None
    if dealt is None:
        return opens
    in_order = np.argsort(dealt.numbers)
    indices, lengths = plan.chunk(dealt.numbers[in_order], 0)
    processes = np.repeat((dealt.ranks * workers + dealt.steps % workers)[in_order], lengths)
    sizes, start = plan.sizes if isinstance(plan, Mix) else (plan.size,), 0
    for number, (order, size) in enumerate(zip(orders, sizes, strict=True)):
        first_pass = np.flatnonzero((start <= indices) & (indices < start + size))[:size]
        if order is not None and len(first_pass):
            blocks = order.block_of(indices[first_pass] - start)
            pairs = blocks * (run.world_size * workers) + processes[first_pass]
            opens[number] = len(np.unique(pairs)) / len(np.unique(blocks))
        start += size
    return opens


def of_blocks(run: Run, workers: int, opens: Sequence[float | None]) -> Iterator[str]:
    """A warning for each source whose blocks several processes open."""
    for name, order, count in zip(run.names, run.plan._block_orders(), opens, strict=False):
        if order is not None and count is not None and count > _TOO_OFTEN:
            whose = f'of "{name}" ' if isinstance(run.plan, Mix) else ""
            way_out = _way_out(run, order, run.world_size * workers)
            yield f"Each block {whose}is opened {count:.3g} times a pass. {way_out}"


def _way_out(run: Run, order: BlockOrder, processes: int) -> str:
    if len(order.sizes) < 2 * max(processes, order.readers):
        return f"{len(order.sizes)} blocks are too few to share out. Store it in smaller ones."
    if run.rotate:
        return "rotate=True hands each reader to all ranks in turn. Leave it out."
    if order.share.denominator != 1:
        return (
            f"Its share of a batch is {float(order.share):.4g} samples, so only the windows help. "
            "Choose weights and a batch_size that make it a whole number."
        )
    if isinstance(run.plan, Mix) and run.plan.by == "batch" and run.plan.run_length % processes:
        readers = f", and readers={processes} to its Blocks" * bool(order.readers % processes)
        return f"Pass run_length={processes} to the Mix{readers}."
    if order.readers % processes:
        return f"Pass readers={processes} to its Blocks."
    if order.run != order.share:
        return f"Pass run={order.share} to its Blocks, which is its share of a batch."
    if isinstance(run.plan, Mix) and run.plan.by == "sample":
        return (
            "Its samples in a batch vary, with the schedule or the other sources' rounding, so "
            "only the windows help. Give each source a fixed, whole number of samples in a batch."
        )
    return (
        "Its batches do not reach the processes in a fixed turn, so only the windows help. "
        'Mix with by="sample", or load with threads=True, which share what is open.'
    )
