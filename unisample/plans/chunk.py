"""Several batches in one array, which is how plans work at speed."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.protocols import Key


class Chunk(NamedTuple):
    """Batches laid end to end in `indices`, and the length of each.

    `indices` has one value for each sample, or one row where a dataset is indexed by tuples.
    """

    indices: Ints
    lengths: Ints

    @staticmethod
    def joined(chunks: Sequence[Chunk]) -> Chunk:
        """The batches of several chunks, as one."""
        if len(chunks) == 1:
            return chunks[0]
        return Chunk(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))

    def lists(self) -> Iterator[list[Key]]:
        """Each batch as a list of Python integers, or of tuples of them."""
        indices, lengths = self
        if indices.ndim == 1 and 0 < lengths.min() == lengths.max():
            # Making the integers is half of a sampler's work, and `struct` beats `tolist` at it.
            words = indices.astype(np.int64, order="C", casting="same_kind", copy=False)
            return map(list, struct.iter_unpack(f"{lengths[0]}q", words.data))
        bounds = itertools.pairwise([0, *np.cumsum(lengths).tolist()])
        if indices.ndim == 1:
            return (indices[start:stop].tolist() for start, stop in bounds)
        return (list(zip(*indices[a:b].T.tolist(), strict=True)) for a, b in bounds)
