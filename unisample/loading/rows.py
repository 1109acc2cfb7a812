"""Large arrays, copied once: into the memory that their batch stays in."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from unisample.loading.structure import NUMERIC_KINDS, Array, FieldPath

# Given a number of bytes, a uint8 array of that size or None. A worker sets it, so that a large
# batch is stacked straight into the shared memory that carries it to the training process.
allocator: ContextVar[Callable[[int], Array | None] | None] = ContextVar("allocator", default=None)

_LARGE_ROW_BYTES = 1 << 15


class Rows:
    """Copies the large arrays of each sample into their batch as soon as the sample is read.

    Holding all samples until `collate` doubles the memory. It is also slow: the C allocator gives
    that much back to the system after each batch, and the next one faults it in again. Pass what
    `stow` returns for each of the `count` samples to `collate`, which then has nothing to copy.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._batches: dict[FieldPath, Array] = {}

    @staticmethod
    def would_help(sample: Any) -> bool:
        """Whether a sample has an array that `stow` would take."""
        kind = type(sample)
        if kind is np.ndarray:
            return bool(sample.nbytes >= _LARGE_ROW_BYTES)
        if kind is tuple or kind is list or kind is dict:
            return any(map(Rows.would_help, sample.values() if kind is dict else sample))
        return False

    def stow(self, sample: Any, position: int, path: FieldPath = ()) -> Any:
        """The sample, with a stand-in for each large array."""
        kind = type(sample)
        if kind is tuple or kind is list:
            return kind([self.stow(item, position, (*path, at)) for at, item in enumerate(sample)])
        if kind is dict:
            return {key: self.stow(item, position, (*path, key)) for key, item in sample.items()}
        if kind is not np.ndarray or sample.nbytes < _LARGE_ROW_BYTES:
            return sample
        if position == 0 and sample.dtype.kind in NUMERIC_KINDS:
            self._batches[path] = empty_batch(sample, self._count)
        batch = self._batches.get(path)
        if batch is None or batch.shape[1:] != sample.shape or batch.dtype != sample.dtype:
            return sample
        batch[position] = sample
        return StowedRow(batch, position)


class StowedRow:
    """An array that is already in its batch. Among others that are not, it is just an array."""

    def __init__(self, batch: Array, position: int) -> None:
        self.batch, self._position = batch, position

    def numpy(self) -> Any:
        return self.batch[self._position]


def empty_batch(row: Array, count: int) -> Array:
    """Room for `count` arrays like `row`, from the `allocator` if that has any."""
    allocate = allocator.get()
    memory = None if allocate is None else allocate(row.nbytes * count)
    if memory is None:
        return np.empty((count, *row.shape), row.dtype)
    return np.ndarray((count, *row.shape), row.dtype, memory)
