"""A batch as a few numbers for each sample of each field.

They are the sample's norm, and two sums of its values under fixed random weights. A rounding error
moves them a little, where it would change a hash altogether.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import itertools
import math
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.errors import InvalidTypeError
from unisample.loading.structure import NUMERIC_KINDS, attributes, is_dataclass
from unisample.order import hashing
from unisample.protocols import Array
from unisample.tensors import tensor_as_array, tensor_types

TEXT = "text"
_WIDTH, _LINES, _DEEPEST, _DIGEST_BYTES = 512, 64, 32, 6
# From these on, a float or an integer would drown the others in a sum, and is compared exactly.
_LARGE = 1e140, 2**32


class Field(NamedTuple):
    """One array or list of texts in a batch.

    Attributes:
        path: where it is in the batch, as Python would index it.
        form: the classes of the containers on the way there, and its own.
        dtype: NumPy's name for it, or "text".
        shape: its shape. The first axis is taken for that of the samples.
        samples: for each sample, its norm, its two sums, and a digest of what must be equal
            exactly: text, large integers, and the places of infinities and NaNs.
    """

    path: str
    form: list[str]
    dtype: str
    shape: list[int]
    samples: list[list[float]]


def fields_of(batch: Any, path: str = "batch", form: Sequence[str] = ()) -> Iterator[Field]:
    """The fields of anything that a loader gives."""
    kind = type(batch)
    form = [*form, f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")]
    is_sequence = isinstance(batch, Sequence) and not _is_text(batch)
    if isinstance(batch, tensor_types()):
        yield _of_array(tensor_as_array(batch), path, form)
    elif _is_text(batch):
        yield _of_texts([batch], [], path, form)
    elif is_sequence and all(map(_is_text, batch)):
        yield _of_texts(batch, [len(batch)], path, form)
    elif _is_array(batch) or (is_sequence and all(isinstance(n, numbers.Number) for n in batch)):
        yield _of_array(np.asarray(batch), path, form)
    elif len(form) <= _DEEPEST and (is_sequence or isinstance(batch, Mapping)):
        for key, value in enumerate(batch) if is_sequence else batch.items():
            yield from fields_of(value, f"{path}[{key!r}]", form)
    elif len(form) <= _DEEPEST and (is_dataclass(batch) or getattr(batch, "__dict__", None)):
        for name, value in (attributes(batch) if is_dataclass(batch) else vars(batch)).items():
            yield from fields_of(value, f"{path}.{name}", form)
    else:
        raise InvalidTypeError(
            f"{path[:200]} is a {kind.__name__}, which can't be recorded. Record batches of "
            "tensors, arrays, numbers and text, in containers that do not hold themselves."
        )


def _is_text(value: object) -> bool:
    return value is None or isinstance(value, (str, bytes, os.PathLike, enum.Enum))


def _is_array(value: object) -> bool:
    has_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return has_array or isinstance(value, (numbers.Number, np.generic))


def _of_texts(texts: Sequence[object], shape: list[int], path: str, form: list[str]) -> Field:
    return Field(path, form, TEXT, shape, [[0, 0, 0, _digest(ascii(str(t)))] for t in texts])


def _of_array(array: Array, path: str, form: list[str]) -> Field:
    rows = array.reshape(len(array) if array.ndim else 1, math.prod(array.shape[1:]))
    if array.dtype.kind not in NUMERIC_KINDS:
        texts = [row[0] if len(row) == 1 else row for row in rows.tolist()]
        return _of_texts(texts, list(array.shape), path, form)
    if array.dtype.kind == "c":
        rows = np.concatenate([rows.real, rows.imag], axis=1)
    samples = _of_short(rows) if rows.shape[1] <= _WIDTH else list(map(_of_long, rows))
    return Field(path, form, array.dtype.name, list(array.shape), samples)


def _of_short(rows: Array) -> list[list[float]]:
    """All at once, with each sample as one line."""
    lines = rows.astype(np.float64)
    is_odd = ~(np.abs(lines) < _LARGE[rows.dtype.kind in "iu"])
    exact = [0] * len(rows)
    for at in np.flatnonzero(is_odd.any(axis=1)):
        exact[at] = _digest(_odd_values(rows[at], is_odd[at]))
    lines[is_odd] = 0
    columns = np.sqrt(np.einsum("ij,ij->i", lines, lines)), *_sums(lines), exact
    return [
        list(sample) for sample in zip(*map(np.ndarray.tolist, map(np.array, columns)), strict=True)
    ]


def _of_long(row: Array) -> list[float]:
    """Its lines are folded into one. No product is large enough for BLAS to start threads."""
    weights, folded = _weights(-(-len(row) // _WIDTH), "lines"), np.zeros(_WIDTH)
    whole, squares, odd = len(row) // _WIDTH * _WIDTH, 0.0, []
    step = _WIDTH * _LINES * (8 if row.dtype == np.float32 else 1)  # a copy should fit the cache
    starts = [*range(0, whole, step), *[whole] * (whole < len(row))]
    for start, stop in itertools.pairwise([*starts, len(row)]):
        part = row[start:stop].reshape(-1, min(stop - start, _WIDTH))
        lines = part if part.dtype == np.float32 else part.astype(np.float64)
        if not 1e-20 < (more := _squares(lines)) < 2**64:
            lines = part.astype(np.float64)
            if (is_odd := ~(np.abs(lines) < _LARGE[row.dtype.kind in "iu"])).any():
                odd.append([start, _odd_values(part, is_odd)])
            lines[is_odd] = 0
            more = _squares(lines)
        own = weights[start // _WIDTH :][: len(lines)].astype(lines.dtype)
        folded[: lines.shape[1]] += np.einsum("i,ij", own, lines)
        squares += more
    return [math.sqrt(squares), *map(float, _sums(folded)), _digest(str(odd)) if odd else 0]


def _squares(lines: Array) -> float:
    with np.errstate(all="ignore"):
        return float((lines[:, None] @ lines[:, :, None]).sum(dtype=np.float64))


def _sums(lines: Array) -> list[Array]:
    return [np.einsum("...j,j", lines, _weights(lines.shape[-1], name)) for name in "ab"]


def _odd_values(values: Array, is_odd: Array) -> str:
    return str([np.flatnonzero(is_odd).tolist(), values[is_odd].tolist()])


@functools.lru_cache(64)
def _weights(count: int, name: str) -> Array:
    """Of either sign, and from 1/2 to 1 in size."""
    bits = hashing.extend_all(hashing.key("recording", name), np.arange(count, dtype=np.int64))
    sizes = 0.5 + (bits >> np.uint64(11)) / 2**54
    return np.where(bits & np.uint64(1), sizes, -sizes)


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest(), "big")
