"""Keyed permutations that give any position without the others."""

from __future__ import annotations

import bisect
from typing import Any, NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.order.hashing import Words
from unisample.protocols import Array


class _Network(NamedTuple):
    """The shape of a Feistel network."""

    word: type[np.unsignedinteger[Any]]
    bits: int
    multipliers: tuple[int, int]
    round_pairs: int


_NARROW = (np.uint32, 32, (0x7FEB352D, 0x846CA68B))
_WIDE = (np.uint64, 64, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
# With halves of m values, r pairs of rounds keep two neighbours together m ** (2 - r) more often
# than chance would. Smaller sizes get more rounds, which holds that under half a percent.
_LARGEST = (16, 2**10, 2**16, 2**32)
_NETWORKS = (
    None,
    _Network(*_NARROW, 7),
    _Network(*_NARROW, 4),
    _Network(*_NARROW, 3),
    _Network(*_WIDE, 3),
)


def permute(positions: Ints, size: int | Ints, key: int | Words) -> Ints:
    """What stands at `positions` in the permutation of `range(size)` that `key` picks.

    `key` comes from `hashing`. Both it and `size` are one value, or one for each position.

    >>> sorted(permute(np.arange(5), 5, key=2**63 // 7).tolist())
    [0, 1, 2, 3, 4]
    """
    keys = np.asarray(key, dtype=np.uint64)
    if not len(positions):
        return positions.copy()
    if isinstance(size, int):
        return _permute_by(_NETWORKS[bisect.bisect_left(_LARGEST, size)], positions, size, keys)
    first, last = np.searchsorted(_LARGEST, [size.min(), size.max()])
    if first == last:
        return _permute_by(_NETWORKS[first], positions, size, keys)
    result = np.empty_like(positions)
    bounds = (0, *_LARGEST, 2**63 - 1)
    for tier in range(first, last + 1):
        at = np.flatnonzero((size > bounds[tier]) & (size <= bounds[tier + 1]))
        if len(at):
            result[at] = _permute_by(_NETWORKS[tier], positions[at], size[at], _some(keys, at))
    return result


def shuffled(size: int, key: int) -> Ints:
    """The whole permutation."""
    return permute(np.arange(size, dtype=np.int64), size, key)


def rotated_offsets(steps: Ints, rank: int | Ints, ranks: int, seed: int, epoch: int) -> Ints:
    """Which of each step's batches a rank takes under `rotate=True`.

    In each round of `ranks` steps it has each offset once. The order differs from round to round,
    since a fixed one could keep pace with a mix's shares, and leave a rank on its sources.

    >>> sorted(rotated_offsets(np.arange(4), 0, 4, 7, 0).tolist())
    [0, 1, 2, 3]
    """
    rounds, within = np.divmod(steps, ranks)
    keys = hashing.extend_all(hashing.key(seed, "rotate", epoch), rounds)
    taken: Ints = (permute(within, ranks, keys) + rank) % ranks
    return taken


def _permute_by(network: _Network | None, positions: Ints, size: int | Ints, keys: Words) -> Ints:
    sizes = np.asarray(size, dtype=np.int64)
    if network is None:
        return _swap(positions, sizes, keys)
    # Cycle walking: the network permutes a range that is under sqrt(size) too long, and following
    # a value until it is back inside permutes `range(size)`.
    count, excess = len(positions), 0
    if not sizes.ndim and not keys.ndim:
        excess = -int(sizes) % (1 << int(_low_bits(sizes)))
    if 0 < excess < count // 8:
        # The few values outside ride along in the same call, which spares a second one.
        result = _encrypt(network, np.append(positions, sizes + np.arange(excess)), sizes, keys)
        result, onward = result[:count], result[count:]
    else:
        result, onward = _encrypt(network, positions, sizes, keys), None
    outside = np.flatnonzero(result >= sizes)
    while len(outside):
        bounds = _some(sizes, outside)
        if onward is None:
            result[outside] = _encrypt(network, result[outside], bounds, _some(keys, outside))
        else:
            result[outside] = onward[result[outside] - sizes]
        outside = outside[result[outside] >= bounds]
    return result


def _low_bits(sizes: Ints) -> Ints:
    """Half the bits of the largest value, read from a float's exponent."""
    return np.asarray((np.asarray(sizes - 1).astype(np.float64).view(np.int64) >> 53) - 511)


def _swap(positions: Ints, sizes: Ints, keys: Words) -> Ints:
    """Follow each position through a Fisher-Yates shuffle: a tiny network isn't uniform.

    The swaps are the digits of the key in the factorial base; 16! needs 45 of its 59 bits.
    """
    place, limit = positions.astype(np.uint8), sizes.astype(np.uint8)
    fraction = np.atleast_1d(keys) >> np.uint64(5)
    for last in range(1, int(sizes.max())):
        fraction *= np.uint64(last + 1)
        other = (fraction >> np.uint64(59)).astype(np.uint8)
        fraction &= np.uint64(2**59 - 1)
        moves = ((place == other) | (place == last)) & (limit > last)
        place ^= (other ^ np.uint8(last)) * moves
    return place.astype(np.int64)


def _encrypt(network: _Network, values: Ints, sizes: Ints, keys: Words) -> Ints:
    """A Feistel network on pairs (high, low), where only `low` ranges over a power of two."""
    word, bits, multipliers, round_pairs = network
    first, second, half = (np.asarray(n, dtype=word) for n in (*multipliers, bits // 2))
    largest, shift = np.asarray(sizes - 1), _low_bits(sizes).astype(word)
    one = np.asarray(1, dtype=word)
    high_count = np.asarray((largest.astype(word) >> shift) + one)
    mask, drop = np.asarray((one << shift) - one), np.asarray(half + half - shift)
    round_key = keys.astype(word)
    key_step = np.asarray(keys >> np.uint64(32) | np.uint64(1)).astype(word)

    low: Array = values.astype(word)
    high = low >> shift
    low &= mask
    noise, spare = np.empty_like(low), np.empty_like(low)

    def scramble(source: Array) -> None:
        np.add(round_key, key_step, out=round_key)
        np.bitwise_xor(source, round_key, out=noise)
        np.multiply(noise, first, out=noise)
        np.right_shift(noise, half, out=spare)
        np.bitwise_xor(noise, spare, out=noise)
        np.multiply(noise, second, out=noise)

    for _ in range(round_pairs):
        scramble(low)
        noise >>= half
        noise *= high_count
        noise >>= half
        high += noise
        # The remainder without a division: where the subtraction wraps around, it loses.
        np.subtract(high, high_count, out=spare)
        np.minimum(high, spare, out=high)
        scramble(high)
        noise >>= drop
        low += noise
        low &= mask
    high <<= shift
    high |= low
    result: Ints = high.astype(np.int64)
    return result


def _some(values: Array, at: Array) -> Array:
    return values[at] if values.ndim else values
