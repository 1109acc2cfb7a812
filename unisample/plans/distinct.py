"""Batches in which no value stands twice, for losses with in-batch negatives.

An epoch assigns the samples to batches of fixed sizes, repairs the few clashes, and then swaps
samples until the batches look random.

An assignment, `batch_of`, is each sample's batch. A sample that is left out has a number of its own
past the batches', so that it clashes with nothing. Whether an assignment exists is a graph
colouring problem, so with several columns the search may miss one. With one column it never does.
"""

from __future__ import annotations

import bisect
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.labels import number_keys
from unisample.errors import InvalidValueError, warn
from unisample.order import hashing
from unisample.order.indexing import spans, stable_order, starts_of
from unisample.order.permutation import permute, shuffled
from unisample.plans.chunk import Chunk
from unisample.plans.plan import Plan

# No value, or no batch.
_NONE = -1
# Rounds of swaps after an epoch's own assignment, and after the first where that must serve again.
_SWAPS, _SWAPS_OF_THE_FIRST = 3, 12
_SUBSTITUTES_AT_ONCE = 1024
_MOST_SORTED = 2048
# How many gaps, and how many other batches, one move of a repair looks at.
_LOOKS = 8
# The moves for one sample, beside one for each batch; and for one that a spare can stand in for.
_MOVES, _MOVES_WITH_SPARES = 256, 16
# The moves in all: one for each sample, and a few more for each of the first. So a hopeless search
# takes linear time.
_MORE_MOVES, _FIRST_SAMPLES = 4, 256

# For one value: each batch that has it, and the sample that holds it there.
_Holders = dict[int, int]


class Distinct(Plan):
    """No two samples of a batch share a value, in any column. Each sample comes once an epoch.

    The batches change from epoch to epoch, and their number and sizes do not. If a value is too
    common for full batches, a warning names it, and the batches are made evenly shorter.

    A sample may hold one value twice itself. Padding repeats whole batches, and the substitutes of
    `max_errors` keep the rule. With one column the number of batches is the best possible. With
    several it comes from a bounded search, which may settle for shorter or fewer batches where
    nearly all values are common. As a source it needs `by="batch"`, unless all its batches are
    full.

    In a mix, the rule holds among that source's samples.

    Args:
        keys: a hashable value for each sample, or several columns of them: a mapping or a list of
            columns, a table, or a 2-D array with a row for each sample. Tuples are values only
            inside a column, as in `{"pair": tuples}`. All columns of a table count, so leave out
            scores and labels. Give each hard negative a column of its own.
        batch_size: the most samples in a batch, on each rank.
        drop_last: whether to give full batches only. Other samples are left out in each epoch,
            with a warning if they would fill a batch.
        seed: picks the batches.

    Attributes:
        left_out: how many samples `drop_last` leaves out of each epoch.

    >>> plan = Distinct({"anchor": ["a", "a", "b", "c"], "positive": ["x", "y", "x", "z"]}, 2)
    >>> sorted(sorted(plan.batch(j).tolist()) for j in range(plan.num_batches()))
    [[0, 3], [1, 2]]
    """

    _stored_name = "Distinct"

    def __init__(
        self,
        keys: Iterable[object],
        batch_size: int,
        *,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        self._most = checks.integer("batch_size", batch_size, 1)
        self.drop_last = checks.flag("drop_last", drop_last)
        checks.optional_seed(seed)
        self._keys, names = number_keys("keys", keys)
        self._shared = shared = _SharedValues(self._keys)
        commonest = (
            f"the commonest value, {checks.show(names[shared.counts.argmax()])}, "
            f"is in {shared.counts.max():,} of the {shared.size:,} samples"
        )
        found = _first_assignment(shared, self._most, self.drop_last)
        if found is None:
            raise InvalidValueError(
                f"No batch of batch_size={self._most} samples without a common value was found in "
                f"keys: {commonest}. Lower batch_size, or pass drop_last=False."
            )
        self._sizes, self._first_batch_of = found
        self._starts = starts_of(self._sizes)
        self.left_out = shared.size - int(self._sizes.sum())
        super().__init__(shared.size, self._most if self._sizes[-1] == self._most else None, seed)
        self._warn_of_short_batches(commonest)

    def num_batches(self, epoch: int = 0) -> int:
        return len(self._sizes)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        order, sizes = self.cached("order", lambda: self._order(epoch), epoch), self._sizes[numbers]
        return Chunk(order[spans(self._starts[numbers], sizes)], sizes)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        taken = self._keys[[other for other in batch if other != index]]
        key = self.key("substitutes", epoch, index)
        for start in range(0, self.size, _SUBSTITUTES_AT_ONCE):
            stop = min(start + _SUBSTITUTES_AT_ONCE, self.size)
            others = permute(np.arange(start, stop, dtype=np.int64), self.size, key)
            fits = ~np.isin(self._keys[others], taken).any(axis=1)
            yield from others[fits & (others != index)].tolist()

    def settings(self) -> dict[str, object]:
        return {"keys": self._keys, "batch_size": self._most, "drop_last": self.drop_last}

    def _clashes(self, index: int, others: Sequence[int]) -> bool:
        return bool(np.isin(self._keys[index], self._keys[list(others)]).any())

    def _order(self, epoch: int) -> Ints:
        """An epoch's batches end to end, and then the samples that it leaves out."""
        shared, count = self._shared, len(self._sizes)
        batch_of = _assign(shared, self._sizes, self.key("deal", epoch))
        if batch_of is None:
            # The first assignment shows that these sizes can be had, so every epoch has them.
            batch_of = self._first_batch_of
            for n in range(_SWAPS_OF_THE_FIRST):
                batch_of = _swapped_in_groups(shared, batch_of, self.key("groups", epoch, n))
                batch_of = _swapped_at_random(shared, batch_of, self.key("others", epoch, n))
        for n in range(_SWAPS):
            batch_of = _swapped_at_random(shared, batch_of, self.key("swaps", epoch, n))
        # Neighbouring batches were given the same values, so those of one size change numbers.
        batches = _random_order(count, self.key("batches", epoch))
        batches = batches[stable_order(self._most - self._sizes[batches])]
        numbers = np.append(batches, count).take(batch_of, mode="clip")
        samples = _random_order(self.size, self.key("samples", epoch))
        order: Ints = samples[stable_order(numbers[samples])]
        return order

    def _warn_of_short_batches(self, commonest: str) -> None:
        count, largest, smallest = len(self._sizes), self._sizes[0], self._sizes[-1]
        if self.left_out >= self._most:
            outcome = (
                f"drop_last=True leaves {self.left_out:,} samples out of each epoch, which has "
                f"{count:,} batches. Pass drop_last=False for shorter batches, lower"
            )
        elif (self._sizes[:-1] < self._most).any():
            sizes = str(largest) if largest == smallest else f"{smallest} or {largest}"
            outcome = f"An epoch has {count:,} batches of {sizes} samples. Lower"
        else:
            return
        warn(
            f"The values of keys repeat too often for full batches of batch_size={self._most}: "
            f"{commonest}. {outcome} batch_size, or remove samples with common values."
        )


class _SharedValues:
    """Which samples share which values, from a row of value numbers for each sample.

    Attributes:
        counts: how many samples hold each value.
        rows: each sample's shared values, once each, and `_NONE` in its other columns.
        values: the entries of `rows` that are not `_NONE`, in rising order.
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
        self.rows: Ints = np.where(is_shared, rows, _NONE)
        values = rows[is_shared]
        order = stable_order(values)
        self.values: Ints = values[order]
        self.holders: Ints = np.nonzero(is_shared)[0].astype(np.int64)[order]
        self._starts = starts_of(np.where(self.counts > 1, self.counts, 0))

    def holders_by_batch(self, value: int, batch_of: Ints) -> _Holders:
        """Where a shared value stands. Samples without a batch are under `_NONE`."""
        start = self._starts[value]
        holders = self.holders[start : start + self.counts[value]]
        return dict(zip(batch_of[holders].tolist(), holders.tolist(), strict=True))

    def cells(self, batch_of: Ints) -> Ints:
        """For each of `values`, a number for the pair of it and its holder's batch."""
        cells: Ints = self.values * self.size + batch_of[self.holders]
        return cells

    def by_rank(self, ranks: Ints, key: int) -> Ints:
        """The samples in the order of their groups' `ranks`, and at random among equal ranks."""
        samples = _random_order(self.size, key)
        ordered: Ints = samples[stable_order(ranks[self.groups][samples])]
        return ordered


def _first_assignment(
    shared: _SharedValues, batch_size: int, drop_last: bool
) -> tuple[Ints, Ints] | None:
    """The best sizes found, largest first, and an assignment to them. No seed changes either."""
    for sizes in (_full_sizes if drop_last else _sizes_for_all)(shared, batch_size):
        if (batch_of := _assign(shared, sizes, hashing.key("first deal"))) is not None:
            return sizes, batch_of
    return None


def _assign(shared: _SharedValues, sizes: Ints, key: int) -> Ints | None:
    """An assignment without a clash, or None if none was found."""
    count, kept = len(sizes), int(sizes.sum())
    samples = _in_groups(shared, count, key)
    if kept < shared.size:
        samples = _chosen(shared, samples, count, kept, hashing.extend(key, 2))
    # Going round the batches puts the samples of one group into different ones.
    rounds = np.searchsorted(-sizes, -np.arange(sizes[0])).astype(np.int64)
    batch_of = np.full(shared.size, _NONE, dtype=np.int64)
    batch_of[samples] = spans(np.zeros_like(rounds), rounds)
    if len(clashing := _clashing(shared, batch_of)):
        spares = np.flatnonzero(batch_of == _NONE).astype(np.int64)
        spares = spares[_random_order(len(spares), hashing.extend(key, 3))]
        repair = _Repair(shared, batch_of, clashing, count, hashing.extend(key, 4))
        if not repair.fill_gaps(spares.tolist()):
            return None
    batch_of[batch_of == _NONE] = np.arange(count, count + shared.size - kept)
    return batch_of


def _in_groups(shared: _SharedValues, batches: int, key: int) -> Ints:
    """The samples group by group. Groups that need every batch lead, to reach a short one."""
    ranks = 1 + _random_order(len(shared.counts), hashing.extend(key, 0))
    ranks += len(ranks) * (np.bincount(shared.groups, minlength=len(ranks)) < batches)
    return shared.by_rank(ranks, hashing.extend(key, 1))


def _chosen(shared: _SharedValues, samples: Ints, batches: int, kept: int, key: int) -> Ints:
    """`kept` of the samples, in their order, with at most one of a group for each batch."""
    groups = shared.groups[samples]
    is_surplus = np.zeros(len(samples), dtype=bool)
    is_surplus[batches:] = groups[batches:] == groups[:-batches]
    usable = samples[~is_surplus]
    chosen: Ints = usable[_random_order(len(usable), key) < kept]
    return chosen


def _clashing(shared: _SharedValues, batch_of: Ints) -> Ints:
    """The samples to take out, so that each value is left once in its batch."""
    is_assigned = batch_of[shared.holders] != _NONE
    cells, holders = shared.cells(batch_of)[is_assigned], shared.holders[is_assigned]
    at = _where_among(cells, _repeated(cells))
    firsts = np.unique(cells[at], return_index=True)[1]
    return np.unique(holders[np.delete(at, firsts)])


def _sizes_for_all(shared: _SharedValues, batch_size: int) -> Iterator[Ints]:
    """Full batches and a rest; then more and more batches of even size, down to one sample each."""
    size, commonest = shared.size, int(shared.counts.max())
    fewest = -(-size // batch_size)
    if commonest <= fewest and size % batch_size:
        yield np.minimum(batch_size, size - batch_size * np.arange(fewest, dtype=np.int64))
    least = max(fewest, commonest)
    for count in (least + extra for extra in _growing(size - least, least)):
        yield size // count + (np.arange(count) < size % count).astype(np.int64)


def _full_sizes(shared: _SharedValues, batch_size: int) -> Iterator[Ints]:
    """As many full batches as the groups allow; then fewer and fewer, down to one."""
    groups = np.bincount(shared.groups)

    def is_too_many(count: int) -> bool:
        return int(np.minimum(groups, count).sum()) < count * batch_size

    most = bisect.bisect_left(range(1, shared.size // batch_size + 1), True, key=is_too_many)
    if most:
        for fewer in _growing(most - 1, most):
            yield np.full(most - fewer, batch_size, dtype=np.int64)


def _growing(last: int, batches: int) -> Iterator[int]:
    """Numbers from 0 to `last` in ever longer steps, since each costs a whole assignment."""
    number = 0
    while number < last:
        yield number
        number += max(1, number // 2, batches // 100)
    yield last


class _Repair:
    """Takes the `clashing` samples out of the assignment `batch_of`, and mends that in place.

    A sample without a batch takes a gap that it fits. Failing that it takes another sample's place,
    and that one goes on looking.

    A move asks many batches about the same few values. So holders are kept by value, not by batch:
    a move then reads a few tables, which for common values stay in the processor's cache.
    """

    def __init__(
        self, shared: _SharedValues, batch_of: Ints, clashing: Ints, count: int, key: int
    ) -> None:
        self._shared, self._batch_of, self._count = shared, batch_of, count
        self._clashing: list[int] = clashing.tolist()
        self._gaps: deque[int] = deque(batch_of[clashing].tolist())
        batch_of[clashing] = _NONE
        self._by_batch = stable_order(batch_of - _NONE)
        self._bounds = np.bincount(batch_of - _NONE, minlength=count + 1).cumsum().tolist()
        self._keys = hashing.chain(key)
        self._moves_left = len(batch_of) + _MORE_MOVES * min(len(batch_of), _FIRST_SAMPLES)
        # Most repairs touch few batches and values, so each is listed only when it is first met.
        self._batches: dict[int, list[int]] = {}
        self._holders: dict[int, _Holders] = {}

    def fill_gaps(self, spares: list[int]) -> bool:
        """Whether the samples that were taken out, or `spares`, fill the gaps."""
        spares_left = len(spares)
        for sample in self._clashing + spares:
            moves = _MOVES_WITH_SPARES if spares_left else _MOVES + self._count
            spares_left -= not self._settle(sample, moves)
            if not self._gaps or spares_left < 0 or not self._moves_left:
                break
        return not self._gaps

    def _settle(self, sample: int, moves: int) -> bool:
        """Whether a gap was filled. If not, this sample or another is left without a batch."""
        tables = self._tables(sample)
        for _ in range(min(moves, self._moves_left)):
            self._moves_left -= 1
            if (gap := self._take_gap(tables)) is not None:
                self._add(sample, tables, gap)
                return True
            if (found := self._replaceable(tables)) is not None:
                other, number = found
                others_tables = self._tables(other)
                self._remove(other, others_tables, number)
                self._add(sample, tables, number)
                sample, tables = other, others_tables
        return False

    def _take_gap(self, tables: list[_Holders]) -> int | None:
        """The first of the next few gaps that is in none of `tables`. The others go to the back."""
        gaps = self._gaps
        for _ in range(min(_LOOKS, len(gaps))):
            gap = gaps.popleft()
            for holders in tables:
                if gap in holders:
                    gaps.append(gap)
                    break
            else:
                return gap
        return None

    def _replaceable(self, tables: list[_Holders]) -> tuple[int, int] | None:
        """Any sample of a batch without these values, or else the only one there that clashes.

        It comes with its batch.
        """
        found, count = None, self._count
        for key in itertools.islice(self._keys, _LOOKS):
            number, clash = key % count, None
            for holders in tables:
                if number in holders:
                    if clash is not None and clash != holders[number]:
                        break
                    clash = holders[number]
            else:
                if clash is not None:
                    found = clash, number
                elif samples := self._batch(number):
                    return samples[key // count % len(samples)], number
        return found

    def _add(self, sample: int, tables: list[_Holders], number: int) -> None:
        self._batch(number).append(sample)
        for holders in tables:
            holders[number] = sample
        self._batch_of[sample] = number

    def _remove(self, sample: int, tables: list[_Holders], number: int) -> None:
        self._batch(number).remove(sample)
        for holders in tables:
            del holders[number]
        self._batch_of[sample] = _NONE

    def _tables(self, sample: int) -> list[_Holders]:
        """The holders of each of a sample's shared values."""
        tables = []
        for value in self._shared.rows[sample].tolist():
            if value != _NONE:
                if value not in self._holders:
                    self._holders[value] = self._shared.holders_by_batch(value, self._batch_of)
                tables.append(self._holders[value])
        return tables

    def _batch(self, number: int) -> list[int]:
        if number not in self._batches:
            start, stop = self._bounds[number : number + 2]
            self._batches[number] = self._by_batch[start:stop].tolist()
        return self._batches[number]


def _swapped_at_random(shared: _SharedValues, batch_of: Ints, key: int) -> Ints:
    """The assignment after each sample has been offered a swap with any other."""
    return _swapped(shared, batch_of, _random_order(shared.size, key))


def _swapped_in_groups(shared: _SharedValues, batch_of: Ints, key: int) -> Ints:
    """The same with one of its own group, which is how a value that is in every batch moves."""
    ranks = _random_order(len(shared.counts), hashing.extend(key, 0))
    return _swapped(shared, batch_of, shared.by_rank(ranks, hashing.extend(key, 1)))


def _swapped(shared: _SharedValues, batch_of: Ints, order: Ints) -> Ints:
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
    taken = _repeated(np.concatenate([shared.cells(batch_of), entered]))
    refused = shared.holders[enters][_where_among(entered, taken)]
    for staying in (refused, partner[refused]):
        offered[staying] = batch_of[staying]
    return offered


def _random_order(size: int, key: int) -> Ints:
    """A permutation. An epoch needs a dozen, and a short one is much quicker to get by sorting."""
    if size > _MOST_SORTED:
        return shuffled(size, key)
    hashes = hashing.extend_all(key, np.arange(size, dtype=np.int64))
    return hashes.argsort(kind="stable").astype(np.int64)


def _repeated(cells: Ints) -> Ints:
    """The numbers that come more than once, in rising order, and as often as they come again."""
    ordered = np.sort(cells)
    again: Ints = ordered[1:][ordered[1:] == ordered[:-1]]
    return again


def _where_among(cells: Ints, wanted: Ints) -> Ints:
    """Where `cells` has one of the sorted numbers `wanted`."""
    if not len(wanted):
        return wanted
    nearest = wanted.take(wanted.searchsorted(cells), mode="clip")
    return np.flatnonzero(nearest == cells).astype(np.int64)
