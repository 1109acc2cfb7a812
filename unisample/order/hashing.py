"""The one source of randomness: a counter-based hash of 64-bit words.

NumPy's generators may change between its versions; wrapping integer arithmetic can't.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from unisample.checks import Floats, Ints

Words = np.ndarray[Any, np.dtype[np.uint64]]

_MASK = 2**64 - 1
# The step and the two multipliers are SplitMix64's published constants.
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_START = int.from_bytes(b"unisampl", "big")


def key(*words: int | str) -> int:
    """A 64-bit hash of whole words. A string says what the key is for.

    >>> key(7, 1) != key(8, 0)
    True
    """
    state = _START
    for word in words:
        if isinstance(word, str):
            text = word.encode()
            for at in range(0, len(text) or 1, 8):
                state = extend(state, int.from_bytes(text[at : at + 8], "big"))
        else:
            state = extend(state, operator.index(word))
    return state


def extend(state: int, word: int) -> int:
    """One more word: `extend(key(a), b) == key(a, b)`."""
    state = (state + (word + 1) * _STEP) & _MASK
    state = (state ^ state >> 30) * _FIRST & _MASK
    state = (state ^ state >> 27) * _SECOND & _MASK
    return state ^ state >> 31


def chain(state: int) -> Iterator[int]:
    """`extend(state, 0)`, then `extend` of that and 0, and so on, without a call for each.

    >>> next(chain(key(7))) == key(7, 0)
    True
    """
    while True:
        state = (state + _STEP) & _MASK
        state = (state ^ state >> 30) * _FIRST & _MASK
        state = (state ^ state >> 27) * _SECOND & _MASK
        state ^= state >> 31
        yield state


def extend_all(state: int | Words, words: Ints) -> Words:
    """`extend` for an array of words, and one state or one for each."""
    hashes: Words = words.astype(np.uint64)
    hashes += np.uint64(1)
    hashes *= np.uint64(_STEP)
    hashes += np.asarray(state, dtype=np.uint64)
    hashes ^= hashes >> np.uint64(30)
    hashes *= np.uint64(_FIRST)
    hashes ^= hashes >> np.uint64(27)
    hashes *= np.uint64(_SECOND)
    hashes ^= hashes >> np.uint64(31)
    return hashes


def uniform(state: int, counters: Ints) -> Floats:
    """A number strictly between 0 and 1 for each counter."""
    odd = extend_all(state, counters) >> np.uint64(11) | np.uint64(1)
    result: Floats = np.multiply(odd.view(np.int64), 2.0**-53, dtype=np.float64)
    return result


def exponential(state: int, counters: Ints) -> Floats:
    """Minus the logarithm of `uniform`, with the same bits on every machine.

    `np.log` differs between processors in its last digit, which would reorder near ties. The four
    basic operations don't, so this sums the series of 2 atanh((m - 1) / (m + 1)) = log m.
    """
    mantissa, exponent = np.frexp(uniform(state, counters))
    ratio = (1 - mantissa) / (1 + mantissa)  # at most 1/3, so ten terms give ten digits
    square, series = ratio * ratio, np.zeros_like(ratio)
    for odd in range(19, 0, -2):
        series *= square
        series += 2 / odd
    result: Floats = series * ratio - exponent * 0.6931471805599453
    return result
