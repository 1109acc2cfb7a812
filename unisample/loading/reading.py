"""Getting one batch's samples from a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from unisample import checks
from unisample.data.views import is_plain_concat, reads_in_bulk
from unisample.errors import add_note
from unisample.loading.stacking import AsArray, BatchStack, would_stow
from unisample.protocols import Key

# The time before a batch's first sample was read, and after each; or None if that is not known.
Clock = list[float] | None


class SampleReader:
    """Reads the samples at some keys, through `__getitems__` where the dataset has one.

    With `as_array`, large arrays go straight into their batch, and only the collate function
    that it belongs to can read the result. Without `is_timed`, small samples get no `Clock`.
    """

    def __init__(self, dataset: Any, as_array: AsArray | None, *, is_timed: bool) -> None:
        self._is_timed = is_timed
        self.dataset, self.in_bulk, self.as_array = dataset, reads_in_bulk(dataset), as_array

    def __call__(self, keys: Sequence[Key]) -> tuple[list[object], Clock]:
        if not self.in_bulk:
            return self._one_by_one(keys)
        try:
            return self.together(keys)
        except Exception as error:
            if (culprit := self._first_error(keys)) is None:
                note_batch(error, keys)
                raise
            raise culprit from culprit.__cause__

    def together(self, keys: Sequence[Key]) -> tuple[list[object], Clock]:
        """One bulk read. Only a `Concat` tells how its time is divided."""
        if not is_plain_concat(self.dataset):
            return self.dataset.__getitems__(list(keys)), None
        samples, seconds = self.dataset._read_timed(keys)
        return samples, None if seconds is None else list(itertools.accumulate(seconds, initial=0))

    def one(self, key: Key) -> object:
        """One sample. An exception is told which one it came from."""
        try:
            try:
                return self.dataset[key]
            except NotImplementedError:  # the base class of one that reads only in bulk
                if not self.in_bulk:
                    raise
            return self.dataset.__getitems__([key])[0]
        except Exception as error:
            _note_sample(error, key)
            raise

    def _first_error(self, keys: Sequence[Key]) -> Exception | None:
        try:
            for key in keys:
                self.one(key)
        except Exception as error:
            return error
        return None

    def _one_by_one(self, keys: Sequence[Key]) -> tuple[list[object], Clock]:
        dataset, as_array = self.dataset, self.as_array
        samples, clock = [], [perf_counter()]
        try:
            for key in keys[:1]:
                samples.append(dataset[key])
                clock.append(perf_counter())
            if as_array and samples and would_stow(samples[0], as_array):
                rows = BatchStack(len(keys), as_array)
                samples[0] = rows.stow(samples[0], 0)
                # Making room for the batch is no part of any sample's time.
                clock = [time + perf_counter() - clock[-1] for time in clock]
                for key in keys[1:]:
                    samples.append(rows.stow(dataset[key], len(samples)))
                    clock.append(perf_counter())
            elif self._is_timed:
                for key in keys[1:]:
                    samples.append(dataset[key])
                    clock.append(perf_counter())
            else:
                for key in keys[1:]:
                    samples.append(dataset[key])
                return samples, None
        except Exception as error:
            _note_sample(error, key)
            raise
        return samples, clock


def note_batch(error: Exception, keys: Sequence[Key]) -> None:
    """Tell an exception which batch it came from."""
    listed = ", ".join(map(checks.show, keys[:256])) + ", ..." * (len(keys) > 256)
    add_note(error, f"Raised while making a batch of the samples [{listed}].")


def _note_sample(error: Exception, key: Key) -> None:
    add_note(error, f"Raised while loading the sample at index {checks.show(key)}.")
