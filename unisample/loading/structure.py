"""Going through nested sequences, mappings and dataclasses, and rebuilding each as what it was."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np

from unisample.protocols import Array

# The keys and positions that lead from a sample to one of its fields.
FieldPath = tuple[object, ...]
_K = TypeVar("_K")
_Kinds = type | tuple[type, ...]
# It is given only what is of the kinds that it came with.
_OnLeaf = Callable[[Any], object]

# NumPy's kinds of dtype that hold numbers or bools.
NUMERIC_KINDS = "biufc"
_SCALARS = {bool, int, float, str, bytes, type(None)}
# Whether a type is one to look into. Asking an abstract class each time would be slow.
_CONTAINERS: dict[type, bool] = {}


def map_arrays(batch: object, function: Callable[[Array], object]) -> Any:
    """The batch rebuilt, with `function` applied to each array of numbers or bools.

    >>> map_arrays({"x": np.arange(2), "names": ("a", "b")}, np.ndarray.tolist)
    {'x': [0, 1], 'names': ('a', 'b')}
    """
    return map_leaves(
        batch, np.ndarray, lambda a: function(a) if a.dtype.kind in NUMERIC_KINDS else a
    )


def map_leaves(batch: Any, kinds: _Kinds, function: _OnLeaf) -> Any:
    """The batch with `function` applied to all that is of these `kinds`. It is not changed.

    A container in which nothing is replaced stays the same object, which also spares calling an
    unknown constructor.
    """
    if (kind := type(batch)) in _SCALARS:
        return batch
    if kind is list or kind is tuple:
        return _map_items(batch, batch, kinds, function)
    if isinstance(batch, kinds):
        return function(batch)
    if kind not in _CONTAINERS:
        is_container = isinstance(batch, Mapping) or _is_sequence(batch) or is_dataclass(batch)
        if len(_CONTAINERS) < 256:  # a dataset may make a new class for every sample
            _CONTAINERS[kind] = is_container
    if not _CONTAINERS.get(kind, True):
        return batch
    if _is_sequence(batch):
        return _map_items(batch, list(batch), kinds, function)
    if isinstance(batch, Mapping):
        fields = {key: batch[key] for key in batch}
    elif is_dataclass(batch):
        fields = attributes(batch)
    else:
        return batch
    new = {key: map_leaves(field, kinds, function) for key, field in fields.items()}
    if all(map(operator.is_, new.values(), fields.values())):
        return batch
    return mapping_like(batch, new) if isinstance(batch, Mapping) else dataclass_like(batch, new)


def _map_items(model: object, old: Sequence[object], kinds: _Kinds, function: _OnLeaf) -> object:
    if _SCALARS.issuperset(map(type, old)):  # such as a row of token ids
        return model
    new = [map_leaves(item, kinds, function) for item in old]
    return model if all(map(operator.is_, new, old)) else _sequence_like(model, new)


def is_dataclass(value: object) -> bool:
    """Whether this is an instance of a dataclass."""
    return hasattr(type(value), "__dataclass_fields__")


def attributes(instance: Any) -> dict[str, object]:
    """All that a dataclass holds: its fields, and whatever `__post_init__` has added."""
    import dataclasses

    names = [field.name for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    return {
        **{name: getattr(instance, name) for name in names},
        **getattr(instance, "__dict__", {}),
    }


def dataclass_like(model: object, items: dict[str, object]) -> object:
    """A dataclass of the model's type. Its constructor is not run, being meant for one sample."""
    instance = object.__new__(type(model))
    for name, item in items.items():
        object.__setattr__(instance, name, item)
    return instance


def convert(sample: object) -> object:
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


def _is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, Sequence) and not isinstance(
        value, (str, bytes, bytearray, memoryview)
    )


def batch_like(model: object, items: list[object]) -> object:
    """The items in a sequence of the model's type, except that a plain tuple becomes a list."""
    if isinstance(model, tuple) and not hasattr(model, "_fields"):
        return items
    return _sequence_like(model, items)


def _copies_its_items(container: object) -> bool:
    # A copy keeps the attributes of a subclass. But that of a container which only wraps a list
    # or a dict shares it with the caller's sample, and filling the copy would overwrite that.
    return isinstance(container, (list, dict)) or hasattr(type(container), "__copy__")


def _sequence_like(model: object, items: list[object]) -> object:
    kind: Callable[..., object] = type(model)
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


def mapping_like(model: object, items: dict[_K, object]) -> object:
    """The items in a mapping of the model's type, or in a dict if none can be made."""
    kind: Callable[..., object] = type(model)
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
