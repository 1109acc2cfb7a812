"""torch's own collation, with a quicker way to stack and more kinds of samples."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch

from unisample.backends.torch import private
from unisample.backends.torch.tensors import DTYPES, NUMPYS, from_array, is_plain
from unisample.loading.collate import (
    LARGE_BATCH_BYTES,
    collate_dataclasses,
    collate_mappings,
    form_of,
    map_arrays,
    stack_alike,
)
from unisample.loading.collate import collate as stack_any
from unisample.loading.gathering import Pieces, gather_for, join_as_array
from unisample.loading.stacking import StowedRow, take_rows
from unisample.protocols import Array
from unisample.tensors import in_one_of

# One field of each sample. The first one's type has chosen the function that it is passed to.
_Fields = Sequence[Any]
# torch's table of collate functions by type, which it passes to each as `collate_fn_map`.
_Functions = dict[type | tuple[type, ...], Callable[..., object]]

_ARRAYS = {np.ndarray, np.memmap}
_TAKEN_OVER = (torch.Tensor, *_ARRAYS, tuple, list, dict, int)


def collate(samples: list[Any]) -> object:
    """What `default_collate` gives, and for what it refuses, what other backends give."""
    functions = {**private.collate.default_collate_fn_map, **quicker_functions()}
    functions[_Unknown] = _collate_unknown
    functions.setdefault(Mapping, _collate_mappings)
    try:
        return private.collate.collate(samples, collate_fn_map=functions)
    except (ValueError, TypeError):  # such as a flipped view, or another byte order
        samples = map_arrays(samples, lambda array: in_one_of(DTYPES, array, "torch").copy())
    return private.collate.collate(samples, collate_fn_map=functions)


def quicker_functions() -> _Functions:
    """Entries for `default_collate_fn_map`; none if the user's would miss what they take over."""
    if _user_collates(*_TAKEN_OVER):
        return {}
    return {
        torch.Tensor: _stack_tensors,
        np.ndarray: _stack_arrays,
        StowedRow: _stack_arrays,
        list: _transpose_lists,
        int: _stack_integers,
    }


def _user_collates(*kinds: type) -> bool:
    """Whether the user's entries in `default_collate_fn_map` take any of these types."""
    users = _users_kinds(*private.collate.default_collate_fn_map.items())
    return bool(users) and any(issubclass(kind, users) for kind in kinds)


@functools.lru_cache(4)
def _users_kinds(*entries: tuple[Any, object]) -> tuple[Any, ...]:
    homes = private.collate.__name__, __name__
    return tuple(kind for kind, each in entries if getattr(each, "__module__", None) not in homes)


class _Unknown(ABC):  # noqa: B024
    """The types that torch does not know, and `unisample.loading.collate` does."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        is_torchs = issubclass(kind, (torch.Tensor, np.ndarray, np.generic, Mapping, Sequence))
        return not is_torchs and form_of(kind) is not None and not issubclass(kind, Number)


def _collate_unknown(batch: _Fields, *, collate_fn_map: _Functions) -> object:
    def again(samples: Sequence[object], _name: str = "") -> object:
        return private.collate.collate(samples, collate_fn_map=collate_fn_map)

    if form_of(type(batch[0])) == "a dataclass":
        return collate_dataclasses(batch, again)
    return torch.as_tensor(in_one_of(DTYPES, stack_any(batch), "torch"))


def _collate_mappings(batch: _Fields, *, collate_fn_map: _Functions) -> object:
    """torch's own would leave out a key that the first sample lacks."""
    again = private.collate.collate
    return collate_mappings(batch, lambda field, _key: again(field, collate_fn_map=collate_fn_map))


def _as_row(field: object) -> Array | None:
    if type(field) not in (torch.Tensor, *_ARRAYS) or not quicker_functions():
        return None
    try:
        return field.numpy() if type(field) is torch.Tensor else np.asarray(field)
    except (TypeError, RuntimeError):  # such as bfloat16, or one that is sparse or on a GPU
        return None


def _stack_tensors(batch: _Fields, *, collate_fn_map: _Functions | None = None) -> object:
    if set(map(type, batch)) != {torch.Tensor}:  # the sources of a mix may differ in this
        others = np.ndarray, _Unknown
        batch = [from_array(stack_any([r]))[0] if isinstance(r, others) else r for r in batch]
    if not is_plain(first := batch[0]):
        return private.collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    if first.numel() * first.element_size() * len(batch) >= LARGE_BATCH_BYTES:
        arrays = [_as_row(row) if type(row) is torch.Tensor else None for row in batch]
        if all(a is not None for a in arrays) and (whole := stack_alike(arrays)) is not None:
            return torch.from_numpy(whole)
    return torch.stack(list(batch))  # in a worker torch's own would take shared memory of its own


def _stack_integers(batch: _Fields, *, collate_fn_map: _Functions) -> object:
    """Labels, in a third of the time that torch takes to find their dtype."""
    if set(map(type, batch)) == {int}:
        with contextlib.suppress(OverflowError):
            return torch.as_tensor(np.fromiter(batch, np.int64, len(batch)))
    return private.collate.collate_int_fn(batch, collate_fn_map=collate_fn_map)


def _transpose_lists(batch: _Fields, *, collate_fn_map: _Functions) -> object:
    """Rows of token ids become one tensor for each place, which torch makes number by number."""
    if type(first := batch[0]) is list and len(first) > 8 and set(map(type, first)) == {int}:
        with contextlib.suppress(ValueError):  # rows of different lengths
            if (table := np.array(batch)).dtype == np.int64 and table.ndim == 2:
                return [torch.as_tensor(column) for column in table.T.copy()]
    others = {kind: function for kind, function in collate_fn_map.items() if kind is not list}
    return private.collate.collate(batch, collate_fn_map=others)


def _stack_arrays(batch: _Fields, *, collate_fn_map: _Functions | None = None) -> object:
    kinds, first = set(map(type, batch)), batch[0]
    whole = stack_alike(batch) if kinds <= _ARRAYS else None
    if kinds == {StowedRow}:
        whole = first.batch
    if whole is None and any(issubclass(kind, _Unknown) for kind in kinds - {StowedRow}):
        whole = stack_any(batch)
    if whole is None:
        rows = [row.numpy() if type(row) is StowedRow else row for row in batch]
        return private.collate.collate_numpy_array_fn(rows, collate_fn_map=collate_fn_map)
    # Only arrays go to torch's default device.
    is_tensor = getattr(first, "kind", None) is torch.Tensor
    return (torch.from_numpy if is_tensor else torch.as_tensor)(in_one_of(DTYPES, whole, "torch"))


def _join(pieces: Pieces, count: int) -> object:
    first = pieces[0].field
    kind = type(first)
    if any(type(piece.field) is not kind for piece in pieces[1:]):
        return None
    is_tensor = kind is torch.Tensor
    if is_tensor and not all(_is_numpys(piece.field) for piece in pieces):
        return None if _user_collates(*_TAKEN_OVER) else _join_tensors(pieces)
    if (whole := join_as_array(pieces, count)) is None:
        return None
    if _user_collates(*_TAKEN_OVER, kind, whole.dtype.type):
        return None
    # Only arrays go to torch's default device.
    return (
        torch.from_numpy(whole) if is_tensor else torch.as_tensor(in_one_of(DTYPES, whole, "torch"))
    )


def _is_numpys(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in NUMPYS and not tensor.requires_grad


def _join_tensors(pieces: Pieces) -> torch.Tensor | None:
    """By torch's own operations, for what NumPy can't hold."""
    forms = {(field.dtype, field.device, field.shape[1:]) for field, *_ in pieces}
    if len(forms) > 1 or pieces[0].field.is_quantized:
        return None
    rows = torch.cat([field[rows] for field, rows, *_ in pieces])
    places = [piece.places for piece in pieces if piece.places is not None]
    return rows[np.concatenate(places).argsort()] if places else rows


take_rows(collate, _as_row)
gather_for(collate, _join)
