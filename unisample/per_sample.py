"""The one way in for values that are given for each sample: labels, weights, lengths, indices.

Lists, NumPy arrays, any framework's tensors, pandas and Arrow all give the same values, by
position. A value that is missing or can't be used is refused with its index.
"""

from __future__ import annotations

import itertools
import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.protocols import Array
from unisample.tensors import tensor_as_array

# The least normal float32. Jittor makes the processor take smaller ones for 0.
LEAST_AMOUNT = 2.0**-126

# The way out for those who have each sample's labels as a list.
TO_MULTI_HOT = (
    "For lists of labels, pass a multi-hot array: zeros with a column for each label, and "
    "multi_hot[i, labels[i]] = 1 for each sample i."
)

_NUMBERS = {bool, int, float}
_PLAIN = {*_NUMBERS, str, bytes, type(None)}


def column(name: str, values: object) -> Array | list[Any]:
    """The values as a flat array that holds no objects, or as a list of Python's own values.

    The array may share the caller's memory. In the list, whatever means "missing" is NaN, apart
    from None. `name` is the argument's, for errors.

    >>> column("labels", [(np.int64(1), "a"), [np.array([2.5])]])
    [(1, 'a'), 2.5]
    """
    values = _read_out(name, values)
    if not hasattr(values, "__array__"):
        return _plain_list(checks.items(name, values))
    array = _as_array(name, values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InvalidTypeError(
            f"{name} has the shape {array.shape}. Pass a flat list, with one value for each sample."
        )
    array = array.reshape(len(array))
    if array.dtype.kind in "Mm":
        _refuse_marked(name, np.isnat(array))
    return _plain_list(array.tolist()) if array.dtype.kind in "OTV" else array


def numbers(name: str, values: object, what: str = "numbers") -> Array:
    """A flat array of bools, integers or floats. It may share the caller's memory."""
    found = column(name, values)
    if isinstance(found, list) and set(map(type, found)) <= _NUMBERS:
        found = np.array(found)
    if isinstance(found, np.ndarray) and found.dtype.kind in "biuf":
        return found
    for at, value in enumerate(found):
        if not isinstance(value, (Real, Decimal)) or isinstance(value, np.timedelta64):
            raise InvalidTypeError(
                f"{name}[{at}]={checks.show(value)} is not a number. Pass a flat list of {what}."
            )
    return np.array([float(Decimal(v) if type(v) is int else v) for v in found])  # 10**400 is inf


def integers(name: str, values: object, maximum: int = checks.LARGEST) -> checks.Ints:
    """A read-only int64 copy of whole numbers from 0 to `maximum`, which may come as floats."""
    array = numbers(name, values, "integers")
    if array.dtype.kind == "b" and array.size:
        raise InvalidTypeError(
            f"{name}[0]={array[0]} is a bool. Pass a flat list of integers; numpy.flatnonzero "
            "gives the indices of a mask."
        )
    if array.dtype.kind == "f":
        _check_whole(name, array)
    if array.size and (array.min() < 0 or int(array.max()) > maximum):
        at = int(array.argmin() if array.min() < 0 else array.argmax())
        checks.integer(f"{name}[{at}]", int(array[at]), 0, maximum)
    copy = array.astype(np.int64)
    copy.flags.writeable = False
    return copy


def amounts(name: str, values: object, maximum: int) -> Array:
    """A read-only copy of numbers from 0 to `maximum`: int64 if all are whole, else float64."""
    array = numbers(name, values)
    if array.dtype.kind != "f":
        return integers(name, array, maximum)
    copy = array.astype(np.float64)
    if (is_bad := ~((copy >= 0) & (copy <= maximum))).any():
        at = int(is_bad.argmax())
        if np.isnan(copy[at]):
            raise missing(name, at)
        raise InvalidValueError(
            f"{name}[{at}]={checks.show(array[at])} is out of range. "
            f"Pass numbers from 0 to {maximum}."
        )
    copy[copy < LEAST_AMOUNT] = 0
    if np.array_equal(copy, np.floor(copy)):
        return integers(name, copy, maximum)
    copy.flags.writeable = False
    return copy


def column_or_rows(name: str, values: object) -> Array | list[Any]:
    """As `column`, but several numbers for each sample give an array with a row for each.

    A tuple stays one value.

    >>> column_or_rows("labels", [[0, 1], [1, 1]]).shape, column_or_rows("labels", [(0, 1)])
    ((2, 2), [(0, 1)])
    """
    values = _read_out(name, values)
    rows = _as_array(name, values) if hasattr(values, "__array__") else values
    if not (isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.shape[1] != 1):
        rows = column(name, rows)
        if not isinstance(rows, list) or {list, set}.isdisjoint(map(type, rows)):
            return rows
    elif rows.dtype.kind in "biuf":
        return rows
    # `column` has made a single value of each list of one.
    widths = [len(row) if isinstance(row, (list, np.ndarray)) else 1 for row in rows]
    width = widths[0] if widths else 0
    for at, row in enumerate(rows):
        if isinstance(row, set):
            raise InvalidTypeError(f"{name}[{at}]={checks.show(row)} is a set. {TO_MULTI_HOT}")
        if widths[at] != width:
            raise InvalidTypeError(
                f"The rows of {name} differ in length: {name}[0] has {width} and {name}[{at}] has "
                f"{widths[at]}. {TO_MULTI_HOT}"
            )
    cells = [numbers(f"{name}[{at}]", row, "0 and 1 for each") for at, row in enumerate(rows)]
    return np.array(cells).reshape(len(rows), width)


def missing(name: str, at: int) -> InvalidValueError:
    """The error for a sample without a value."""
    return InvalidValueError(
        f"{name}[{at}] is missing: it is NaN, NaT, NA, null or masked. Give that sample a value, "
        "or drop it."
    )


def _read_out(name: str, values: Any) -> object:
    """Hugging Face's column in one piece, since a loop would format it row by row."""
    if type(values).__name__ != "Column" or not type(values).__module__.startswith("datasets."):
        return values
    try:
        return values[:]
    except KeyError as error:
        raise InvalidValueError(
            f"{name} is the column {values.column_name!r}, which its dataset's format or transform "
            "does not give. Take it from dataset.with_format(None)."
        ) from error


def _as_array(name: str, values: Any) -> Array:
    if getattr(values, "num_columns", None) == 1:  # an Arrow table
        values = values.column(0)
    # As arrays, these would show what a mask hides, and Arrow's nulls as None.
    if np.ma.isMaskedArray(values) and values.dtype.names is None:
        _refuse_marked(name, np.ma.getmaskarray(values))
    elif hasattr(type(values), "is_null"):
        _refuse_marked(name, np.asarray(values.is_null()))
    try:
        return tensor_as_array(values) if hasattr(type(values), "numpy") else np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidTypeError(
            f"{name}={checks.show(values)} can't be read: {error}. Pass a flat list."
        ) from error


def _refuse_marked(name: str, is_missing: Array) -> None:
    if is_missing.ndim and is_missing.any():
        raise missing(name, int(np.nonzero(is_missing)[0][0]))


def _check_whole(name: str, array: Array) -> None:
    # Past this, the float may have rounded the number that it was given.
    exact = 2.0 ** {2: 11, 4: 24}.get(array.itemsize, 53)
    if (is_bad := (array != np.floor(array)) | (np.abs(array) > exact)).any():
        at = int(is_bad.argmax())
        if np.isnan(array[at]):
            raise missing(name, at)
        raise InvalidTypeError(
            f"{name}[{at}]={checks.show(array[at])} is not a whole number that {array.dtype} holds "
            "exactly. Pass a flat list of integers."
        )


def _plain_list(values: list[Any]) -> list[Any]:
    kinds = set(map(type, values))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(values)))
    return values if kinds <= _PLAIN else list(map(_plain, values))


def _plain(value: Any) -> object:
    """Tensors and Arrow's scalars hash by identity or by type, so none may stay as it is."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, np.generic):
        return math.nan if value != value else value.item()
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, list):
        return _plain(value[0]) if len(value) == 1 else value
    if kind.__name__ in ("NAType", "NaTType") or np.ma.is_masked(value):
        return math.nan
    if hasattr(kind, "as_py"):
        return _plain(value.as_py()) if value.is_valid else math.nan
    if hasattr(kind, "__array__"):
        array = tensor_as_array(value) if hasattr(kind, "numpy") else np.asarray(value)
        return _plain(array.flat[0]) if array.size == 1 else array.tolist()
    return value
