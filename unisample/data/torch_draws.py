"""What a `torch.Generator` on the CPU draws, had from NumPy.

Both are the Mersenne Twister, seeded the same way, and NumPy has frozen `RandomState`'s stream.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.indexing import stable_order
from unisample.protocols import Array

# From this size on, torch shuffles by another method.
_TOO_MANY = (2**32 - 1) // 20
_SKIPPED_AT_ONCE = 2**18


def torch_seed(name: str, value: object) -> int:
    """A seed that `manual_seed` takes, as the unsigned number that it stands for."""
    return checks.integer(name, value, -(2**63), 2**64 - 1) % 2**64


def torch_size(name: str, size: int) -> int:
    """A number of samples whose shuffle can be reproduced."""
    if size >= _TOO_MANY:
        raise InvalidValueError(
            f"{name} has {size:,} samples, and torch's order is reproduced only below "
            f"{_TOO_MANY:,}. Use Batches(shuffle=True), or Subset with ranges, at any size."
        )
    return size


def torch_counts(lengths: Sequence[float], size: int) -> list[int]:
    """The sizes of `random_split`'s parts, from counts or fractions of at least 0.

    >>> torch_counts([0.5, 0.25, 0.25], 7)
    [4, 2, 1]
    """
    counts = list(lengths)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(size * fraction) for fraction in lengths]
        for turn in range(size - int(sum(counts))):
            counts[turn % len(counts)] += 1
    if sum(counts) != size or any(count != int(count) for count in counts):
        raise InvalidValueError(
            f"lengths={checks.show(lengths)} are neither counts that sum to the dataset's {size} "
            "samples nor fractions that sum to 1. Correct them, or give ratios to split_dataset."
        )
    return [int(count) for count in counts]


def shared_order(size: int, total: int, seed: int | None) -> Ints:
    """What a `DistributedSampler`'s ranks take turns at: a shuffle, topped up or cut."""
    order = np.arange(size, dtype=np.int64) if seed is None else TorchDraws(seed).permutation(size)
    return np.resize(order, total)


class TorchDraws:
    """The stream of a generator with this seed. `position` counts its 32-bit draws.

    >>> TorchDraws(0).permutation(5).tolist()
    [4, 0, 1, 3, 2]
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed & 0xFFFFFFFF
        self._state, self.position = np.random.RandomState(self._seed), 0

    def seek(self, position: int) -> None:
        """Go to a place in the stream, in time proportional to the way there."""
        if position < self.position:
            self._state, self.position = np.random.RandomState(self._seed), 0
        while self.position < position:
            self._draw(min(position - self.position, _SKIPPED_AT_ONCE))

    def below(self, bound: int, count: int) -> Ints:
        """`torch.randint(bound, (count,))`."""
        return self._draw(count).astype(np.int64) % torch_size("The dataset", bound)

    def seed(self) -> int:
        """`random_()` of one int64, as torch draws a seed."""
        return int(self._draw_wide(1)[0]) % 2**63

    def weighted(self, weights: Array, count: int, replacement: bool) -> Ints:
        """`torch.multinomial` of float64. Without replacement, torch's differs by its build."""
        wide = self._draw_wide(count if replacement else len(weights))
        uniform = (wide & np.uint64(2**53 - 1)) / 2**53
        if replacement:
            summed = np.cumsum(weights)
            return np.searchsorted(summed / summed[-1], uniform).astype(np.int64)
        with np.errstate(divide="ignore", invalid="ignore"):  # each waits an exponential time
            return np.argsort(-np.log1p(-uniform) / weights, kind="stable")[:count]

    def permutation(self, size: int) -> Ints:
        """`torch.randperm(size)`, which swaps each item in turn with one at or after it.

        The swaps are not made one by one. Swap i gives what then stands at its target: the
        target's first item if no earlier swap went there, else what the latest such swap brought.
        And what swap k brings is item k, unless an earlier swap had k as its target, and so on.
        """
        places = np.arange(torch_size("The dataset", size), dtype=np.int64)
        if size < 2:
            return places
        targets = places.copy()
        targets[:-1] += self._draw(size - 1) % (size - places[:-1])
        swaps = stable_order(targets)
        targets = targets[swaps]
        again = np.flatnonzero(targets[1:] == targets[:-1])
        is_latest = np.ones(size, dtype=bool)
        is_latest[again] = False
        brought = places
        brought[targets[is_latest]] = swaps[is_latest]
        while not np.array_equal(further := brought[brought], brought):
            brought = further
        targets[again + 1] = brought[swaps[again]]
        result = np.empty_like(targets)
        result[swaps] = targets
        return result

    def _draw_wide(self, count: int) -> Array:
        words = self._draw(2 * count).astype(np.uint64)
        return words[::2] << np.uint64(32) | words[1::2]

    def _draw(self, count: int) -> Array:
        self.position += count
        return self._state.randint(0, 2**32, count, dtype=np.uint32)
