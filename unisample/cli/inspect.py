"""Say what a run of a plan will do."""

from __future__ import annotations

import argparse
import dataclasses
import warnings

from unisample.cli import terminal
from unisample.errors import UnisampleWarning
from unisample.files.plan import load_plan
from unisample.reports.inspection import inspect
from unisample.reports.report import summary, table


def run(arguments: argparse.Namespace) -> None:
    """Print the report, and draw its plot if that is wanted."""
    with terminal.working("Counting", quiet=arguments.json):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnisampleWarning)
            plan = load_plan(arguments.file)
        report = inspect(
            plan, world_size=arguments.world_size, epochs=arguments.epochs, tail=arguments.tail
        )
        of_file = [str(w.message) for w in caught if issubclass(w.category, UnisampleWarning)]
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
    if report.warnings:
        terminal.print_line()
    for warning in report.warnings:
        terminal.print_line(f"Warning: {warning}", style="yellow")
