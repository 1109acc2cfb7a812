"""Datasets laid end to end."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from unisample import checks
from unisample.errors import InvalidValueError


class Concat:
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
        if isinstance(index, tuple):  # MultiScale's (width, height, index)
            dataset, inner = self._locate(index[-1])
            return dataset[(*index[:-1], inner)]
        dataset, inner = self._locate(index)
        return dataset[inner]

    if TYPE_CHECKING:  # Python loops over it by `__getitem__`

        def __iter__(self) -> Iterator[Any]: ...

    def __repr__(self) -> str:
        return f"Concat(sizes={checks.show(list(map(checks.length, self.datasets)))})"

    def _locate(self, index: Any) -> tuple[Any, int]:
        place = checks.index(index, self._length)
        number = bisect.bisect_right(self.starts, place) - 1
        return self.datasets[number], place - self.starts[number]
