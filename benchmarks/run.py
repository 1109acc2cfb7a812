"""Measure unisample beside its peers, in one run, and print the results as Markdown.

tox -e bench [-- --only samplers scaling] [--rounds N] [--chart FILE]
"""

from __future__ import annotations

import argparse
import importlib
import os
import platform
from collections.abc import Iterator
from importlib.metadata import distributions

from timing import Row

# The loaders come first: they run in forks, which hang once torch has started its threads here.
SUITES = (
    "loaders",
    "limits",
    "data_api",
    "token_rows",
    "seeding",
    "arrow_tables",
    "streams",
    "changes",
    "samplers",
    "scaling",
    "packing",
    "blocks",
    "distinct",
    "balance",
    "jittor_loader",
    "importing",
)
PEERS = (
    "numpy",
    "torch",
    "paddlepaddle",
    "jittor",
    "grain",
    "spdl",
    "trl",
    "datasets",
    "torchdata",
    "pytorch-metric-learning",
    "sentence-transformers",
)


def jittor_rows(rounds: int) -> Iterator[Row]:
    import jittor_loader

    figures = jittor_loader.measure(rounds)
    for ours in (row for row in figures if row["loader"] != "jittor"):
        kept = " kept" if "persistent" in ours["loader"] else ""
        names = (
            f"`DataLoader`, {ours['samples']}, {ours['workers']} workers{kept}",
            "Jittor `Dataset`",
        )
        cost = 1e6 / ours["samples_per_second"]
        yield Row(*names, "µs a sample", cost, cost * ours["speed_ratio"], 1)
        yield Row(*names, "MiB", ours["peak_mib"], ours["peak_mib"] / ours["memory_ratio"], 1)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{figure(ratio)}x" if ratio >= 0.9 else f"1/{figure(1 / ratio)}"


def line(row: Row) -> str:
    target = row.target_text or (times(row.target) if row.target else "")
    target += "" if row.met else " (missed)"
    cells = (row.work, row.peer, row.unit, figure(row.ours), figure(row.theirs), times(row.ratio))
    return f"| {' | '.join(cells)} | {target} |"


def draw(rows: list[Row], path: str) -> None:
    """The samplers' cost for each index, beside their peers'."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.unit == "ns an index" and not row.peer.startswith("our")]
    chart = Figure(figsize=(9, 0.55 * len(rows) + 1.1), layout="constrained")
    axes = chart.subplots()
    for at, row in enumerate(rows):
        axes.plot([row.ours, row.theirs], [at, at], color="0.75", zorder=1)
        label = f"{row.peer.replace('`', '')}: {times(row.ratio)}"
        axes.annotate(label, (row.theirs, at), (9, 0), textcoords="offset points", va="center")
    axes.scatter([row.ours for row in rows], range(len(rows)), color="#0b6fb8", label="unisample")
    axes.scatter([row.theirs for row in rows], range(len(rows)), color="0.35", label="peer")
    axes.set_yticks(range(len(rows)), [row.work.replace("`", "") for row in rows])
    axes.set(xscale="log", xlabel="nanoseconds for each index delivered (less is better)")
    axes.set(xlim=(10, 40 * max(row.theirs for row in rows)), ylim=(len(rows) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    chart.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", metavar="FILE", help="draw the samplers' results, as PNG or SVG")
    arguments = parser.parse_args()
    if arguments.chart and "samplers" not in arguments.only:
        parser.error("--chart draws the samplers' results; add samplers to --only")
    installed = {package.name: package.version for package in distributions()}
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {installed[name]}" for name in PEERS if name in installed))
    rows = []
    for suite in sorted(arguments.only, key=SUITES.index):
        measure = (
            jittor_rows if suite == "jittor_loader" else importlib.import_module(suite).measure
        )
        print(f"\n{suite}\n\n| work | peer | unit | ours | peer's | ratio | target |")
        print("|---|---|---|--:|--:|--:|--:|")
        for row in measure(arguments.rounds):
            print(line(row), flush=True)
            rows.append(row)
    if arguments.chart:
        draw(rows, arguments.chart)
    print(f"\n{sum(row.met for row in rows)} of {len(rows)} rows meet their target.")


if __name__ == "__main__":
    main()
