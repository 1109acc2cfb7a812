"""What `loader.stats()` gives: where a loop's time went, and what to do about it."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unisample.errors import escaped
from unisample.loading.meter import Meter

# A loop that waits for less of its time has little to gain.
_LITTLE_WAITING = 0.05
# Seconds. A worker's message costs the loop about as much as a batch that takes this long.
_TOO_QUICK_FOR_WORKERS = 0.0003

TO_GATHER = "leave collate_fn out, and this data in memory is gathered a batch at a time"
TO_SPLIT = (
    "pass a callable that returns shard.split(...), since every worker reads all of an iterable"
)


@dataclass(frozen=True)
class LoaderStats:
    """Where the time of one loop went, on this rank. `print` shows a table and the advice.

    Attributes:
        batches: how many the loop was given.
        seconds: the loop's time, from asking for its first batch until it got the latest.
        waiting: the fraction of that which it spent waiting for batches.
        reading: the seconds that a batch's samples took to read, on average.
        collating: the same for `collate_fn`.
        handing_over: the same for sending a batch from its worker, and making its tensors.
        sources: a mix's `reading`, split by each source's name, or else its number. Sources that
            are read in one call share its time by their numbers of samples.
        slowest: the ten samples that took longest to read, as `(index, seconds)`. Samples that are
            read in bulk have no time of their own, and those of a stream no index.
        advice: one sentence on what would shorten the wait. Below 5 % of waiting, it says that the
            loader keeps up.
    """

    batches: int
    seconds: float
    waiting: float
    reading: float
    collating: float
    handing_over: float
    sources: dict[str | int, float]
    slowest: list[tuple[int, float]]
    advice: str

    def __str__(self) -> str:
        whole = self.reading + self.collating + self.handing_over or 1
        ranked = sorted(self.sources.items(), key=lambda pair: -pair[1])
        rows = [("reading", self.reading), *((f"  {_label(s)}", t) for s, t in ranked[:5])]
        if rest := ranked[5:]:
            rows.append((f"  {len(rest)} more", sum(seconds for _, seconds in rest)))
        rows += [("collating", self.collating), ("handing over", self.handing_over)]
        width = max(len(name) for name, _ in rows)
        slowest = ", ".join(f"{index} ({1e3 * t:,.1f} ms)" for index, t in self.slowest[:3])
        lines = [
            f"{self.batches:,} batches in {self.seconds:,.2f} s. "
            f"The loop waited for {100 * self.waiting:.0f} % of that.",
            f"{'':{width}}  ms a batch  share",
            *(f"{name:{width}}  {1e3 * t:10,.2f}  {100 * t / whole:3.0f} %" for name, t in rows),
            *[f"Slowest samples: {slowest}"] * bool(slowest),
        ]
        return "\n".join([*lines, self.advice]) if self.batches else self.advice


class Loading(NamedTuple):
    """What the advice needs to know of a loader.

    Attributes:
        sources: the names of a mix's.
        instead: what would make reading quicker, where more workers would not.
    """

    sources: Sequence[str | int]
    workers: int
    keeps_workers: bool
    instead: str | None = None


def stats_of(meter: Meter, loading: Loading) -> LoaderStats:
    sources = loading.sources
    count = meter.batches or 1
    shares = meter.by_source()[1].tolist()
    return LoaderStats(
        meter.batches,
        meter.seconds,
        meter.waited / (meter.seconds or 1),
        meter.reading / count,
        meter.collating / count,
        meter.handing / count,
        {name: share * meter.reading / count for name, share in zip(sources, shares, strict=True)},
        meter.slowest(),
        _advice(meter, loading),
    )


def _advice(meter: Meter, loading: Loading) -> str:
    """The first finding that holds. Each accounts for over half of the wait, or of the work."""
    sources, workers, keeps_workers, instead = loading
    if meter.batches < 2:
        return "Too few batches have been loaded to tell. Ask again later in a loop, or after it."
    if meter.waited < _LITTLE_WAITING * meter.seconds:
        return "The loader keeps up, so a faster one would gain little."
    making = meter.reading + meter.collating
    work, more = making + meter.handing, instead or _more(meter, workers)
    if (making if workers else work) < _TOO_QUICK_FOR_WORKERS * meter.batches and not instead:
        way_out = "Pass num_workers=0, or use" if workers else "Workers would not help; use"
        return f"A batch is made almost at once. {way_out} larger batches."
    if workers and meter.overhead > meter.waited / 2:
        if keeps_workers:
            return "Most of the wait was for the workers to start, which later loops are spared."
        return "Most of the wait is for workers to start and end. Pass persistent_workers=True."
    if meter.handing > work / 2:
        way_out = "Pass num_workers=0, or put" if workers else "Put"
        return f"Handing over takes most of the time. {way_out} a batch into a few large arrays."
    if meter.collating > work / 2:
        collating = more if instead == TO_GATHER else _more(meter, workers)
        return f"collate_fn takes most of the time. Make it faster, or {collating}."
    slowest = meter.slowest()
    if sum(seconds for _, seconds in slowest[: meter.batches // 4]) > work / 2:
        return (
            f"A few samples take most of the time, above all sample {slowest[0][0]}. "
            "Mend those in stats.slowest, or leave them out."
        )
    for name, samples, reading in zip(sources, *meter.by_source(), strict=True):
        # A sample of it also costs three times as much as one of the others.
        if reading * meter.reading > work / 2 and reading * (1 - samples) > 3 * samples * (
            1 - reading
        ):
            return (
                f"One source is slow: {_label(name)} takes {100 * reading:.0f} % of the reading "
                f"for {100 * samples:.0f} % of the samples. Make it faster, or "
                f"{more}."
            )
    return f"The loop waits for samples to be read. Read them faster, or {more}."


def _more(meter: Meter, workers: int) -> str:
    """As many workers as would keep up with the loop's own steps, as far as there are cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    work, own = meter.reading + meter.collating + meter.handing, meter.seconds - meter.waited
    wanted = max(math.ceil(work / max(own, 1e-9)), workers + 1)
    if workers < (cores or 1):
        return f"pass num_workers={min(wanted, cores or 1)}"
    return (
        f"if it is waiting for a disk or a network, pass num_workers={min(wanted, 2 * workers)}, "
        f"which is more than the {cores} cores"
    )


def _label(source: str | int) -> str:
    return escaped(source) if isinstance(source, str) else f"source {source}"
