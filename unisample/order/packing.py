"""Which samples share a row of tokens, from their lengths alone.

Whole samples are packed in rounds. Each round deals about half of the waiting tokens to rows at
random, and then closes each row's gap with the longest waiting sample that fits. So a row is mostly
a random draw, and all rounds together cost about twice the first. All blocks share the same rounds.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.order.indexing import spans, stable_order, starts_of
from unisample.order.permutation import shuffled


class Packing(NamedTuple):
    """The samples laid end to end, and the stretch of those tokens that each row holds.

    Attributes:
        order: the samples' indices.
        sample_bounds: where each of `order` starts among the tokens, and where the last ends.
        row_bounds: the same for the rows.
        block_rows: the number of rows from each block. A block's rows stand together.
    """

    order: Ints
    sample_bounds: Ints
    row_bounds: Ints
    block_rows: Ints


def cut(lengths: Ints, row_length: int, block_sizes: Ints, key: int) -> Packing:
    """Each block's samples shuffled, and cut wherever a row ends.

    >>> cut(np.array([3, 9]), 5, np.array([2]), key=1).row_bounds.tolist()
    [0, 5, 10, 12]
    """
    order = _shuffled_by_block(_numbered(block_sizes), key)
    bounds = _bounds(lengths[order])
    edges = bounds[_bounds(block_sizes)]
    counts = -(-np.diff(edges) // row_length)
    starts = np.repeat(edges[:-1], counts) + row_length * spans(np.zeros_like(counts), counts)
    return Packing(order, bounds, np.append(starts, bounds[-1]), counts)


def pack(lengths: Ints, row_length: int, block_sizes: Ints, key: int) -> Packing:
    """Whole samples, with lengths from 1 to `row_length`, in few rows.

    >>> pack(np.array([4, 2, 1, 3]), 5, np.array([4]), key=1).row_bounds.tolist()
    [0, 5, 10]
    """
    packer = _Packer(lengths, row_length, block_sizes)
    packer.shuffle(hashing.key(key, "long"))
    packer.start_rows_with_long_samples()
    for number in itertools.count():
        if not len(packer.waiting):
            break
        packer.shuffle(hashing.key(key, "round", number))
        packer.open_rows()
        packer.deal()
        packer.close_gaps(packer.open)
    return packer.packing(key)


class _Packer:
    """The rows so far. `waiting` samples and `open` rows both stand in the order of the blocks."""

    def __init__(self, lengths: Ints, row_length: int, block_sizes: Ints) -> None:
        self.lengths, self.row_length, self.block_count = lengths, row_length, len(block_sizes)
        self.sample_block = _numbered(block_sizes)
        self.sample_row = np.empty_like(lengths)
        self.waiting: Ints = np.arange(len(lengths), dtype=np.int64)
        self.row_block: Ints = np.empty(0, dtype=np.int64)
        self.gaps: Ints = np.empty(0, dtype=np.int64)
        self.open: Ints = np.empty(0, dtype=np.int64)

    def shuffle(self, key: int) -> None:
        self.waiting = self.waiting[_shuffled_by_block(self.sample_block[self.waiting], key)]

    def start_rows_with_long_samples(self) -> None:
        """No two samples over half a row can share one.

        Where their gaps need over a quarter of the other tokens, random company wastes room, so
        they get the best fit at once. Elsewhere that would only put long samples together.
        """
        at = np.flatnonzero(2 * self.lengths[self.waiting] > self.row_length)
        self._place(at, self._add_rows(self.sample_block[self.waiting[at]]))
        is_tight = self._room() > self._tokens() // 4
        self.close_gaps(self.open[is_tight[self.row_block[self.open]]])

    def open_rows(self) -> None:
        """Make room in each block for half of its waiting tokens.

        A row stays open only if some sample fits it. So each block with a waiting sample has such a
        row or gets an empty one, `close_gaps` places a sample there, and the rounds end.
        """
        blocks, lengths = self.sample_block[self.waiting], self.lengths[self.waiting]
        firsts = np.flatnonzero(np.diff(blocks, prepend=-1))
        shortest = np.full(self.block_count, self.row_length + 1, dtype=np.int64)
        shortest[blocks[firsts]] = np.minimum.reduceat(lengths, firsts)
        self.open = self.open[self.gaps[self.open] >= shortest[self.row_block[self.open]]]
        lacking = np.maximum(0, (self._tokens() + 1) // 2 - self._room())
        self._add_rows(_numbered(-(-lacking // self.row_length)))

    def deal(self) -> None:
        """Lay a block's samples along its rows' gaps. One that lies inside a gap stays there."""
        blocks, lengths = self.sample_block[self.waiting], self.lengths[self.waiting]
        tokens, room = _bounds(lengths), _bounds(self.gaps[self.open])
        room_edges = self._edges(self.row_block[self.open], room)
        ends = tokens[1:] + (room_edges - self._edges(blocks, tokens))[blocks]
        at = np.flatnonzero(ends <= room_edges[1:][blocks])
        gap = np.searchsorted(room, ends[at]) - 1
        is_inside = ends[at] - lengths[at] >= room[gap]
        self._place(at[is_inside], self.open[gap[is_inside]])

    def close_gaps(self, rows: Ints) -> None:
        """Give each row one more sample: the longest first, each to the least gap that it fits."""
        rows = rows[self.gaps[rows] > 0]
        blocks = np.concatenate([self.row_block[rows], self.sample_block[self.waiting]])
        sizes = np.concatenate([self.gaps[rows], self.lengths[self.waiting]])
        # By falling size, a gap is an opening bracket and a sample a closing one.
        order = stable_order(blocks * self.row_length + (self.row_length - sizes))
        gaps, samples = (order[side] for side in _matching_brackets(order < len(rows)))
        # A sample reaches an earlier block's gap only where its own block has none left for it.
        is_own = blocks[gaps] == blocks[samples]
        self._place(samples[is_own] - len(rows), rows[gaps[is_own]])

    def packing(self, key: int) -> Packing:
        """The rows that got a sample. The rounds' order must show neither among nor inside them."""
        rows = np.flatnonzero(self.gaps < self.row_length)
        rows = rows[_shuffled_by_block(self.row_block[rows], hashing.key(key, "rows"))]
        numbers = np.empty_like(self.gaps)
        numbers[rows] = np.arange(len(rows))
        order = _shuffled_by_block(numbers[self.sample_row], hashing.key(key, "members"))
        counts = np.bincount(self.row_block[rows], minlength=self.block_count).astype(np.int64)
        filled = self.row_length - self.gaps[rows]
        return Packing(order, _bounds(self.lengths[order]), _bounds(filled), counts)

    def _add_rows(self, blocks: Ints) -> Ints:
        rows = len(self.gaps) + np.arange(len(blocks), dtype=np.int64)
        self.row_block = np.concatenate([self.row_block, blocks])
        self.gaps = np.concatenate([self.gaps, np.full_like(blocks, self.row_length)])
        both = np.concatenate([self.open, rows])
        self.open = both[stable_order(self.row_block[both])]
        return rows

    def _place(self, at: Ints, rows: Ints) -> None:
        samples = self.waiting[at]
        self.sample_row[samples] = rows
        np.subtract.at(self.gaps, rows, self.lengths[samples])
        self.waiting = np.delete(self.waiting, at)

    def _room(self) -> Ints:
        """The free places in each block's open rows."""
        return np.diff(self._edges(self.row_block[self.open], _bounds(self.gaps[self.open])))

    def _tokens(self) -> Ints:
        """The waiting tokens of each block."""
        bounds = _bounds(self.lengths[self.waiting])
        return np.diff(self._edges(self.sample_block[self.waiting], bounds))

    def _edges(self, blocks: Ints, bounds: Ints) -> Ints:
        """Of the bounds of things that lie in these blocks, those where a block starts or ends."""
        edges: Ints = bounds[np.searchsorted(blocks, np.arange(self.block_count + 1))]
        return edges


def _matching_brackets(is_opening: np.ndarray[tuple[int, ...], np.dtype[np.bool_]]) -> list[Ints]:
    """Where the opening and the closing bracket of each pair stand."""
    depth = np.cumsum(2 * is_opening.astype(np.int64) - 1)
    # Among the brackets of one level the two kinds take turns, so a pair stands side by side.
    level = depth - is_opening
    level -= level.min(initial=0)
    order = stable_order(level)
    level, opens = level[order], is_opening[order]
    at = np.flatnonzero(opens[:-1] & (level[:-1] == level[1:]))
    return [order[at], order[at + 1]]


def _shuffled_by_block(blocks: Ints, key: int) -> Ints:
    """An order that sorts `blocks`, and is random inside each."""
    order = shuffled(len(blocks), key)
    result: Ints = order[stable_order(blocks[order])] if blocks.any() else order
    return result


def _numbered(counts: Ints) -> Ints:
    """Each count's number, that many times."""
    return np.repeat(np.arange(len(counts), dtype=np.int64), counts)


def _bounds(lengths: Ints) -> Ints:
    return np.append(starts_of(lengths), lengths.sum())
