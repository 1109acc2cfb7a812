"""Seeding all that a batch may draw from, so that it does not matter which process makes it."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from unisample.data import generators
from unisample.data.global_generators import Loan
from unisample.data.twisters import seed_numpy
from unisample.order import hashing

_T = TypeVar("_T")
# Seeds the generators from a key. None leaves them alone.
Reseed = Callable[[int], None] | None

_draws: dict[int, itertools.count[int]] = {}


class Seeder:
    """Seeds the global generators, and those that a dataset or a `collate_fn` keeps.

    Args:
        seed_frameworks: seeds every framework's generator, in a worker.
        holders: the dataset and the `collate_fn`.
    """

    def __init__(self, seed_frameworks: Callable[[int], None], holders: Sequence[object]) -> None:
        self._seed_frameworks, self._holders = seed_frameworks, holders
        self._kept: list[tuple[object, int]] | None = None
        self._numpys = np.random.mtrand._rand

    def __setstate__(self, state: dict[str, object]) -> None:
        """A dataset may keep NumPy's global generator. Its pickled copy must draw from that too."""
        vars(self).update(state)
        np.random.RandomState.__init__(self._numpys, np.random.mtrand._rand._bit_generator)

    def look_again(self) -> None:
        """A loop begins. Like new workers, it sees a transform that the caller has replaced."""
        self._kept = None

    def seed_worker(self, key: int) -> None:
        """In a worker process, where nothing has to be put back."""
        self._seed_frameworks(self._seed(key))

    def lend(self, work: Callable[[Reseed], _T]) -> _T:
        """In the training process: what `work` gives, after which the generators are as before."""
        loan = Loan([generator for generator, _ in self._kept_generators()])
        return loan.during(functools.partial(work, functools.partial(self._seed_borrowed, loan)))

    def _seed_borrowed(self, loan: Loan, key: int) -> None:
        loan.borrow()
        seed = self._seed(key)
        for generator in loan.frameworks:
            generator.manual_seed(seed)

    def _seed(self, key: int) -> int:
        """Seed all but the frameworks' generators, and give the seed for those.

        Python's, NumPy's and torch's are Mersenne Twisters, which make the same of one seed.
        """
        for generator, word in self._kept_generators():
            generators.seed(generator, hashing.extend(key, word))
        random.seed(hashing.extend(key, 0))
        seed_numpy(hashing.extend(key, 1))
        return hashing.extend(key, 2) >> 1

    def _kept_generators(self) -> list[tuple[object, int]]:
        """Each with a word for its source and its place there. Twins have the first one's.

        Its own state is no part of that: it may be unseeded, or the script may have drawn from it.
        """
        if self._kept is None:
            self._kept = []
            for source, found in enumerate(generators.find_by_source(self._holders)):
                places: dict[int, int] = {}
                for at, generator in enumerate(found):
                    place = places.setdefault(generators.peek(generator), at)
                    self._kept.append((generator, hashing.key("kept", source, place)))
        return self._kept


def seed_numpy_as_frameworks_do(base: int, worker: int) -> None:
    """The first seed that torch's and Paddle's own workers give `numpy.random`."""
    entropy = [worker, base % 2**32, base >> 32, 0]
    np.random.seed(np.random.SeedSequence(entropy).generate_state(4))


def unseeded_draw(seed: int) -> int:
    """The next of the seeds that follow a framework's `seed`, which leaves its generator alone."""
    if seed not in _draws:
        _draws.clear()
        _draws[seed] = itertools.count()
    # One count for all loaders, or two over the same dataset would shuffle in step.
    return hashing.key("unseeded", seed % 2**32, next(_draws[seed]))
