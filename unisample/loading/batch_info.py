"""What a dataset or a `collate_fn` can learn of the batch that it is making."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np

from unisample.order import hashing
from unisample.protocols import Key


class BatchInfo:
    """What `batch_info` returns.

    Attributes:
        epoch: the epoch that the batch belongs to.
    """

    __slots__ = ("_indices", "_key", "_rng", "epoch")

    def __init__(self, epoch: int, key: int, indices: Sequence[Key] = ()) -> None:
        self.epoch, self._key, self._indices = epoch, key, indices
        self._rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        """The batch's own generator, which repeats after a restart, with any kind of workers."""
        if self._rng is None:
            self._rng = np.random.default_rng(hashing.extend(batch_key(self), 3))
        return self._rng

    def __repr__(self) -> str:
        return f"BatchInfo(epoch={self.epoch})"


current_batch: ContextVar[BatchInfo | None] = ContextVar("current_batch", default=None)


def batch_info() -> BatchInfo | None:
    """Inside a dataset or a `collate_fn` of `loader`, the batch that is being made; else None.

    A `StreamMix` has it in the `collate_fn` only.

    >>> class Epochs(list):
    ...     def __getitem__(self, index):
    ...         return batch_info().epoch
    >>> epochs = us.loader(Epochs([0, 0]), us.Batches(2, 2), backend="numpy")
    >>> [batch.tolist() for _ in range(2) for batch in epochs], batch_info()
    ([[0, 0], [1, 1]], None)
    """
    return current_batch.get()


def batch_key(info: BatchInfo) -> int:
    """What all of a batch's randomness is seeded from. Few batches need it, so it is made late."""
    if not info._indices:
        return info._key
    try:
        packed = struct.pack(f"<{len(info._indices)}q", *info._indices)
    except struct.error:  # keys that are tuples
        packed = np.array(info._indices, "<i8").tobytes()
    digest = hashlib.blake2b(packed, digest_size=8).digest()
    return hashing.extend(info._key, int.from_bytes(digest, "little"))
