"""Turning a list of samples into one batch, with NumPy arrays at the leaves."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample.checks import show
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.loading.stacking import StowedRow, empty_batch, take_rows
from unisample.loading.structure import (
    NUMERIC_KINDS,
    FieldPath,
    attributes,
    batch_like,
    dataclass_like,
    is_dataclass,
    map_arrays,
    mapping_like,
)
from unisample.protocols import Array
from unisample.tensors import tensor_as_array

__all__ = ["Array", "collate", "map_arrays"]

LARGE_BATCH_BYTES = 1 << 18
_NUMBERS = (int, float, complex, np.number, np.bool_)
_Strings = Callable[[Sequence[object]], object] | None
_PYTHON_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}


class MissingKeyError(InvalidValueError):
    """Only some samples of a batch have a key."""


def collate(samples: Sequence[object], *, strings: _Strings = None) -> Any:
    """Stack each field of the samples along a new first axis.

    The structure is that of torch's `default_collate`: tuples become lists, named tuples, mappings
    and dataclasses keep their type, and strings stay in a sequence, of the type `strings` if that
    is given. Any framework's tensors and Pillow's images become arrays. No dtype is narrowed, and
    no array of the batch shares memory with a sample.

    >>> collate([(np.zeros(2, "uint8"), {"id": 7}), (np.ones(2, "uint8"), {"id": 8})])
    [array([[0, 0],
           [1, 1]], dtype=uint8), {'id': array([7, 8])}]
    """
    if len(samples) == 0:
        raise InvalidValueError(
            "There are no samples to collate. Leave empty batches out of the batch sampler, "
            "or pass a collate_fn that takes them."
        )
    return _collate(samples, (), strings)


def _collate(samples: Sequence[Any], path: FieldPath, strings: _Strings) -> object:
    kinds = set(map(type, samples))
    first = samples[0]
    kind = type(first)
    form = form_of(kind)
    if form is None or len(kinds) > 1:
        _check_forms(samples, path)
    if form == "an array or a number":
        if len(kinds) == 1 and kind in _PYTHON_DTYPES:
            return _python_numbers(samples, _PYTHON_DTYPES[kind], path)
        if len(kinds) == 1 and kind is StowedRow:
            return first.batch
        if len(kinds) > 1 or not issubclass(kind, (np.ndarray, np.generic)):
            samples = [_as_array(sample, path) for sample in samples]
        return _stack(samples, path)
    if form == "a sequence":
        try:
            fields = list(zip(*samples, strict=True))
        except ValueError:
            raise _unequal("lengths", map(len, samples), path) from None
        batches = [_collate(field, (*path, at), strings) for at, field in enumerate(fields)]
        return batch_like(first, batches)
    if form == "a mapping":
        return collate_mappings(samples, lambda f, key: _collate(f, (*path, key), strings), path)
    if form == "a dataclass":
        return collate_dataclasses(samples, lambda f, name: _collate(f, (*path, name), strings))
    return samples if strings is None else strings(samples)


def collate_mappings(
    samples: Sequence[Mapping[object, object]],
    function: Callable[[list[object], object], object],
    path: FieldPath = (),
) -> object:
    """A mapping of what `function` makes of each field. All samples must have the same keys."""
    first = samples[0]
    try:
        fields = {key: [sample[key] for sample in samples] for key in first}
    except KeyError:
        fields = None
    if fields is None or len(set(map(len, samples))) > 1:
        at, key = next(
            (at, k)
            for at, s in enumerate(samples)
            for k in (*first, *s)
            if (k in s) != (k in first)
        )
        has, lacks = (0, at) if key in first else (at, 0)
        raise MissingKeyError(
            f"{_name(path)} has the key {key!r} at position {has} of the batch and lacks it at "
            f"position {lacks}. Give all samples the same keys, or pass a collate_fn."
        )
    return mapping_like(first, {key: function(field, key) for key, field in fields.items()})


def collate_dataclasses(
    samples: Sequence[object], function: Callable[[list[object], str], object]
) -> object:
    """A dataclass of what `function` makes of each field. One that is None in all stays None."""
    held = [attributes(sample) if is_dataclass(sample) else {} for sample in samples]
    for at, each in enumerate(held):
        if each.keys() != held[0].keys():
            raise InvalidValueError(
                f"A {type(samples[0]).__name__} with the attributes {list(held[0])} stands at "
                f"position 0 of the batch, and a {type(samples[at]).__name__} with {list(each)} at "
                f"position {at}. Give all samples one structure, or pass a collate_fn."
            )
    fields = {name: [each[name] for each in held] for name in held[0]}
    batches = {
        name: None if all(value is None for value in field) else function(field, name)
        for name, field in fields.items()
    }
    return dataclass_like(samples[0], batches)


_FORMS: dict[type, str | None] = {}


def form_of(kind: type) -> str | None:
    """How samples of a type are collated, in the words that errors use."""
    if kind in _FORMS:
        return _FORMS[kind]
    form = None
    if issubclass(kind, (str, bytes)):
        form = "a string"
    elif issubclass(kind, Mapping):
        form = "a mapping"
    elif issubclass(kind, _NUMBERS) or any(
        hasattr(kind, name) for name in ("__array__", "__array_interface__", "numpy")
    ):
        form = "an array or a number"
    elif issubclass(kind, Sequence):
        form = "a sequence"
    elif hasattr(kind, "__dataclass_fields__"):
        form = "a dataclass"
    if len(_FORMS) < 256:  # a dataset may make a new named tuple class for every sample
        _FORMS[kind] = form
    return form


def _check_forms(samples: Sequence[object], path: FieldPath) -> None:
    expected = form_of(type(samples[0]))
    for at, sample in enumerate(samples):
        form = form_of(type(sample))
        if form is None:
            raise InvalidTypeError(
                f"{_name(path)} is {show(sample)}, a {type(sample).__name__}, at position {at} of "
                "the batch, and can't be collated. Return arrays, numbers, strings, and tuples, "
                "lists, dicts or dataclasses of those, or pass a collate_fn."
            )
        if form != expected:
            raise InvalidTypeError(
                f"{_name(path)} is {expected} at position 0 of the batch and {form} at position "
                f"{at}. Give all samples one structure, or pass a collate_fn."
            )


def _python_numbers(numbers: Sequence[float], dtype: type, path: FieldPath) -> Array:
    try:
        return np.fromiter(numbers, dtype, len(numbers))
    except OverflowError:
        raise InvalidValueError(
            f"{_name(path)} is {show(max(numbers, key=abs))}, which does not fit in an int64. "
            "Return it as a numpy.uint64, a float or a string."
        ) from None


def _as_array(sample: object, path: FieldPath) -> Array | np.generic:
    if isinstance(sample, (np.ndarray, np.generic)):
        return sample
    if isinstance(sample, int) and not isinstance(sample, bool):
        return _python_numbers([sample], np.int64, path).reshape(())
    return tensor_as_array(sample) if hasattr(sample, "numpy") else np.asarray(sample)


def _as_row(field: object) -> Array | None:
    # Jittor's Vars have no `__dlpack__`. Reading one early would change the order of lazy draws.
    return np.asarray(_as_array(field, ())) if hasattr(type(field), "__dlpack__") else None


take_rows(collate, _as_row)


def stack_alike(arrays: Sequence[Any]) -> Array | None:
    """Arrays of numbers stacked the quick way, or None unless they have one shape and dtype."""
    count, shape, dtype = len(arrays), arrays[0].shape, arrays[0].dtype
    if not (
        shape
        and dtype.kind in NUMERIC_KINDS
        and [array.shape for array in arrays].count(shape) == count
        and [array.dtype for array in arrays].count(dtype) == count
    ):
        return None
    if arrays[0].nbytes * count < LARGE_BATCH_BYTES:
        with contextlib.suppress(TypeError):  # one is not contiguous
            # Several times as fast as np.stack on small samples.
            return np.ndarray((count, *shape), dtype, bytearray().join(arrays))
        return np.array(arrays, dtype, order="C")
    batch = empty_batch(arrays[0], count)
    for at, array in enumerate(arrays):
        batch[at] = array
    return batch


def _stack(arrays: Sequence[Array], path: FieldPath) -> Array:
    if (batch := stack_alike(arrays)) is not None:
        return batch
    try:
        batch = np.array(arrays, order="C")
    except ValueError:
        raise _unequal("shapes", (array.shape for array in arrays), path) from None
    if batch.dtype.kind == "f" and all(array.dtype.kind in "biu" for array in arrays):
        raise InvalidTypeError(
            f"{_name(path)} is uint64 in some samples and signed in others, and no integer type "
            "holds both. Give all samples one dtype."
        )
    return batch


def _unequal(what: str, sizes: Iterable[object], path: FieldPath) -> InvalidValueError:
    first_seen: dict[object, int] = {}
    for at, size in enumerate(sizes):
        first_seen.setdefault(size, at)
    listed = [f"{size} at position {at}" for size, at in first_seen.items()]
    more = f", and {len(listed) - 4} more" if len(listed) > 4 else ""
    return InvalidValueError(
        f"{_name(path)} has different {what} within one batch: {', '.join(listed[:4])}{more}. "
        "Pad or resize the samples in the dataset, or pass a collate_fn that does."
    )


def _name(path: FieldPath) -> str:
    return "sample" + "".join(f"[{key!r}]" for key in path)
