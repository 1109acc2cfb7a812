"""The type of what `loader` returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from unisample.sampling.resumable import Resumable


class Loader(Resumable, ABC):
    """What `loader` returns on every backend, for annotations and `isinstance`.

    Each loop over it is one epoch of this rank's batches. `len()` is this rank's steps in the whole
    of the current or coming epoch.

    Attributes:
        dataset: the dataset, or the `StreamMix`.
        num_workers: how many workers load the batches.
    """

    dataset: Any
    num_workers: int

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def close(self) -> None:
        """End persistent workers now, rather than when the loader is collected."""
