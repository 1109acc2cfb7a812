"""One row of tokens: its fields, and how it is made of pieces of samples."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.protocols import Array
from unisample.tensors import tensor_as_array, tensor_types

Pad = float | Mapping[str, float]
# A row, or a sample's part of one: each field has a value for each token.
Fields = dict[str, Array]

# Sums of lengths must fit in an int64.
LONGEST = 2**31
# The label that every framework's cross-entropy leaves out by default.
NO_LABEL = -100
# What a row has beside its samples' fields.
OWN_FIELDS = ("position_ids", "segment_ids")
_NUMBERS = (int, float, np.number, np.bool_)
# Fields in which a token's id would give the padding a weight, or a type that does not exist.
_NO_TOKENS = re.compile(r"(mask|weight)s?(_|$)|token_type_ids$", re.IGNORECASE)
_DROP_THE_AXIS = (
    "Give it a value for each token along its first axis, and pass those lengths. After "
    'return_tensors="pt", take [0] of each field.'
)


class Piece(NamedTuple):
    """The tokens from `start` to `stop` of sample number `sample`, whose stated length is given."""

    sample: int
    length: int
    start: int
    stop: int


def is_row(sample: object) -> bool:
    """Whether it is a packed row. Others with these fields do not start again in each segment."""
    if not (isinstance(sample, Mapping) and all(name in sample for name in OWN_FIELDS)):
        return False
    positions, segments = (np.asarray(sample[name]) for name in OWN_FIELDS)
    if positions.ndim != 1 or positions.shape != segments.shape:
        return False
    return not positions[(segments == 0) | (np.diff(segments, prepend=0) != 0)].any()


def checked_pad(pad: Pad) -> Pad:
    """A number, or a copy of a mapping of them."""
    if not isinstance(pad, Mapping):
        return _number("pad", pad)
    pads = {name: _number(f"pad[{name!r}]", value) for name, value in pad.items()}
    if pads.get("labels", NO_LABEL) != NO_LABEL:
        raise InvalidValueError(
            f"pad['labels']={pads['labels']} can't be used: labels are padded with {NO_LABEL}, "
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


def join(
    parts: Sequence[Fields | None], pieces: Sequence[Piece], row_length: int, pad: Pad
) -> Fields:
    """The row that holds these pieces. A part of None is padding, and at least one is not."""
    counts = [piece.stop - piece.start for piece in pieces]
    bounds = list(itertools.pairwise(itertools.accumulate(counts, initial=0)))
    kept = {at: part for at, part in enumerate(parts) if part is not None}
    present, their_pieces = list(kept.values()), [pieces[at] for at in kept]
    _check_axes(present, their_pieces)
    check_alike(present, [piece.sample for piece in their_pieces], "row")
    check_unshifted(max(present, key=lambda part: len(part.get("labels", ()))))
    if isinstance(pad, Mapping) and (unknown := [name for name in pad if name not in present[0]]):
        raise InvalidValueError(
            f"pad names {unknown[0]!r}, but the fields packed from sample {their_pieces[0].sample} "
            f"are {list(present[0])}. Name only those."
        )
    row = {name: blank(name, [p[name] for p in present], (row_length,), pad) for name in present[0]}
    positions, segments = np.zeros(row_length, np.int64), np.zeros(row_length, np.int64)
    for at, part in kept.items():
        start, stop = bounds[at]
        for name, values in part.items():
            row[name][start:stop] = values
        positions[start:stop], segments[start:stop] = np.arange(stop - start), at + 1
        if "labels" in row:  # or the last token of the sample before would learn to predict it
            row["labels"][start] = NO_LABEL
    return {**row, "position_ids": positions, "segment_ids": segments}


def emptied(row: Fields, pad: Pad) -> Fields:
    """A row with these fields that is all padding."""
    return {
        name: blank(name, [values], values.shape[:1], 0 if name in OWN_FIELDS else pad)
        for name, values in row.items()
    }


def fields_of(sample: object, piece: Piece, *, labels: bool = False) -> Fields:
    """The piece of each of a sample's sequences of numbers. `labels` makes sure of that field."""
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
    for name in OWN_FIELDS:
        if name in fields:
            raise InvalidValueError(
                f"Sample {piece.sample} has {name} of its own, which the row's would replace. "
                "Remove or rename that field."
            )
    if labels and "labels" not in fields:
        if "input_ids" not in fields:
            raise InvalidValueError(
                f"Sample {piece.sample} has {list(fields)}, and neither labels nor input_ids to "
                "take them from. Name its tokens input_ids."
            )
        fields["labels"] = fields["input_ids"]
    return fields


def length_of(sample: object) -> int:
    """A sample's tokens, for where nobody has stated them. `fields_of` finds what is wrong."""
    named = sample if isinstance(sample, Mapping) else {"input_ids": sample}
    for value in (named.get("input_ids"), *named.values()):
        is_sequence = isinstance(value, Sized) and not isinstance(value, (str, bytes, Mapping))
        if is_sequence and getattr(value, "ndim", None) != 0:
            return checks.length(value)
    return 1


def _tokens_of(name: str, value: Any, piece: Piece) -> Array | None:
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


def _check_shape(name: str, value: Sequence[Any] | Array, piece: Piece) -> None:
    """Where the length is not the stated one, the tokens may lie along another axis."""
    first = value[0] if len(value) else None
    if _is_nested([first]) and (len(value) == 1 or len(value[0]) == piece.length):
        raise InvalidValueError(
            f"Sample {piece.sample} has the shape {(len(value), len(value[0]))} in {name!r}, and "
            f"lengths[{piece.sample}]={piece.length}. {_DROP_THE_AXIS}"
        )


def _check_axes(parts: list[Fields], pieces: Sequence[Piece]) -> None:
    """`len` of the shape (1, n) is 1, so such samples would all pass for single tokens."""
    ids = parts[0].get("input_ids")
    if ids is None or ids.size == len(ids) or len(pieces) == 1:
        return
    if all(piece.length == 1 for piece in pieces):
        raise InvalidValueError(
            f"Sample {pieces[0].sample} has the shape {ids.shape} in 'input_ids', and counts as "
            f"one token, like all others in its row. {_DROP_THE_AXIS}"
        )


def check_unshifted(fields: Fields) -> None:
    """One piece of each row is enough to tell how a dataset makes its labels."""
    ids, labels = fields.get("input_ids"), fields.get("labels")
    if ids is None or labels is None or ids.shape != labels.shape:
        return
    is_set = labels[:-1] != NO_LABEL
    targets = labels[:-1][is_set]
    is_next = len(targets) > 1 and (targets == ids[1:][is_set]).all()
    if is_next and (targets != ids[:-1][is_set]).any():
        raise InvalidValueError(
            "The samples' labels are their input_ids shifted by one, but packing takes labels as "
            f"unshifted, and would put {NO_LABEL} in place of each sample's first. Pass unshifted "
            "labels to a model that shifts them, or name the field shift_labels to keep every "
            "target."
        )


def check_alike(parts: Sequence[Fields], numbers: Sequence[int], what: str) -> None:
    """Refuse samples, of these numbers, that can't share a row or a batch."""
    shapes = [{name: array.shape[1:] for name, array in part.items()} for part in parts]
    for own, number in zip(shapes, numbers, strict=True):
        if own != shapes[0]:
            raise InvalidValueError(
                f"Samples {numbers[0]} and {number} share a {what}, but their fields and shapes "
                f"for a token are {shapes[0]} and {own}. Give all samples the same."
            )


def _filler(name: str, tokens: Array, pad: Pad) -> float:
    """What pads a field. One number is a token's id, so it is not for masks, weights or labels."""
    if isinstance(pad, Mapping) and name in pad:
        return pad[name]
    has_classes = tokens.dtype.kind == "i" and tokens.ndim == 1
    if name == "labels" or (has_classes and str(name).endswith("_labels")):
        return NO_LABEL
    if isinstance(pad, Mapping) or tokens.dtype.kind == "b" or _NO_TOKENS.search(str(name)):
        return 0
    return pad


def blank(name: str, arrays: Sequence[Array], shape: tuple[int, ...], pad: Pad) -> Array:
    """The padding of a field, with room for these arrays' values at each place of `shape`."""
    dtype = np.result_type(*{array.dtype for array in arrays})
    value = _filler(name, arrays[0].astype(dtype, copy=False), pad)
    fits = {"b": value in (0, 1), "i": value % 1 == 0, "f": True}
    if not fits[dtype.kind]:
        raise InvalidValueError(
            f"pad={value} does not fit {name!r}, which holds {dtype}. Pass a mapping with "
            "a value for each field, such as pad={'input_ids': 2}; the others get 0."
        )
    return np.full((*shape, *arrays[0].shape[1:]), value, dtype)
