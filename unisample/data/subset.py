"""Some of a dataset's samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unisample import checks, per_sample
from unisample.data.concat import Concat
from unisample.data.view import View, index_of, inner_key, read_many
from unisample.errors import InvalidTypeError


class Subset(View):
    """The samples of `dataset` at `indices`, without copying one.

    A slice or a list of indices gives what `dataset` gives for a list of its own indices, as on
    torch. `+` gives a `Concat`.

    >>> some = Subset(["a", "b", "c"], [2, 0])
    >>> list(some), some[:1], list(some + some)
    (['c', 'a'], ['c'], ['c', 'a', 'c', 'a'])
    """

    def __init__(self, dataset: Any, indices: Iterable[int]) -> None:
        self.dataset = checks.dataset("dataset", dataset)
        last = checks.length(dataset) - 1
        self.indices: range | checks.Ints
        if isinstance(indices, range):  # kept as it is, since it may be too long for an array
            for end in (*indices[:1], *indices[-1:]):
                checks.integer("an index in indices", end, 0, last)
            self.indices = indices
        else:
            self.indices = per_sample.integers("indices", indices, last)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int or (places := self._several(index)) is None:
            return self.dataset[self._locate(index)]
        keys = list(map(self._locate, places))
        if type(self.dataset) in (list, tuple, range, str):  # which take no list of indices
            return [self.dataset[key] for key in keys]
        return self.dataset[keys]

    def __add__(self, other: Any) -> Concat:
        return Concat([self, other])

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Any]: ...

    def __repr__(self) -> str:
        return f"Subset({len(self):,} of {checks.length(self.dataset):,} samples)"

    def _sources(self) -> Sequence[Any]:
        return [self.dataset]

    def _read_many(self, indices: Sequence[Any]) -> list[Any]:
        return read_many(self.dataset, list(map(self._locate, indices)))

    def _several(self, index: Any) -> Sequence[Any] | None:
        """The places that a slice, a list or an array stands for. None for one sample's key."""
        if isinstance(index, slice):
            return range(len(self.indices))[index]
        places = index.tolist() if isinstance(index, np.ndarray) else index
        if not isinstance(places, (list, range)):
            return None
        if any(isinstance(place, (bool, np.bool_)) for place in places):
            raise InvalidTypeError(
                f"Index {checks.show(index)} holds bools. Pass integers; numpy.flatnonzero gives "
                "the indices of a mask."
            )
        return places

    def _locate(self, key: Any) -> Any:
        return inner_key(key, int(self.indices[checks.index(index_of(key), len(self.indices))]))
