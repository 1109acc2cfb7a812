"""Saving and seeding Python's and NumPy's global Mersenne Twisters, by copying their memory.

Their own methods make an object of each of the 624 words, which costs more than a small batch does.
Those methods serve wherever the memory does not read as their results say that it should.
"""

from __future__ import annotations

import ctypes
import functools
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# Python keeps the place and then the words, and NumPy the words and then the place.
_WORD_BYTES, _PLACE_BYTES = 624 * 4, 4
_BYTES = _WORD_BYTES + _PLACE_BYTES
# It puts a state back, and may be called more than once.
Restore = Callable[[], object]


def save_python() -> Restore:
    """For the generator of `random`."""
    return functools.partial(set_python_state, python_state()[0])


def save_bits(bits: Any) -> Restore:
    """For any bit generator of NumPy's."""
    if (memory := _numpys_memory(bits)) is None:
        return functools.partial(setattr, bits, "state", bits.state)
    return functools.partial(memory.__setitem__, slice(None), bytes(memory))


def python_state() -> tuple[Any, object]:
    """The state of `random` for `set_python_state`, and something to compare it by."""
    own: Any = random.random.__self__  # type: ignore[attr-defined]
    memory = _pythons_memory(own)
    state = random.getstate() if memory is None else (bytes(memory), own.gauss_next)
    return state, state


def set_python_state(state: Any) -> None:
    own: Any = random.random.__self__  # type: ignore[attr-defined]
    if (memory := _pythons_memory(own)) is None:
        return random.setstate(state)
    memory[:], own.gauss_next = state


def numpy_state() -> tuple[Any, object]:
    """The same for `numpy.random`. Only the main thread may ask."""
    numpys, tiny = numpys_and_tiny()
    bits = numpys._bit_generator
    if (memory := _numpys_memory(bits)) is not None:
        try:
            numpys._bit_generator = tiny
            keeps_a_normal = numpys.get_state(legacy=False)["has_gauss"]
        finally:
            numpys._bit_generator = bits
        if not keeps_a_normal:
            return (words := bytes(memory)), words
    return (state := whole_numpy_state()), pickle.dumps(state)


def set_numpy_state(state: Any) -> None:
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if type(state) is not bytes:
        return np.random.set_state(state)
    if (memory := _numpys_memory(bits)) is None:  # the caller has put another kind in its place
        np.random.set_bit_generator(np.random.MT19937())  # type: ignore[attr-defined]
        return set_numpy_state(state)
    memory[:] = state
    np.random.set_bit_generator(bits)  # type: ignore[attr-defined]  # it forgets a kept normal


def whole_numpy_state() -> object:
    """By NumPy's own method."""
    return np.random.get_state(legacy=False)


@functools.cache
def numpys_and_tiny() -> tuple[Any, object]:
    """The `RandomState` of `numpy.random`, with a private `_bit_generator`; and a tiny one.

    NumPy also keeps the second of a pair of normal numbers. Only its whole state shows that, which
    is quick to read beside the tiny bit generator.
    """
    return np.random.mtrand._rand, np.random.SFC64(0)


def seed_numpy(seed: int) -> None:
    """`np.random.seed(divmod(seed, 2**32))`. Python's generator makes the same of two words."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    (high, low), spare = divmod(seed, 2**32), _spare()
    source, target = _pythons_memory(spare), _numpys_memory(bits)
    if source is None or target is None or not low:  # Python would drop a leading word of 0
        return np.random.seed((high, low))
    spare.seed(low << 32 | high)
    target[:_WORD_BYTES], target[_WORD_BYTES:] = source[_PLACE_BYTES:], source[:_PLACE_BYTES]
    np.random.set_bit_generator(bits)  # type: ignore[attr-defined]  # it forgets a kept normal


@functools.cache
def _spare() -> random.Random:
    return random.Random(0)


# Each cache also keeps the owner of a memory alive.
@functools.cache
def _pythons_memory(generator: random.Random) -> memoryview | None:
    start = object.__basicsize__
    size = type(generator).__mro__[-2].__basicsize__
    if sys.implementation.name != "cpython" or size < start + _BYTES:
        return None
    *words, place = generator.getstate()[1]
    return _memory_if(id(generator) + start, [place, *words])


@functools.cache
def _numpys_memory(bits: Any) -> memoryview | None:
    if type(bits) is not np.random.MT19937:
        return None
    state = bits.state["state"]
    return _memory_if(bits.ctypes.state_address, [*state["key"], state["pos"]])


def _memory_if(address: int, expected: list[int]) -> memoryview | None:
    memory = memoryview((ctypes.c_char * _BYTES).from_address(address)).cast("B")
    return memory if memory == np.array(expected, np.uint32).tobytes() else None
