"""One label for each sample, turned into numbers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError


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
    if hasattr(labels, "__array__"):
        array = checks.vector(name, labels, "biufUSOMm", "labels")
        if array.dtype.kind in "iu" and len(array) and np.ptp(array.astype(float)) < 4 * len(array):
            return _number_dense(array)
        values = array.tolist()
    else:
        values = checks.items(name, labels)
        if values and hasattr(values[0], "__array__"):  # tensors hash by identity, not by value
            values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
            values = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in values]
    try:
        names = list(dict.fromkeys(values))
    except TypeError as error:
        raise InvalidTypeError(
            f"{name} has a value that can't be a label ({error}). Use numbers, strings or tuples."
        ) from error
    if any(label != label for label in names):
        raise InvalidValueError(f"{name} has NaN in it. Give those samples a label, or drop them.")
    number = {label: at for at, label in enumerate(names)}
    return Labels(np.fromiter(map(number.__getitem__, values), np.int64, len(values)), names)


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


def label_values(name: str, weights: Mapping[Any, float], labels: Labels) -> checks.Floats:
    """The weight of each label, from a mapping that must name them all."""
    if not isinstance(weights, Mapping):
        raise InvalidTypeError(
            f"{name}={checks.show(weights)} is not a mapping. Pass {{label: weight}}."
        )
    missing = [label for label in labels.names if label not in weights]
    if missing:
        raise InvalidValueError(
            f"{name} has no weight for the labels {checks.show(missing)}. "
            "Give every label one; 0 leaves it out."
        )
    values = [checks.weight(f"{name}[{label!r}]", weights[label]) for label in labels.names]
    if not any(values):
        raise InvalidValueError(f"All {name} are 0. Give some labels a positive weight.")
    return np.array(values, dtype=np.float64)
