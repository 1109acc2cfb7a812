"""Weights that balance labels, where a sample may have several."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Floats, Ints
from unisample.data.labels import Labels, label_values
from unisample.errors import InvalidValueError, warn
from unisample.order.spans import starts_of

_ROUNDS = 40
# A label that comes often enough beside others keeps this much of its own turns, or the samples
# that have no other would never be drawn.
_KEPT = 0.1
# The least positive weight of a label, beside a largest of 1, so that products stay normal numbers.
_LEAST = 2.0**-300
_OF_NONE = "None is the label of the rows of zeros, which have no other. "


class Balance(NamedTuple):
    """Each sample's weight, and the number of the label that gives it most of that."""

    weights: Floats
    main_labels: Ints


def balance(multi_hot: per_sample.Array, label_weights: Mapping[Any, float] | None) -> Balance:
    """Weights under which each label is in as many draws as its weight says, or can't be in fewer.

    A sample's weight is the sum of a part for each of its labels. Parts of 1 / size would favour
    the labels that come with others, so each round scales a part by wanted over given. That leads
    to the most even weights which give every label at least its due.
    """
    samples, labels = _marks(multi_hot)
    _check_way_round(*multi_hot.shape)
    numbers, sizes = labels.numbers, labels.sizes()
    wanted = np.ones(len(sizes))
    if label_weights is not None:
        wanted = label_values("label_weights", label_weights, labels, of_none=_OF_NONE)
        wanted = np.maximum(wanted / wanted.max(), _LEAST) * (wanted > 0)
    parts = alone = wanted / sizes
    for _ in range(_ROUNDS):
        # bincount adds in the order of its input, so alike on every machine.
        given = np.bincount(numbers, np.bincount(samples, parts[numbers])[samples])
        parts = np.maximum(parts * wanted / np.where(wanted > 0, given, 1), _KEPT * alone)
    rising = np.argsort(parts, kind="stable")
    ranks = np.maximum.reduceat(np.argsort(rising)[numbers], starts_of(np.bincount(samples)))
    return Balance(np.bincount(samples, parts[numbers]).astype(np.float64), rising[ranks])


def label_names(multi_hot: per_sample.Array) -> list[Any]:
    """The labels that some sample has: columns by their numbers, and None for a row of zeros."""
    return _marks(multi_hot)[1].names


def _check_way_round(count: int, width: int) -> None:
    """Only a warning, since some data does have more labels than samples."""
    if width > count:
        warn(
            f"labels has the shape {(count, width)}, which counts as {count:,} samples with "
            f"{width:,} labels and looks the wrong way round. If it has a column for each sample, "
            "pass its transpose."
        )


def _marks(multi_hot: per_sample.Array) -> tuple[Ints, Labels]:
    """The sample and the label of each 1, by sample. A row without one has the label None."""
    count, width = multi_hot.shape
    if not count or not width:
        raise InvalidValueError(
            f"labels has the shape {multi_hot.shape}. Pass a row for each sample, with a column "
            "for each label."
        )
    rows, columns = np.nonzero(multi_hot)
    if (is_bad := multi_hot[rows, columns] != 1).any():
        row, column = rows[is_bad.argmax()], columns[is_bad.argmax()]
        raise InvalidValueError(
            f"labels[{row}][{column}]={checks.show(multi_hot[row, column])} is not 0 or 1. "
            f"{per_sample.TO_MULTI_HOT} A tuple counts as one label."
        )
    bare = np.flatnonzero(np.bincount(rows, minlength=count) == 0)
    places = rows.searchsorted(bare)
    rows, columns = np.insert(rows, places, bare), np.insert(columns, places, width)
    is_used = np.bincount(columns) > 0
    names = [None if column == width else column for column in np.flatnonzero(is_used).tolist()]
    return rows, Labels((np.cumsum(is_used, dtype=np.int64) - 1)[columns], names)
