"""Some of a dataset's samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from unisample import checks, per_sample
from unisample.data.view import View, index_of, inner_key, read_many


class Subset(View):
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
            self.indices = per_sample.integers("indices", indices, last)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self._locate(index)]

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Any]: ...

    def __repr__(self) -> str:
        return f"Subset({len(self):,} of {checks.length(self.dataset):,} samples)"

    def _sources(self) -> Sequence[Any]:
        return [self.dataset]

    def _read_many(self, indices: Sequence[Any]) -> list[Any]:
        return read_many(self.dataset, list(map(self._locate, indices)))

    def _locate(self, key: Any) -> Any:
        return inner_key(key, int(self.indices[checks.index(index_of(key), len(self.indices))]))
