"""Large arrays, copied once: into the memory that their batch stays in."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from unisample.loading.structure import NUMERIC_KINDS, FieldPath
from unisample.protocols import Array

# Given a number of bytes, a uint8 array of that size or None. A worker sets it, so that a large
# batch is stacked straight into the shared memory that carries it to the training process.
allocator: ContextVar[Callable[[int], Array | None] | None] = ContextVar("allocator", default=None)

# A field of a sample as an array, or None if it is not one that may be stowed.
AsArray = Callable[[object], Array | None]

LARGE_ROW_BYTES = 1 << 15
_takers: list[tuple[object, AsArray | None]] = []


class BatchStack:
    """Copies the large arrays of each sample into their batch as soon as the sample is read.

    Holding all samples until `collate` doubles the memory. It is also slow: the C allocator gives
    that much back to the system after each batch, and the next one faults it in again. Pass what
    `stow` returns for each of the `count` samples to `collate`, which then has nothing to copy.
    """

    def __init__(self, count: int, as_array: AsArray) -> None:
        self._count, self._as_array = count, as_array
        self._batches: dict[FieldPath, Array] = {}
        self._above: set[FieldPath] = set()

    def stow(self, sample: Any, position: int, path: FieldPath = ()) -> object:
        """The sample, with a stand-in for each large array."""
        kind = type(sample)
        if kind is tuple or kind is list:
            if position and path not in self._above:  # such as a long list of token ids
                return sample
            return kind([self.stow(item, position, (*path, at)) for at, item in enumerate(sample)])
        if kind is dict:
            return {key: self.stow(item, position, (*path, key)) for key, item in sample.items()}
        if (position and path not in self._batches) or (row := self._as_array(sample)) is None:
            return sample
        if not position and row.nbytes >= LARGE_ROW_BYTES and row.dtype.kind in NUMERIC_KINDS:
            self._batches[path] = empty_batch(row, self._count)
            self._above.update(path[:length] for length in range(len(path)))
        batch = self._batches.get(path)
        if batch is None or batch.shape[1:] != row.shape or batch.dtype != row.dtype:
            return sample
        batch[position] = row
        return StowedRow(batch, position, kind)


class StowedRow:
    """An array or tensor of type `kind`, now in its batch. Among others it is just an array."""

    def __init__(self, batch: Array, position: int, kind: type) -> None:
        self.batch, self._position, self.kind = batch, position, kind

    def numpy(self) -> Array:
        return self.batch[self._position, ...]


def would_stow(sample: Any, as_array: AsArray) -> bool:
    """Whether a sample has an array that `BatchStack` would take."""
    kind = type(sample)
    if kind is tuple or kind is list or kind is dict:
        items = sample.values() if kind is dict else sample
        return any(would_stow(item, as_array) for item in items)
    return (row := as_array(sample)) is not None and row.nbytes >= LARGE_ROW_BYTES


def take_rows(collate_fn: object, as_array: AsArray | None) -> None:
    """Make known that a collate function takes `StowedRow`s, for what `as_array` can read."""
    _takers.append((collate_fn, as_array))


def rows_for(collate_fn: object) -> AsArray | None:
    """What `take_rows` was given for this function, if anything."""
    return next((as_array for taker, as_array in _takers if taker is collate_fn), None)


def empty_batch(row: Array, count: int) -> Array:
    """Room for `count` arrays like `row`, from the `allocator` if that has any."""
    allocate = allocator.get()
    memory = None if allocate is None else allocate(row.nbytes * count)
    if memory is None:
        return np.empty((count, *row.shape), row.dtype)
    return np.ndarray((count, *row.shape), row.dtype, memory)
