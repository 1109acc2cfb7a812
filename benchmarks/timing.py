"""Interleaved runs, their medians, and a row of the results."""

from __future__ import annotations

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import NamedTuple

Run = Callable[[], float]


class Row(NamedTuple):
    """One comparison. `ratio` is the peer's cost over ours, so more is better."""

    work: str
    peer: str
    unit: str
    ours: float
    theirs: float
    target: float | None
    target_text: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def met(self) -> bool:
        return self.target is None or self.ratio >= self.target


def medians(rounds: int, *runs: Run) -> list[float]:
    """The runs take turns, in alternating order, after one round that is not counted."""
    figures: list[list[float]] = [[] for _ in runs]
    for number in range(rounds + 1):
        for run, own in list(zip(runs, figures, strict=True))[:: -1 if number % 2 else 1]:
            gc.collect()
            own.append(run())
    return [statistics.median(own[1:]) for own in figures]


def per_index(make: Callable[[], Iterable[Sized]]) -> Run:
    """Nanoseconds for each index of a whole epoch, set-up included."""

    def run() -> float:
        start = time.perf_counter()
        count = sum(map(len, make()))
        return (time.perf_counter() - start) / count * 1e9

    return run


def milliseconds(work: Callable[[], object], repeats: int = 1) -> Run:
    """The time that one call takes."""

    def run() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats * 1e3

    return run


def cpu_milliseconds(work: Callable[[], object]) -> Run:
    """The processor's time for one call, which other programs disturb less."""

    def run() -> float:
        start = time.process_time()
        work()
        return (time.process_time() - start) * 1e3

    return run


def tenfold(
    names: tuple[str, str],
    pair: Sequence[Callable[[], object]],
    rounds: int,
    timed: Callable[[Callable[[], object]], Run],
    unit: str = "ms",
) -> Iterator[Row]:
    """The time and memory of some work, beside those of the same on a tenth of the samples."""
    yield Row(*names, unit, *medians(rounds, *map(timed, pair)), 1 / 12)
    yield Row(*names, "MB", *map(peak_megabytes, pair), 1 / 12)


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
