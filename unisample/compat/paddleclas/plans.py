"""The orders of PaddleClas's samplers that no plan of the core has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from unisample.checks import Ints
from unisample.compat.ordered import Order
from unisample.compat.paddle.orders import paddle_shuffled
from unisample.data.labels import number_labels
from unisample.order.sorting import stable_order
from unisample.plans.chunk import Chunk
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.pk import PK
from unisample.plans.plan import Plan, SamplePlan

# The samples in an epoch that no run reaches the end of.
_ENDLESS = 10**12


class RepeatedAugment(Order):
    """`RASampler`'s: each sample several times in a row, cut to `length` over all ranks."""

    _stored_name = "RepeatedAugment"

    def __init__(
        self, size: int, length: int, replicas: int, shuffle: bool, repeats: int, seed: int
    ) -> None:
        super().__init__(size, length // replicas * replicas, replicas, seed)
        self._shuffle, self._repeats = shuffle, repeats

    def indices(self, epoch: int) -> Ints:
        indices = np.arange(self.size, dtype=np.int64)
        indices = paddle_shuffled(indices, epoch) if self._shuffle else indices
        return indices[np.arange(self.total) // self._repeats]

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "shuffle": self._shuffle, "num_repeats": self._repeats}


class OneScale(SamplePlan):
    """`MultiScaleSampler` outside training: `(width, height, index)` in order, at one size."""

    _stored_name = "OneScale"
    shuffle = False

    def __init__(
        self, size: int, scale: tuple[int, int], batch_size: int, drop_last: bool, seed: int
    ) -> None:
        super().__init__(size, batch_size, seed, stream_length=size, drop_last=drop_last)
        self.scale = scale

    def samples(self, positions: Ints, epoch: int) -> Ints:
        sides = np.tile(np.array(self.scale, dtype=np.int64), (len(positions), 1))
        return np.column_stack([sides, positions])

    def settings(self) -> dict[str, Any]:
        return {"scale": self.scale, "drop_last": self.drop_last}


class Identities(Plan):
    """Endless batches with `p` labels of `k` samples from each domain, the domains in order."""

    _stored_name = "Identities"

    def __init__(self, labels: Ints, domains: Ints, p: int, k: int, seed: int) -> None:
        self._labels, self._domains, self._shape = labels, domains, (p, k)
        self._members = stable_order(domains)
        parts = np.split(labels[self._members], np.cumsum(np.bincount(domains))[:-1])
        sources = [Source(len(part), 1, plan=_one_round(part, p, k)) for part in parts]
        super().__init__(len(labels), len(parts) * p * k, seed)
        self._sources: Sequence[Source] = sources

    def num_batches(self, epoch: int = 0) -> int:
        return self._mix().num_batches()

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        indices, lengths = self._mix().chunk(numbers, epoch)
        return Chunk(self._members[indices], lengths)

    def settings(self) -> dict[str, Any]:
        return {"labels": self._labels, "domains": self._domains, "p and k": self._shape}

    def _mix(self) -> Mix:
        width = len(self._sources) * self._shape[0] * self._shape[1]
        return self.cached("mix", lambda: Mix(self._sources, width, until=_ENDLESS, seed=self.seed))


def _one_round(labels: Ints, p: int, k: int) -> PK:
    """A pass in which each label comes up about as often as it takes to show all its samples."""
    numbered = number_labels("labels", labels)
    turns = (-(-numbered.sizes() // k)).tolist()
    weights = dict(enumerate(turns))
    return PK(numbered.numbers, p, k, label_weights=weights, num_batches=-(-sum(turns) // p))
