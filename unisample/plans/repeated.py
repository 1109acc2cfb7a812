"""Repeated augmentation."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence, Sized

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.order.permutation import permute
from unisample.plans.plan import Plan, SamplePlan
from unisample.protocols import SavedState, State


class Repeated(SamplePlan):
    """Each drawn sample comes `repeats` times, to be augmented differently each time.

    The copies stand in consecutive batches, so they go to different ranks; only an epoch's last
    `repeats` batches may hold two of one sample. As is usual for repeated augmentation, an epoch
    keeps its length, and so draws a random `1 / repeats` of the samples.

    After a restart with another batch size, the copies keep their spacing until the epoch ends.

    Args:
        data: a size, or anything with `__len__`.
        batch_size: samples in a batch, on each rank.
        repeats: copies of each sample.
        num_samples: an epoch's length over all ranks, copies included. By default the dataset's
            size; `repeats` times that draws every sample.
        drop_last: whether to leave out a short last batch.
        seed: picks the orders.

    >>> plan = Repeated(12, batch_size=2, repeats=3)
    >>> plan.batch(0).tolist() == plan.batch(2).tolist() != plan.batch(3).tolist()
    True
    """

    _stored_name = "Repeated"
    # An epoch that a loaded state began under another batch size, and that size.
    _begun = (-1, 0)

    def __init__(
        self,
        data: int | Sized,
        batch_size: int,
        *,
        repeats: int = 3,
        num_samples: float | None = None,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        size = checks.integer("the size of data", checks.size_of("data", data), 1)
        most = checks.LARGEST // checks.integer("batch_size", batch_size, 1)
        self.repeats = checks.integer("repeats", repeats, 1, most)
        self.num_samples = checks.count(
            "num_samples", size if num_samples is None else num_samples, 1, size * self.repeats
        )
        self._note_data(data)
        super().__init__(
            size, batch_size, seed, stream_length=self.num_samples, drop_last=drop_last
        )

    def samples(self, positions: Ints, epoch: int) -> Ints:
        # A group is `repeats` batches with the same samples. The last goes round fewer samples.
        spacing = self._spacing(epoch)
        group_length = spacing * self.repeats
        whole, rest = divmod(self.num_samples, group_length)
        groups, within = np.divmod(positions, group_length)
        within %= np.where(groups < whole, spacing, -(-rest // self.repeats))
        return permute(groups * spacing + within, self.size, self.key("shuffle", epoch))

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        return map(int, self._picks(self.size, index))

    def settings(self) -> dict[str, object]:
        return {
            "repeats": self.repeats,
            "num_samples": self.num_samples,
            "drop_last": self.drop_last,
        }

    def fingerprint(self, epoch: int, position: int) -> State:
        inside = {"batch_size": self._spacing(epoch)} if 0 < position < self.num_samples else {}
        return {**super().fingerprint(epoch, position), **inside}

    def _as_saved(self, fingerprint: SavedState, epoch: int, position: int) -> Plan:
        spacing = fingerprint.get("batch_size")
        if not isinstance(spacing, (int, np.integer)) or isinstance(spacing, bool):
            return self
        if spacing < 1 or spacing == self.batch_size:
            return self
        other = copy.copy(self)
        other._begun = (epoch, int(spacing))
        return other

    def _spacing(self, epoch: int) -> int:
        """How far apart the copies stand: the batch size that the epoch was begun with."""
        return self._begun[1] if epoch == self._begun[0] else self.batch_size
