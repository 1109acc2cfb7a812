"""Samples of tokens, packed into rows of one length."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.data import packing_cache
from unisample.data.left_out import EmptyRowError, Excluded, Failures, SampleInRow, row_faults
from unisample.data.mapped import by_name
from unisample.data.rows import (
    LONGEST,
    NO_LABEL,
    Fields,
    Piece,
    checked_pad,
    emptied,
    fields_of,
    join,
    length_of,
)
from unisample.data.views import View, parts_of, read_many
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.packing import Packing, cut, pack
from unisample.protocols import Array, Dataset, Key


class Packed(View):
    """A dataset of rows of `row_length` tokens, each made of several samples when it is read.

    A row has the samples' sequences of numbers, `position_ids` that start at 0 in each sample, and
    `segment_ids` that count its samples from 1 and are 0 in the padding. `labels` is unshifted, and
    is -100 in the padding and at each sample's first token. `attention_mask` is left out.

    Whole samples are drawn at random into a row, which is topped up with those that fit its gap
    best. If many are longer than half a row, those are paired by length. The rows are the same in
    every epoch. Integers become int64, and text and single numbers are left out.

    A plan that is given the rows records their packing, and its state is refused by another. One
    that is given only `len(rows)`, weights or labels can't tell. In a `Mix`, a share of tokens is
    the weight times the source's `fill`, and a warning says if that moves it by over one percentage
    point.

    Args:
        dataset: each sample is a flat list, array or tensor, which becomes `input_ids`; or a
            mapping whose sequences of numbers all have the sample's length.
        lengths: each sample's tokens, at least 1.
        row_length: the places in a row.
        split: whether the samples are shuffled, laid end to end and cut, instead of kept whole.
            Each piece then starts at position 0.
        blocks: the sizes of the blocks that the samples are stored in, or one size for all. Each
            block is packed by itself. Blocks that make only a few rows each lower the `fill`.
        pad: what fills a row up, apart from masks, weights and `token_type_ids`, which get 0; or a
            mapping by field, with 0 for those that it leaves out. Masks and weights are the boolean
            fields, and those with a name such as `completion_mask` or `loss_weights`. `labels`, and
            integer fields whose names end in `_labels`, get -100. For any other, pass a mapping
            such as `{"targets": -100}`.
        seed: picks which samples share a row.
        labels: whether samples without `labels` get their `input_ids` as such.
        exclude: indices of `dataset` that are never read, and are padding in their rows. All other
            samples stay where they were, so a saved state still loads. `loader` replaces a row that
            has nothing left, whose loss would be NaN.
        cache: a folder to keep the packing in, for later runs and other ranks. They map the same
            file, so a machine holds one copy. Other lengths or settings get another file. A damaged
            one is made again, and old ones stay until they are deleted.

    Attributes:
        fill: the fraction of places that hold real tokens, or excluded ones.
        blocks: the number of rows from each block, or None without `blocks`.

    >>> rows = Packed([[7, 7], [8, 8, 8]], [2, 3], 6)
    >>> len(rows), sorted(rows.members(0).tolist()), sorted(rows[0]["input_ids"].tolist())
    (1, [0, 1], [0, 7, 7, 8, 8, 8])
    """

    def __init__(
        self,
        dataset: Dataset[object],
        lengths: Iterable[int],
        row_length: int,
        *,
        split: bool = False,
        blocks: int | Iterable[int] | None = None,
        pad: float | Mapping[str, float] = 0,
        seed: int = 0,
        labels: bool = False,
        exclude: Iterable[int] | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self.dataset = checks.dataset("dataset", dataset)
        self.row_length = checks.integer("row_length", row_length, 1, LONGEST)
        self._pad, self._labels = checked_pad(pad), checks.flag("labels", labels)
        split, key = checks.flag("split", split), hashing.key(checks.seed(seed), "packing")
        size = checks.length(dataset)
        counts, sizes = _given_lengths(lengths, size), _block_sizes(blocks, size)
        self._excluded = Excluded.of(exclude, size)
        make = functools.partial(_packing, counts, self.row_length, split, sizes, key)
        if cache is None:
            self._packing, self._packing_digest = make()
        else:
            name = packing_cache.name_of([self.row_length, split, key], sizes, counts)
            self._packing, self._packing_digest = packing_cache.kept(cache, name, make)
        self.blocks = None if blocks is None else tuple(self._packing.block_rows.tolist())
        self.fill = int(self._packing.sample_bounds[-1]) / (len(self) * self.row_length or 1)

    def __len__(self) -> int:
        return len(self._packing.row_bounds) - 1

    def __getitem__(self, index: int) -> Fields:
        return self._read_many([index])[0]

    def members(self, index: int) -> Ints:
        """The indices of the samples in a row, in their order there. Excluded ones count."""
        return np.array([piece.sample for piece in self._pieces(index)], dtype=np.int64)

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Fields]: ...

    def __repr__(self) -> str:
        return (
            f"Packed({len(self._packing.order):,} samples in {len(self):,} rows of "
            f"{self.row_length:,}, {100 * self.fill:.2f} % full)"
        )

    def _sources(self) -> Sequence[Dataset[object]]:
        return [self.dataset]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_packing": Packing(*map(by_name, self._packing))}

    def _read_many(self, indices: Sequence[Key]) -> list[Fields]:
        rows, faults = list(map(self._pieces, indices)), row_faults.get()
        keys = list(dict.fromkeys(piece.sample for pieces in rows for piece in pieces))
        if self._excluded is not None:
            left_out = self._excluded.among(keys)
            keys = [key for key in keys if key not in left_out]
            if faults is not None and any({p.sample for p in each} <= left_out for each in rows):
                raise EmptyRowError
        if faults is not None and faults.failed is not None:
            return [self._forgiving(pieces, set(keys), faults.failed) for pieces in rows]
        samples = dict(zip(keys, read_many(self.dataset, list(keys)), strict=True))
        return [
            self._row(
                [self._part(samples[p.sample], p) if p.sample in samples else None for p in each],
                each,
            )
            for each in rows
        ]

    def _forgiving(self, pieces: list[Piece], wanted: set[int], failed: Failures) -> Fields:
        """A row in which a sample that fails costs only itself."""
        parts: list[Fields | None] = [None] * len(pieces)
        for at, piece in enumerate(pieces):
            try:
                if piece.sample in wanted:
                    parts[at] = self._part(read_many(self.dataset, [piece.sample])[0], piece)
            except Exception as error:
                failed.append((SampleInRow(self._packing_digest, piece.sample), error))
        return self._row(parts, pieces)

    def _part(self, sample: object, piece: Piece) -> Fields:
        return fields_of(sample, piece, labels=self._labels)

    def _row(self, parts: list[Fields | None], pieces: list[Piece]) -> Fields:
        """A loader is told of a row that has lost all its targets, and others get it as it is."""
        row = join(parts, pieces, self.row_length, self._pad) if any(parts) else None
        is_lost = None in parts and (row is None or np.all(row.get("labels", 0) == NO_LABEL))
        if is_lost and row_faults.get() is not None:
            raise EmptyRowError
        return row or self._padding()

    def _padding(self) -> Fields:
        """A row of nothing, with the fields of the first sample that may be read."""
        sample = self._excluded.first_other() if self._excluded else 0
        read = read_many(self.dataset, [sample])[0]
        piece = Piece(sample, length_of(read), 0, 1)
        return emptied(
            join([self._part(read, piece)], [piece], self.row_length, self._pad), self._pad
        )

    def _pieces(self, index: Key) -> list[Piece]:
        """What a row is made of."""
        row, (order, bounds, row_bounds, _) = checks.index(index, len(self)), self._packing
        start, stop = row_bounds[row : row + 2].tolist()
        first, last = (bounds.searchsorted([start, stop - 1], side="right") - 1).tolist()
        edges = bounds[first : last + 2].tolist()
        return [
            Piece(sample, end - begin, max(start, begin) - begin, min(stop, end) - begin)
            for sample, begin, end in zip(
                order[first : last + 1].tolist(), edges[:-1], edges[1:], strict=True
            )
        ]


def may_have_empty_rows(dataset: object) -> bool:
    """Whether it is, or reads from, a `Packed` that excludes samples."""
    is_own = isinstance(dataset, Packed) and dataset._excluded is not None
    return is_own or any(map(may_have_empty_rows, parts_of(dataset)))


def _packing(
    lengths: Array, row_length: int, split: bool, block_sizes: Ints, key: int
) -> tuple[Packing, str]:
    """The packing, and a digest of it for saved states."""
    counts = _checked_lengths(lengths)
    if not split:
        _refuse_too_long(counts, row_length)
    packing = (cut if split else pack)(counts, row_length, block_sizes, key)
    digest = hashlib.sha256(f"{row_length} {len(counts)}".encode())
    for array in (packing.order, packing.sample_bounds, packing.row_bounds):
        digest.update(np.ascontiguousarray(array, dtype="<i8").data)
    return packing, digest.hexdigest()


def _given_lengths(lengths: Iterable[int], size: int) -> Array:
    """As integers, but without a copy: with a cache, they are needed only for its name."""
    counts = per_sample.numbers("lengths", lengths, "integers")
    if len(counts) != size:
        raise InvalidValueError(
            f"lengths has {len(counts)} values, but the dataset has {size} samples. "
            "Pass one length for each sample."
        )
    return counts if counts.dtype.kind in "iu" else _checked_lengths(counts)


def _checked_lengths(lengths: Array) -> Ints:
    counts = per_sample.integers("lengths", lengths, LONGEST)
    if not counts.all():
        raise InvalidValueError(
            f"lengths[{counts.argmin()}]=0, and a sample without tokens has no place in a row. "
            "Pack Subset(dataset, numpy.flatnonzero(lengths)), with the lengths that are not 0."
        )
    return counts


def _refuse_too_long(lengths: Ints, row_length: int) -> None:
    if len(long := np.flatnonzero(lengths > row_length)):
        raise InvalidValueError(
            f"lengths[{long[0]}]={lengths[long[0]]} is more than row_length={row_length} (too "
            f"long: {len(long):,} of {len(lengths):,} samples). Pass split=True to cut samples "
            f"across rows, or a row_length of at least {lengths.max()}."
        )


def _block_sizes(blocks: int | Iterable[int] | None, size: int) -> Ints:
    if blocks is None:
        return np.array([size], dtype=np.int64)
    if not isinstance(blocks, Iterable):
        starts = np.arange(0, size, checks.integer("blocks", blocks, 1), dtype=np.int64)
        return np.diff(starts, append=size)
    sizes = per_sample.integers("blocks", blocks)
    if (total := sum(sizes.tolist())) != size:
        raise InvalidValueError(
            f"blocks={checks.show(sizes.tolist())} sum to {total}, but the dataset has {size} "
            "samples. Pass the number of samples in each block."
        )
    return sizes
