"""Which samples the `Subset`s in a dataset have picked, so that a state can name its split."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.data.views import indices_of, parts_of


class Selection(NamedTuple):
    """One `Subset`, without its samples.

    Attributes:
        start: where it begins in the dataset that holds it.
        indices: what it has picked.
        inner: the selections in what it has picked from.
    """

    start: int
    indices: Sequence[int] | checks.Ints
    inner: tuple[Selection, ...]


def selections_of(data: object) -> tuple[Selection, ...]:
    """The outermost subsets in a dataset. Packed rows have none: their packing names them."""
    parts = parts_of(data)
    if (indices := indices_of(data)) is not None:
        return (Selection(0, indices, selections_of(parts[0])),)
    if not parts:  # such as the wrapper that gives a part its transform
        held = (value for value in getattr(data, "__dict__", {}).values() if value is not data)
        return tuple(
            s for part in held if indices_of(part) is not None for s in selections_of(part)
        )
    sizes = list(map(checks.length, parts))
    return side_by_side(parts, sizes) if sum(sizes) == checks.length(data) else ()


def side_by_side(parts: Iterable[object], sizes: Iterable[int]) -> tuple[Selection, ...]:
    """The same, for datasets of these sizes that are laid end to end."""
    pairs = zip(itertools.accumulate(sizes, initial=0), parts, strict=False)
    return tuple(s._replace(start=at + s.start) for at, part in pairs for s in selections_of(part))


def describe(selections: Sequence[Selection], start: int, stop: int) -> Iterator[object]:
    """What is picked between two indices, in numbers and arrays that equal picks share."""
    for selection in selections:
        if start <= selection.start < stop:
            picked = _canonical(selection.indices[: stop - selection.start])
            yield (
                selection.start - start,
                picked,
                list(describe(selection.inner, 0, checks.LARGEST)),
            )


def _canonical(indices: Sequence[int] | checks.Ints) -> object:
    """Evenly spaced indices as their ends and count, since a `range` may be too long to list."""
    if not isinstance(indices, range):
        indices = per_sample.numbers("indices", indices).astype(np.int64)
        if np.diff(indices, 2).any():
            return indices
    return [int(end) for end in (*indices[:1], *indices[-1:])], len(indices)
