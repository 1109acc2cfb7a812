"""One or more columns of values for each sample, numbered together."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.data.labels import Labels, number_labels
from unisample.errors import InvalidTypeError, InvalidValueError, warn

# More different texts than this are no list of a table's headings.
_MOST_HEADINGS = 64


class Keys(NamedTuple):
    """`numbers` has a row for each sample. A value has the same number in every column."""

    numbers: Ints
    names: list[Any]


def number_keys(name: str, keys: Any) -> Keys:
    """Number the values in the order in which they first appear, column after column.

    >>> number_keys("keys", {"anchor": ["a", "b"], "positive": ["c", "a"]}).numbers.tolist()
    [[0, 2], [1, 0]]
    """
    columns = [(label, _values(label, values)) for label, values in _columns(name, keys)]
    if not any(len(values) for _, values in columns):
        raise InvalidValueError(f"{name} is empty. Pass one value for each sample.")
    first_label, first = columns[0]
    for label, values in columns:
        if len(values) != len(first):
            raise InvalidValueError(
                f"{label} has {len(values)} values, and {first_label} has {len(first)}. "
                "Give every column one value for each sample."
            )
    if all(isinstance(values, np.ndarray) and values.dtype.kind == "i" for _, values in columns):
        numbers, names = number_labels(name, np.concatenate([values for _, values in columns]))
    else:
        numbers, names = _number_any(columns)
    if len(columns) == 1 and first_label == name and len(names) == len(first):
        _warn_of_headings(name, names)
    return Keys(np.ascontiguousarray(numbers.reshape(len(columns), -1).T), names)


def _values(label: str, column: Any) -> per_sample.Array | list[Any]:
    """One column. Several values for a sample are refused, since a tuple would not part them."""
    several = "has several values for a sample"
    try:
        values = per_sample.column(label, column)
    except InvalidTypeError:
        if np.ndim(column) < 2:
            raise
    else:
        if not isinstance(values, list) or {list, set}.isdisjoint(map(type, values)):
            return values
        at = next(at for at, value in enumerate(values) if type(value) in (list, set))
        several += f", such as {checks.show(values[at])} for sample {at}"
    raise InvalidTypeError(
        f"{label} {several}. Give each a column of its own, as in "
        '{"negative_1": firsts, "negative_2": seconds}; a sample that has fewer may repeat one of '
        "its own values. A tuple would count as one value, and its entries could repeat in a batch."
    )


def _warn_of_headings(name: str, values: list[Any]) -> None:
    """A few texts that all differ need no plan to keep them apart, so they are probably names."""
    if len(values) <= _MOST_HEADINGS and set(map(type, values)) == {str}:
        warn(
            f"{name}={checks.show(values)} counts as the values of {len(values)} samples, not as "
            "names of columns. Pass the columns themselves, as in {name: data[name] for name in "
            'names}. If these are the values, name their column: {"text": values}.'
        )


def _number_any(columns: list[tuple[str, Any]]) -> Labels:
    """With one look-up for each value, since a large dict of texts is most of a plan's cost."""
    first_place: dict[Any, int] = {}
    places, parts = itertools.count(), []
    for label, values in columns:
        listed = values.tolist() if isinstance(values, np.ndarray) else values
        if not set(map(type, listed)) <= {int, str, bytes}:
            number_labels(label, listed)  # which refuses what is missing or can't be hashed
        found = map(first_place.setdefault, listed, places)
        parts.append(np.fromiter(found, np.int64, len(listed)))
    firsts = np.concatenate(parts)
    is_first = firsts == np.arange(len(firsts))
    return Labels(np.cumsum(is_first, dtype=np.int64)[firsts] - 1, list(first_place))


def _columns(name: str, keys: Any) -> list[tuple[str, Any]]:
    """Each column, with what an error calls it."""
    if isinstance(keys, Mapping):
        return [(f"{name}[{heading!r}]", column) for heading, column in keys.items()]
    if (headings := _headings(name, keys)) is not None:
        return [(f"{name}[{heading!r}]", _of_table(keys, heading)) for heading in headings]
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


def _headings(name: str, table: Any) -> Any:
    """Those of an Arrow table, a data frame, or what a Hugging Face dataset's format shows."""
    form = getattr(table, "format", None)
    if hasattr(table, "column_names") and isinstance(form, Mapping):
        if form.get("type") == "custom":
            raise InvalidValueError(
                f"{name} is a dataset with a transform, so its columns have two readings. Pass "
                "dataset.with_format(None) for the stored ones, or dataset[:] for the transform's."
            )
        if form.get("columns") is not None and not form.get("output_all_columns"):
            return [heading for heading in table.column_names if heading in form["columns"]]
    return getattr(table, "column_names", None) or getattr(table, "columns", None)


def _of_table(table: Any, heading: Any) -> Any:
    """One column. A Hugging Face dataset's texts come several times as fast by way of NumPy."""
    features = (table.features if hasattr(type(table), "with_format") else None) or {}
    if getattr(features.get(heading), "dtype", None) in ("string", "large_string"):
        stored = table.with_format("arrow")[heading]
        if getattr(stored, "null_count", None) == 0:
            return stored.to_numpy().tolist()
    return table[heading]


def _is_column(item: Any) -> bool:
    is_value = isinstance(item, (str, bytes, Set, Mapping)) or getattr(item, "ndim", 1) == 0
    return isinstance(item, Iterable) and not is_value


def _check_way_round(name: str, columns: int, samples: int) -> None:
    """Rows that were taken for columns would make a valid plan of the wrong samples."""
    if columns > samples > 0:
        raise InvalidValueError(
            f"{name} reads as {columns} columns of {samples} samples, which looks the wrong way "
            "round: a list holds columns, and a 2-D array has a row for each sample. Name the "
            'columns, as in {"anchor": anchors, "positive": positives}. Inside a column, a tuple '
            "counts as one value."
        )
