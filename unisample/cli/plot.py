"""The picture of a run: the sources' shares above, and their coverage below."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure

from unisample.cli.terminal import plain
from unisample.errors import InvalidValueError
from unisample.plans.plan import Plan
from unisample.reports.course import Course, trace
from unisample.reports.report import Report, summary
from unisample.reports.run import Run

_COLOURS = 10
_LONGEST_NAME = 32
_MOST_EPOCH_LINES = 30
# Curves that coincide stay visible through each other's gaps.
_DASHES = ("-", (0, (5, 2)), (0, (1.5, 1.5)), (0, (5, 2, 1.5, 2)))


def save_plot(plan: Plan, report: Report, path: str) -> None:
    """Write the picture, in the format that the path's ending names."""
    figure = draw(plan, report)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure.savefig(path, dpi=130)
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or error
        raise InvalidValueError(f"{path}: the plot can't be written: {problem}.") from error


def draw(plan: Plan, report: Report) -> Figure:
    """The picture. It uses no window and none of pyplot's global state."""
    course = trace(Run(plan, report.world_size, report.tail), report.epochs)
    if len(course.steps) < 2:
        raise InvalidValueError("The run has no steps to plot. Give the plan samples.")
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True)
    steps, base = np.array(course.steps, dtype=float), np.zeros(len(course.steps) - 1)
    handles, names = [], []
    for at, (name, rows) in enumerate(_groups(report)):
        colour = colormaps["tab10"](at)
        top = base + course.turns[rows].sum(axis=0) / course.turns.sum(axis=0)
        handles.append(above.stairs(top, steps, baseline=base, fill=True, color=colour, snap=False))
        seen = _coverage(course, report, rows)
        below.plot(steps, seen, color=colour, lw=2, ls=_DASHES[at % len(_DASHES)], clip_on=False)
        names.append(name)
        base = top
    above.set(title=summary(report)[0], ylabel=f"share of the {report.shares_count}")
    below.set(xlabel="step", ylabel="samples seen, of each source")
    for axes in (above, below):
        _dress(axes, report)
    legend = figure.legend(handles[::-1], names[::-1], loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _groups(report: Report) -> list[tuple[str, list[int]]]:
    """The sources, with the smallest shares as one if there are more than colours."""
    sources = report.sources
    shown = list(range(len(sources)))
    if len(shown) > _COLOURS:
        shown = sorted(sorted(shown, key=lambda n: -sources[n].share_given)[: _COLOURS - 1])
    rest = [n for n in range(len(sources)) if n not in shown]
    groups = [(_label(sources[n].name), [n]) for n in shown]
    return groups + [(f"{len(rest)} others", rest)] * bool(rest)


def _label(name: str) -> str:
    name = plain(name)
    name = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    # Some versions of Matplotlib hide a label that begins with an underscore.
    return "\u200b" * name.startswith("_") + name


def _coverage(course: Course, report: Report, rows: list[int]) -> Any:
    return course.seen[rows].sum(axis=0) / (sum(report.sources[n].size for n in rows) or 1)


def _dress(axes: Any, report: Report) -> None:
    axes.set(xlim=(0, report.steps), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    if report.epochs <= _MOST_EPOCH_LINES:
        for epoch in range(1, report.epochs):
            axes.axvline(epoch * report.steps_per_epoch, color="0.3", lw=0.6, ls=":")
