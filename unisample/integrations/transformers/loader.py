"""The loader that a `PlanTrainer` trains on, and how the trainer counts its batches."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.backends.torch.loader import Loader
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.integrations.transformers import plain_trainer
from unisample.loading.feed import Feed
from unisample.loading.tasks import Watcher
from unisample.plans.mix import Mix
from unisample.sampling.base import Weights
from unisample.sampling.cursor import never_empty
from unisample.sampling.iterator import LoopIterator
from unisample.streams.mix import StreamMix

_Batches = Generator[object, None, None]


class TrainerEpochs(NamedTuple):
    """How a trainer counts a run: by epochs that are all as long as the first.

    Attributes:
        length: the batches of an epoch.
        accumulated: the batches of an update. An epoch's last update may have fewer.
        wanted: `num_train_epochs`, or None where `max_steps` ends the run.
    """

    length: int
    accumulated: int
    wanted: float | None

    def place(self, global_step: int) -> tuple[int, int]:
        """The epoch that it resumes in, and the batches of it that it takes for done."""
        epoch, updates = divmod(global_step, self._updates(self.length) or 1)
        return epoch, updates * self.accumulated

    def step_after(self, global_step: int, batches: int) -> int:
        """The global step when this many more batches have been trained on."""
        epoch, done = self.place(global_step)
        more, rest = divmod(done + batches, self.length)
        return (epoch + more) * self._updates(self.length) + self._updates(rest)

    def _updates(self, batches: int) -> int:
        return -(-batches // self.accumulated)


class TrainingLoader(Loader):
    """It counts each source's samples, and leaves a resume to its own state.

    The trainer takes all epochs to be of one length. Where they are not, or have none, the loader
    is endless: one loop goes on from epoch to epoch, until `max_steps`.

    A skip, or a restart with changes, takes the plan's epochs out of step with the trainer's. The
    loader is then detached: each of the trainer's epochs keeps its length, and goes on where the
    last one stopped.

    Attributes:
        mix: what it draws from, if that has sources.
        drawn: the samples of each source that this rank has been given.
        drawn_by_removed: the same over all ranks, by name, for sources that have left the mix.
        epochs: how the trainer counts; None for an endless loader, and before training.
        done_before: the batches of the trainer's epoch that came before a restart.
    """

    _cuts_padding = False  # or it would be cut out of what TRL gathers as it trains

    def __init__(
        self, feed: Feed, mix: Mix | StreamMix | None, is_endless: bool, **options: object
    ) -> None:
        super().__init__(feed, **options)
        self.mix, self.is_endless, self.is_detached = mix, is_endless, False
        self.drawn = np.zeros(len(self.source_names), np.int64)
        self.drawn_by_removed: dict[str | None, int] = {}
        self.epochs: TrainerEpochs | None = None
        self.done_before = 0
        self._asked_at, self._waited = time.perf_counter(), 0.0

    @property
    def source_names(self) -> list[str | None]:
        """The name of each source in `drawn`."""
        return [] if self.mix is None else [source.name for source in self.mix.sources]

    @property
    def is_finished(self) -> bool:
        """Whether the plan has come to the end of `num_train_epochs` ahead of the trainer."""
        if not self.is_detached or self.epochs is None or self.epochs.wanted is None:
            return False
        finished: int = self.state_dict()["epoch"] + (not self.core.remaining())
        return finished >= math.ceil(self.epochs.wanted)

    def share_waited(self) -> float:
        """The fraction of the time since this was last asked that loops spent waiting for it."""
        now, waited = time.perf_counter(), self.feed.waited
        share = (waited - self._waited) / (now - self._asked_at or 1)
        self._asked_at, self._waited = now, waited
        return share

    def __len__(self) -> int:
        if self.is_endless:
            raise InvalidTypeError("This loader goes on from epoch to epoch, and has no len().")
        return super().__len__() if self.epochs is None else self.epochs.length

    def set_epoch(self, epoch: int) -> None:
        if not (self.is_endless or self.is_detached):  # there the trainer's epoch is not the plan's
            super().set_epoch(epoch)

    def skip(self, steps: int) -> None:
        super().skip(steps)
        self.is_detached |= bool(steps)

    def set_weights(self, weights: Weights) -> None:
        until = None if self.mix is None else self.mix.until
        if self.core.allows_changes and not self.is_endless and type(until) is not int:
            raise InvalidValueError(
                f"set_weights would change the length of an epoch under until={until!r}, "
                "and the trainer counts on the one that it began with. Pass an int as until."
            )
        super().set_weights(weights)

    def _check_trainer(self) -> None:
        """`PlanTrainer` has checked more than a plain trainer lets a loader see."""

    def _skip_first(self, count: int) -> None:
        """The loaded state has skipped them. Only transformers 4 asks."""

    def _loop(self, watchers: Sequence[Watcher]) -> LoopIterator:
        counting = [] if self.mix is None else [self._count_sources]
        if self.is_endless:  # so no batch is the last, which is what `watchers` wait for
            return self.core.iterator(self._all_epochs(counting), self.__len__)
        watchers = [*watchers, *counting]
        if self.epochs is None:
            return super()._loop(watchers)
        if self.is_detached and plain_trainer.is_in_callback():
            raise InvalidValueError(
                "After a skip or a change, a callback's loop over train_dataloader would take "
                "batches from the training. Loop over trainer.get_train_dataloader(), a new one."
            )
        return self.core.iterator(self._trainers_epoch(self.epochs, watchers), self.__len__)

    def _trainers_epoch(self, epochs: TrainerEpochs, watchers: Sequence[Watcher]) -> _Batches:
        """The plan's epoch, or once detached, as many batches as the trainer expects."""
        done = self.done_before

        def is_over() -> bool:
            return done % epochs.accumulated == 0 and self.is_finished

        while not is_over():
            with contextlib.closing(super()._loop(watchers).results) as batches:
                for batch in batches:
                    done += 1
                    if self.is_detached and done == epochs.length:
                        # The next loop goes on from here, and not from the next epoch.
                        self.core.load_state_dict(self.core.state_dict())
                    yield batch
                    if (self.is_detached and done >= epochs.length) or is_over():
                        return
            if not self.is_detached:
                return

    def _all_epochs(self, watchers: Sequence[Watcher]) -> _Batches:
        problem = (
            f"An epoch gives rank {self.core.world.rank} no batch. Give each rank's part of the "
            "sources some samples, or use fewer processes."
        )
        while True:
            yield from never_empty(super()._loop(watchers).results, problem)

    def _count_sources(self, told: list[Any], _is_last: bool) -> None:
        """A `Mix` tells a batch's indices, and a `StreamMix` each source's count."""
        if isinstance(self.mix, Mix):
            self.drawn += np.bincount(self.mix.source_of(told), minlength=len(self.drawn))
        else:
            self.drawn += told
