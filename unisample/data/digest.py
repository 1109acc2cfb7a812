"""A quick digest of a sample's content, which is the same in every process.

It can tell two samples apart, and never proves them equal: long values are sampled, and what can't
be looked into counts as nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import types
import zlib
from array import array
from collections.abc import Mapping
from numbers import Number

import numpy as np

from unisample.protocols import Array
from unisample.tensors import tensor_as_array, tensor_types

WITHOUT_FIELDS = (int, str, bytes, list)
_MOST_ENTRIES, _MOST_NUMBERS = 64, 4096
_PRINTABLE = ("datetime", "pathlib", "uuid")
_OPAQUE = (type, types.ModuleType, types.FunctionType)


def digest(value: object, depth: int = 4) -> int:
    """32 bits, from the value and what it holds down to `depth`."""
    if type(value) is int and value.bit_length() < 64:
        return zlib.crc32(b"%d" % value)
    if isinstance(value, str):
        return zlib.crc32(value.encode("utf-8", "surrogatepass"))
    if isinstance(value, (bytes, bytearray)):
        return zlib.crc32(value)
    if type(value) is list and value and type(value[0]) is int:  # token ids
        with contextlib.suppress(TypeError, OverflowError):
            return zlib.crc32(array("q", value))
    # A sample may be anything, and looking into it must never be what fails.
    try:
        if isinstance(value, (int, float, Number)) or type(value).__module__.startswith(_PRINTABLE):
            return zlib.crc32(str(value).encode())
        if (values := _as_array(value)) is not None:
            return zlib.crc32(values.flat[:: 1 + values.size // _MOST_NUMBERS].tobytes())
        return zlib.crc32(repr(_digests_inside(value, depth - 1)).encode()) if depth else 0
    except Exception:
        return 0


def fields(sample: object) -> dict[str, object]:
    """A mapping's values, a tuple's entries or an object's attributes, by name; else the whole."""
    if type(sample) in WITHOUT_FIELDS:
        return {"": sample}
    found: dict[str, object] = {}
    with contextlib.suppress(Exception):
        if isinstance(sample, Mapping):
            found = {str(key): sample[key] for key in itertools.islice(sample, _MOST_ENTRIES)}
        elif isinstance(sample, tuple) and len(sample) <= _MOST_ENTRIES:
            found = {str(number): entry for number, entry in enumerate(sample)}
        elif hasattr(sample, "__dataclass_fields__"):
            found = attributes(sample)
    return found or {"": sample}


def attributes(value: object) -> dict[str, object]:
    """What an object holds in its `__dict__` and its slots."""
    members = (item for kind in type(value).__mro__ for item in vars(kind).items())
    slots = {
        name: member
        for name, member in members
        if type(member) is types.MemberDescriptorType and not name.startswith("__")
    }
    held: dict[str, object] = {}
    for name, slot in slots.items():
        try:
            held[name] = slot.__get__(value)
        except AttributeError:  # the slot is not set
            held[name] = None
    with contextlib.suppress(AttributeError):  # a `__getattr__` of the object's is not asked
        held.update(object.__getattribute__(value, "__dict__"))
    return held


def _as_array(value: object) -> Array | None:
    if isinstance(value, tensor_types()):
        return tensor_as_array(value)
    is_array = hasattr(type(value), "__array_interface__") or isinstance(value, (array, memoryview))
    return values if is_array and not (values := np.asarray(value)).dtype.hasobject else None


def _digests_inside(value: object, depth: int) -> list[int]:
    if isinstance(value, (list, tuple, range, np.ndarray)):
        entries = value[:: 1 + len(value) // _MOST_ENTRIES]
        return [len(value), *(digest(entry, depth) for entry in entries)]
    if isinstance(value, (set, frozenset)):
        return sorted(digest(entry, depth) for entry in value)
    if isinstance(value, _OPAQUE):
        return []
    named = fields(value) if isinstance(value, Mapping) and value else attributes(value)
    return [digest(named[name], depth) for name in sorted(named)]
