"""The picture of a run: the sources' shares above, and their coverage below."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure

from unisample.cli.legend import add_legend
from unisample.errors import InvalidValueError, suggest
from unisample.plans.plan import Plan
from unisample.reports.report import Report, summary
from unisample.reports.run import Run
from unisample.reports.trace import Trace, trace_run

_COLOURS = 10
_ENDINGS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_MOST_EPOCH_LINES = 30
# Curves that coincide stay visible through each other's gaps.
_DASHES = ("-", (0, (5, 2)), (0, (1.5, 1.5)), (0, (5, 2, 1.5, 2)))


def save_plot(plan: Plan, report: Report, path: str) -> None:
    """Write the picture, in the format that the path's ending names."""
    ending = os.path.splitext(path)[1].lower()
    if ending not in _ENDINGS:
        raise InvalidValueError(
            f"--plot {path!r} does not end in a picture's format. {suggest(ending, _ENDINGS)}"
        )
    figure = draw(plan, report)
    try:
        figure.savefig(path, dpi=130)
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or error
        raise InvalidValueError(f"{path}: the plot can't be written: {problem}.") from error


def draw(plan: Plan, report: Report) -> Figure:
    """The picture. It uses no window and none of pyplot's global state."""
    run = Run(plan, report.world_size, report.tail)
    trace = trace_run(run, report.epochs)
    if len(trace.steps) < 2:
        raise InvalidValueError("The run has no steps to plot. Give the plan samples.")
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True)
    steps, base = np.array(trace.steps, dtype=float), np.zeros(len(trace.steps) - 1)
    handles, names = [], []
    for at, (name, rows) in enumerate(_groups(report)):
        colour = colormaps["tab10"](at)
        top = base + trace.turns[rows].sum(axis=0) / trace.turns.sum(axis=0)
        handles.append(above.stairs(top, steps, baseline=base, fill=True, color=colour, snap=False))
        seen = _coverage(trace, report, rows)
        below.plot(steps, seen, color=colour, lw=2, ls=_DASHES[at % len(_DASHES)], clip_on=False)
        names.append(name)
        base = top
    above.set(title=summary(report)[0], ylabel=f"share of the {report.shares_count}")
    below.set(xlabel="step", ylabel="samples seen, of each source")
    if np.isnan(trace.seen).any():
        below.set_title("A line ends where too many samples would have to be drawn", size="medium")
    for axes in (above, below):
        _dress(axes, run, report)
    add_legend(figure, handles[::-1], names[::-1])
    return figure


def _groups(report: Report) -> list[tuple[str, list[int]]]:
    """The sources, with the smallest shares as one if there are more than colours."""
    sources = report.sources
    shown = list(range(len(sources)))
    if len(shown) > _COLOURS:
        shown = sorted(sorted(shown, key=lambda n: -sources[n].share_given)[: _COLOURS - 1])
    rest = [n for n in range(len(sources)) if n not in shown]
    groups = [(sources[n].name, [n]) for n in shown]
    return groups + [(f"{len(rest)} others", rest)] * bool(rest)


def _coverage(trace: Trace, report: Report, rows: list[int]) -> Any:
    return trace.seen[rows].sum(axis=0) / (sum(report.sources[n].size for n in rows) or 1)


def _dress(axes: Any, run: Run, report: Report) -> None:
    axes.set(xlim=(0, report.steps), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    if report.epochs <= _MOST_EPOCH_LINES:
        for epoch in range(1, report.epochs):
            axes.axvline(run.steps_before(epoch), color="0.3", lw=0.6, ls=":")
