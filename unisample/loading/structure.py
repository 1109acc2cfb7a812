"""Going through nested tuples, lists and mappings, and rebuilding them as what they were."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
# The keys and positions that lead from a sample to one of its fields.
FieldPath = tuple[object, ...]

# NumPy's kinds of dtype that hold numbers or bools.
NUMERIC_KINDS = "biufc"


def map_arrays(batch: Any, function: Callable[[Array], Any]) -> Any:
    """The batch rebuilt, with `function` applied to each array of numbers or bools.

    >>> map_arrays({"x": np.arange(2), "names": ("a", "b")}, np.ndarray.tolist)
    {'x': [0, 1], 'names': ('a', 'b')}
    """
    if isinstance(batch, np.ndarray):
        return function(batch) if batch.dtype.kind in NUMERIC_KINDS else batch
    if type(batch) is list:
        return [map_arrays(item, function) for item in batch]
    if isinstance(batch, Mapping):
        return mapping_like(batch, {key: map_arrays(batch[key], function) for key in batch})
    if isinstance(batch, (tuple, list)):
        return _sequence_like(batch, [map_arrays(item, function) for item in batch])
    if _is_sequence(batch):
        # Such as a deque. One that holds no array, such as a range, is not worth the risk of
        # calling an unknown constructor.
        items = [map_arrays(item, function) for item in batch]
        if any(new is not old for new, old in zip(items, batch, strict=True)):
            return _sequence_like(batch, items)
    return batch


def tensor_as_array(tensor: Any) -> Array:
    """The values of any framework's tensor. NumPy has no bfloat16, which float32 holds exactly."""
    if getattr(tensor, "requires_grad", False) and hasattr(tensor, "detach"):
        tensor = tensor.detach()
    if str(getattr(tensor, "dtype", "")).endswith("bfloat16"):
        tensor = tensor.astype("float32") if hasattr(tensor, "astype") else tensor.float()
    return np.asarray(tensor.numpy())


def convert(sample: Any) -> Any:
    """A lone sample in the structure of a batch, as torch's `default_convert` gives it.

    Tuples become lists, and NumPy scalars become arrays. Nothing is copied.
    """
    if isinstance(sample, (np.number, np.bool_)):
        return np.asarray(sample)
    if isinstance(sample, Mapping):
        return mapping_like(sample, {key: convert(sample[key]) for key in sample})
    if _is_sequence(sample):
        return batch_like(sample, [convert(item) for item in sample])
    return sample


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(
        value, (str, bytes, bytearray, memoryview)
    )


def batch_like(model: Any, items: list[Any]) -> Any:
    """The items in a sequence of the model's type, except that a plain tuple becomes a list."""
    if isinstance(model, tuple) and not hasattr(model, "_fields"):
        return items
    return _sequence_like(model, items)


def _copies_its_items(container: object) -> bool:
    # A copy keeps the attributes of a subclass. But that of a container which only wraps a list
    # or a dict shares it with the caller's sample, and filling the copy would overwrite that.
    return isinstance(container, (list, dict)) or hasattr(type(container), "__copy__")


def _sequence_like(model: Any, items: list[Any]) -> Any:
    kind = type(model)
    if kind is list:
        return items
    if isinstance(model, tuple) and hasattr(model, "_fields"):
        return kind(*items)
    try:
        if not (isinstance(model, MutableSequence) and _copies_its_items(model)):
            return kind(items)
        clone = copy.copy(model)
        for at, item in enumerate(items):
            clone[at] = item
    except TypeError:  # such as a range, which can't be made from its items
        return items
    return clone


def mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    """The items in a mapping of the model's type, or in a dict if none can be made."""
    kind = type(model)
    if kind is dict:
        return items
    try:
        if not (isinstance(model, MutableMapping) and _copies_its_items(model)):
            return kind(items)
        clone = copy.copy(model)
        for key, item in items.items():
            clone[key] = item
    except TypeError:
        return items
    return clone
