"""The loader that a `PlanTrainer` trains on."""

from __future__ import annotations

import random
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from unisample.backends.torch.loader import Loader
from unisample.errors import InvalidTypeError
from unisample.loading.feed import Feed, Workers
from unisample.loading.tasks import Watcher
from unisample.plans.mix import Mix
from unisample.sampling.cursor import never_empty
from unisample.sampling.iterator import LoopIterator


class TrainingLoader(Loader):
    """It counts each source's samples, and leaves a resume to its own state.

    The trainer takes all epochs to be of one length. Where they are not, or have none, the loader
    is `endless`: one loop goes on from epoch to epoch, until `max_steps`.

    Attributes:
        drawn: the samples of each source of a mix that this rank has been given.
    """

    _only_trains = True  # so its padding is not cut out of what TRL gathers

    def __init__(self, feed: Feed, mix: Any, endless: bool, **options: Any) -> None:
        super().__init__(feed, **options)
        self.endless, self._mix = endless, mix
        self.drawn = np.zeros(len(mix.sources) if mix is not None else 0, np.int64)

    def __len__(self) -> int:
        if self.endless:
            raise InvalidTypeError("This loader goes on from epoch to epoch, and has no len().")
        return super().__len__()

    def set_epoch(self, epoch: int) -> None:
        if not self.endless:  # there the trainer's one epoch is not the plan's
            super().set_epoch(epoch)

    def _check_trainer(self) -> None:
        """`PlanTrainer` has checked more than a plain trainer lets a loader see."""

    def _skip(self, count: int) -> None:
        """The loaded state has skipped them. Only older trainers ask."""

    def _loop(self, *watchers: Watcher) -> LoopIterator:
        counting = [] if self._mix is None else [self._count]
        if self.endless:
            return LoopIterator(self._epochs(counting), self.__len__)
        return super()._loop(*watchers, *counting)

    def _epochs(self, watchers: list[Any]) -> Generator[Any, None, None]:
        problem = (
            f"An epoch gives rank {self.core.world.rank} no batch. Give each rank's part of the "
            "sources some samples, or use fewer processes."
        )
        while True:
            yield from never_empty(super()._loop(*watchers).results, problem)

    def _count(self, told: list[Any], _is_last: bool) -> None:
        if isinstance(self._mix, Mix):
            told = np.bincount(self._mix.source_of(told), minlength=len(self.drawn)).tolist()
        self.drawn += told

    def _workers(self, seed: Callable[[], int] | None = None) -> Workers | None:
        return super()._workers(seed) or self._as_in_a_worker

    def _as_in_a_worker(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Seeds each batch, and then puts the generators back.

        A collator that masks tokens draws from them. The trainer restores them only after it has
        fetched a resumed run's first batches, and not at all on another number of processes.
        """
        for task in tasks:
            states = random.getstate(), np.random.get_state(), torch.get_rng_state()
            try:
                result = self.feed.fetch(task)
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])
                torch.set_rng_state(states[2])
            yield result
