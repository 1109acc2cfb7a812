"""Samples of tokens, packed into rows of one length."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.data.views import View, read_many
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order import hashing
from unisample.order.packing import cut, pack
from unisample.protocols import Array, Dataset, Key
from unisample.tensors import tensor_as_array, tensor_types

_Pad = float | Mapping[str, float]

# Sums of lengths must fit in an int64.
_LONGEST = 2**31
# The label that every framework's cross-entropy leaves out by default.
_NO_LABEL = -100
_NUMBERS = (int, float, np.number, np.bool_)
# Fields in which a token's id would give the padding a weight, or a type that does not exist.
_NO_TOKENS = re.compile(r"(mask|weight)s?(_|$)|token_type_ids$", re.IGNORECASE)
_DROP_THE_AXIS = (
    "Give it a value for each token along its first axis, and pass those lengths. After "
    'return_tensors="pt", take [0] of each field.'
)


class _Piece(NamedTuple):
    """The tokens from `start` to `stop` of sample number `sample`, whose stated length is given."""

    sample: int
    length: int
    start: int
    stop: int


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
        dataset: Dataset[object],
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
        self._pad, split = _checked_pad(pad), checks.flag("split", split)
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

    def _sources(self) -> Sequence[Dataset[object]]:
        return [self.dataset]

    def _read_many(self, indices: Sequence[Key]) -> list[dict[str, Array]]:
        rows = list(map(self._pieces, indices))
        keys: list[Key] = list(dict.fromkeys(piece.sample for pieces in rows for piece in pieces))
        samples = dict(zip(keys, read_many(self.dataset, keys), strict=True))
        return [
            _join([samples[piece.sample] for piece in pieces], pieces, self.row_length, self._pad)
            for pieces in rows
        ]

    def _pieces(self, index: Key) -> list[_Piece]:
        """What a row is made of."""
        row, (order, bounds, row_bounds, _) = checks.index(index, len(self)), self._packing
        start, stop = row_bounds[row : row + 2].tolist()
        first, last = (bounds.searchsorted([start, stop - 1], side="right") - 1).tolist()
        edges = bounds[first : last + 2].tolist()
        return [
            _Piece(sample, end - begin, max(start, begin) - begin, min(stop, end) - begin)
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


def _checked_pad(pad: _Pad) -> _Pad:
    """A number, or a copy of a mapping of them."""
    if not isinstance(pad, Mapping):
        return _number("pad", pad)
    pads = {name: _number(f"pad[{name!r}]", value) for name, value in pad.items()}
    if pads.get("labels", _NO_LABEL) != _NO_LABEL:
        raise InvalidValueError(
            f"pad['labels']={pads['labels']} can't be used: labels are padded with {_NO_LABEL}, "
            "which the loss leaves out. Remove that entry."
        )
    return pads


def _number(name: str, value: object) -> float:
    if not isinstance(value, _NUMBERS):
        raise InvalidTypeError(
            f"{name}={checks.show(value)} is not a number. Pass one, such as a token's id, or a "
            "mapping from fields to numbers."
        )
    number: float = np.asarray(value).item()
    return number


def _join(
    samples: Sequence[object], pieces: Sequence[_Piece], row_length: int, pad: _Pad
) -> dict[str, Array]:
    """The row that holds these pieces of these samples."""
    parts = [_fields(sample, piece) for sample, piece in zip(samples, pieces, strict=True)]
    _check_axes(parts, pieces)
    _check_alike(parts, pieces)
    _check_unshifted(max(parts, key=lambda part: len(part.get("labels", ()))))
    if isinstance(pad, Mapping) and (unknown := [name for name in pad if name not in parts[0]]):
        raise InvalidValueError(
            f"pad names {unknown[0]!r}, but the fields packed from sample {pieces[0].sample} are "
            f"{list(parts[0])}. Name only those."
        )
    row = {name: _padded(name, [p[name] for p in parts], row_length, pad) for name in parts[0]}
    positions, segments = np.zeros(row_length, np.int64), np.zeros(row_length, np.int64)
    at = 0
    for number, piece in enumerate(pieces, 1):
        count = piece.stop - piece.start
        positions[at : at + count] = np.arange(count)
        segments[at : at + count] = number
        if "labels" in row:  # or the last token of the sample before would learn to predict it
            row["labels"][at] = _NO_LABEL
        at += count
    return {**row, "position_ids": positions, "segment_ids": segments}


def _fields(sample: object, piece: _Piece) -> dict[str, Array]:
    """The piece of each of a sample's sequences of numbers."""
    named = sample if isinstance(sample, Mapping) else {"input_ids": sample}
    if named is not sample and isinstance(sample, (list, tuple)) and _is_nested(sample):
        raise InvalidTypeError(
            f"Sample {piece.sample} is {checks.show(sample)}, which holds sequences and can't be "
            "packed. Return one flat sequence, or name them, as in "
            '{"input_ids": ids, "labels": labels}.'
        )
    found = ((name, _tokens_of(name, value, piece)) for name, value in named.items())
    fields = {name: array for name, array in found if array is not None}
    # A model that gets a mask uses it in place of `position_ids`, and lets samples see each other.
    mask = fields.pop("attention_mask", None)
    if mask is not None and not mask.all():
        raise InvalidValueError(
            f"Sample {piece.sample} has zeros in its attention_mask, so its padding would be "
            "packed as tokens. Tokenize without padding."
        )
    if not fields or (named is not sample and fields["input_ids"].ndim != 1):
        raise InvalidTypeError(
            f"Sample {piece.sample} is {checks.show(sample)}, which can't be packed. Return a flat "
            "list, array or tensor of numbers, or a mapping that has some."
        )
    for name in ("position_ids", "segment_ids"):
        if name in fields:
            raise InvalidValueError(
                f"Sample {piece.sample} has {name} of its own, which the row's would replace. "
                "Remove or rename that field."
            )
    return fields


def _tokens_of(name: str, value: Any, piece: _Piece) -> Array | None:
    """The piece of one field, or None unless that is a sequence of numbers."""
    if isinstance(value, (list, tuple)):
        if value and isinstance(value[0], (str, bytes, Mapping)):
            return None
    elif isinstance(value, (str, bytes, Mapping)) or not isinstance(value, Sized):
        return None
    else:
        value = tensor_as_array(value) if isinstance(value, tensor_types()) else np.asarray(value)
        if not value.ndim or (value.size and isinstance(value.flat[0], (str, bytes, Mapping))):
            return None
    if len(value) != piece.length:
        _check_shape(name, value, piece)
        raise InvalidValueError(
            f"Sample {piece.sample} has {len(value)} values in {name!r}, but "
            f"lengths[{piece.sample}]={piece.length}. Pass the samples' real lengths, and remove "
            "any sequence that does not have one value a token."
        )
    try:
        array = np.asarray(value[piece.start : piece.stop])
    except ValueError:  # ragged
        array = np.empty(0, dtype=object)
    if array.dtype.kind not in "biuf":
        raise InvalidTypeError(
            f"Sample {piece.sample} has {checks.show(value)} in {name!r}. Give each token a "
            "number, or remove that field."
        )
    # Tokens are often stored as uint16, which has no -100 and which no embedding takes.
    is_whole = array.dtype.kind in "iu" or (name == "labels" and array.dtype.kind == "b")
    return array.astype(np.int64, copy=False) if is_whole else array


def _is_nested(values: Sequence[object]) -> bool:
    """Whether a sequence starts with sequences. A tensor of one number has a `__len__` too."""
    return any(isinstance(item, (list, tuple)) or getattr(item, "ndim", 0) for item in values[:2])


def _check_shape(name: str, value: Sequence[Any] | Array, piece: _Piece) -> None:
    """Where the length is not the stated one, the tokens may lie along another axis."""
    first = value[0] if len(value) else None
    if _is_nested([first]) and (len(value) == 1 or len(value[0]) == piece.length):
        raise InvalidValueError(
            f"Sample {piece.sample} has the shape {(len(value), len(value[0]))} in {name!r}, and "
            f"lengths[{piece.sample}]={piece.length}. {_DROP_THE_AXIS}"
        )


def _check_axes(parts: list[dict[str, Array]], pieces: Sequence[_Piece]) -> None:
    """`len` of the shape (1, n) is 1, so such samples would all pass for single tokens."""
    ids = parts[0].get("input_ids")
    if ids is None or ids.size == len(ids) or len(pieces) == 1:
        return
    if all(piece.length == 1 for piece in pieces):
        raise InvalidValueError(
            f"Sample {pieces[0].sample} has the shape {ids.shape} in 'input_ids', and counts as "
            f"one token, like all others in its row. {_DROP_THE_AXIS}"
        )


def _check_unshifted(fields: dict[str, Array]) -> None:
    """One piece of each row is enough to tell how a dataset makes its labels."""
    ids, labels = fields.get("input_ids"), fields.get("labels")
    if ids is None or labels is None or ids.shape != labels.shape:
        return
    is_set = labels[:-1] != _NO_LABEL
    targets = labels[:-1][is_set]
    is_next = len(targets) > 1 and (targets == ids[1:][is_set]).all()
    if is_next and (targets != ids[:-1][is_set]).any():
        raise InvalidValueError(
            "The samples' labels are their input_ids shifted by one, but Packed takes labels as "
            f"unshifted, and would put {_NO_LABEL} in place of each sample's first. Pass unshifted "
            "labels to a model that shifts them, or name the field shift_labels to keep every "
            "target."
        )


def _check_alike(parts: list[dict[str, Array]], pieces: Sequence[_Piece]) -> None:
    shapes = [{name: array.shape[1:] for name, array in part.items()} for part in parts]
    for own, piece in zip(shapes, pieces, strict=True):
        if own != shapes[0]:
            raise InvalidValueError(
                f"Samples {pieces[0].sample} and {piece.sample} share a row, but their fields and "
                f"shapes for a token are {shapes[0]} and {own}. Give all samples the same."
            )


def _filler(name: str, tokens: Array, pad: _Pad) -> float:
    """What pads a field. One number is a token's id, so it is not for masks, weights or labels."""
    if isinstance(pad, Mapping) and name in pad:
        return pad[name]
    has_classes = tokens.dtype.kind == "i" and tokens.ndim == 1
    if name == "labels" or (has_classes and str(name).endswith("_labels")):
        return _NO_LABEL
    if isinstance(pad, Mapping) or tokens.dtype.kind == "b" or _NO_TOKENS.search(str(name)):
        return 0
    return pad


def _padded(name: str, arrays: list[Array], row_length: int, pad: _Pad) -> Array:
    tokens = np.concatenate(arrays)
    value = _filler(name, tokens, pad)
    fits = {"b": value in (0, 1), "i": value % 1 == 0, "f": True}
    if not fits[tokens.dtype.kind]:
        raise InvalidValueError(
            f"pad={value} does not fit {name!r}, which holds {tokens.dtype}. Pass a mapping with "
            "a value for each field, such as pad={'input_ids': 2}; the others get 0."
        )
    row = np.empty((row_length, *tokens.shape[1:]), dtype=tokens.dtype)
    row[: len(tokens)], row[len(tokens) :] = tokens, value
    return row
