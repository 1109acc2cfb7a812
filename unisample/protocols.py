"""The types of what callers hand in and get back: datasets, samplers and saved states.

A sample is whatever a dataset gives. The core never looks into one, so it is an `object`, or a
type variable where it is handed back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeGuard, TypeVar, runtime_checkable

import numpy as np

_Sample_co = TypeVar("_Sample_co", covariant=True)

Array = np.ndarray[Any, Any]
# What a plan reads a sample by: its index, or with `MultiScale` `(width, height, index)`.
Key = int | tuple[int, ...]
# A caller's function from samples to a batch. Each is written for its own kind of sample.
Collate = Callable[[list[Any]], object]
# A JSON object. Callers read it by key, and each key has a type of its own.
State = dict[str, Any]
# A state on its way back in, of which nothing is known until it is checked.
SavedState = Mapping[str, object]


class Dataset(Protocol[_Sample_co]):
    """Samples that are read by index."""

    def __len__(self) -> int: ...

    # A list takes only integers, and a dataset for `MultiScale` only tuples.
    def __getitem__(self, key: Any, /) -> _Sample_co: ...


@runtime_checkable
class SizedIterable(Protocol[_Sample_co]):
    """Any framework's sampler, of single indices or of batches."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[_Sample_co]: ...


class HasEpochs(Protocol):
    """A sampler or a stream that is told its epoch."""

    def set_epoch(self, epoch: int, /) -> object: ...


class Stateful(Protocol):
    """What can save its place and load it."""

    def state_dict(self) -> object: ...

    def load_state_dict(self, state: Any, /) -> object: ...


def has_epochs(thing: object) -> TypeGuard[HasEpochs]:
    """Whether it has `set_epoch`."""
    return callable(getattr(thing, "set_epoch", None))


def is_stateful(thing: object) -> TypeGuard[Stateful]:
    """Whether it has `state_dict` and `load_state_dict`."""
    return hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")
