"""Adding up where one loop's time goes, cheaply enough to be always on."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Callable, Generator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from unisample.checks import Floats, Ints
from unisample.data.views import index_of
from unisample.protocols import Key
from unisample.sampling.iterator import NoBatch

# A mix's `source_of`.
SourceOf = Callable[[Any], Ints]

MOST_SLOWEST = 10
# To go through a batch's samples would cost more than 2 % of one that is read in less time. So of
# those only a loop's first are gone through, and they stand for the rest.
_QUICK_SECONDS, _FIRST_QUICK = 0.001, 16
# Samples are gone through in arrays of about this many.
_AT_ONCE = 1024


class Meter:
    """One loop's counts, and its times in seconds.

    Args:
        sources: how many sources the loop's mix has, or 0.
        source_of: tells them by a sample's index.

    Attributes:
        seconds: from the first request for a batch to the latest answer.
        waited: the part of that which the loop spent waiting.
        overhead: the part of that which went before the first batch's work, and after the last.
        keys: those of the batch last delivered.
    """

    def __init__(self, sources: int = 0, source_of: SourceOf | None = None) -> None:
        self.batches, self.seconds, self.waited, self.overhead = 0, 0.0, 0.0, 0.0
        self.reading = self.collating = self.handing = 0.0
        self.keys: Sequence[Key] | None = None
        self._latest = 0.0
        self._slow, self._quick = _Samples(sources, source_of), _Samples(sources, source_of)
        self._quick_batches = 0

    def follow(
        self, batches: Generator[object, None, None], on_batch: Callable[[Meter, float], None]
    ) -> Generator[object, None, None]:
        """The batches, timed. `on_batch` is told of this meter, and of each wait."""
        began = asked = perf_counter()
        on_batch(self, 0.0)
        with contextlib.closing(batches):
            for batch in batches:
                now = perf_counter()
                if not self.seconds:
                    self.overhead = max(0, now - asked - self.reading - self.collating)
                self.seconds, self.waited = now - began, self.waited + now - asked
                self.batches += type(batch) is not NoBatch
                on_batch(self, now - asked)
                yield batch
                asked = perf_counter()
        now = perf_counter()
        self.seconds, self.waited = now - began, self.waited + now - asked
        self.overhead += now - asked
        on_batch(self, now - asked)

    def add_batch(self, reading: float, collating: float, handing: float) -> None:
        self.reading, self._latest = self.reading + reading, reading
        self.collating += collating
        self.handing += handing

    def add_samples(self, keys: Sequence[Key], clock: list[float] | None, singly: bool) -> None:
        """Those of the latest batch. `clock` is the time before the first, and after each one."""
        if self._latest >= _QUICK_SECONDS:
            self._slow.add(keys, clock, singly, self._latest)
        elif self._quick_batches < _FIRST_QUICK:
            self._quick_batches += 1
            self._quick.add(keys, clock, singly, self._latest)

    def add_sources(self, counts: Sequence[int], seconds: Sequence[float]) -> None:
        """The samples that each stream gave to a batch, and how long it was read for."""
        self._slow.add_by_source(counts, seconds)

    def slowest(self) -> list[tuple[int, float]]:
        """The samples that took longest, slowest first."""
        return _slowest([*self._slow.total().slowest, *self._quick.total().slowest])

    def by_source(self) -> tuple[Floats, Floats]:
        """Each source's share of the samples, and of the reading."""
        slow, quick = self._slow.total(), self._quick.total()
        scale = max(0, self.reading - slow.reading) / quick.reading if quick.reading else 0
        counts, seconds = slow.counts + scale * quick.counts, slow.seconds + scale * quick.seconds
        return counts / (counts.sum() or 1), seconds / (seconds.sum() or 1)


class _Samples:
    """The times of some batches' samples. Call `total` before reading the attributes."""

    def __init__(self, sources: int, source_of: SourceOf | None) -> None:
        self.reading, self._source_of = 0.0, source_of
        self.counts, self.seconds = np.zeros(sources), np.zeros(sources)
        self.slowest: list[tuple[int, float]] = []
        self._keys: list[Key] = []
        self._starts: list[float] = []
        self._ends: list[float] = []
        self._singly: list[bool] = []
        self._of_streams: list[tuple[Sequence[int], Sequence[float]]] = []

    def add(
        self, keys: Sequence[Key], clock: list[float] | None, singly: bool, reading: float
    ) -> None:
        self.reading += reading
        if clock is None and (self._source_of is None or not keys):
            return
        self._keys += keys
        self._starts += [0.0] * len(keys) if clock is None else clock[:-1]
        self._ends += [reading / len(keys)] * len(keys) if clock is None else clock[1:]
        self._singly += [singly and clock is not None] * len(keys)
        if len(self._keys) >= _AT_ONCE:
            self.total()

    def add_by_source(self, counts: Sequence[int], seconds: Sequence[float]) -> None:
        self._of_streams.append((counts, seconds))
        if len(self._of_streams) * len(counts) >= _AT_ONCE:
            self.total()

    def total(self) -> _Samples:
        if self._of_streams:
            counts, seconds = np.sum(self._of_streams, axis=0)
            self.counts, self.seconds = self.counts + counts, self.seconds + seconds
        if keys := self._keys:
            indices = np.array(list(map(index_of, keys)) if type(keys[0]) is tuple else keys)
            seconds = np.subtract(self._ends, self._starts)
            if self._source_of is not None:
                sources, size = self._source_of(indices), len(self.counts)
                self.counts += np.bincount(sources, minlength=size)
                self.seconds += np.bincount(sources, seconds, size)
            least = self.slowest[-1][1] if len(self.slowest) == MOST_SLOWEST else 0
            slow = np.array(self._singly) & (seconds > least)
            found = zip(indices[slow].tolist(), seconds[slow].tolist(), strict=True)
            self.slowest = _slowest([*self.slowest, *found])
        self._keys, self._starts, self._ends, self._singly, self._of_streams = [], [], [], [], []
        return self


def _slowest(times: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """A sample that was read several times stands once, with its longest."""
    longest = dict(sorted(times, key=lambda pair: pair[1]))
    return heapq.nlargest(MOST_SLOWEST, longest.items(), key=lambda pair: pair[1])
