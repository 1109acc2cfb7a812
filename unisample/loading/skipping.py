"""`max_errors`: reading past samples that fail, and keeping count of them."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any, TypeVar

from unisample.data.views import index_of, inner_key
from unisample.errors import warn
from unisample.loading.pickled_error import PickledError, add_note
from unisample.loading.reading import Clock, SampleReader
from unisample.loading.stacking import BatchStack, would_stow
from unisample.loading.structure import map_leaves
from unisample.plans.plan import MOST_SUBSTITUTES, Plan
from unisample.protocols import Key
from unisample.sampling.iterator import NoBatch

_T = TypeVar("_T")
# For each sample of a batch that failed, by its index: why, and the one in its place, if any.
FailedSamples = dict[int, tuple[PickledError, int | None]]


class SkippingReader:
    """Reads a batch, with a substitute from `plan` for each sample that fails, or without it."""

    def __init__(self, reader: SampleReader, plan: Plan | None) -> None:
        self._reader, self._plan = reader, plan

    def __call__(
        self, keys: Sequence[Key], epoch: int
    ) -> tuple[list[object], FailedSamples, Clock]:
        reader = self._reader
        if reader.in_bulk:
            with contextlib.suppress(Exception):
                samples, shares = reader.together(keys)
                return _decoded(samples), {}, shares
        failures: FailedSamples = {}
        kept: list[Key] = []
        samples, rows, clock = [], None, [perf_counter()]
        # BatchStack are for a batch whose size is known.
        as_array = None if self._plan is None else reader.as_array
        for key, sample in self._each(keys, epoch, failures, clock):
            if not kept and as_array and would_stow(sample, as_array):
                rows = BatchStack(len(keys), as_array)
            samples.append(sample if rows is None else rows.stow(sample, len(kept)))
            kept.append(key)
        if reader.in_bulk and failures and kept:
            # What a bulk read gives need not be what single reads give.
            with contextlib.suppress(Exception):
                samples = _decoded(reader.dataset.__getitems__(kept))
        return samples, failures, clock

    def _each(
        self, keys: Sequence[Key], epoch: int, failures: FailedSamples, clock: list[float]
    ) -> Iterator[tuple[Key, object]]:
        """The key and the sample of each that the batch will hold. It fills the last two in."""
        for key in keys:
            if (index := index_of(key)) not in failures:
                try:
                    found = key, _decoded(self._reader.one(key))
                except Exception as error:
                    failures[index] = PickledError(error), None
            if index in failures and self._plan is not None:
                found = self._substitute(self._plan, key, keys, epoch, failures)
                failures[index] = failures[index][0], index_of(found[0])
            clock.append(perf_counter())
            if index not in failures or self._plan is not None:
                yield found

    def _substitute(
        self, plan: Plan, key: Key, keys: Sequence[Key], epoch: int, failures: FailedSamples
    ) -> tuple[Key, object]:
        """The key and the sample of the first substitute that can be read."""
        index = index_of(key)
        others = plan.substitutes(index, list(map(index_of, keys)), epoch)
        untried = (int(other) for other in others if other not in failures)
        taken = [substitute for _, substitute in failures.values() if substitute is not None]
        fitting = (other for other in untried if not (taken and plan._clashes(other, taken)))
        for other in itertools.islice(fitting, MOST_SUBSTITUTES):
            with contextlib.suppress(Exception):  # it is counted when its own turn comes
                return inner_key(key, other), _decoded(self._reader.one(inner_key(key, other)))
        error = failures[index][0].error()
        add_note(
            error,
            f"max_errors can't replace sample {index}: no other that was tried in its place could "
            "be read either. Check that its source is there and whole.",
        )
        raise error


class Skipped:
    """The samples that have failed in one epoch on this rank. Each counts once."""

    def __init__(self, limit: int, epoch: int) -> None:
        self._limit, self.epoch = limit, epoch
        self._failures: dict[int, PickledError] = {}

    def listed(self) -> list[tuple[int, BaseException]]:
        """Each one's index and error."""
        return [(index, failure.error()) for index, failure in self._failures.items()]

    def admit(self, failures: FailedSamples) -> NoBatch | None:
        """Count a batch's failures, and warn of each; or give the one that is too many."""
        for index, (failure, substitute) in failures.items():
            if index in self._failures:
                continue
            error = failure.error()
            if len(self._failures) == self._limit:
                add_note(
                    error,
                    f"Sample {index} is one more than max_errors={self._limit} lets fail in an "
                    "epoch. loader.skipped lists the others. Mend them, or make a loader "
                    "with a higher one.",
                )
                return NoBatch(error)
            self._failures[index] = failure
            fate = "left out" if substitute is None else f"replaced by sample {substitute}"
            warn(
                f"Sample {index} failed in epoch {self.epoch} and is {fate} "
                f"({len(self._failures)} of max_errors={self._limit}): "
                f"{type(error).__name__}: {error}"
            )
        return None


def with_substitutes(failures: FailedSamples, keys: list[Key]) -> list[Key]:
    """The keys of the samples that a batch holds."""
    held = ((key, failures.get(index_of(key), (None, index_of(key)))[1]) for key in keys)
    return [inner_key(key, index) for key, index in held if index is not None]


def without_left_out(failures: FailedSamples, keys: list[Key], values: list[_T]) -> list[_T]:
    """The values, one for each key, less those of the samples that were left out."""
    left_out = {index for index, (_, substitute) in failures.items() if substitute is None}
    return [value for key, value in zip(keys, values, strict=True) if index_of(key) not in left_out]


def _decoded(samples: _T) -> _T:
    """Pillow reads a file only when its pixels are wanted, which would be too late to skip it."""
    if (pillow := sys.modules.get("PIL.Image")) is None:
        return samples

    def load(image: Any) -> object:
        if getattr(image, "fp", None) is not None:  # else it is decoded, or was closed on purpose
            image.load()
        return image

    map_leaves(samples, pillow.Image, load)
    return samples
