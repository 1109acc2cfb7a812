"""The orders of torch's samplers."""

from __future__ import annotations

from typing import Any

import numpy as np

from unisample.checks import Ints
from unisample.compat.ordered import Order
from unisample.data.torch_draws import TorchDraws, shared_order

# A DataLoader takes its workers' seed, of 64 bits, from its generator as each loop begins.
LOADER_DRAWS = 2


class TorchRandom(Order):
    """`RandomSampler`'s: every epoch goes on in the stream of one generator."""

    _stored_name = "TorchRandom"

    def __init__(
        self, size: int, total: int, seed: int, replacement: bool, in_loader: bool
    ) -> None:
        super().__init__(size, total, seed=seed)
        self._replacement, self._lead = replacement, LOADER_DRAWS * in_loader
        self._draws = TorchDraws(seed)

    def with_seed(self, seed: int) -> TorchRandom:
        return TorchRandom(self.size, self.total, seed, self._replacement, bool(self._lead))

    def start(self, epoch: int) -> int:
        """Where in the stream an epoch begins, after that many finished ones."""
        shuffles = self.total // self.size + 1
        draws = self.total if self._replacement else shuffles * (self.size - 1)
        return epoch * (self._lead + draws)

    def indices(self, epoch: int) -> Ints:
        self._draws.seek(self.start(epoch) + self._lead)
        if self._replacement:
            return self._draws.below(self.size, self.total)
        passes = [self._draws.permutation(self.size) for _ in range(0, self.total, self.size)]
        return np.concatenate(passes)[: self.total]

    def settings(self) -> dict[str, Any]:
        flags = {"replacement": self._replacement, "in_loader": bool(self._lead)}
        return {**super().settings(), **flags}


class TorchDistributed(Order):
    """`DistributedSampler`'s: a shuffle seeded by seed plus epoch, then topped up or cut."""

    _stored_name = "TorchDistributed"

    def __init__(self, size: int, replicas: int, shuffle: bool, seed: int, drop_last: bool) -> None:
        each = size // replicas if drop_last else -(-size // replicas)
        super().__init__(size, each * replicas, replicas, seed)
        self._shuffle = shuffle

    def indices(self, epoch: int) -> Ints:
        return shared_order(self.size, self.total, self.seed + epoch if self._shuffle else None)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "shuffle": self._shuffle}
