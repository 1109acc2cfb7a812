"""A copy of a source that can be read, loaded and told an epoch while the original stays put.

A deep copy would duplicate the data, and fail on locks and open files.
"""

from __future__ import annotations

import collections
import copy
import random
import sys
import types
from typing import Any, TypeVar

import numpy as np

from unisample.data.shallow import shallow_copy
from unisample.tensors import tensor_types

_T = TypeVar("_T")
# A longer container or array is taken for data, whose entries are shared.
_LONG = 256
_DEEPEST = 24
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
_OWN_COPYING = (
    "__del__",
    "__copy__",
    "__getstate__",
    "__setstate__",
    "__reduce__",
    "__reduce_ex__",
)


def private_copy(source: _T) -> _T:
    """Copies its containers, small arrays, generators and plain objects, and shares the rest."""
    clone: _T = _copy_object(source, {}, _DEEPEST)
    return clone


def _copy(value: Any, copies: dict[int, Any], depth: int) -> Any:
    if id(value) in copies or not depth:
        return copies.get(id(value), value)
    if type(value) in _CONTAINERS or type(value) is collections.Counter:
        clone = copies[id(value)] = copy.copy(value)
        if len(value) <= _LONG and not isinstance(value, set):
            for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
                clone[key] = _copy(entry, copies, depth - 1)
        return clone
    if type(value) in _GENERATORS or (type(value) is np.ndarray and value.size <= _LONG):
        return copies.setdefault(id(value), copy.deepcopy(value))
    if type(value) in tensor_types() and np.prod(list(value.shape)) == 1:
        return copies.setdefault(id(value), value.clone())  # as Hugging Face's epoch is
    return _copy_object(value, copies, depth) if _holds_a_place(value) else value


def _copy_object(value: Any, copies: dict[int, Any], depth: int) -> Any:
    clone = copies[id(value)] = shallow_copy(value)
    if clone is not value and hasattr(clone, "__dict__"):
        attributes = vars(clone)
        attributes.update({name: _copy(v, copies, depth - 1) for name, v in attributes.items()})
    return clone


def _holds_a_place(value: Any) -> bool:
    """Whether it is a source inside the source, or a plain object that is safe to copy."""
    kind = type(value)
    if isinstance(value, type) or not getattr(value, "__dict__", None):
        return False
    if kind is types.SimpleNamespace or hasattr(kind, "set_epoch"):
        return True
    if _is_built_in(kind) or any(_is_lock(entry) for entry in vars(value).values()):
        return False
    if hasattr(kind, "state_dict") and hasattr(kind, "__iter__"):
        return True
    return all(getattr(kind, name, None) is getattr(object, name, None) for name in _OWN_COPYING)


def _is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def _is_lock(value: Any) -> bool:
    return type(value).__module__.startswith(("_thread", "threading", "queue", "multiprocessing"))
