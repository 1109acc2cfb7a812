"""Worker processes, and the random numbers that datasets draw in them."""

from __future__ import annotations

import os
import pickle
import random
from typing import Any

import numpy as np
import pytest

import unisample as us
from unisample.testing.datasets import Noisy, Processes
from unisample.testing.subject import Suite, loop

_PLAN = us.Batches(8, 1, seed=3)


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


class Tests(Suite):
    def test_samples_load_in_as_many_workers_as_were_asked_for(self) -> None:
        def processes(num_workers: int) -> set[int]:
            loader = self.subject.loader(_PLAN, Processes(8), num_workers=num_workers)
            return {process for (process,) in loop(loader)}

        assert processes(0) == {os.getpid()}
        assert len(processes(2) - {os.getpid()}) == 2

    def test_threads_give_the_same_batches_and_state_or_are_refused(self) -> None:
        if "threads" not in self.subject.backend.options:
            with pytest.raises(us.UnisampleError, match="threads"):
                self.subject.loader(_PLAN, num_workers=2, threads=True)
            return
        plain, threaded = (self.subject.loader(_PLAN, num_workers=n, threads=n > 0) for n in (0, 2))
        assert (loop(threaded, 3), threaded.state_dict()) == (loop(plain, 3), plain.state_dict())
        where = self.subject.loader(_PLAN, Processes(8), num_workers=2, threads=True)
        assert loop(where) == [[os.getpid()]] * 8

    def test_random_numbers_differ_between_batches_ranks_and_epochs(self) -> None:
        first, second = (self._noisy(num_workers=2, rank=rank, world_size=2) for rank in (0, 1))
        numbers = np.array([loop(first), loop(first), loop(second)]).ravel().tolist()
        assert len(set(numbers)) == len(numbers) == 12 * (2 + (self.subject.draw is not None))

    def test_random_numbers_are_the_same_after_a_restart_with_other_workers(self) -> None:
        whole, saver = loop(self._noisy(num_workers=2)), self._noisy()
        loop(saver, steps=3)
        resumed = self._noisy(num_workers=1)
        resumed.load_state_dict(saver.state_dict())
        assert loop(resumed) == whole[3:]

    def test_seeding_can_be_turned_off(self) -> None:
        seeded, unseeded = (self._noisy(num_workers=1, seed_workers=on) for on in (True, False))
        assert not set(np.ravel(loop(seeded))) & set(np.ravel(loop(unseeded)))

    def test_without_workers_the_callers_generators_are_left_alone(self) -> None:
        before = _generators()
        loop(self.subject.loader(us.Batches(8, 2, shuffle=True)))
        assert _generators() == before
        first, second = (np.ravel(loop(self._noisy())) for _ in range(2))
        assert not set(first) & set(second), "a generator was seeded in the caller's process"

    def _noisy(self, **options: Any) -> Any:
        return self.subject.loader(_PLAN, Noisy(8, self.subject.draw), **options)
