"""Finding other batches for the few samples that clash, one at a time."""

from __future__ import annotations

from collections import deque

import numpy as np

from unisample.checks import Ints
from unisample.order import hashing
from unisample.order.sorting import stable_order
from unisample.plans.dealing.shared import NONE

# How many gaps, and how many other batches, one move looks at.
_LOOKS = 8
# The moves for one sample, beside one for each batch; and for one that a spare can stand in for.
_MOVES, _MOVES_WITH_SPARES = 256, 16
# The moves in all: one for each sample, and a few more for each of the first. So a hopeless search
# takes linear time.
_MORE_MOVES, _FIRST_SAMPLES = 4, 256


class _Batch:
    """A batch's samples, and the one that holds each shared value."""

    def __init__(self, samples: list[int], rows: list[list[int]]) -> None:
        self.samples = samples
        self.holder = {v: s for s, row in zip(samples, rows, strict=True) for v in row if v != NONE}

    def clashes(self, values: list[int]) -> set[int]:
        return {self.holder[value] for value in values if value in self.holder}


class Repair:
    """Mends the deal `batch_of` in place. `rows` are each sample's shared values.

    A sample without a batch takes a gap that it fits. Failing that it takes another sample's place,
    and that one goes on looking.
    """

    def __init__(self, rows: Ints, batch_of: Ints, sizes: Ints, key: int) -> None:
        self._rows, self._batch_of, self._count, self._key = rows, batch_of, len(sizes), key
        dealt = int(sizes.sum())
        self._samples = stable_order(batch_of - NONE)[len(batch_of) - dealt :]
        self._bounds = [0, *np.cumsum(sizes).tolist()]
        self._batches: dict[int, _Batch] = {}
        self._gaps: deque[int] = deque()
        self._moves_left = len(batch_of) + _MORE_MOVES * min(len(batch_of), _FIRST_SAMPLES)

    def run(self, clashing: list[int], spares: list[int]) -> bool:
        """Take out the `clashing` samples, and say whether they or `spares` fill the gaps."""
        self._gaps.extend(self._batch_of[clashing].tolist())
        self._batch_of[clashing] = NONE
        spares_left = len(spares)
        for sample in clashing + spares:
            moves = _MOVES_WITH_SPARES if spares_left else _MOVES + self._count
            spares_left -= not self._settle(sample, moves)
            if not self._gaps or spares_left < 0 or not self._moves_left:
                break
        return not self._gaps

    def _settle(self, sample: int, moves: int) -> bool:
        """Whether a gap was filled. If not, this sample or another is left without a batch."""
        for _ in range(min(moves, self._moves_left)):
            self._moves_left -= 1
            values = self._values(sample)
            for _ in range(min(_LOOKS, len(self._gaps))):
                if not self._batch(self._gaps[0]).clashes(values):
                    self._add(sample, self._gaps.popleft())
                    return True
                self._gaps.rotate(-1)
            if (other := self._replaceable(values)) is not None:
                self._add(sample, self._remove(other))
                sample = other
        return False

    def _replaceable(self, values: list[int]) -> int | None:
        """Any sample of a batch without these values, or else the only one there that clashes."""
        found = None
        for _ in range(_LOOKS):
            self._key = hashing.extend(self._key, 0)
            pick, number = divmod(self._key, self._count)
            batch = self._batch(number)
            clashes = batch.clashes(values)
            if not clashes and batch.samples:
                return batch.samples[pick % len(batch.samples)]
            if len(clashes) == 1:
                found = clashes.pop()
        return found

    def _add(self, sample: int, number: int) -> None:
        batch = self._batch(number)
        batch.samples.append(sample)
        batch.holder.update(dict.fromkeys(self._values(sample), sample))
        self._batch_of[sample] = number

    def _remove(self, sample: int) -> int:
        """Take a sample out of its batch, and give that one's number."""
        number = int(self._batch_of[sample])
        batch = self._batch(number)
        batch.samples.remove(sample)
        for value in self._values(sample):
            del batch.holder[value]
        self._batch_of[sample] = NONE
        return number

    def _values(self, sample: int) -> list[int]:
        return [value for value in self._rows[sample].tolist() if value != NONE]

    def _batch(self, number: int) -> _Batch:
        if number not in self._batches:
            samples = self._samples[self._bounds[number] : self._bounds[number + 1]]
            samples = samples[self._batch_of[samples] == number]
            self._batches[number] = _Batch(samples.tolist(), self._rows[samples].tolist())
        return self._batches[number]
