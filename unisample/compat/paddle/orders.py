"""The orders of Paddle's batch samplers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from unisample.checks import Ints
from unisample.compat.ordered import Order
from unisample.plans.batches import Batches


def paddle_shuffled(indices: Ints, epoch: int) -> Ints:
    """Paddle's shuffle, in place. NumPy has frozen the stream of `RandomState`."""
    np.random.RandomState(epoch % 2**32).shuffle(indices)
    return indices


class PaddleDistributed(Order):
    """`DistributedBatchSampler`'s: topped up first, and then shuffled by the epoch alone."""

    _stored_name = "PaddleDistributed"
    strided = False

    def __init__(self, size: int, replicas: int, shuffle: bool, seed: int = 0) -> None:
        super().__init__(size, -(-size // replicas) * replicas, replicas, seed)
        self._shuffle = shuffle

    def indices(self, epoch: int) -> Ints:
        indices = np.resize(np.arange(self.size, dtype=np.int64), self.total)
        return paddle_shuffled(indices, epoch) if self._shuffle else indices

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "shuffle": self._shuffle}


class Unsharded(Batches):
    """`BatchSampler`'s: every rank draws all samples, and given `rank` in an order of its own.

    The rank is no part of the saved state, so each rank can go on from any other's.
    """

    _stored_name = "Unsharded"

    def __init__(
        self,
        data: Any,
        indices: Iterable[int] | None,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        seed: int,
        rank: int | None,
    ) -> None:
        super().__init__(
            data, batch_size, indices=indices, shuffle=shuffle, drop_last=drop_last, seed=seed
        )
        self._rank = rank
        if self.drop_last and self.stream_length < self.batch_size:
            # The original gives an empty epoch here, which a sampler would refuse.
            vars(self).update(stream_length=0, drop_last=False)

    def key(self, *words: int | str) -> int:
        return super().key(*words, self._rank) if self._rank else super().key(*words)

    def advice(self, world_size: int) -> str | None:
        if world_size == 1 or not self.shuffle or self._rank is None:
            return None
        return (
            f"Each rank shuffles a BatchSampler's plan differently, so the {world_size} ranks' "
            "shares overlap. Pass world_size=1 to the loader, or use DistributedBatchSampler."
        )
