"""An epoch that is as long on each rank as it would be for one rank alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample.checks import Ints
from unisample.plans.chunk import Chunk
from unisample.plans.pk import PK
from unisample.plans.plan import Plan
from unisample.sampling.state import read_state, whole_number, write_state

_ROUNDS = "rounds"


class Rounds(Plan):
    """An epoch of `first`, and then the same epoch under other seeds, `count` in all.

    With fewer rounds an epoch is the start of one with more, so a position means the same in both.
    """

    _stored_name = "Rounds"

    def __init__(self, first: PK, count: int) -> None:
        super().__init__(first.size, first.batch_size, first.seed)
        self._rounds = [first, *map(first.reseeded, range(1, count))]
        self._length = first.num_batches()

    def num_batches(self, epoch: int = 0) -> int:
        return self._length * len(self._rounds)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        rounds, within = np.divmod(numbers, self._length)
        starts = np.flatnonzero(np.diff(rounds, prepend=-1))
        runs = zip(rounds[starts].tolist(), np.split(within, starts[1:]), strict=True)
        return Chunk.joined([self._rounds[number].chunk(run, epoch) for number, run in runs])

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        return self._rounds[0].substitutes(index, batch, epoch)

    def settings(self) -> dict[str, Any]:
        return {**self._rounds[0].settings(), _ROUNDS: len(self._rounds)}

    def fingerprint(self, epoch: int, position: int) -> dict[str, Any]:
        # Only from the first round's end on does a position depend on how many follow.
        rounds = {_ROUNDS: len(self._rounds)} if position >= self._length else {}
        return {**self._rounds[0].fingerprint(epoch, position), **rounds}


def fitted_state(state: Mapping[str, Any], plan: PK | Rounds) -> Mapping[str, Any]:
    """A state from any number of rounds, as one of `plan`. A finished epoch stays finished.

    All else in it is left as it is, for the sampler to check.
    """
    saved, (epoch, position) = read_state(state)
    position, end = whole_number("position", position), plan.num_batches(epoch)
    length = plan.fingerprint(epoch, 0)["num_batches"]
    saved_end = length * whole_number(_ROUNDS, saved.get(_ROUNDS, 1), 1)
    if position > saved_end:
        return state
    position = end if position == saved_end else min(position, end)
    own = plan.fingerprint(epoch, position)
    fingerprint = {key: value for key, value in saved.items() if key != _ROUNDS}
    fingerprint |= {_ROUNDS: own[_ROUNDS]} if _ROUNDS in own else {}
    return write_state(fingerprint, epoch, position)
