"""Datasets laid end to end."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from unisample import checks
from unisample.data.arrow import read_together
from unisample.data.view import View, index_of, inner_key, read_many
from unisample.errors import InvalidValueError


class Concat(View):
    """Several datasets as one, without copying a sample.

    >>> both = Concat([["a", "b"], ["c"]])
    >>> len(both), both[2], both.starts
    (3, 'c', (0, 2))
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        listed = checks.items("datasets", datasets)
        if not listed:
            raise InvalidValueError("datasets=[] is empty. Pass at least one dataset.")
        self.datasets = tuple(checks.dataset(f"datasets[{i}]", d) for i, d in enumerate(listed))
        bounds = (0, *itertools.accumulate(map(checks.length, listed)))
        self.starts, self._length = bounds[:-1], bounds[-1]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        number, key = self._locate(index)
        return self.datasets[number][key]

    def __add__(self, other: Any) -> Concat:
        return Concat([self, other])

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Any]: ...

    def __repr__(self) -> str:
        return f"Concat(sizes={checks.show(list(map(checks.length, self.datasets)))})"

    def _sources(self) -> Sequence[Any]:
        return self.datasets

    def _read_many(self, indices: Sequence[Any]) -> list[Any]:
        keys: dict[int, list[Any]] = {}
        numbers = []
        for number, key in map(self._locate, indices):
            keys.setdefault(number, []).append(key)
            numbers.append(number)
        sources, wanted = [self.datasets[number] for number in keys], list(keys.values())
        parts = read_together(sources, wanted) or [
            read_many(source, each) for source, each in zip(sources, wanted, strict=True)
        ]
        read = dict(zip(keys, map(iter, parts), strict=True))
        return [next(read[number]) for number in numbers]

    def _locate(self, key: Any) -> tuple[int, Any]:
        """The number of the dataset that has this sample, and its key there."""
        if type(key) is int and 0 <= key < self._length:  # nearly always, and twice as quick
            number = bisect.bisect_right(self.starts, key) - 1
            return number, key - self.starts[number]
        place = checks.index(index_of(key), self._length)
        number = bisect.bisect_right(self.starts, place) - 1
        return number, inner_key(key, place - self.starts[number])
