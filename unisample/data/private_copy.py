"""A copy of a source that can be read, loaded and told an epoch while the original stays put.

A deep copy would duplicate the data, and fail on locks and open files. So containers, arrays,
random generators and plain objects are copied, and the rest is shared.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import operator
import sys
import types
import zlib
from collections.abc import Set
from typing import Any, TypeVar

import numpy as np

from unisample.data.digest import attributes
from unisample.data.generators import (
    DEEPEST,
    LONG_CONTAINER,
    is_generator,
    is_of_standard_library,
)
from unisample.data.views import shallow_copy
from unisample.tensors import tensor_types

_T = TypeVar("_T")
# Arrays beyond so many bytes in all are taken for data, and shared.
_MOST_BYTES = 2**27
_CONTAINERS = (
    list,
    dict,
    set,
    collections.deque,
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
)
_CALLABLES = (types.MethodType, types.FunctionType, functools.partial)
# A class with one of these has its own idea of a copy, or owns a resource.
_OWN_COPYING = (
    "__del__",
    "__copy__",
    "__getstate__",
    "__setstate__",
    "__reduce__",
    "__reduce_ex__",
)
_LOCK_MODULES = ("_thread", "threading", "queue", "multiprocessing")


class Copier:
    """Makes one private copy.

    Args:
        holders: as `find_generators` gives them. These are copied even where their like is shared,
            as tuples and the entries of long lists are.

    Attributes:
        generators: the copy of each random generator, by the `id` of its original.
    """

    def __init__(self, holders: Set[int] = frozenset()) -> None:
        self.generators: dict[int, object] = {}
        self._holders = holders
        self._copies: dict[int, object] = {}
        self._bytes_left = _MOST_BYTES
        self._originals: list[tuple[object, int]] = []

    def copy(self, source: _T) -> _T:
        """A private copy of a source."""
        return self._copy_object(source, DEEPEST)

    def is_outdated(self) -> bool:
        """Whether anything that was copied has been changed since, in the original."""
        return any(_content(original) != content for original, content in self._originals)

    def _copy(self, value: Any, depth: int) -> object:
        if id(value) in self._copies or not depth:
            return self._copies.get(id(value), value)
        if type(value) in _CONTAINERS:
            return self._copy_container(value, depth)
        if type(value) in _CALLABLES:
            return self._bind_to_copies(value, depth)
        is_holder = id(value) in self._holders
        clone: object
        if is_generator(value):
            clone = self.generators[id(value)] = _copy_generator(value)
        elif type(value) is np.ndarray and value.nbytes <= self._bytes_left:
            self._bytes_left -= value.nbytes
            clone = value.copy()
            self._originals.append((value, _content(value)))
        elif type(value) in tensor_types() and np.prod(list(value.shape)) == 1:
            clone = value.clone()  # a Hugging Face stream keeps its epoch in such a tensor
        elif is_holder and isinstance(value, tuple):
            clone = tuple.__new__(type(value), [self._copy(entry, depth - 1) for entry in value])
        elif _may_hold_a_place(value) or (is_holder and not _has_lock(value)):
            clone = self._copy_object(value, depth)
        else:
            return value
        self._copies[id(value)] = clone
        return clone

    def _copy_container(self, container: Any, depth: int) -> object:
        clone = self._copies[id(container)] = copy.copy(container)
        self._originals.append((container, _content(container)))
        is_samples = len(container) > LONG_CONTAINER and id(container) not in self._holders
        if not (is_samples or isinstance(container, set)):
            entries = container.items() if isinstance(container, dict) else enumerate(container)
            for key, entry in entries:
                clone[key] = self._copy(entry, depth - 1)
        return clone

    def _copy_object(self, value: _T, depth: int) -> _T:
        clone = self._copies[id(value)] = _shallow_clone(value)
        if clone is value:
            return clone
        self._originals.append((value, _content(value)))
        generators_before = len(self.generators)
        in_dict = getattr(clone, "__dict__", {})
        in_dict.update({name: self._copy(entry, depth - 1) for name, entry in in_dict.items()})
        if id(value) in self._holders:
            for name, entry in attributes(clone).items():
                if name not in in_dict and entry is not None:  # a slot that is set
                    object.__setattr__(clone, name, self._copy(entry, depth - 1))
        if type(value).__module__.startswith("datasets."):
            # Hugging Face's generators only stand for seeds, and are never drawn from.
            while len(self.generators) > generators_before:
                self.generators.popitem()
        return clone

    def _bind_to_copies(self, function: Any, depth: int) -> object:
        """A method, partial or closure of the source's, so that it works on the copy."""
        if isinstance(function, types.MethodType):
            return types.MethodType(function.__func__, self._copy_if_made(function.__self__))
        if isinstance(function, functools.partial):
            inner: Any = self._copy(function.func, depth - 1)
            keywords = {name: self._copy_if_made(v) for name, v in function.keywords.items()}
            return functools.partial(inner, *map(self._copy_if_made, function.args), **keywords)
        cells = tuple(map(self._cell_with_copy, function.__closure__ or ()))
        if all(map(operator.is_, cells, function.__closure__ or ())):
            return function
        settings = function.__globals__, function.__name__, function.__defaults__
        clone = types.FunctionType(function.__code__, *settings, cells)
        clone.__kwdefaults__ = function.__kwdefaults__
        return clone

    def _copy_if_made(self, value: object) -> object:
        return self._copies.get(id(value), value)

    def _cell_with_copy(self, cell: types.CellType) -> types.CellType:
        with contextlib.suppress(ValueError, KeyError):  # it is empty, or holds nothing copied
            return types.CellType(self._copies[id(cell.cell_contents)])
        return cell


def _content(value: object) -> int:
    """A number that changes with an array's bytes, or with the objects that anything else holds."""
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, dict):
        return hash((*map(id, value), *map(id, value.values())))
    entries = value if isinstance(value, (list, set, collections.deque)) else ()
    return hash((*map(id, entries), *map(id, attributes(value).values())))


def _shallow_clone(value: _T) -> _T:
    try:
        clone = shallow_copy(value)
    except Exception:  # it refuses to be pickled, or its `__getattr__` needs its attributes
        clone = object.__new__(type(value))
        vars(clone).update(vars(value))
    if clone is not value and hasattr(type(value), "__del__"):
        kind: type = value.__class__
        object.__setattr__(clone, "__class__", _without_finalizer(kind))
    return clone


@functools.cache
def _without_finalizer(kind: type) -> type:
    """A copy shares the original's files and connections, and must not close them."""
    body = {"__slots__": (), "__del__": lambda _: None, "__module__": kind.__module__}
    return types.new_class(kind.__name__, (kind,), exec_body=lambda space: space.update(body))


def _copy_generator(generator: object) -> object:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(generator, torch.Generator):
        return torch.Generator(generator.device).set_state(generator.get_state())
    return copy.deepcopy(generator)


def _may_hold_a_place(value: object) -> bool:
    """Whether it is a source inside the source, or a plain object that is safe to copy."""
    kind = type(value)
    if isinstance(value, type) or not getattr(value, "__dict__", None):
        return False
    if kind is types.SimpleNamespace or hasattr(kind, "set_epoch"):
        return True
    if is_of_standard_library(kind) or _has_lock(value):
        return False
    if hasattr(kind, "state_dict") and hasattr(kind, "__iter__"):
        return True
    return all(getattr(kind, name, None) is getattr(object, name, None) for name in _OWN_COPYING)


def _has_lock(value: object) -> bool:
    """Whether other threads or processes may work on it, which would not see a copy."""
    held = getattr(value, "__dict__", {}).values()
    return any(type(entry).__module__.startswith(_LOCK_MODULES) for entry in held)
