"""`max_errors` and `exclude`: putting other samples in a batch's place, and counting failures."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from unisample.data.left_out import EmptyRowError, Excluded, RowFaults, SampleInRow, row_faults
from unisample.data.views import index_of, inner_key
from unisample.errors import InvalidValueError, add_note, warn
from unisample.loading.pickled_error import PickledError
from unisample.loading.reading import Clock, SampleReader
from unisample.loading.stacking import BatchStack, would_stow
from unisample.loading.structure import map_leaves
from unisample.plans.plan import MOST_SUBSTITUTES, Plan
from unisample.protocols import Key
from unisample.sampling.iterator import NoBatch

_T = TypeVar("_T")


class Failure(NamedTuple):
    """A sample that has failed: its index in the loader's dataset, and what took its place.

    For one inside a packed row, `at` is the row's index.
    """

    at: int
    error: PickledError
    substitute: int | None = None
    in_row: SampleInRow | None = None


class Substitutes:
    """Finds other samples by a plan's rule. Without a plan, samples are left out instead."""

    def __init__(self, plan: Plan | None, excluded: Excluded | None) -> None:
        self._plan, self._excluded = plan, excluded
        self.leaves_out = plan is None

    def for_excluded(self, keys: list[Key], epoch: int) -> list[Key]:
        """A batch's keys, with none that is excluded. They are the same list if there was none."""
        indices = _indices(keys)
        if self._excluded is None or not (unwanted := self._excluded.among(indices)):
            return keys
        if self.leaves_out:
            return [key for key in keys if index_of(key) not in unwanted]
        found: dict[int, int] = {}
        for index in filter(unwanted.__contains__, dict.fromkeys(indices)):
            other = next(self.candidates(index, indices, epoch, list(found.values())), None)
            if other is None:
                raise _all_excluded(index)
            found[index] = other
        return [
            inner_key(key, found.get(index, index))
            for key, index in zip(keys, indices, strict=True)
        ]

    def candidates(
        self, index: int, batch: Sequence[int], epoch: int, taken: Sequence[int]
    ) -> Iterator[int]:
        """Those to try for one of a batch, which has `taken` other substitutes already."""
        if (plan := self._plan) is None:
            return
        for other in map(int, plan.substitutes(index, batch, epoch)):
            is_excluded = self._excluded is not None and other in self._excluded
            if not (is_excluded or (taken and plan._clashes(other, taken))):
                yield other


class SkippingReader:
    """Reads a batch past rows with nothing left; and if it `forgives`, past samples that fail."""

    def __init__(self, reader: SampleReader, substitutes: Substitutes, *, forgives: bool) -> None:
        self._reader, self._substitutes, self._forgives = reader, substitutes, forgives

    def __call__(
        self, keys: list[Key], epoch: int
    ) -> tuple[list[object], list[Key], list[Failure], Clock]:
        """The samples, the keys that they are at, and those that have failed."""
        reader = self._reader
        if reader.in_bulk and (read := self._together(keys)) is not None:
            return read[0], keys, [], read[1]
        failures: list[Failure] = []
        kept: list[Key] = []
        samples, rows, clock = [], None, [perf_counter()]
        # A `BatchStack` is for a batch whose size is known.
        as_array = None if self._substitutes.leaves_out else reader.as_array
        for key, sample in self._each(keys, epoch, failures):
            if not kept and as_array and would_stow(sample, as_array):
                rows = BatchStack(len(keys), as_array)
            samples.append(sample if rows is None else rows.stow(sample, len(kept)))
            kept.append(key)
            clock.append(perf_counter())
        if kept == keys:
            return samples, keys, failures, clock
        # What a bulk read gives need not be what single reads give.
        if reader.in_bulk and kept and (read := self._together(kept)) is not None:
            samples = read[0]
        return samples, kept, failures, None

    def _together(self, keys: list[Key]) -> tuple[list[object], Clock] | None:
        with contextlib.suppress(Exception), _hearing(RowFaults(None)):
            samples, clock = self._reader.together(keys)
            return self._decoded(samples), clock
        return None

    def _each(
        self, keys: Sequence[Key], epoch: int, failures: list[Failure]
    ) -> Iterator[tuple[Key, object]]:
        """The key and the sample of each one that the batch will hold. It fills `failures`."""
        causes: dict[int, PickledError | None] = {}  # None for a row with nothing left
        found: dict[int, int] = {}
        for key in keys:
            if (index := index_of(key)) not in causes:
                try:
                    sample = self._one(key, failures)
                except EmptyRowError:
                    causes[index] = None
                except Exception as error:
                    if not self._forgives:
                        raise
                    causes[index] = PickledError(error)
                else:
                    yield key, sample
                    continue
            if not self._substitutes.leaves_out:
                others = self._substitutes.candidates(
                    index, _indices(keys), epoch, [*found.values()]
                )
                untried = (other for other in others if other not in causes)
                found[index], sample = self._substitute(key, untried, causes[index])
            if (cause := causes[index]) is not None:
                failures.append(Failure(index, cause, found.get(index)))
            if index in found:
                yield inner_key(key, found[index]), sample

    def _one(self, key: Key, failures: list[Failure]) -> object:
        """One sample, or a row, whose own failed samples go into `failures`."""
        faults = RowFaults([] if self._forgives else None)
        try:
            with _hearing(faults):
                return self._decoded(self._reader.one(key))
        finally:
            for sample, error in faults.failed or ():
                add_note(error, f"Raised while loading sample {sample.number} of a packed row.")
                failures.append(Failure(index_of(key), PickledError(error), None, sample))

    def _substitute(
        self, key: Key, others: Iterator[int], cause: PickledError | None
    ) -> tuple[int, object]:
        """The index and the sample of the first of `others` that can be read whole."""
        unreadable = Exception if self._forgives else EmptyRowError
        for other in itertools.islice(others, MOST_SUBSTITUTES):
            # It is counted when its own turn comes.
            with contextlib.suppress(unreadable), _hearing(RowFaults(None)):
                return other, self._decoded(self._reader.one(inner_key(key, other)))
        if cause is None:
            raise _all_excluded(index_of(key))
        error = cause.error()
        add_note(
            error,
            f"max_errors can't replace sample {index_of(key)}: no other that was tried in its "
            "place could be read either. Check that its source is there and whole.",
        )
        raise error

    def _decoded(self, samples: _T) -> _T:
        return _decoded(samples) if self._forgives else samples


class Skipped:
    """The samples that have failed in one epoch on this rank. Each counts once."""

    def __init__(self, limit: int, epoch: int) -> None:
        self._limit, self.epoch = limit, epoch
        self._failures: dict[int | SampleInRow, Failure] = {}

    def listed(self) -> list[tuple[int, BaseException]]:
        """Each one's index and error."""
        return [(failure.at, failure.error.error()) for failure in self._failures.values()]

    def admit(self, failures: Sequence[Failure]) -> NoBatch | None:
        """Count a batch's failures, and warn of each; or give the one that is too many."""
        for failure in failures:
            index, pickled, substitute, in_row = failure
            if (in_row or index) in self._failures:
                continue
            error = pickled.error()
            name = (
                f"Sample {in_row.number}, packed in row {index}," if in_row else f"Sample {index}"
            )
            if len(self._failures) == self._limit:
                add_note(
                    error,
                    f"{name} is one more than max_errors={self._limit} lets fail in an epoch. "
                    "loader.skipped lists the others. Mend them, or make a loader with a higher "
                    "one.",
                )
                return NoBatch(error)
            self._failures[in_row or index] = failure
            fate = "left out" if substitute is None else f"replaced by sample {substitute}"
            warn(
                f"{name} failed in epoch {self.epoch} and is {fate} "
                f"({len(self._failures)} of max_errors={self._limit}): "
                f"{type(error).__name__}: {error}"
            )
        return None


@contextlib.contextmanager
def _hearing(faults: RowFaults) -> Iterator[None]:
    token = row_faults.set(faults)
    try:
        yield
    finally:
        row_faults.reset(token)


def _indices(keys: Sequence[Any]) -> Sequence[int]:
    return list(map(index_of, keys)) if keys and isinstance(keys[0], tuple) else keys


def _all_excluded(index: int) -> InvalidValueError:
    return InvalidValueError(
        f"exclude leaves nothing to put in the place of sample {index}: all others that were tried "
        "are excluded too, or have failed. To stop drawing from a source, give it weight 0 under "
        'allow_changes=True; to leave samples out with no substitute, pass tail="exact".'
    )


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
