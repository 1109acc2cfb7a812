"""How a trainer counts: by epochs that are all as long as the first."""

from __future__ import annotations

from typing import NamedTuple


class Count(NamedTuple):
    """The trainer's view of a run.

    Attributes:
        length: the batches of an epoch.
        accumulated: the batches of an update. An epoch's last update may have fewer.
        epochs: `num_train_epochs`, or None where `max_steps` ends the run.
    """

    length: int
    accumulated: int
    epochs: float | None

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
