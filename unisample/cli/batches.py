"""Show which samples of which source were in one step."""

from __future__ import annotations

import argparse
import itertools
from typing import Any

from unisample.cli import terminal
from unisample.errors import InvalidValueError, OutOfRangeError
from unisample.files.plan import load_plan
from unisample.plans.mix import Mix
from unisample.reports.run import Run

_MOST_SHOWN = 10**7


def run(arguments: argparse.Namespace) -> None:
    """Print the batch of one rank, or of each."""
    with terminal.working("Drawing", quiet=arguments.json):
        training = Run(load_plan(arguments.file), arguments.world_size, arguments.tail)
        epoch, step = arguments.epoch, arguments.step
        if epoch is None:
            epoch, step = training.locate(step)
        length = training.steps(epoch).overall
        if step >= length:
            raise OutOfRangeError(
                f"--step {step} is past the {length:,} steps of epoch {epoch:,}, which count "
                "from 0. Leave --epoch out to count from the start of the run."
            )
        ranks = range(training.world_size) if arguments.rank is None else [arguments.rank]
        if len(ranks) * min(training.plan.batch_size or 1, training.plan.size) > _MOST_SHOWN:
            raise InvalidValueError(
                f"The step has over {_MOST_SHOWN:,} samples, too many to list. "
                "Pass --rank, or lower batch_size."
            )
        batches = [_batch(training, epoch, step, rank) for rank in ranks]
        step_of_run = training.steps_before(epoch) + step
    if arguments.json:
        place = {"epoch": epoch, "step_in_epoch": step, "step": step_of_run}
        terminal.print_json({**place, "world_size": training.world_size, "batches": batches})
        return
    terminal.print_line(f"Step {step_of_run:,} is step {step:,} of epoch {epoch:,}")
    for batch in batches:
        size = " at {}x{}".format(*batch["scale"]) if "scale" in batch else ""
        count = f"a batch of {len(batch['indices']):,}{size}" if batch["indices"] else "no batch"
        terminal.print_line()
        terminal.print_line(f"Rank {batch['rank']} of {training.world_size}: {count}")
        rows = [
            (part["name"], str(len(part["indices"])), " ".join(map(str, part["indices"])))
            for part in batch["sources"]
        ]
        if rows:
            terminal.print_table([("source", "samples", "indices in the source"), *rows], [1])


def _batch(training: Run, epoch: int, step: int, rank: int) -> dict[str, Any]:
    plan, steps = training.plan, training.steps(epoch, rank)
    batch: dict[str, Any] = {"rank": rank, "indices": [], "sources": []}
    if step >= steps.count:
        return batch
    indices = steps.batch(step)
    if indices.ndim > 1:
        batch["scale"], indices = indices[0, :-1].tolist(), indices[:, -1]
    batch["indices"] = indices.tolist()
    sizes = plan.sizes if isinstance(plan, Mix) else (plan.size,)
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    for number, (start, stop) in enumerate(ends):
        own = (indices[(start <= indices) & (indices < stop)] - start).tolist()
        if own:
            batch["sources"].append(
                {"source": number, "name": training.names[number], "indices": own}
            )
    return batch
