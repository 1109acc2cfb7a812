"""Dealing samples to batches of given sizes, and finding sizes for which that works.

A deal is each sample's batch. One that is left out has a number of its own past the batches', so
that it clashes with nothing. Whether a deal exists is a graph colouring problem, so with several
columns the search may miss one. With one column it never does.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.order.spans import spans
from unisample.plans.dealing.repair import Repair
from unisample.plans.dealing.shared import NONE, SharedValues, places_of, random_order, repeated


def first_deal(shared: SharedValues, batch_size: int, drop_last: bool) -> tuple[Ints, Ints] | None:
    """The best sizes that were found, largest first, and a deal to them. No seed changes either."""
    for sizes in (_full_sizes if drop_last else _sizes_for_all)(shared, batch_size):
        if (batch_of := deal(shared, sizes, hashing.key("first deal"))) is not None:
            return sizes, batch_of
    return None


def deal(shared: SharedValues, sizes: Ints, key: int) -> Ints | None:
    """A deal without a clash, or None if none was found."""
    count, places = len(sizes), int(sizes.sum())
    samples = _in_groups(shared, count, key)
    if places < shared.size:
        samples = _chosen(shared, samples, count, places, hashing.extend(key, 2))
    # Going round the batches puts the samples of one group into different ones.
    rounds = np.searchsorted(-sizes, -np.arange(sizes[0])).astype(np.int64)
    batch_of = np.full(shared.size, NONE, dtype=np.int64)
    batch_of[samples] = spans(np.zeros_like(rounds), rounds)
    if len(clashing := _clashing(shared, batch_of)):
        spares = np.flatnonzero(batch_of == NONE).astype(np.int64)
        spares = spares[random_order(len(spares), hashing.extend(key, 3))]
        repair = Repair(shared.rows, batch_of, sizes, hashing.extend(key, 4))
        if not repair.run(clashing.tolist(), spares.tolist()):
            return None
    batch_of[batch_of == NONE] = np.arange(count, count + shared.size - places)
    return batch_of


def _in_groups(shared: SharedValues, batches: int, key: int) -> Ints:
    """The samples group by group. Groups that need every batch lead, to reach a short one."""
    ranks = 1 + random_order(len(shared.counts), hashing.extend(key, 0))
    ranks += len(ranks) * (np.bincount(shared.groups, minlength=len(ranks)) < batches)
    return shared.by_rank(ranks, hashing.extend(key, 1))


def _chosen(shared: SharedValues, samples: Ints, batches: int, places: int, key: int) -> Ints:
    """`places` of the samples, in their order, with at most one of a group for each batch."""
    groups = shared.groups[samples]
    is_surplus = np.zeros(len(samples), dtype=bool)
    is_surplus[batches:] = groups[batches:] == groups[:-batches]
    usable = samples[~is_surplus]
    chosen: Ints = usable[random_order(len(usable), key) < places]
    return chosen


def _clashing(shared: SharedValues, batch_of: Ints) -> Ints:
    """The samples to take out, so that each value is left once in its batch."""
    is_dealt = batch_of[shared.holders] != NONE
    cells, holders = shared.cells(batch_of)[is_dealt], shared.holders[is_dealt]
    at = places_of(cells, repeated(cells))
    firsts = np.unique(cells[at], return_index=True)[1]
    return np.unique(holders[np.delete(at, firsts)])


def _sizes_for_all(shared: SharedValues, batch_size: int) -> Iterator[Ints]:
    """Full batches and a rest; then more and more batches of even size, down to one sample each."""
    size, commonest = shared.size, int(shared.counts.max())
    fewest = -(-size // batch_size)
    if commonest <= fewest and size % batch_size:
        yield np.minimum(batch_size, size - batch_size * np.arange(fewest, dtype=np.int64))
    least = max(fewest, commonest)
    for count in (least + extra for extra in _growing(size - least, least)):
        yield size // count + (np.arange(count) < size % count).astype(np.int64)


def _full_sizes(shared: SharedValues, batch_size: int) -> Iterator[Ints]:
    """As many full batches as the groups allow; then fewer and fewer, down to one."""
    groups = np.bincount(shared.groups)

    def is_too_many(count: int) -> bool:
        return int(np.minimum(groups, count).sum()) < count * batch_size

    most = bisect.bisect_left(range(1, shared.size // batch_size + 1), True, key=is_too_many)
    if most:
        for fewer in _growing(most - 1, most):
            yield np.full(most - fewer, batch_size, dtype=np.int64)


def _growing(last: int, batches: int) -> Iterator[int]:
    """Numbers from 0 to `last` in ever longer steps, since each costs a whole deal."""
    number = 0
    while number < last:
        yield number
        number += max(1, number // 2, batches // 100)
    yield last
