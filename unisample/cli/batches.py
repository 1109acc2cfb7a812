"""Show which samples of which source were in one step."""

from __future__ import annotations

import argparse
import itertools
from typing import Any

from unisample.cli import terminal
from unisample.cli.state_file import resume
from unisample.errors import InvalidValueError, OutOfRangeError
from unisample.files.plan import load_plan
from unisample.plans.mix import Mix
from unisample.reports.resumed_run import ResumedRun
from unisample.reports.run import Run

_MOST_SHOWN = 10**7


def run(arguments: argparse.Namespace) -> None:
    """Print the batch of one rank, or of each."""
    with terminal.working("Drawing", quiet=arguments.json):
        plan = load_plan(arguments.file)
        if arguments.state is None:
            training = Run(plan, arguments.world_size, arguments.tail, arguments.rotate)
        else:
            training = resume(
                plan, arguments.state, arguments.world_size, arguments.tail, arguments.rotate
            )
        epoch, step = arguments.epoch, arguments.step
        if epoch is None:
            epoch, step = training.locate(step)
        length = training.steps(epoch).overall
        is_resumed = isinstance(training, ResumedRun)
        is_begun = isinstance(training, ResumedRun) and training.start(epoch) > 0
        where = f"{'the rest of ' * is_begun}epoch {epoch:,}"
        if step >= length:
            start = "the state" if is_resumed else "the start of the run"
            raise OutOfRangeError(
                f"--step {step} is past the {length:,} steps of {where}, which count "
                f"from 0. Leave --epoch out to count from {start}."
            )
        ranks = range(training.world_size) if arguments.rank is None else [arguments.rank]
        if len(ranks) * min(training.plan.batch_size or 1, training.plan.size) > _MOST_SHOWN:
            raise InvalidValueError(
                f"The step has over {_MOST_SHOWN:,} samples, too many to list. "
                "Pass --rank, or lower batch_size."
            )
        sizes = plan.sizes if isinstance(plan, Mix) else (plan.size,)
        batches = [_batch(training, sizes, epoch, step, rank) for rank in ranks]
        step_of_run = training.steps_before(epoch) + step
    if arguments.json:
        place = {"epoch": epoch, "step_in_epoch": step, "step": step_of_run}
        terminal.print_json({**place, "world_size": training.world_size, "batches": batches})
        return
    since = " after the state" * is_resumed
    terminal.print_line(f"Step {step_of_run:,}{since} is step {step:,} of {where}")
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


def _batch(
    training: Run, sizes: tuple[int, ...], epoch: int, step: int, rank: int
) -> dict[str, Any]:
    steps = training.steps(epoch, rank)
    batch: dict[str, Any] = {"rank": rank, "indices": [], "sources": []}
    if step >= steps.count:
        return batch
    indices = steps.batch(step)
    if indices.ndim > 1:
        batch["scale"], indices = indices[0, :-1].tolist(), indices[:, -1]
    batch["indices"] = indices.tolist()
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    for number, (start, stop) in enumerate(ends):
        own = (indices[(start <= indices) & (indices < stop)] - start).tolist()
        if own:
            batch["sources"].append(
                {"source": number, "name": training.names[number], "indices": own}
            )
    return batch
