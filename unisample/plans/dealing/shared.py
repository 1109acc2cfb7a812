"""The values that several samples hold, which are the only ones that can clash."""

from __future__ import annotations

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.order.permutation import shuffled
from unisample.order.sorting import stable_order

NONE = -1
_MOST_SORTED = 2048


class SharedValues:
    """Which samples share which values, from a row of value numbers for each sample.

    Attributes:
        counts: how many samples hold each value.
        rows: each sample's shared values, once each, and `NONE` in its other columns.
        values: the entries of `rows` that are not `NONE`, in rising order.
        holders: the sample of each of those.
        groups: each sample's commonest value. No two samples of a group can be in one batch.
    """

    def __init__(self, numbers: Ints) -> None:
        self.size = len(numbers)
        rows = np.sort(numbers, axis=1)
        is_first = np.ones(rows.shape, dtype=bool)
        is_first[:, 1:] = rows[:, 1:] != rows[:, :-1]
        self.counts = np.bincount(rows[is_first]).astype(np.int64)
        counts = self.counts[rows]
        self.groups: Ints = rows[np.arange(self.size), counts.argmax(axis=1)]
        is_shared = is_first & (counts > 1)
        self.rows: Ints = np.where(is_shared, rows, NONE)
        values = rows[is_shared]
        order = stable_order(values)
        self.values: Ints = values[order]
        self.holders: Ints = np.nonzero(is_shared)[0].astype(np.int64)[order]

    def cells(self, batch_of: Ints) -> Ints:
        """For each of `values`, a number for the pair of it and its holder's batch."""
        cells: Ints = self.values * self.size + batch_of[self.holders]
        return cells

    def by_rank(self, ranks: Ints, key: int) -> Ints:
        """The samples in the order of their groups' `ranks`, and at random among equal ranks."""
        samples = random_order(self.size, key)
        ordered: Ints = samples[stable_order(ranks[self.groups][samples])]
        return ordered


def random_order(size: int, key: int) -> Ints:
    """A permutation. An epoch needs a dozen, and a short one is much quicker to get by sorting."""
    if size > _MOST_SORTED:
        return shuffled(size, key)
    hashes = hashing.extend_all(key, np.arange(size, dtype=np.int64))
    return hashes.argsort(kind="stable").astype(np.int64)


def repeated(cells: Ints) -> Ints:
    """The numbers that come more than once, in rising order, and as often as they come again."""
    ordered = np.sort(cells)
    again: Ints = ordered[1:][ordered[1:] == ordered[:-1]]
    return again


def places_of(cells: Ints, wanted: Ints) -> Ints:
    """Where `cells` has one of the sorted numbers `wanted`."""
    if not len(wanted):
        return wanted
    nearest = wanted.take(wanted.searchsorted(cells), mode="clip")
    return np.flatnonzero(nearest == cells).astype(np.int64)
