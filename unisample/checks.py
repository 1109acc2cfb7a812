"""Checks of arguments. Each returns the value in its plain form, or says what to pass instead."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np

from unisample.errors import InvalidTypeError, InvalidValueError, OutOfRangeError, suggest
from unisample.protocols import Dataset

Ints = np.ndarray[Any, np.dtype[np.int64]]
Floats = np.ndarray[Any, np.dtype[np.float64]]
_Name = TypeVar("_Name", bound=str)

# Sums of two sizes or positions must fit in an int64.
LARGEST = 2**62


def show(value: object) -> str:
    """A value as it reads in a message, cut short if it is long."""
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def is_integer(value: object) -> TypeGuard[int]:
    """Whether this is a Python or NumPy integer. A bool is not."""
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def integer(name: str, value: object, minimum: int = 0, maximum: int = LARGEST) -> int:
    """An integer between two inclusive bounds."""
    if not is_integer(value):
        raise InvalidTypeError(
            f"{name}={show(value)} is a {type(value).__name__}. "
            f"Pass an integer of at least {minimum}."
        )
    number = int(value)
    if not minimum <= number <= maximum:
        bound = f"at least {minimum}" if number < minimum else f"at most {maximum}"
        raise InvalidValueError(f"{name}={number} is out of range. Pass an integer of {bound}.")
    return number


def count(name: str, value: object, minimum: int = 0, maximum: int = LARGEST) -> int:
    """An `integer` that may be large, and so may be typed as a float such as 1e6."""
    if isinstance(value, (float, np.floating)) and float(value).is_integer():
        value = int(value)
    return integer(name, value, minimum, maximum)


def index(value: object, size: int) -> int:
    """A place in a dataset, counted from its end if negative."""
    if not hasattr(value, "__index__"):
        raise InvalidTypeError(f"Index {show(value)} is not an integer. Use Subset for several.")
    place = operator.index(value)
    if not -size <= place < size:
        raise OutOfRangeError(f"Index {place} is outside a dataset of {size} samples.")
    return place + size if place < 0 else place


def seed(value: object, name: str = "seed") -> int:
    """An integer that fits one word of the hash."""
    return integer(name, value, 0, 2**64 - 1)


def optional_seed(value: object) -> int:
    """A `seed`, or 0 for None."""
    return 0 if value is None else seed(value)


def flag(name: str, value: object) -> bool:
    """A Python or NumPy bool."""
    if not isinstance(value, (bool, np.bool_)):
        raise InvalidTypeError(f"{name}={show(value)} is not a bool. Pass True or False.")
    return bool(value)


def switch(name: str, value: object) -> bool:
    """A bool. Command lines and configs give a framework's loader 0, 1 and None as well."""
    is_loose = value is None or (is_integer(value) and value in (0, 1))
    return bool(value) if is_loose else flag(name, value)


def optional_function(name: str, value: object, what: str = "a function") -> None:
    """Something to call, or None."""
    if value is not None and not callable(value):
        raise InvalidTypeError(f"{name}={show(value)} is not callable. Pass {what}, or None.")


def choice(name: str, value: object, choices: Collection[_Name]) -> _Name:
    """One of a few names."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidValueError(f"{name}={show(value)} is unknown. {suggest(value, choices)}")
    return cast(_Name, value)


def weight(name: str, value: Any) -> Any:
    """A finite number of at least 0, in the type it came in."""
    unreal = (bool, complex, np.complexfloating)
    if isinstance(value, unreal) or not isinstance(value, numbers.Number):
        raise InvalidTypeError(f"{name}={show(value)} is not a number. Pass one of at least 0.")
    number: Any = value
    if number != number or not 0 <= number < math.inf:
        raise InvalidValueError(f"{name}={show(value)} can't be used. Pass a finite number >= 0.")
    return value


def size_of(name: str, data: object) -> int:
    """The number of samples in `data`, which is a size or anything with `__len__`."""
    if is_integer(data):
        return integer(name, data)
    if isinstance(data, (str, bytes)) or not hasattr(data, "__len__"):
        problem = "is text" if isinstance(data, (str, bytes)) else "has no size"
        raise InvalidTypeError(
            f"{name}={show(data)} {problem}. Pass an integer or a dataset with __len__; "
            "sources of unknown length go into a StreamMix."
        )
    return length(data)


def length(dataset: Any) -> int:
    """The samples in a dataset. `len()` of one of Jittor's own counts its batches."""
    if hasattr(type(dataset), "__batch_len__") and getattr(dataset, "total_len", None) is not None:
        return int(dataset.total_len)
    try:
        return len(dataset)
    except (TypeError, OverflowError) as error:
        raise InvalidTypeError(
            f"len() of {show(dataset)} failed: {error}. Pass a dataset of known size."
        ) from error


def dataset(name: str, value: object) -> Dataset[Any]:
    """Anything with `__len__` and `__getitem__`."""
    if not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        raise InvalidTypeError(
            f"{name}={show(value)} is not a dataset. Pass something with __len__ and __getitem__."
        )
    if (way_out := _unless_read_by_position(value)) is not None:
        raise InvalidTypeError(
            f"{name} is a {type(value).__name__} whose [i] is not its row at position i, which is "
            f"what a plan's indices, labels and weights go by. Pass {way_out}."
        )
    return cast(Dataset[Any], value)


def stream(subject: str, value: object) -> None:
    """Refuse what is no stream of samples. `subject` is such as `source is`."""
    is_iterable = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    if not is_iterable or isinstance(value, (str, bytes)) or is_integer(value):
        raise InvalidTypeError(
            f"{subject} {show(value)}, which is not a stream. Pass an iterable of samples, or a "
            "callable that takes a Shard and returns one."
        )


def _unless_read_by_position(table: Any) -> str | None:
    """What to pass in place of a table of pandas or Arrow that `[i]` reads by label or column."""
    kind = type(table)
    library = getattr(getattr(kind, "__getitem__", None), "__module__", None)
    if library == "pandas.core.frame":
        return 'its .to_dict("records") or .to_numpy()'
    if library == "pandas.core.series" and not np.array_equal(table.index, range(len(table))):
        return "its .reset_index(drop=True)"
    if kind.__module__ == "pyarrow.lib" and hasattr(kind, "num_columns"):
        return "its .to_pylist(), or a datasets.Dataset of it"
    return None


def items(name: str, values: object) -> list[Any]:
    """The items of an ordered collection, as a new list."""
    if isinstance(values, (str, bytes, Mapping, Set)) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"{name}={show(values)} is not a list. Pass a list or an array.")
    return list(values)
