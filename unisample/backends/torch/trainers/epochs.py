"""Epochs under a trainer's wrapper that passes `set_epoch` its own count of loops, from 0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unisample.backends.torch.trainers import accelerate, callers, lightning, lightning_fit
from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler


class Epochs:
    """Sets a sampler's epoch. A wrapper's count goes on from where the caller put the sampler."""

    def __init__(self, core: Any) -> None:
        self.core = core
        # The epoch less a wrapper's count of loops; None when the caller has moved the epoch.
        self.lead: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on."""
        if lightning.is_counting_loops() or lightning_fit.would_undo_a_skip(self.core, epoch):
            return
        if not any(frame.f_code.co_name == "__iter__" for frame in callers(accelerate.WRAPPERS)):
            self.core.set_epoch(epoch)
            self.lead = None
            return
        if isinstance(self.core, Sampler):  # on every rank, even one that will not iterate
            accelerate.check_wrappers(self.core)
        if self.lead is None:
            self.lead = self.core.epoch - epoch
        self.core.set_epoch(epoch + self.lead)

    def catch_up(self) -> None:
        """Take the epoch of a wrapper that could not pass it on, unless the caller has set one."""
        if (epoch := accelerate.hidden_epoch()) is None:
            return
        if self.lead is None and not self.core.epoch:
            self.lead = 0
        if self.lead is not None:
            self.core.set_epoch(epoch + self.lead)

    epoch = property(lambda self: self.core.epoch, set_epoch)


class EpochsViaSampler(Resumable):
    """Moves the epoch by way of `sampler`, an `Epochs`, which has to know when the caller does."""

    sampler: Any

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def skip(self, steps: int) -> None:
        self.core.skip(steps)
        self.sampler.lead = None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.core.load_state_dict(state)
        self.sampler.lead = None
        lightning_fit.check_restart(self.core)
