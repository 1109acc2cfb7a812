"""Some of a dataset's samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from unisample import checks


class Subset:
    """The samples of `dataset` at `indices`, without copying one.

    >>> list(Subset(["a", "b", "c"], [2, 0]))
    ['c', 'a']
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
            self.indices = checks.integers("indices", indices, last)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):  # MultiScale's (width, height, index)
            return self.dataset[(*index[:-1], self._locate(index[-1]))]
        return self.dataset[self._locate(index)]

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Any]: ...

    def __repr__(self) -> str:
        return f"Subset({len(self):,} of {checks.length(self.dataset):,} samples)"

    def _locate(self, index: Any) -> int:
        return int(self.indices[checks.index(index, len(self.indices))])
