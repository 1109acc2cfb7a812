"""Samples of tokens, packed into rows of one length."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.data.token_rows import Piece, checked_pad, join
from unisample.data.view import View, read_many
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.packing import cut, pack
from unisample.per_sample import Array

# Sums of lengths must fit in an int64.
_LONGEST = 2**31


class Packed(View):
    """A dataset of rows of `row_length` tokens, each made of several samples when it is read.

    A row has the samples' sequences of numbers, `position_ids` that start at 0 in each sample, and
    `segment_ids` that count its samples from 1 and are 0 in the padding. `labels` is unshifted, and
    is -100 in the padding and at each sample's first token. `attention_mask` is left out.

    Args:
        dataset: each sample is a flat list, array or tensor, which becomes `input_ids`; or a
            mapping whose sequences of numbers all have the sample's length.
        lengths: each sample's tokens, at least 1.
        row_length: the places in a row.
        split: whether the samples are shuffled, laid end to end and cut, instead of kept whole.
        blocks: the sizes of the blocks that the samples are stored in, or one size for all. Each
            block is packed by itself.
        pad: what fills a row up, apart from masks, weights and `token_type_ids`, which get 0; or a
            mapping by field, with 0 for those that it leaves out. Integer fields such as
            `shift_labels` get -100, unless the mapping names them.
        seed: picks which samples share a row.

    Attributes:
        fill: the fraction of places that hold real tokens.
        blocks: the number of rows from each block, or None without `blocks`.

    >>> rows = Packed([[7, 7], [8, 8, 8]], [2, 3], 6)
    >>> len(rows), sorted(rows.members(0).tolist()), sorted(rows[0]["input_ids"].tolist())
    (1, [0, 1], [0, 7, 7, 8, 8, 8])
    """

    def __init__(
        self,
        dataset: Any,
        lengths: Iterable[int],
        row_length: int,
        *,
        split: bool = False,
        blocks: int | Iterable[int] | None = None,
        pad: float | Mapping[str, float] = 0,
        seed: int = 0,
    ) -> None:
        self.dataset = checks.dataset("dataset", dataset)
        self.row_length = checks.integer("row_length", row_length, 1, _LONGEST)
        self._pad, split = checked_pad(pad), checks.flag("split", split)
        key = hashing.key(checks.seed(seed), "packing")
        counts = _checked_lengths(lengths, checks.length(dataset))
        if not split:
            _refuse_too_long(counts, self.row_length)
        sizes = _block_sizes(blocks, len(counts))
        self._packing = (cut if split else pack)(counts, self.row_length, sizes, key)
        self.blocks = None if blocks is None else tuple(self._packing.block_rows.tolist())
        self.fill = int(counts.sum()) / (len(self) * self.row_length or 1)
        digest = hashlib.sha256(f"{self.row_length} {len(counts)}".encode())
        for array in (self._packing.order, self._packing.sample_bounds, self._packing.row_bounds):
            digest.update(np.ascontiguousarray(array, dtype="<i8").data)
        self._packing_digest = digest.hexdigest()

    def __len__(self) -> int:
        return len(self._packing.row_bounds) - 1

    def __getitem__(self, index: int) -> dict[str, Array]:
        return self._read_many([index])[0]

    def members(self, index: int) -> Ints:
        """The indices of the samples in a row, in their order there."""
        return np.array([piece.sample for piece in self._pieces(index)], dtype=np.int64)

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[dict[str, Array]]: ...

    def __repr__(self) -> str:
        return (
            f"Packed({len(self._packing.order):,} samples in {len(self):,} rows of "
            f"{self.row_length:,}, {100 * self.fill:.2f} % full)"
        )

    def _sources(self) -> Sequence[Any]:
        return [self.dataset]

    def _read_many(self, indices: Sequence[Any]) -> list[dict[str, Array]]:
        rows = list(map(self._pieces, indices))
        keys = list(dict.fromkeys(piece.sample for pieces in rows for piece in pieces))
        samples = dict(zip(keys, read_many(self.dataset, keys), strict=True))
        return [
            join([samples[piece.sample] for piece in pieces], pieces, self.row_length, self._pad)
            for pieces in rows
        ]

    def _pieces(self, index: int) -> list[Piece]:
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


def _checked_lengths(lengths: Iterable[int], size: int) -> Ints:
    counts = per_sample.integers("lengths", lengths, _LONGEST)
    if len(counts) != size:
        raise InvalidValueError(
            f"lengths has {len(counts)} values, but the dataset has {size} samples. "
            "Pass one length for each sample."
        )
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


def _block_sizes(blocks: Any, size: int) -> Ints:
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
