"""Say what a run of a plan will do, from its start or from a saved state."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence

from unisample.cli import terminal
from unisample.cli.run_files import read_run
from unisample.errors import InvalidValueError, UnisampleWarning
from unisample.files.plan import load_plan
from unisample.reports.inspection import inspect
from unisample.reports.report import counted, decimal, percent, summary, table
from unisample.reports.state_report import Remainder, SourceProgress, StateReport, state_report


def command(arguments: argparse.Namespace) -> None:
    """Print the report, and draw its plot if that is wanted."""
    if arguments.state is None:
        _from_start(arguments)
    else:
        _from_state(arguments)


def _from_start(arguments: argparse.Namespace) -> None:
    epochs = 1 if arguments.epochs is None else arguments.epochs
    with terminal.working("Counting", quiet=arguments.json):
        with _gathered_warnings() as of_file:
            plan = load_plan(arguments.file)
        report = inspect(
            plan,
            world_size=arguments.world_size,
            epochs=epochs,
            tail=arguments.tail,
            rotate=arguments.rotate,
            num_workers=arguments.num_workers or 0,
        )
        report = dataclasses.replace(report, warnings=(*of_file, *report.warnings))
        if arguments.plot is not None:
            terminal.require("matplotlib", "--plot")
            from unisample.cli.plot import save_plot

            save_plot(plan, report, arguments.plot)
    if arguments.json:
        terminal.print_json(report.to_dict())
        return
    for line in (*summary(report), ""):
        terminal.print_line(line)
    terminal.print_table(table(report), numbers=range(1, 6))
    _print_warnings(report.warnings)


def _from_state(arguments: argparse.Namespace) -> None:
    if arguments.num_workers is not None:
        raise InvalidValueError(
            f"--num-workers {arguments.num_workers} counts block opens from a run's start, not "
            f"from --state {arguments.state!r}. Leave one of them out."
        )
    if arguments.plot is not None:
        raise InvalidValueError(
            f"--plot {arguments.plot!r} draws a run from its start, and can't go on from "
            f"--state {arguments.state!r}. Leave one of them out."
        )
    with terminal.working("Counting", quiet=arguments.json), _gathered_warnings() as found:
        report = state_report(read_run(arguments), arguments.epochs)
    if arguments.json:
        terminal.print_json({**dataclasses.asdict(report), "warnings": found})
        return
    _print_state_report(report)
    _print_warnings(found)


def _print_state_report(report: StateReport) -> None:
    """Where the sources stand, what would change, and the rest of the run."""
    terminal.print_line(
        f"{report.kind} on {counted(report.world_size, 'rank')} goes on in epoch "
        f"{report.epoch:,}, after {report.position:,} of {report.epoch_length:,} {report.unit}"
    )
    terminal.print_line()
    headings = ("source", "size", "pass", "taken", "of")
    terminal.print_table([headings, *map(_progress_row, report.sources)], numbers=range(1, 5))
    terminal.print_line()
    for line in _change_lines(report):
        terminal.print_line(line)
    _print_remainder(f"Rest of epoch {report.epoch:,}", report.rest_of_epoch, report.tail)
    if (last := report.rest_of_run.last_epoch) > report.epoch:
        _print_remainder(
            f"From the state to the end of epoch {last:,}", report.rest_of_run, report.tail
        )


def _progress_row(source: SourceProgress) -> tuple[str, ...]:
    whole = (
        "its own plan" if source.pass_length is None else f"{source.pass_length:,} {source.unit}"
    )
    name = source.name + " (removed)" * source.removed
    return name, f"{source.size:,}", f"{source.pass_number:,}", f"{source.taken:,}", whole


def _change_lines(report: StateReport) -> list[str]:
    lines = ["Loading the state would change:", *(f"  {change}" for change in report.changes)]
    if not report.changes:
        unseen = ", as far as its format 1 records" * (report.format == 1)
        lines = [f"Loading the state would change nothing{unseen}."]
    if report.set_weights is not None:
        weights = ", ".join(f"{name} {weight:g}" for name, weight in report.set_weights.items())
        lines.append(f"The weights from set_weights still hold: {weights}")
    return lines


def _print_remainder(title: str, rest: Remainder, tail: str) -> None:
    terminal.print_line()
    terminal.print_line(
        f"{title}: {counted(rest.steps, 'step')}, {counted(rest.samples, 'sample')} "
        f"(tail={tail}: {rest.padded:,} padded, {rest.dropped:,} dropped)"
    )
    terminal.print_line()
    rows = [
        (part.name, f"{part.samples:,}", percent(part.share), decimal(part.passes))
        for part in rest.sources
    ]
    terminal.print_table([("source", "samples", "share", "passes"), *rows], numbers=range(1, 4))


@contextlib.contextmanager
def _gathered_warnings() -> Iterator[list[str]]:
    """A list that has the block's warnings, each once, when it ends."""
    found: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnisampleWarning)
        yield found
    own = (str(w.message) for w in caught if issubclass(w.category, UnisampleWarning))
    found += dict.fromkeys(own)


def _print_warnings(found: Sequence[str]) -> None:
    if found:
        terminal.print_line()
    for warning in found:
        terminal.print_line(f"Warning: {warning}", style="yellow")
