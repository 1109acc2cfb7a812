"""What torch's two samplers and its loader inherit, so that they work inside trainers.

This is the one module of `integrations` that the torch adapter imports. It says which trainer is
asked at which moment, and each trainer's own file has the answers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from unisample.integrations import accelerate, torchdata
from unisample.integrations.lightning import loops, rebuilding
from unisample.integrations.read_ahead import BareSampler
from unisample.integrations.transformers import plain_trainer
from unisample.protocols import SavedState
from unisample.sampling.base import BaseSampler
from unisample.sampling.resumable import Resumable


class SamplerMixin:
    """For a loader's `.sampler`. Every `set_epoch` on torch arrives here."""

    def __init__(self, core: BaseSampler) -> None:
        self.core = core
        # The epoch less accelerate's count of loops. None where it has to be found anew.
        self._offset: int | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        return self.core.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, unless that would undo a skip or a loaded state.

        A trainer passes its own count, which knows of neither:

        - accelerate's wrapper counts loops from 0, so its count is taken from where the sampler is.
        - Fabric's wrapper also counts peeks, so its count is ignored.
        - Lightning's `fit` names each epoch in turn, and is ignored until it has caught up.
        """
        if accelerate.is_counting_loops():
            accelerate.check_wrappers(self.core)  # on every rank, even one that will not iterate
            if self._offset is None:
                self._offset = self.core.epoch - epoch
            self.core.set_epoch(epoch + self._offset)
        elif not (rebuilding.is_counting_loops() or loops.is_behind(self.core, epoch)):
            self.core.set_epoch(epoch)
            self.forget_count()

    def forget_count(self) -> None:
        """The caller has moved the sampler, so accelerate's count goes on from there."""
        self._offset = None

    def begin_loop(self) -> None:
        """Someone else's loader is about to read indices. Refuse one that would lose some."""
        if (count := accelerate.hidden_count()) is not None:
            if self._offset is None and not self.core.epoch:
                self._offset = 0
            if self._offset is not None:  # otherwise the caller has set an epoch
                self.core.set_epoch(count + self._offset)
        loops.begin_bare_loop(self.core)
        accelerate.check_wrappers(self.core)
        plain_trainer.resume(self.core)
        plain_trainer.check_evaluation(self.core)


class _HasSampler(Resumable):
    """Tells its `sampler` of all that moves the epoch."""

    sampler: Any  # a `SamplerMixin`, which torch's classes declare as any iterable

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def skip(self, steps: int) -> None:
        super().skip(steps)
        self.sampler.forget_count()

    def load_state_dict(self, state: SavedState | Sequence[SavedState]) -> None:
        super().load_state_dict(state)
        self.sampler.forget_count()


class BatchSamplerMixin(rebuilding.Rebuildable, accelerate.EvenBatches, BareSampler, _HasSampler):
    """For a batch sampler in someone else's loader."""

    def __iter__(self) -> Iterator[list[int]]:
        self._note_reader()
        plain_trainer.check_not_batched()
        self.sampler.begin_loop()
        return torchdata.StatefulLoop.over(self.core)


class LoaderMixin(accelerate.Preparable, _HasSampler):
    """For the loader."""

    batch_sampler: Any  # None for a stream
    _given_batch_sampler = staticmethod(rebuilding.given_batch_sampler)

    # `DataLoader` promises an iterator of its own private class.
    def __iter__(self) -> Any:
        self._check_trainer()
        watchers = loops.predict_watchers(self)
        loop = self._prepared_loop(watchers) if self._is_prepared else self._loop(watchers)
        return loops.follow(self, loop)

    def _check_trainer(self) -> None:
        plain_trainer.resume(self.core)
        accelerator = plain_trainer.check_evaluation(self.core)
        if accelerator is not None and not self._is_prepared:
            accelerator.prepare_data_loader(self)  # or the metrics would count the padding
