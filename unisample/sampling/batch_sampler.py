"""The type of what `batch_sampler` returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from unisample.sampling.resumable import Resumable


class BatchSampler(Resumable, ABC):
    """What `batch_sampler` returns on every backend, for annotations and `isinstance`.

    Each loop over it is one epoch of this rank's batches, as lists of indices. `len()` is this
    rank's steps in the whole of the current or coming epoch.
    """

    @abstractmethod
    def __iter__(self) -> Iterator[list[Any]]: ...
