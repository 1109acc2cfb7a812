"""Pickling an array that lies in a mapped file by that file's name, and not by its content."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unisample.protocols import Array


def by_name(array: Array) -> Any:
    """What to pickle in an array's place. It arrives as an array with the same values."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    # Under the mode "c", what was written to the array is not in the file.
    if not (
        is_mapped and array.size and whole.mode != "c" and os.path.isfile(whole.filename or "")
    ):
        return array
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return _InFile(_Place(whole.filename, offset, array.shape, array.dtype, array.strides))


class _Place(NamedTuple):
    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


class _InFile:
    def __init__(self, place: _Place) -> None:
        self._place = place

    def __reduce__(self) -> tuple[Callable[[_Place], Array], tuple[_Place]]:
        return _map, (self._place,)


def _map(place: _Place) -> Array:
    whole = np.memmap(place.path, mode="r")
    return np.ndarray(place.shape, place.dtype, whole, place.offset, place.strides)
