"""Say what a run of a plan will do, from its start or from a saved state."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence

from unisample.cli import terminal
from unisample.cli.outlook import print_outlook
from unisample.cli.state_file import resume
from unisample.errors import InvalidValueError, UnisampleWarning
from unisample.files.plan import load_plan
from unisample.reports.inspection import inspect
from unisample.reports.outlook import look_ahead
from unisample.reports.report import summary, table


def run(arguments: argparse.Namespace) -> None:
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
        plan = load_plan(arguments.file)
        resumed = resume(
            plan, arguments.state, arguments.world_size, arguments.tail, arguments.rotate
        )
        outlook = look_ahead(resumed, arguments.epochs)
    if arguments.json:
        terminal.print_json({**dataclasses.asdict(outlook), "warnings": found})
        return
    print_outlook(outlook)
    _print_warnings(found)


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
