"""One label for each sample, turned into numbers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError, warn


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
    listed: list[Any] = values.tolist() if isinstance(values, np.ndarray) else values
    try:
        number = {label: at for at, label in enumerate(dict.fromkeys(listed))}
    except TypeError:
        _refuse_unhashable(name, listed)
        raise
    numbers = np.fromiter(map(number.__getitem__, listed), np.int64, len(listed))
    numbered = Labels(numbers, list(number))
    _check_gaps(name, numbered)
    return numbered


def _refuse_unhashable(name: str, labels: list[Any]) -> None:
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


def _parts(label: Any) -> list[Any]:
    return [p for part in label for p in _parts(part)] if type(label) is tuple else [label]


def _number_dense(array: np.ndarray[Any, Any]) -> Labels:
    """Integers from a narrow range are numbered through a table, in linear time."""
    wide = array.astype(np.uint64 if array.dtype.kind == "u" else np.int64)
    slots = (wide - wide.min()).astype(np.int64)
    narrow = np.int32 if len(array) < 2**31 else np.int64  # the table is read at random
    first = np.full(slots.max() + 1, len(array), dtype=narrow)
    np.minimum.at(first, slots, np.arange(len(array), dtype=narrow))
    firsts = np.sort(first[first < len(array)])
    first[slots[firsts]] = np.arange(len(firsts))
    return Labels(first.take(slots).astype(np.int64), array[firsts].tolist())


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
