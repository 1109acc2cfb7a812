"""The loader that a `PlanTrainer` trains on."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from unisample.backends.torch.loader import Loader
from unisample.backends.torch.trainers import callers
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.integrations.transformers.count import Count
from unisample.loading.feed import Feed, Workers
from unisample.loading.tasks import Watcher
from unisample.plans.mix import Mix
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.cursor import never_empty
from unisample.sampling.iterator import LoopIterator
from unisample.sampling.resumable import Weights


class TrainingLoader(Loader):
    """It counts each source's samples, and leaves a resume to its own state.

    The trainer takes all epochs to be of one length. Where they are not, or have none, the loader
    is `endless`: one loop goes on from epoch to epoch, until `max_steps`.

    A skip, or a restart with changes, takes the plan's epochs out of step with the trainer's. The
    loader is then detached: each of the trainer's epochs keeps its length, and goes on where the
    last one stopped.

    Attributes:
        drawn: the samples of each source of a mix that this rank has been given.
        drawn_by_removed: the same over all ranks, by name, for sources that have left the mix.
        count: how the trainer counts; None for an endless loader, and before training.
        done_before: the batches of the trainer's epoch that came before a restart.
    """

    _only_trains = True  # so its padding is not cut out of what TRL gathers

    def __init__(self, feed: Feed, mix: Any, endless: bool, **options: Any) -> None:
        super().__init__(feed, **options)
        self.endless, self._mix = endless, mix
        self.drawn = np.zeros(len(mix.sources) if mix is not None else 0, np.int64)
        self.drawn_by_removed: dict[str, int] = {}
        self.count: Count | None = None
        self.is_detached, self.done_before = False, 0

    @property
    def allows_changes(self) -> bool:
        """Whether it was made with `allow_changes`."""
        return isinstance(self.core, ChangingSampler)

    @property
    def is_finished(self) -> bool:
        """Whether the plan has come to the end of `num_train_epochs` ahead of the trainer."""
        if not self.is_detached or self.count is None or self.count.epochs is None:
            return False
        epoch: int = self.state_dict()["epoch"] + (not self.core.remaining())
        return epoch >= math.ceil(self.count.epochs)

    def __len__(self) -> int:
        if self.endless:
            raise InvalidTypeError("This loader goes on from epoch to epoch, and has no len().")
        return super().__len__() if self.count is None else self.count.length

    def set_epoch(self, epoch: int) -> None:
        if not (self.endless or self.is_detached):  # there the trainer's epoch is not the plan's
            super().set_epoch(epoch)

    def skip(self, steps: int) -> None:
        super().skip(steps)
        self.is_detached |= bool(steps)

    def set_weights(self, weights: Weights) -> None:
        if self.allows_changes and not self.endless and type(self._mix.until) is not int:
            raise InvalidValueError(
                f"set_weights would change the length of an epoch under until={self._mix.until!r}, "
                "and the trainer counts on the one that it began with. Pass an int as until."
            )
        super().set_weights(weights)

    def _check_trainer(self) -> None:
        """`PlanTrainer` has checked more than a plain trainer lets a loader see."""

    def _skip(self, count: int) -> None:
        """The loaded state has skipped them. Only older trainers ask."""

    def _loop(self, *watchers: Watcher) -> LoopIterator:
        counting = [] if self._mix is None else [self._count]
        if self.endless:
            return LoopIterator(self._epochs(counting), self.__len__)
        if self.count is None or self.feed.is_stream:
            return super()._loop(*watchers, *counting)
        if self.is_detached and any(callers("transformers.trainer_callback")):
            raise InvalidValueError(
                "After a skip or a change, a callback's loop over train_dataloader would take "
                "batches from the training. Loop over trainer.get_train_dataloader(), a new one."
            )
        return LoopIterator(self._trainers_epoch(self.count, [*watchers, *counting]), self.__len__)

    def _trainers_epoch(self, count: Count, watchers: list[Any]) -> Generator[Any, None, None]:
        """The plan's epoch, or once detached, as many batches as the trainer expects."""
        done = self.done_before
        while not (done % count.accumulated == 0 and self.is_finished):
            with contextlib.closing(super()._loop(*watchers).results) as batches:
                for batch in batches:
                    done += 1
                    if self.is_detached and done == count.length:
                        # The next loop goes on from here, and not from the next epoch.
                        self.core.load_state_dict(self.core.state_dict())
                    yield batch
                    if self.is_detached and done >= count.length:
                        return
                    if done % count.accumulated == 0 and self.is_finished:
                        return
            if not self.is_detached:
                return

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
