"""A copy of a source that can be read, loaded and told an epoch while the original stays put.

A deep copy would duplicate the data, and fail on locks and open files.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import operator
import random
import sys
import types
from typing import Any, TypeVar

import numpy as np

from unisample.data.shallow import shallow_copy
from unisample.order import hashing
from unisample.tensors import tensor_types

_T = TypeVar("_T")
# A longer container is taken for data, whose entries are shared. So are arrays beyond these bytes.
_LONG, _MOST_BYTES = 256, 2**27
_DEEPEST = 24
_CONTAINERS = (
    list,
    dict,
    set,
    collections.deque,
    collections.OrderedDict,
    collections.defaultdict,
    collections.Counter,
)
_OWN_COPYING = (
    "__del__",
    "__copy__",
    "__getstate__",
    "__setstate__",
    "__reduce__",
    "__reduce_ex__",
)


class Copier:
    """Copies containers, arrays, generators and plain objects, and shares the rest.

    Attributes:
        generators: the copies of the random generators that it has met.
    """

    def __init__(self) -> None:
        self.generators: list[Any] = []
        self._copies: dict[int, Any] = {}
        self._room = _MOST_BYTES

    def copy(self, source: _T) -> _T:
        """A private copy of a source."""
        clone: _T = self._object(source, _DEEPEST)
        return clone

    def _value(self, value: Any, depth: int) -> Any:
        if id(value) in self._copies or not depth:
            return self._copies.get(id(value), value)
        if type(value) in _CONTAINERS:
            clone = self._copies[id(value)] = copy.copy(value)
            if len(value) <= _LONG and not isinstance(value, set):
                for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
                    clone[key] = self._value(entry, depth - 1)
            return clone
        if is_generator(value):
            self.generators.append(_copy_generator(value))
            return self._copies.setdefault(id(value), self.generators[-1])
        if type(value) is np.ndarray and value.nbytes <= self._room:
            self._room -= value.nbytes
            return self._copies.setdefault(id(value), value.copy())
        if type(value) in tensor_types() and np.prod(list(value.shape)) == 1:
            return self._copies.setdefault(id(value), value.clone())  # as Hugging Face's epoch is
        if type(value) in (types.MethodType, types.FunctionType, functools.partial):
            return self._bound_to_copies(value, depth)
        return self._object(value, depth) if _holds_a_place(value) else value

    def _bound_to_copies(self, function: Any, depth: int) -> Any:
        """A method, closure or partial of the source's, so that it works on the copy."""
        copies = self._copies
        if isinstance(function, types.MethodType):
            owner = copies.get(id(function.__self__), function.__self__)
            return types.MethodType(function.__func__, owner)
        if isinstance(function, functools.partial):
            arguments = (copies.get(id(entry), entry) for entry in function.args)
            keywords = {name: copies.get(id(v), v) for name, v in function.keywords.items()}
            return functools.partial(self._value(function.func, depth - 1), *arguments, **keywords)
        cells = tuple(map(self._cell, function.__closure__ or ()))
        if all(map(operator.is_, cells, function.__closure__ or ())):
            return function
        settings = function.__globals__, function.__name__, function.__defaults__
        clone = types.FunctionType(function.__code__, *settings, cells)
        clone.__kwdefaults__ = function.__kwdefaults__
        return clone

    def _cell(self, cell: types.CellType) -> types.CellType:
        with contextlib.suppress(ValueError, KeyError):  # it is empty, or holds nothing copied
            return types.CellType(self._copies[id(cell.cell_contents)])
        return cell

    def _object(self, value: Any, depth: int) -> Any:
        clone = self._copies[id(value)] = _clone(value)
        if clone is not value and hasattr(clone, "__dict__"):
            known, held = len(self.generators), vars(clone)
            held.update({name: self._value(entry, depth - 1) for name, entry in held.items()})
            if type(value).__module__.startswith("datasets."):
                del self.generators[known:]  # they only stand for seeds, and are never drawn from
        return clone


def _clone(value: Any) -> Any:
    try:
        clone = shallow_copy(value)
    except Exception:  # it refuses to be pickled, or its `__getattr__` needs its attributes
        clone = object.__new__(type(value))
        vars(clone).update(vars(value))
    if clone is not value and hasattr(type(value), "__del__"):
        object.__setattr__(clone, "__class__", _without_finalizer(value.__class__))
    return clone


@functools.cache
def _without_finalizer(kind: Any) -> type:
    """A copy shares the original's files and connections, and must not close them."""
    body = {"__slots__": (), "__del__": lambda _: None, "__module__": kind.__module__}
    return types.new_class(kind.__name__, (kind,), exec_body=lambda space: space.update(body))


def is_generator(value: Any) -> bool:
    """Whether it is a random generator of Python's, NumPy's or torch's."""
    torch = getattr(sys.modules.get("torch"), "Generator", None)
    return type(value) in (random.Random, np.random.Generator, np.random.RandomState, torch)


def reseed(generator: Any, key: int) -> None:
    """Give a generator a state that follows from its present one and a key."""
    if isinstance(generator, random.Random):
        generator.seed(hashing.extend(key, generator.getrandbits(63)))
    elif isinstance(generator, np.random.RandomState):
        generator.seed(hashing.extend(key, int.from_bytes(generator.bytes(7), "big")) >> 32)
    elif isinstance(generator, np.random.Generator):
        seed = hashing.extend(key, int(generator.integers(2**62)))
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.manual_seed(hashing.extend(key, generator.initial_seed()) >> 1)


def _copy_generator(generator: Any) -> Any:
    if isinstance(generator, (random.Random, np.random.Generator, np.random.RandomState)):
        return copy.deepcopy(generator)
    return type(generator)(generator.device).set_state(generator.get_state())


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
