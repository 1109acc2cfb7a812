"""Making a deal look random, by swaps that keep its sizes and bring no clash."""

from __future__ import annotations

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.plans.dealing.shared import SharedValues, places_of, random_order, repeated


def swapped_at_random(shared: SharedValues, batch_of: Ints, key: int) -> Ints:
    """The deal after each sample has been offered a swap with any other."""
    return _swapped(shared, batch_of, random_order(shared.size, key))


def swapped_in_groups(shared: SharedValues, batch_of: Ints, key: int) -> Ints:
    """The same with one of its own group, which is how a value that is in every batch moves."""
    ranks = random_order(len(shared.counts), hashing.extend(key, 0))
    return _swapped(shared, batch_of, shared.by_rank(ranks, hashing.extend(key, 1)))


def _swapped(shared: SharedValues, batch_of: Ints, order: Ints) -> Ints:
    """Neighbours in `order` change places, all at once.

    A value that both hold stays where it is. Any other may enter only a batch that does not have
    it and that no other swap brings it to. So each swap is safe, whichever others are made.
    """
    firsts, seconds = order[:-1:2], order[1::2]
    partner = np.arange(shared.size, dtype=np.int64)
    partner[firsts], partner[seconds] = seconds, firsts
    offered: Ints = batch_of[partner]
    enters = np.ones(len(shared.values), dtype=bool)
    for column in shared.rows.take(partner[shared.holders], axis=0).T:
        enters &= column != shared.values
    entered = shared.cells(offered)[enters]
    taken = repeated(np.concatenate([shared.cells(batch_of), entered]))
    refused = shared.holders[enters][places_of(entered, taken)]
    for staying in (refused, partner[refused]):
        offered[staying] = batch_of[staying]
    return offered
