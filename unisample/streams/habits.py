"""What a source does to itself as it is read, which would make a pass depend on earlier ones."""

from __future__ import annotations

import copy
import io
import mmap
import operator
from numbers import Number
from typing import Any

import numpy as np

from unisample.data.private_copy import Copier, is_generator
from unisample.data.reachable import reachable
from unisample.streams.kinds import is_stateful

_MOST_BYTES = 2**27
# What holds a place, and is shared by a source and its copies.
_UNCOPIED = (io.IOBase, mmap.mmap, memoryview, bytearray)


class Before:
    """A source as it is before its first item is read."""

    def __init__(self, source: Any) -> None:
        self._source, self._numbers = source, numbers_of(source)
        # Some sources start to read when they are asked for a state, so most are not asked.
        is_shared = any(isinstance(part, _UNCOPIED) for part in reachable([source], in_code=False))
        self._state = _state_so_far(source) if is_shared else []
        self._lists: list[tuple[Any, Any]] = []
        room = _MOST_BYTES
        for value in reachable([source]):
            if type(value) is list or (type(value) is np.ndarray and value.ndim):
                size = getattr(value, "nbytes", 8 * len(value))
                if len(value) > 1 and size <= room:
                    room -= size
                    self._lists.append((value, value.copy()))

    def lost_state(self) -> list[Any]:
        """Its own state from before, in a list, if reading has moved it."""
        is_moved = self._state and repr(self._state) != repr(_state_so_far(self._source))
        return self._state if is_moved else []

    def has_counted(self, source: Any) -> bool:
        """Whether a number has changed in it or its copy, as a count of its epochs does."""
        return numbers_of(source) != self._numbers

    def shuffled(self) -> list[tuple[Any, Any]]:
        """Each list or array that has been shuffled in place, with a copy in its old order."""
        return [(now, old) for now, old in self._lists if _is_shuffled(now, old)]


def numbers_of(source: Any) -> dict[str, Any]:
    """The numbers among an object's attributes."""
    return {n: v for n, v in getattr(source, "__dict__", {}).items() if isinstance(v, Number)}


def holds_generator(source: Any) -> bool:
    """Whether it keeps a random generator of its own."""
    if not any(map(is_generator, reachable([source]))):
        return False
    copier = Copier()
    copier.copy(source)
    return bool(copier.generators)


def _state_so_far(source: Any) -> list[Any]:
    """Its own state in a list, which is empty if it has none before it is read."""
    try:
        return [copy.deepcopy(source.state_dict())] if is_stateful(source) else []
    except Exception:
        return []


def _is_shuffled(now: Any, old: Any) -> bool:
    if isinstance(now, list):
        is_moved = len(now) == len(old) and not all(map(operator.is_, now, old))
        return is_moved and sorted(map(id, now)) == sorted(map(id, old))
    if now.dtype.hasobject or now.shape != old.shape or now.tobytes() == old.tobytes():
        return False
    return bool(np.sort(now, axis=0).tobytes() == np.sort(old, axis=0).tobytes())
