"""A quick digest of any value's content, which is the same in every process.

It can tell two values apart, and never proves them equal: long values are sampled, and what can't
be looked into counts as nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import itertools
import types
import zlib
from array import array
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from unisample.tensors import tensor_as_array, tensor_types

_MOST_ENTRIES, _MOST_NUMBERS = 64, 4096
_PRINTABLE = ("datetime", "pathlib", "uuid")
_OPAQUE = (type, types.ModuleType)


def digest(value: Any, depth: int = 4) -> int:
    """32 bits, from the value and what it holds down to `depth`."""
    if isinstance(value, str):
        return zlib.crc32(value.encode("utf-8", "surrogatepass"))
    if isinstance(value, (bytes, bytearray)):
        return zlib.crc32(value)
    if type(value) in (int, float):
        return zlib.crc32(b"%a" % value) if abs(value) < 2**200 else 0
    if type(value) is list and value and type(value[0]) is int:  # token ids
        with contextlib.suppress(TypeError, OverflowError):
            return zlib.crc32(array("q", value))
    # A sample may be anything, and looking into it must never be what fails.
    with contextlib.suppress(Exception):
        if isinstance(value, Number) or type(value).__module__.startswith(_PRINTABLE):
            return zlib.crc32(str(value).encode())
        if (values := _array(value)) is not None:
            return zlib.crc32(values.flat[:: 1 + values.size // _MOST_NUMBERS].tobytes())
        if depth:
            return zlib.crc32(repr([digest(part, depth - 1) for part in _parts(value)]).encode())
    return 0


def fields(value: Any) -> list[Any] | None:
    """The values of a mapping or an object's attributes, by their names; or a tuple's entries."""
    if isinstance(value, tuple):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        names = value if len(value) <= _MOST_ENTRIES else itertools.islice(value, _MOST_ENTRIES)
        return [value[name] for name in sorted(names, key=str)]
    return None


def _array(value: Any) -> np.ndarray[Any, Any] | None:
    if isinstance(value, tensor_types()):
        return tensor_as_array(value)
    is_array = hasattr(type(value), "__array_interface__")
    return values if is_array and not (values := np.asarray(value)).dtype.hasobject else None


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, range, np.ndarray)):
        return [len(value), *value[:: 1 + len(value) // _MOST_ENTRIES]]
    if isinstance(value, (set, frozenset)):
        return [len(value)]
    if (named := fields(value)) is not None:
        return named
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, types.FunctionType):
        used = inspect.getclosurevars(value)
        return [*used.nonlocals.values(), *used.globals.values(), value.__defaults__]
    return [] if isinstance(value, _OPAQUE) else list(vars(value).values())
