"""One or more columns of values for each sample, numbered together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.labels import number_labels
from unisample.errors import InvalidValueError


class Keys(NamedTuple):
    """`numbers` has a row for each sample. A value has the same number in every column."""

    numbers: Ints
    names: list[Any]


def number_keys(name: str, keys: Any) -> Keys:
    """Number the values in the order in which they first appear, column after column.

    >>> number_keys("keys", {"anchor": ["a", "b"], "positive": ["c", "a"]}).numbers.tolist()
    [[0, 2], [1, 0]]
    """
    columns = [(label, number_labels(label, values)) for label, values in _columns(name, keys)]
    if not any(len(column.numbers) for _, column in columns):
        raise InvalidValueError(f"{name} is empty. Pass one value for each sample.")
    (first_label, first), *others = columns
    if not others:
        return Keys(first.numbers[:, None], first.names)
    known = {value: number for number, value in enumerate(first.names)}
    numbers = [first.numbers]
    for label, column in others:
        if len(column.numbers) != len(first.numbers):
            raise InvalidValueError(
                f"{label} has {len(column.numbers)} values, and {first_label} has "
                f"{len(first.numbers)}. Give every column one value for each sample."
            )
        common = [known.setdefault(value, len(known)) for value in column.names]
        numbers.append(np.array(common, dtype=np.int64)[column.numbers])
    return Keys(np.stack(numbers, axis=1), list(known))


def _columns(name: str, keys: Any) -> list[tuple[str, Any]]:
    """Each column, with what an error calls it."""
    if isinstance(keys, Mapping):
        return [(f"{name}[{heading!r}]", column) for heading, column in keys.items()]
    # Arrow's and Hugging Face's tables, or a data frame.
    headings = getattr(keys, "column_names", None) or getattr(keys, "columns", None)
    if headings is not None:
        return [(f"{name}[{heading!r}]", keys[heading]) for heading in headings]
    if hasattr(keys, "__array__"):
        if len(getattr(keys, "shape", ())) != 2:
            return [(name, keys)]
        _check_way_round(name, keys.shape[1], keys.shape[0])
        return [(f"{name}[:, {at}]", keys[:, at]) for at in range(keys.shape[1])]
    items = checks.items(name, keys)
    if not items or not _is_column(items[0]):
        return [(name, items)]
    if not hasattr(items[0], "__len__"):
        items[0] = list(items[0])
    _check_way_round(name, len(items), len(items[0]))
    return [(f"{name}[{at}]", column) for at, column in enumerate(items)]


def _is_column(item: Any) -> bool:
    is_value = isinstance(item, (str, bytes, Set, Mapping)) or getattr(item, "ndim", 1) == 0
    return isinstance(item, Iterable) and not is_value


def _check_way_round(name: str, columns: int, samples: int) -> None:
    """Rows that were taken for columns would make a valid plan of the wrong samples."""
    if columns > samples > 0:
        raise InvalidValueError(
            f"{name} reads as {columns} columns of {samples} samples, which looks the wrong way "
            "round: a list holds columns, and a 2-D array has a row for each sample. Name the "
            'columns, as in {"anchor": anchors, "positive": positives}; their values may be tuples.'
        )
