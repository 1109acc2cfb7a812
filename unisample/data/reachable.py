"""All that a source or a function can see in this process, and whether it has changed."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import itertools
import os
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from unisample.data.digest import attributes, digest
from unisample.tensors import tensor_types

# A longer container is taken for data, and only some of its entries are looked into.
_MOST_ENTRIES, _MOST_OBJECTS, _MOST_BYTES = 512, 20_000, 2**28
_SCALARS = (str, bytes, int, float, complex, type(None), range)
_CONTAINERS = (list, tuple, set, frozenset, collections.deque)
# These change by themselves, or are shared with workers.
_UNFOLLOWED = ("multiprocessing", "threading", "queue", "logging", "unisample")


def reachable(roots: Iterable[Any], *, in_code: bool = True) -> Iterator[Any]:
    """Objects, nearest first: attributes, entries, and `in_code` what the program's code names."""
    pending = collections.deque(roots)
    seen: dict[int, Any] = {}
    left_out = _SCALARS if in_code else (*_SCALARS, type, types.FunctionType, types.MethodType)
    while pending and len(seen) < _MOST_OBJECTS:
        if id(value := pending.popleft()) not in seen:
            seen[id(value)] = value
            yield value
            pending += [part for part in _parts(value) if not isinstance(part, left_out)]


def settings(roots: Iterable[Any], *, in_code: bool = True) -> int:
    """A number that changes when anything does that is reachable, or the environment."""
    marks: list[object] = [in_code and tuple(os.environ.items())]
    for value in reachable(roots, in_code=in_code):
        marks += [_content(value), *(_mark(p) for p in _parts(value) if isinstance(p, _SCALARS))]
    return hash(tuple(marks))


@functools.cache
def is_library(file: str | None) -> bool:
    """Whether code is Python's own or installed, rather than the program's."""
    folders = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return file is None or file.startswith((*folders, "<frozen")) or "site-packages" in file


def _mark(scalar: object) -> object:
    """Python hashes -1 as -2, and each NaN differently."""
    return repr(scalar) if isinstance(scalar, float) or scalar == -1 else scalar


def _content(value: Any) -> object:
    if type(value) is np.ndarray and not value.dtype.hasobject and value.nbytes <= _MOST_BYTES:
        return zlib.crc32(value.tobytes())
    if issubclass(type(value), (np.ndarray, np.generic, *tensor_types())):
        is_small = np.prod(list(value.shape)) <= _MOST_BYTES // 64
        return getattr(value, "_version", None), is_small and digest(value)  # torch counts writes
    if isinstance(value, (*_CONTAINERS, dict)):
        entries = tuple(itertools.chain(*value.items()) if isinstance(value, dict) else value)
        with contextlib.suppress(Exception):
            return hash(entries)
        return hash(tuple(map(id, entries)))
    return digest(value, 0) if _is_theirs(type(value)) else id(value)


def _parts(value: Any) -> list[Any]:
    with contextlib.suppress(Exception):  # looking must never be what fails
        if isinstance(value, (dict, types.MappingProxyType)):
            return _some(value.values())
        if isinstance(value, _CONTAINERS):
            return _some(value)
        if isinstance(value, types.FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [*cells, value.__defaults__, value.__kwdefaults__, *_named_by(value)]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, (types.MethodType, staticmethod, classmethod, property)):
            return [getattr(value, name, None) for name in ("__self__", "__func__", "fget")]
        if isinstance(value, type):
            return [] if _is_theirs(value) else [*vars(value).values(), *value.__bases__]
        is_left = type(value).__module__.partition(".")[0] in _UNFOLLOWED
        if not (is_left or isinstance(value, (types.ModuleType, *_SCALARS, *tensor_types()))):
            return [*attributes(value).values(), type(value)]
    return []


def _some(entries: Any) -> list[Any]:
    return list(itertools.islice(entries, 0, None, 1 + len(entries) // _MOST_ENTRIES))


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    """The globals that its code names, and what it may read of the program's own modules."""
    if is_library(function.__code__.co_filename):
        return
    used, names = _names(function.__code__)
    for value in _values(function.__globals__, used):
        if not isinstance(value, types.ModuleType):
            yield value
        elif not is_library(getattr(value, "__file__", None)):
            yield from _values(vars(value), names)


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The globals that it loads, and all its names, which may be attributes."""
    used = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return used.union(*(i[0] for i in inner)), set(code.co_names).union(*(i[1] for i in inner))


def _values(space: Mapping[str, Any], names: set[str]) -> list[Any]:
    return [space[name] for name in sorted(names) if name in space]


def _is_theirs(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ != "__main__" and is_library(getattr(module, "__file__", None))
