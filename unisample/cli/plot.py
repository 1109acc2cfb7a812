"""The picture of a run: the sources' shares above, and their coverage below."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unisample.checks import Floats
from unisample.errors import InvalidValueError, escaped, suggest
from unisample.plans.plan import Plan
from unisample.reports.curves import Curves, curves_of
from unisample.reports.report import Report, summary
from unisample.reports.run import Run

_COLOURS = 10
_ENDINGS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_LONGEST_NAME = 32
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
    curves = curves_of(run, report.epochs)
    if len(curves.steps) < 2:
        raise InvalidValueError("The run has no steps to plot. Give the plan samples.")
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True)
    steps, base = np.array(curves.steps, dtype=float), np.zeros(len(curves.steps) - 1)
    handles, names = [], []
    for at, (name, rows) in enumerate(_groups(report)):
        colour = colormaps["tab10"](at)
        top = base + curves.given[rows].sum(axis=0) / curves.given.sum(axis=0)
        handles.append(above.stairs(top, steps, baseline=base, fill=True, color=colour, snap=False))
        seen = _coverage(curves, report, rows)
        below.plot(steps, seen, color=colour, lw=2, ls=_DASHES[at % len(_DASHES)], clip_on=False)
        names.append(name)
        base = top
    above.set(title=summary(report)[0], ylabel=f"share of the {report.shares_count}")
    below.set(xlabel="step", ylabel="samples seen, of each source")
    if np.isnan(curves.seen).any():
        below.set_title("A line ends where too many samples would have to be drawn", size="medium")
    for axes in (above, below):
        _style(axes, run, report)
    _add_legend(figure, handles[::-1], names[::-1])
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


def _coverage(curves: Curves, report: Report, rows: list[int]) -> Floats:
    seen: Floats = curves.seen[rows].sum(axis=0)
    return seen / (sum(report.sources[n].size for n in rows) or 1)


def _style(axes: Axes, run: Run, report: Report) -> None:
    axes.set(xlim=(0, report.steps), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    if report.epochs <= _MOST_EPOCH_LINES:
        for epoch in range(1, report.epochs):
            axes.axvline(run.steps_before(epoch), color="0.3", lw=0.6, ls=":")


def _add_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """Names may be in any script. A letter that no installed font has is shown as its code."""
    names = [escaped(name) for name in names]
    families, missing = _fonts_for(set("".join(names)))
    codes = {ord(letter): ascii(letter)[1:-1] for letter in missing}
    labels = [_label(name.translate(codes)) for name in names]
    legend = figure.legend(
        handles, labels, loc="outside right upper", frameon=False, prop={"family": families}
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _label(name: str) -> str:
    name = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    # Some versions of Matplotlib hide a label that begins with an underscore.
    return "\u200b" * name.startswith("_") + name


def _fonts_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """Font families that together have these letters, and the letters that none has."""
    upright = {
        font.name
        for font in font_manager.fontManager.ttflist
        # The Last Resort font has a box for every letter.
        if (font.style, font.weight) == ("normal", 400) and "Resort" not in font.name
    }
    families = ["sans-serif"]
    missing = _lacking(families[0], letters)
    for family in sorted(upright):
        if missing and (left := _lacking(family, missing)) != missing:
            families.append(family)
            missing = left
    return families, missing


def _lacking(family: str, letters: set[str]) -> set[str]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    font = font_manager.get_font(path)
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
