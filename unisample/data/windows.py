"""Long arrays of tokens, cut into rows of one length."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.mapped import by_name
from unisample.data.rows import LONGEST, NO_LABEL, Fields
from unisample.data.views import View
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.protocols import Array, Dataset, Key
from unisample.tensors import memory_of, tensor_as_array, tensor_types

_HOW = 'numpy.memmap(path, dtype="uint16", mode="r")'


class Windows(View):
    """A dataset of rows of `row_length` tokens, cut from files such as Megatron's or nanoGPT's.

    A row has the fields of `Packed(..., split=True, labels=True)`. It holds no table and reads no
    token before its row is wanted, so it costs the same at any size.

    Args:
        tokens: a flat array of integers, such as a `numpy.memmap`; or a list of them. Each is cut
            by itself, and its last row is padded. A file goes to a worker by its name. Under
            `allow_changes`, files may be added at the end.
        row_length: the places in a row.
        eos: the token that ends a document. Positions start again after it, and the documents of a
            row are then kept apart as packed samples are. Without it a row is one sample.

    Attributes:
        fill: the fraction of places that hold real tokens.
        blocks: the number of rows from each array.

    >>> rows = Windows(np.array([5, 6, 0, 7, 8, 9]), 4, eos=0)
    >>> rows[0]["position_ids"].tolist(), rows[1]["labels"].tolist()
    ([0, 1, 2, 0], [-100, 9, -100, -100])
    """

    def __init__(
        self, tokens: Array | Sequence[Array], row_length: int, *, eos: int | None = None
    ) -> None:
        is_list = isinstance(tokens, (list, tuple))
        named = (
            {f"tokens[{n}]": each for n, each in enumerate(tokens)}
            if is_list
            else {"tokens": tokens}
        )
        self._arrays = list(itertools.starmap(_checked, named.items()))
        self.row_length = checks.integer("row_length", row_length, 1, LONGEST)
        if (total := sum(map(len, self._arrays))) < self.row_length:
            raise InvalidValueError(
                f"row_length={self.row_length} is more than the {total:,} tokens that there are. "
                "Pass shorter rows, or check the files and their dtype."
            )
        largest = min(int(np.iinfo(array.dtype).max) for array in self._arrays)
        self.eos = None if eos is None else checks.integer("eos", eos, 0, largest)
        self.blocks = tuple(-(-len(array) // self.row_length) for array in self._arrays)
        self._starts = np.cumsum([0, *self.blocks], dtype=np.int64)
        self.fill = total / (len(self) * self.row_length)
        # Not of the sizes, so that it can grow under `allow_changes`.
        self._packing_digest = f"windows of {self.row_length}"

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Fields:
        return self._read_many([index])[0]

    def __getitems__(self, indices: Sequence[Key]) -> list[Any]:
        """The rows at `indices`, made together."""
        return super().__getitems__(indices)

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Fields]: ...

    def __repr__(self) -> str:
        tokens = sum(map(len, self._arrays))
        return f"Windows({tokens:,} tokens in {len(self):,} rows of {self.row_length:,})"

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_arrays": list(map(by_name, self._arrays))}

    def _sources(self) -> Sequence[Dataset[object]]:
        return []

    def _read_many(self, indices: Sequence[Key]) -> list[Fields]:
        size = len(self)
        fields = self._cut(np.array([checks.index(index, size) for index in indices], np.int64))
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def _cut(self, rows: Ints) -> Fields:
        """These rows, with each field as one array."""
        width = self.row_length
        numbers = self._starts.searchsorted(rows, side="right") - 1
        firsts = ((rows - self._starts[numbers]) * width).tolist()
        ids, short = np.empty((len(rows), width), np.int64), []
        for at, (number, first) in enumerate(zip(numbers.tolist(), firsts, strict=True)):
            tokens = self._arrays[number][first : first + width]
            ids[at, : len(tokens)] = tokens
            if len(tokens) < width:
                ids[at, len(tokens) :] = 0
                short.append((at, len(tokens)))
        if any(self._arrays[number].dtype.kind == "i" for number in set(numbers.tolist())):
            _refuse_negative(ids)
        fields = self._documents(ids)
        for at, length in short:
            for name, padding in (("labels", NO_LABEL), ("position_ids", 0), ("segment_ids", 0)):
                fields[name][at, length:] = padding
        return fields

    def _documents(self, ids: Ints) -> Fields:
        """The fields of full rows. A document starts at a row's start, and after each `eos`."""
        labels, places = ids.copy(), np.arange(self.row_length, dtype=np.int64)
        labels[:, 0] = NO_LABEL
        if self.eos is None:
            positions, segments = np.tile(places, (len(ids), 1)), np.ones_like(ids)
        else:
            is_start = np.ones(ids.shape, np.bool_)
            np.equal(ids[:, :-1], self.eos, out=is_start[:, 1:])
            starts = np.flatnonzero(is_start)
            lengths, columns = np.diff(starts, append=ids.size), starts % self.row_length
            labels.ravel()[starts] = NO_LABEL
            positions = np.repeat(columns, lengths).reshape(ids.shape)
            np.subtract(places, positions, out=positions)
            numbers = np.arange(len(starts), dtype=np.int64)
            numbers -= np.maximum.accumulate(numbers * (columns == 0)) - 1
            segments = np.repeat(numbers, lengths).reshape(ids.shape)
        return {
            "input_ids": ids,
            "labels": labels,
            "position_ids": positions,
            "segment_ids": segments,
        }


def _checked(name: str, tokens: object) -> Array:
    if isinstance(tokens, (str, os.PathLike)):
        raise InvalidTypeError(
            f"{name}={checks.show(tokens)} is a path, which does not tell the tokens' dtype. Pass "
            f'{_HOW} with that of the file, or for a .npy file numpy.load(path, mmap_mode="r").'
        )
    if not isinstance(tokens, (np.ndarray, *tensor_types())):
        raise InvalidTypeError(
            f"{name}={checks.show(tokens)} is not an array. Pass one such as {_HOW}."
        )
    array = memory_of(tokens)
    array = tensor_as_array(tokens) if array is None else array
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InvalidTypeError(
            f"{name} has the shape {array.shape} and the dtype {array.dtype}. Pass a flat array of "
            f"integers, such as {_HOW} with the dtype that the file was written in."
        )
    if isinstance(tokens, np.memmap) and array.itemsize == 1:
        raise InvalidTypeError(
            f"{name} is a memmap of single bytes, as it is when no dtype is given. Pass {_HOW} "
            "with that of the file; or if each byte is a token, numpy.asarray of this one."
        )
    return array


def _refuse_negative(ids: Ints) -> None:
    if (least := ids.min(initial=0)) < 0:
        raise InvalidValueError(
            f"A row holds the token {least}, so its array has the wrong dtype. Open the file with "
            "the one that it was written in, such as uint16."
        )
