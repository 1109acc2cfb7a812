"""Data in memory: each field of a batch is taken out of its array in one operation.

That passes over the dataset's `__getitem__`, so it is done only where that method is one of those
listed here, which do nothing but pick rows. A dataset is looked at anew for each batch, since its
owner may put other tensors or indices into it. Wherever a function gives None, the samples are read
one by one, which also raises the right error.
"""

from __future__ import annotations

import bisect
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.loading.collate import LARGE_BATCH_BYTES, collate
from unisample.loading.stacking import LARGE_ROW_BYTES, empty_batch
from unisample.loading.structure import NUMERIC_KINDS
from unisample.protocols import Array
from unisample.tensors import memory_of, tensor_as_array, tensor_types

_Form = Literal["field", "subset", "concat", "stack", "compose", "windows"]
_OURS, _TORCHS, _PADDLES = (
    "unisample.data.views",
    "torch.utils.data.dataset",
    "paddle.io.dataloader.dataset",
)
# By the module and the class that `__getitem__` is from: what it does, and to which attribute.
_KNOWN: dict[tuple[str, str], tuple[_Form, str]] = {
    **{(home, "Subset"): ("subset", "dataset") for home in (_OURS, _TORCHS, _PADDLES)},
    **{(home, "ConcatDataset"): ("concat", "datasets") for home in (_TORCHS, _PADDLES)},
    **{(home, "TensorDataset"): ("stack", "tensors") for home in (_TORCHS, _PADDLES)},
    (_OURS, "Concat"): ("concat", "datasets"),
    ("unisample.data.windows", "Windows"): ("windows", "_cut"),
    (_TORCHS, "StackDataset"): ("stack", "datasets"),
    (_PADDLES, "ComposeDataset"): ("compose", "datasets"),
    ("jittor.dataset.dataset", "VarDataset"): ("stack", "args"),
    ("unisample.torch_api.datasets", "TensorDataset"): ("stack", "_fields"),
    ("unisample.torch_api.views", "StackDataset"): ("stack", "datasets"),
}
# Each source in a batch costs as much as reading this many samples, and the first few are free.
_SAMPLES_A_SOURCE, _FREE_SOURCES = 8, 4


class Piece(NamedTuple):
    """The `rows` of an array or a tensor, which go to these `places` of a batch, or fill it.

    One that `is_new` was made for this batch, and has only those rows.
    """

    field: Any
    rows: Ints
    places: Ints | None
    is_new: bool = False


# One field of a batch, from one source or several.
Pieces = tuple[Piece, ...]
# What a backend's `collate` would make of that field, given the batch's size; or None.
Join = Callable[[Pieces, int], object]
# The structure of a batch.
_Tree = Pieces | list["_Tree"] | dict[str, "_Tree"]

_joins: list[tuple[object, Join]] = []


def gather_for(collate_fn: object, join: Join) -> None:
    """Make known that `join` gives what a collate function would."""
    _joins.append((collate_fn, join))


class Gatherer:
    """Makes the batches of a dataset in memory. No code of the caller's runs for them."""

    def __init__(self, dataset: object, join: Join) -> None:
        self._dataset, self._join = dataset, join

    @staticmethod
    def of(dataset: object, collate_fn: object) -> Gatherer | None:
        """None unless all of the dataset is in memory, and the function is a backend's own."""
        join = next((join for function, join in _joins if function is collate_fn), None)
        return Gatherer(dataset, join) if join and is_in_memory(dataset) else None

    def __call__(self, keys: Sequence[object]) -> object:
        """What `collate_fn` would make of the samples, or None."""
        if (rows := _as_rows(keys)) is None or (tree := _find(self._dataset, rows, None)) is None:
            return None
        return self._joined(tree, len(rows))

    def _joined(self, tree: _Tree, count: int) -> object:
        if isinstance(tree, tuple):
            return self._join(tree, count)
        fields = []
        for branch in tree.values() if isinstance(tree, dict) else tree:
            if (field := self._joined(branch, count)) is None:
                return None
            fields.append(field)
        return dict(zip(tree, fields, strict=True)) if isinstance(tree, dict) else fields


def join_as_array(pieces: Pieces, count: int) -> Array | None:
    """The `Join` of NumPy's `collate`. None unless the pieces are numbers, and all alike."""
    try:
        sources = list(map(_readable, pieces))
    except RuntimeError:  # the framework can't pick several rows of this dtype
        return None
    first, rows = sources[0]
    dtype, shape, row_bytes = first.dtype, first.shape[1:], first.nbytes // len(first)
    if dtype.kind not in NUMERIC_KINDS or not dtype.isnative:
        return None
    is_large = row_bytes * count >= LARGE_BATCH_BYTES
    if pieces[0].places is None and (pieces[0].is_new or not is_large):
        return first if pieces[0].is_new else _take(first, rows)
    batch = empty_batch(first[0], count) if is_large else np.empty((count, *shape), dtype)
    for (array, rows), (_, _, places, is_new) in zip(sources, pieces, strict=True):
        if array.dtype != dtype or array.shape[1:] != shape:
            return None
        if places is None and _is_dense(array):
            array.take(rows, 0, batch, "clip")  # only to raise does it go through a buffer
        elif row_bytes >= LARGE_ROW_BYTES:  # the copy in between would cost more than this loop
            for place, row in zip(range(count) if places is None else places, rows, strict=True):
                batch[place] = array[row]
        else:
            batch[... if places is None else places] = array if is_new else _take(array, rows)
    return batch


gather_for(collate, join_as_array)


def _take(array: Array, rows: Ints) -> Array:
    return array.take(rows, 0) if _is_dense(array) else np.ascontiguousarray(array[rows])


def _is_dense(array: Array) -> bool:
    """`take` is the quickest way to rows, but would first copy any other array whole."""
    return (flags := array.flags).c_contiguous and flags.aligned


def _readable(piece: Piece) -> tuple[Array, Ints]:
    """An array that holds a piece, and its rows there."""
    field, rows = piece.field, piece.rows
    if (array := memory_of(field)) is None:  # such as bfloat16, or a tensor on a GPU
        array, rows = tensor_as_array(field[rows]), np.arange(len(rows))
    if array.ndim == 1 and type(field).__module__ == "jittor":  # Jittor has no Var without axes
        array = array[:, None]
    return array, rows


def _form_of(dataset: object) -> tuple[_Form, str] | None:
    kind: Any = type(dataset)
    known = _form_of_type(kind)
    has_own_reader = known and known[1] and "__getitems__" in vars(dataset)
    return None if has_own_reader else known


@functools.lru_cache(256)
def _form_of_type(kind: Any) -> tuple[_Form, str] | None:
    if kind in (np.ndarray, np.memmap, *tensor_types()):
        return "field", ""
    homes = {home for home, _ in _KNOWN}
    bulk, single = getattr(kind, "__getitems__", None), getattr(kind, "__getitem__", None)
    if bulk is not None and getattr(bulk, "__module__", None) not in homes:
        return None
    owner = getattr(single, "__qualname__", "").removesuffix(".__getitem__")
    return _KNOWN.get((getattr(single, "__module__", ""), owner))


def is_in_memory(dataset: object) -> bool:
    """Whether all of it is of the kinds that can be gathered."""
    if (known := _form_of(dataset)) is None:
        return False
    form, name = known
    if form == "field":
        return getattr(dataset, "is_sparse", False) is not True
    if form == "windows":
        return True
    inner = getattr(dataset, name)
    parts = [inner] if form == "subset" else inner.values() if isinstance(inner, dict) else inner
    return all(map(is_in_memory, parts))


def _find(dataset: Any, rows: Ints, places: Ints | None, last: int | None = None) -> _Tree | None:
    """Where each field of these rows is. `last` is the highest of them, where that is known."""
    if (known := _form_of(dataset)) is None:
        return None
    form, name = known
    if last is None:
        last = int(rows.view(np.uint64).max())  # so a negative one is out of range too
    if form == "field":
        shape = dataset.shape
        return (Piece(dataset, rows, places),) if shape and last < shape[0] else None
    inner = getattr(dataset, name)
    if form == "subset":
        picked = _pick(dataset.indices, rows) if last < len(dataset.indices) else None
        return None if picked is None else _find(inner, picked, places)
    if form == "windows":
        if last >= len(dataset):
            return None
        fields, every = inner(rows), np.arange(len(rows))
        return {name: (Piece(field, every, places, is_new=True),) for name, field in fields.items()}
    if form == "concat":
        return _find_in_parts(dataset, rows, places, last)
    branches = []
    for part in inner.values() if isinstance(inner, dict) else inner:
        if (branch := _find(part, rows, places, last)) is None:
            return None
        branches += branch if form == "compose" and isinstance(branch, list) else [branch]
    return dict(zip(inner, branches, strict=True)) if isinstance(inner, dict) else branches


def _find_in_parts(concat: Any, rows: Ints, places: Ints | None, last: int) -> _Tree | None:
    ends: Sequence[int] = getattr(concat, "cumulative_sizes", None) or concat._ends
    if last >= ends[-1]:
        return None
    order = rows.argsort()
    rows, places = rows[order], order if places is None else places[order]
    listed, at = rows.tolist(), 0
    trees: list[_Tree | None] = []
    while at < len(listed):
        if len(trees) == _FREE_SOURCES + len(listed) // _SAMPLES_A_SOURCE:
            return None
        number = bisect.bisect_right(ends, listed[at])
        start = ends[number - 1] if number else 0
        own = slice(at, at := bisect.bisect_left(listed, ends[number], at))
        part = concat.datasets[number]
        trees.append(_find(part, rows[own] - start, places[own], listed[at - 1] - start))
    return _merged(trees)


def _merged(trees: Sequence[Any]) -> _Tree | None:
    """The fields of several sources as one, if they have the same structure."""
    first = trees[0]
    if first is None or len(set(map(type, trees))) > 1:
        return None
    if isinstance(first, tuple):
        return sum(trees, ())
    is_named = isinstance(first, dict)
    if len(set(map(tuple if is_named else len, trees))) > 1:
        return None
    fields = zip(*(map(dict.values, trees) if is_named else trees), strict=True)
    merged: list[Any] = list(map(_merged, fields))
    if None in merged:
        return None
    return dict(zip(first, merged, strict=True)) if is_named else merged


def _pick(indices: Any, rows: Ints) -> Ints | None:
    """What a subset's indices are at some of its rows."""
    if isinstance(indices, range):
        return indices.start + indices.step * rows
    if isinstance(indices, (list, tuple)):
        return _as_rows([indices[row] for row in rows.tolist()])
    array = memory_of(indices)
    if array is None or array.ndim != 1 or array.dtype.kind not in "iu":
        return None
    return array[rows].astype(np.int64, copy=False)


def _as_rows(keys: Sequence[Any]) -> Ints | None:
    """Keys that are integers, as an array. Bools, for one, mean something else to a tensor."""
    if not keys or type(keys[0]) is not int:
        return None
    try:  # a bytearray, since frameworks warn of an array that can't be written
        return np.frombuffer(bytearray(struct.pack(f"{len(keys)}q", *keys)), np.int64)
    except struct.error:
        return None
