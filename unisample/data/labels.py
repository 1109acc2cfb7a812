"""Samples' labels, and their keys in one or more columns, turned into numbers."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.protocols import Array

# More different texts than this are no list of a table's headings.
_MOST_HEADINGS = 64


class Labels(NamedTuple):
    """Labels numbered in the order in which they first appear.

    That order needs no sorting of the labels and no `hash`, which differs between processes, and
    it is the same for a list and for an array.
    """

    numbers: Ints
    names: list[Any]

    def sizes(self) -> Ints:
        """How many samples each label has."""
        return np.bincount(self.numbers, minlength=len(self.names)).astype(np.int64)


def number_labels(name: str, labels: Iterable[Hashable]) -> Labels:
    """Number any hashable labels. `name` is the argument's, for errors."""
    values = per_sample.column(name, labels)
    if isinstance(values, np.ndarray):
        is_integral = values.dtype.kind in "iu" and len(values)
        if is_integral and np.ptp(values.astype(float)) < 4 * len(values):
            return _number_dense(values)
    listed: list[Hashable] = values.tolist() if isinstance(values, np.ndarray) else values
    try:
        number = {label: at for at, label in enumerate(dict.fromkeys(listed))}
    except TypeError:
        _refuse_unhashable(name, listed)
        raise
    numbers = np.fromiter(map(number.__getitem__, listed), np.int64, len(listed))
    numbered = Labels(numbers, list(number))
    _check_gaps(name, numbered)
    return numbered


def label_values(
    name: str, weights: Mapping[Any, float], labels: Labels, *, of_none: str = ""
) -> checks.Floats:
    """The weight of each label, from a mapping that must name them all.

    `of_none` is a sentence on what the label None stands for, in case its weight is missing.
    """
    if not isinstance(weights, Mapping):
        raise InvalidTypeError(
            f"{name}={checks.show(weights)} is not a mapping. Pass {{label: weight}}."
        )
    keys = per_sample.column(f"the labels of {name}", list(weights))
    weights = dict(zip(keys, per_sample.column(name, list(weights.values())), strict=True))
    missing = [label for label in labels.names if label not in weights]
    if missing:
        raise InvalidValueError(
            f"{name} has no weight for the labels {checks.show(missing)}. "
            f"{of_none * (None in missing)}Give every label one; 0 leaves it out."
        )
    values = [checks.weight(f"{name}[{label!r}]", weights[label]) for label in labels.names]
    if not any(values):
        raise InvalidValueError(f"All {name} are 0. Give some labels a positive weight.")
    return np.array(values, dtype=np.float64)


def _refuse_unhashable(name: str, labels: list[Hashable]) -> None:
    for at, label in enumerate(labels):
        try:
            hash(label)
        except TypeError:
            raise InvalidTypeError(
                f"{name}[{at}]={checks.show(label)} can't be a label. "
                "Use numbers, strings or tuples."
            ) from None


def _check_gaps(name: str, labels: Labels) -> None:
    """Refuse NaN, of which each would be a label of its own, and warn of None."""
    if set(map(type, labels.names)) <= {int, str}:
        return
    first_none = None
    for number, label in enumerate(labels.names):
        parts = _parts(label)
        if any(part != part for part in parts):
            raise per_sample.missing(name, int(np.argmax(labels.numbers == number)))
        if first_none is None and any(part is None for part in parts):
            first_none = int(np.argmax(labels.numbers == number))
    if first_none is not None:
        warn(
            f"{name}[{first_none}] is or holds None, which counts as a label like any other. Drop "
            'the samples that have no label, or give them one such as "unknown".'
        )


def _parts(label: object) -> list[object]:
    return [p for part in label for p in _parts(part)] if type(label) is tuple else [label]


def _number_dense(array: Array) -> Labels:
    """Integers from a narrow range are numbered through a table, in linear time."""
    wide = array.astype(np.uint64 if array.dtype.kind == "u" else np.int64)
    slots = (wide - wide.min()).astype(np.int64)
    narrow = np.int32 if len(array) < 2**31 else np.int64  # the table is read at random
    first = np.full(slots.max() + 1, len(array), dtype=narrow)
    np.minimum.at(first, slots, np.arange(len(array), dtype=narrow))
    firsts = np.sort(first[first < len(array)])
    first[slots[firsts]] = np.arange(len(firsts))
    return Labels(first.take(slots).astype(np.int64), array[firsts].tolist())


class Keys(NamedTuple):
    """`numbers` has a row for each sample. A value has the same number in every column."""

    numbers: Ints
    names: list[Hashable]


def number_keys(name: str, keys: object) -> Keys:
    """Number the values in the order in which they first appear, column after column.

    >>> number_keys("keys", {"anchor": ["a", "b"], "positive": ["c", "a"]}).numbers.tolist()
    [[0, 2], [1, 0]]
    """
    columns = [(title, _column_values(title, values)) for title, values in _columns(name, keys)]
    if not any(len(values) for _, values in columns):
        raise InvalidValueError(f"{name} is empty. Pass one value for each sample.")
    first_title, first = columns[0]
    for title, values in columns:
        if len(values) != len(first):
            raise InvalidValueError(
                f"{title} has {len(values)} values, and {first_title} has {len(first)}. "
                "Give every column one value for each sample."
            )
    if all(isinstance(values, np.ndarray) and values.dtype.kind == "i" for _, values in columns):
        numbers, names = number_labels(name, np.concatenate([values for _, values in columns]))
    else:
        numbers, names = _number_hashables(columns)
    if len(columns) == 1 and first_title == name and len(names) == len(first):
        _warn_of_headings(name, names)
    return Keys(np.ascontiguousarray(numbers.reshape(len(columns), -1).T), names)


def _column_values(title: str, column: Any) -> Array | list[Hashable]:
    """One column. Several values for a sample are refused, since a tuple would not part them."""
    several = "has several values for a sample"
    try:
        values = per_sample.column(title, column)
    except InvalidTypeError:
        if np.ndim(column) < 2:
            raise
    else:
        if not isinstance(values, list) or {list, set}.isdisjoint(map(type, values)):
            return values
        at = next(at for at, value in enumerate(values) if type(value) in (list, set))
        several += f", such as {checks.show(values[at])} for sample {at}"
    raise InvalidTypeError(
        f"{title} {several}. Give each a column of its own, as in "
        '{"negative_1": firsts, "negative_2": seconds}; a sample that has fewer may repeat one of '
        "its own values. A tuple would count as one value, and its entries could repeat in a batch."
    )


def _warn_of_headings(name: str, values: list[Hashable]) -> None:
    """A few texts that all differ need no plan to keep them apart, so they are probably names."""
    if len(values) <= _MOST_HEADINGS and set(map(type, values)) == {str}:
        warn(
            f"{name}={checks.show(values)} counts as the values of {len(values)} samples, not as "
            "names of columns. Pass the columns themselves, as in {name: data[name] for name in "
            'names}. If these are the values, name their column: {"text": values}.'
        )


def _number_hashables(columns: list[tuple[str, Array | list[Hashable]]]) -> Labels:
    """With one look-up for each value, since a large dict of texts is most of a plan's cost."""
    first_place: dict[Hashable, int] = {}
    places, parts = itertools.count(), []
    for title, values in columns:
        listed = values.tolist() if isinstance(values, np.ndarray) else values
        if not set(map(type, listed)) <= {int, str, bytes}:
            number_labels(title, listed)  # which refuses what is missing or can't be hashed
        found = map(first_place.setdefault, listed, places)
        parts.append(np.fromiter(found, np.int64, len(listed)))
    firsts = np.concatenate(parts)
    is_first = firsts == np.arange(len(firsts))
    return Labels(np.cumsum(is_first, dtype=np.int64)[firsts] - 1, list(first_place))


def _columns(name: str, keys: Any) -> list[tuple[str, object]]:
    """Each column, with its title, which is what an error calls it."""
    if isinstance(keys, Mapping):
        return [(f"{name}[{heading!r}]", column) for heading, column in keys.items()]
    if (headings := _headings(name, keys)) is not None:
        return [(f"{name}[{heading!r}]", _table_column(keys, heading)) for heading in headings]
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


def _headings(name: str, table: Any) -> Iterable[Hashable] | None:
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


def _table_column(table: Any, heading: Hashable) -> object:
    """One column. A Hugging Face dataset's texts come several times as fast by way of NumPy."""
    features = (table.features if hasattr(type(table), "with_format") else None) or {}
    if getattr(features.get(heading), "dtype", None) in ("string", "large_string"):
        stored = table.with_format("arrow")[heading]
        if getattr(stored, "null_count", None) == 0:
            return stored.to_numpy().tolist()
    return table[heading]


def _is_column(item: object) -> bool:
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
