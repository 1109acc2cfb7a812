"""Show which samples of which source were in one step."""

from __future__ import annotations

import argparse
import itertools
from typing import TypedDict

from unisample.cli import terminal
from unisample.cli.run_files import read_run
from unisample.errors import InvalidValueError, OutOfRangeError
from unisample.reports.run import Run

_MOST_SHOWN = 10**7


class _SourceSamples(TypedDict):
    """A source's part of a batch, by its own indices."""

    source: int
    name: str
    indices: list[int]


class _Scaled(TypedDict, total=False):
    scale: list[int]


class _Batch(_Scaled):
    """One rank's batch, as `--json` prints it. Only a `MultiScale` gives it a `scale`."""

    rank: int
    indices: list[int]
    sources: list[_SourceSamples]


def command(arguments: argparse.Namespace) -> None:
    """Print the batch of one rank, or of each."""
    is_resumed = arguments.state is not None
    with terminal.working("Drawing", quiet=arguments.json):
        run = read_run(arguments)
        epoch, step = arguments.epoch, arguments.step
        if epoch is None:
            epoch, step = run.locate(step)
        length = run.steps(epoch).overall
        where = f"the rest of epoch {epoch:,}" if run.start(epoch) else f"epoch {epoch:,}"
        if step >= length:
            start = "the state" if is_resumed else "the start of the run"
            raise OutOfRangeError(
                f"--step {step} is past the {length:,} steps of {where}, which count "
                f"from 0. Leave --epoch out to count from {start}."
            )
        ranks = range(run.world_size) if arguments.rank is None else [arguments.rank]
        if len(ranks) * min(run.plan.batch_size or 1, run.plan.size) > _MOST_SHOWN:
            raise InvalidValueError(
                f"The step has over {_MOST_SHOWN:,} samples, too many to list. "
                "Pass --rank, or lower batch_size."
            )
        batches = [_batch(run, epoch, step, rank) for rank in ranks]
        step_of_run = run.steps_before(epoch) + step
    if arguments.json:
        place = {"epoch": epoch, "step_in_epoch": step, "step": step_of_run}
        terminal.print_json({**place, "world_size": run.world_size, "batches": batches})
        return
    since = " after the state" if is_resumed else ""
    terminal.print_line(f"Step {step_of_run:,}{since} is step {step:,} of {where}")
    for batch in batches:
        _print_batch(batch, run.world_size)


def _batch(run: Run, epoch: int, step: int, rank: int) -> _Batch:
    steps = run.steps(epoch, rank)
    batch = _Batch(rank=rank, indices=[], sources=[])
    if step >= steps.count:
        return batch
    indices = steps.batch(step)
    if indices.ndim > 1:
        batch["scale"], indices = indices[0, :-1].tolist(), indices[:, -1]
    batch["indices"] = indices.tolist()
    ends = itertools.pairwise([0, *itertools.accumulate(run.sizes)])
    for number, (start, stop) in enumerate(ends):
        if own := (indices[(start <= indices) & (indices < stop)] - start).tolist():
            batch["sources"].append({"source": number, "name": run.names[number], "indices": own})
    return batch


def _print_batch(batch: _Batch, world_size: int) -> None:
    size = " at {}x{}".format(*batch["scale"]) if "scale" in batch else ""
    count = f"a batch of {len(batch['indices']):,}{size}" if batch["indices"] else "no batch"
    terminal.print_line()
    terminal.print_line(f"Rank {batch['rank']} of {world_size}: {count}")
    rows = [
        (part["name"], str(len(part["indices"])), " ".join(map(str, part["indices"])))
        for part in batch["sources"]
    ]
    if rows:
        terminal.print_table([("source", "samples", "indices in the source"), *rows], [1])
