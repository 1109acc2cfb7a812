"""Datasets that read from others, and bulk reads (`__getitems__`) through them."""

from __future__ import annotations

import bisect
import copy
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeGuard, TypeVar

import numpy as np

from unisample import checks, per_sample
from unisample.data.arrow import read_together
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.protocols import Dataset, Key

_T = TypeVar("_T")
_Index = TypeVar("_Index", bound=SupportsIndex)

# The most fields that a collated batch is expected to have; see `_could_be_collated`.
_MOST_FIELDS = 4


class View:
    """A dataset that reads from others.

    A subclass gives `__len__` and `__getitem__`, the datasets that it reads from as `_sources`, and
    as `_read_many` what its `__getitem__` gives for many keys.
    """

    # Only rows of tokens have one: see `packing_of`.
    _packing_digest: str | None = None

    if TYPE_CHECKING:  # Python loops over a subclass by its `__getitem__`

        def __getitem__(self, index: Any) -> Any: ...

        def __iter__(self) -> Iterator[Any]: ...

    def __getitems__(self, indices: Sequence[Key]) -> list[Any]:
        """The samples at `indices`, with one call to each source that has `__getitems__`."""
        # A subclass's own __getitems__ calls this one for the samples as they were.
        owner = _owner(type(self), "__getitems__")
        is_called_by_subclass = owner is not View and "_read_many" not in vars(owner)
        if not is_called_by_subclass and _overrides_getitem(type(self), "_read_many"):
            return [self[index] for index in indices]
        return self._read_many(indices)

    def _sources(self) -> Sequence[Dataset[object]]:
        raise NotImplementedError

    def _read_many(self, indices: Sequence[Key]) -> list[Any]:
        raise NotImplementedError


class Concat(View):
    """Several datasets as one, without copying a sample.

    >>> both = Concat([["a", "b"], ["c"]])
    >>> len(both), both[2], both.starts
    (3, 'c', (0, 2))
    """

    def __init__(self, datasets: Iterable[Dataset[object]]) -> None:
        listed = checks.items("datasets", datasets)
        if not listed:
            raise InvalidValueError("datasets=[] is empty. Pass at least one dataset.")
        self.datasets = tuple(checks.dataset(f"datasets[{i}]", d) for i, d in enumerate(listed))
        bounds = (0, *itertools.accumulate(map(checks.length, listed)))
        self.starts, self._length = bounds[:-1], bounds[-1]
        self._ends = list(bounds[1:])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex | Key) -> Any:
        number, key = self._locate(index)
        return self.datasets[number][key]

    def __add__(self, other: Dataset[object]) -> Concat:
        return Concat([self, other])

    def __repr__(self) -> str:
        return f"Concat(sizes={checks.show(list(map(checks.length, self.datasets)))})"

    def _sources(self) -> Sequence[Dataset[object]]:
        return self.datasets

    def _read_many(self, indices: Sequence[Key]) -> list[object]:
        return self._read_timed(indices)[0]

    def _read_timed(self, indices: Sequence[Key]) -> tuple[list[object], Iterator[float] | None]:
        """The samples, and each one's even share of the seconds that its dataset was read for."""
        keys: dict[int, list[Key]] = {}
        numbers = []
        for number, key in map(self._locate, indices):
            keys.setdefault(number, []).append(key)
            numbers.append(number)
        sources, wanted = [self.datasets[number] for number in keys], list(keys.values())
        parts, seconds = read_together(sources, wanted) or [], {}
        for (number, each), source in zip(keys.items(), () if parts else sources, strict=False):
            began = time.perf_counter()
            parts.append(read_many(source, each))
            seconds[number] = (time.perf_counter() - began) / len(each)
        read = dict(zip(keys, map(iter, parts), strict=True))
        shares = map(seconds.__getitem__, numbers) if seconds else None
        return [next(read[number]) for number in numbers], shares

    def _locate(self, key: SupportsIndex | Key) -> tuple[int, Key]:
        """The number of the dataset that has this sample, and its key there."""
        if type(key) is int and 0 <= key < self._length:  # nearly always, and twice as quick
            number = bisect.bisect_right(self.starts, key) - 1
            return number, key - self.starts[number]
        place = checks.index(index_of(key), self._length)
        number = bisect.bisect_right(self.starts, place) - 1
        return number, inner_key(key, place - self.starts[number])


class Subset(View):
    """The samples of `dataset` at `indices`, without copying one.

    A slice or a list of indices gives what `dataset` gives for a list of its own indices, as on
    torch. `+` gives a `Concat`.

    >>> some = Subset(["a", "b", "c"], [2, 0])
    >>> list(some), some[:1], list(some + some)
    (['c', 'a'], ['c'], ['c', 'a', 'c', 'a'])
    """

    def __init__(self, dataset: Dataset[object], indices: Iterable[int]) -> None:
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

    def __add__(self, other: Dataset[object]) -> Concat:
        return Concat([self, other])

    def __repr__(self) -> str:
        return f"Subset({len(self):,} of {checks.length(self.dataset):,} samples)"

    def _sources(self) -> Sequence[Dataset[object]]:
        return [self.dataset]

    def _read_many(self, indices: Sequence[Key]) -> list[object]:
        return read_many(self.dataset, list(map(self._locate, indices)))

    def _several(self, index: object) -> Sequence[int] | None:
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

    def _locate(self, key: SupportsIndex | Key) -> Key:
        return inner_key(key, int(self.indices[checks.index(index_of(key), len(self.indices))]))


def index_of(key: _Index | tuple[int, ...]) -> _Index | int:
    """The index in a key. `MultiScale`'s keys are `(width, height, index)`."""
    return key[-1] if isinstance(key, tuple) else key


def inner_key(key: object, index: int) -> Key:
    """`key` with another index in it."""
    return (*key[:-1], index) if isinstance(key, tuple) else index


def sources_of(dataset: object) -> Sequence[Dataset[object]]:
    """The datasets that a `View`, or torch's `Subset`, reads from. Any other has none."""
    if isinstance(dataset, View):
        return dataset._sources()
    return [dataset.dataset] if _is_torchs(dataset, "Subset") else []


def indices_of(dataset: object) -> Sequence[int] | checks.Ints | None:
    """What our `Subset`, or torch's, has picked."""
    return dataset.indices if isinstance(dataset, Subset) or _is_torchs(dataset, "Subset") else None


def parts_of(dataset: object) -> Sequence[Dataset[object]]:
    """As `sources_of`, and also the datasets of torch's `ConcatDataset`."""
    return list(dataset.datasets) if _is_torchs(dataset, "ConcatDataset") else sources_of(dataset)


def passes_samples_on(dataset: object) -> bool:
    """Whether it is a `Concat` or a `Subset` that gives its sources' samples as they are."""
    owner = _owner(type(dataset), "__getitem__")
    return owner in (Concat, Subset) or _is_torchs_class(owner, "Subset")


def is_plain_concat(dataset: object) -> TypeGuard[Concat]:
    """Whether it is a `Concat` that reads as that class does, in bulk too."""
    kind = type(dataset)
    return _owner(kind, "__getitem__") is Concat and _owner(kind, "__getitems__") is View


def packing_of(data: object) -> list[str]:
    """A digest of each `Packed` or `Windows` that the data is or reads from."""
    if isinstance(data, View) and data._packing_digest:
        return [data._packing_digest]
    return [digest for part in parts_of(data) for digest in packing_of(part)]


def sizes(dataset: object) -> list[int]:
    """A dataset's length, and those of all that it reads from, to tell when one has changed."""
    inner = dataset._sources() if isinstance(dataset, View) else ()
    return [checks.length(dataset), *(size for source in inner for size in sizes(source))]


def shallow_copy(dataset: _T) -> _T:
    """`copy.copy`, also for a class whose `__setstate__` adopts the original's own `__dict__`."""
    clone = copy.copy(dataset)
    if clone is not dataset and hasattr(clone, "__dict__") and vars(clone) is vars(dataset):
        object.__setattr__(clone, "__dict__", dict(vars(dataset)))
    return clone


class _BulkDataset(Protocol):
    def __getitems__(self, keys: list[Key], /) -> Sequence[Any]: ...


def reads_in_bulk(dataset: object) -> TypeGuard[_BulkDataset]:
    """Whether the dataset has a `__getitems__` that is worth calling, and passes over no code.

    One that a wrapper's `__getattr__` finds in the dataset inside would pass over the wrapper, and
    an inherited one over a subclass's `__getitem__`.
    """
    kind, attributes = type(dataset), getattr(dataset, "__dict__", {})
    if "__getitems__" in attributes:
        return callable(attributes["__getitems__"])
    if not callable(getattr(kind, "__getitems__", None)):
        return False
    owner = _owner(kind, "__getitems__")
    if issubclass(owner, View) and owner is not View and "_read_many" in vars(owner):
        return True  # it minds overrides by itself
    if _overrides_getitem(kind, "_read_many" if owner is View else "__getitems__"):
        return False
    only_passes_keys_on = owner is View or _is_torchs_class(owner, "Subset")
    return not only_passes_keys_on or any(map(reads_in_bulk, sources_of(dataset)))


def read_many(dataset: Dataset[_T], keys: list[Key]) -> list[_T]:
    """One sample for each key, for a `View`: in one call where that works, else one by one."""
    if isinstance(dataset, View) and _owner(type(dataset), "__getitems__") is View:
        return dataset.__getitems__(keys)
    if (together := read_together([dataset], [keys])) is not None:
        return together[0]
    problem = None
    if keys and reads_in_bulk(dataset):
        try:
            found = dataset.__getitems__(list(keys))
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
        else:
            if not _has_items(found, len(keys)):
                problem = f"gave a {type(found).__name__} that is not one sample for each index"
            elif not _could_be_collated(found):
                return list(found)
    samples = [dataset[key] for key in keys]
    if problem:
        warn(
            f"{type(dataset).__name__}.__getitems__ {problem}, so the samples were read again one "
            "by one. Make it return a list of samples, or set __getitems__ = None."
        )
    return samples


def _has_items(found: object, count: int) -> bool:
    return isinstance(found, Sized) and not isinstance(found, Mapping) and len(found) == count


def _could_be_collated(found: object) -> bool:
    """Some return `(inputs, labels)` already stacked, which for two keys looks like two samples."""
    if not isinstance(found, (tuple, list)) or not 1 < len(found) <= _MOST_FIELDS:
        return False
    return all(tuple(getattr(item, "shape", ()))[:1] == (len(found),) for item in found)


def _owner(kind: type, name: str) -> type:
    """The class that a class has an attribute from, or `object` if it has none."""
    return next((base for base in kind.__mro__ if name in vars(base)), object)


def _overrides_getitem(kind: type, bulk_method: str) -> bool:
    """Whether `__getitem__` is another than the one that the bulk method was written beside."""
    original = getattr(_owner(kind, bulk_method), "__getitem__", None)
    return original is not None and original is not getattr(kind, "__getitem__", None)


class _TorchsView(Protocol):
    """torch's `Subset` has the first two, and its `ConcatDataset` the last."""

    dataset: Dataset[object]
    indices: Sequence[int]
    datasets: Sequence[Dataset[object]]


def _is_torchs(dataset: object, name: str) -> TypeGuard[_TorchsView]:
    return any(_is_torchs_class(base, name) for base in type(dataset).__mro__)


def _is_torchs_class(kind: type, name: str) -> bool:
    return (kind.__module__, kind.__name__) == ("torch.utils.data.dataset", name)
