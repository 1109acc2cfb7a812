"""Keyed permutations that give any position without the others."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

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
# The values that pay for a network's tables: for the calls that make them, and for each entry.
_LEAST_TABULATED, _LOOK_UPS = 8192, 16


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
        return _permute_by(bisect.bisect_left(_LARGEST, size), positions, size, keys)
    first, last = np.searchsorted(_LARGEST, [size.min(), size.max()])
    if first == last:
        return _permute_by(int(first), positions, size, keys)
    result = np.empty_like(positions)
    bounds = (0, *_LARGEST, 2**63 - 1)
    for tier in range(first, last + 1):
        at = np.flatnonzero((size > bounds[tier]) & (size <= bounds[tier + 1]))
        if len(at):
            result[at] = _permute_by(tier, positions[at], size[at], _some(keys, at))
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


def _permute_by(tier: int, positions: Ints, size: int | Ints, keys: Words) -> Ints:
    sizes = np.asarray(size, dtype=np.int64)
    if (network := _NETWORKS[tier]) is None:
        return _swap(positions, sizes, keys)
    # Cycle walking: the network permutes a range that is under sqrt(size) too long, and following
    # a value until it is back inside permutes `range(size)`.
    if not sizes.ndim and not keys.ndim:
        return _cipher_of(tier, int(sizes), int(keys)).walk(positions)
    result = _Cipher(network, sizes, keys).encrypt(positions)
    outside = np.flatnonzero(result >= sizes)
    while len(outside):
        bounds = _some(sizes, outside)
        result[outside] = _Cipher(network, bounds, _some(keys, outside)).encrypt(result[outside])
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


class _Cipher:
    """A Feistel network on pairs (high, low), where only `low` ranges over a power of two.

    Each round adds to one half a step that it makes of the other.
    """

    def __init__(self, network: _Network, sizes: Ints, keys: Words) -> None:
        word, bits, multipliers, self._round_pairs = network
        self._word, self._keys = word, keys
        self._first, self._second, self._half, one = (
            np.asarray(n, dtype=word) for n in (*multipliers, bits // 2, 1)
        )
        self._shift = shift = _low_bits(sizes).astype(word)
        self._high_count = np.asarray((np.asarray(sizes - 1).astype(word) >> shift) + one)
        self._mask = np.asarray((one << shift) - one)
        self._drop = np.asarray(self._half + self._half - shift)

    def encrypt(self, values: Ints) -> Ints:
        """The values after all rounds."""
        low: Array = values.astype(self._word)
        high = low >> self._shift
        low &= self._mask
        for high_key, low_key in self._round_keys():
            high += self._high_steps(low, high_key)
            # The remainder without a division: where the subtraction wraps around, it loses.
            np.minimum(high, high - self._high_count, out=high)
            low += self._low_steps(high, low_key)
            low &= self._mask
        high <<= self._shift
        high |= low
        result: Ints = high.astype(np.int64)
        return result

    def _round_keys(self) -> Iterator[tuple[Array, Array]]:
        """For each pair of rounds, the key of the step for `high` and of that for `low`."""
        key = self._keys.astype(self._word)
        step = np.asarray(self._keys >> np.uint64(32) | np.uint64(1)).astype(self._word)
        for _ in range(self._round_pairs):
            high_key = np.asarray(np.add(key, step))
            key = np.asarray(np.add(high_key, step))
            yield high_key, key

    def _high_steps(self, low: Array, key: Array) -> Array:
        steps = self._noise(low, key)
        steps >>= self._half
        steps *= self._high_count
        steps >>= self._half
        return steps

    def _low_steps(self, high: Array, key: Array) -> Array:
        steps = self._noise(high, key)
        steps >>= self._drop
        return steps

    def _noise(self, half: Array, key: Array) -> Array:
        noise: Array = half ^ key
        noise *= self._first
        noise ^= noise >> self._half
        noise *= self._second
        return noise


class _SingleCipher(_Cipher):
    """The network of one size and key.

    A half has only about sqrt(size) values. So once many values come, the step of each is put in a
    table, and a round is then one look-up and one addition.
    """

    def __init__(self, network: _Network, size: int, key: int) -> None:
        super().__init__(network, np.asarray(size, np.int64), np.asarray(key, np.uint64))
        self._size, self._excess = size, -size % (1 << int(self._shift))
        self._tables: _Tables | None = None

    def walk(self, positions: Ints) -> Ints:
        """Each position encrypted, as often as it takes to come out below the size."""
        count, size, onward = len(positions), self._size, None
        if self._tables is None and count > _LEAST_TABULATED + _LOOK_UPS * int(self._high_count):
            self._tables = self._tabulate()
        if self._tables is None and 0 < self._excess < count // 8:
            # The few values outside ride along in the same call, which spares a second one.
            result = self.encrypt(np.append(positions, size + np.arange(self._excess)))
            result, onward = result[:count], result[count:]
        else:
            result = self.encrypt(positions)
        outside = np.flatnonzero(result >= size)
        while len(outside):
            values = result[outside]
            result[outside] = self.encrypt(values) if onward is None else onward[values - size]
            outside = outside[result[outside] >= size]
        return result

    def encrypt(self, values: Ints) -> Ints:
        if (tables := self._tables) is None:
            return super().encrypt(values)
        values = values.astype(np.int64, copy=False)
        high, low = values >> int(self._shift), values & int(self._mask)
        found = np.empty_like(low)
        # Nothing wraps, but under the default mode `take` fills a copy of `out`.
        for high_steps, low_steps in tables.steps:
            high += high_steps.take(low, out=found, mode="wrap")
            low += low_steps.take(high, out=found, mode="wrap")
        low &= int(self._mask)
        low |= tables.high_bits.take(high, out=found, mode="wrap")
        return low

    def _tabulate(self) -> _Tables:
        def repeated(table: Array, times: int) -> Ints:
            return np.concatenate([table.astype(np.int64)] * times)

        lows = np.arange(int(self._mask) + 1, dtype=self._word)
        highs = np.arange(int(self._high_count), dtype=self._word)
        # A step is below its half's range, so after n steps a half is below n + 1 times that.
        steps = [
            (
                repeated(self._high_steps(lows, high_key), done + 1),
                repeated(self._low_steps(highs, low_key), done + 2),
            )
            for done, (high_key, low_key) in enumerate(self._round_keys())
        ]
        return _Tables(steps, repeated(highs << self._shift, len(steps) + 1))


class _Tables(NamedTuple):
    """Each is laid several times end to end, so that no remainder is taken between rounds.

    Attributes:
        steps: for each pair of rounds, the steps of `high` by `low`, and those of `low` by `high`.
        high_bits: the high half, at its place in a value.
    """

    steps: list[tuple[Ints, Ints]]
    high_bits: Ints


@functools.lru_cache(maxsize=8)
def _cipher_of(tier: int, size: int, key: int) -> _SingleCipher:
    """Kept, since an epoch asks one permutation for chunk after chunk, and a mix asks a few."""
    return _SingleCipher(cast(_Network, _NETWORKS[tier]), size, key)


def _some(values: Array, at: Array) -> Array:
    return values[at] if values.ndim else values
