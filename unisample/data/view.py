"""Datasets that read from others, and bulk reads (`__getitems__`) through them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from typing import Any

from unisample import checks
from unisample.data.arrow import read_together
from unisample.errors import warn

# The most fields that a collated batch is expected to have; see `_could_be_collated`.
_FEW = 4
_PASSING_ON = ("unisample.data.concat", "unisample.data.subset")


class View:
    """A subclass gives the datasets that it reads from, and its `__getitem__` for many keys."""

    # Only a `Packed` has one: see `packing_of`.
    _packing_digest: str | None = None

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        """The samples at `indices`, with one call to each source that has `__getitems__`."""
        # A subclass's own __getitems__ calls this one for the samples as they were.
        owner = _owner(type(self), "__getitems__")
        is_own = owner is not View and "_read_many" not in vars(owner)
        if not is_own and _overrides_getitem(type(self), "_read_many"):
            return [self[index] for index in indices]  # type: ignore[index]
        return self._read_many(indices)

    def _sources(self) -> Sequence[Any]:
        raise NotImplementedError

    def _read_many(self, indices: Sequence[Any]) -> list[Any]:
        raise NotImplementedError


def reads_in_bulk(dataset: Any) -> bool:
    """Whether the dataset has a `__getitems__` that is worth calling, and passes over no code.

    One that a wrapper's `__getattr__` finds in the dataset inside would pass over the wrapper, and
    an inherited one over a subclass's `__getitem__`.
    """
    kind = type(dataset)
    if "__getitems__" in getattr(dataset, "__dict__", ()):
        return callable(dataset.__getitems__)
    if not callable(getattr(kind, "__getitems__", None)):
        return False
    owner = _owner(kind, "__getitems__")
    if owner is View:
        inherits = not _overrides_getitem(kind, "_read_many")
        return inherits and any(map(reads_in_bulk, dataset._sources()))
    if issubclass(owner, View) and "_read_many" in vars(owner):  # it minds overrides by itself
        return True
    if _overrides_getitem(kind, "__getitems__"):
        return False
    return not _is_torchs_subset(owner) or reads_in_bulk(dataset.dataset)


def sources_of(dataset: Any) -> Sequence[Any]:
    """The datasets that a `View`, or torch's `Subset`, reads from. Any other has none."""
    if isinstance(dataset, View):
        return dataset._sources()
    return [dataset.dataset] if any(map(_is_torchs_subset, type(dataset).__mro__)) else []


def passes_samples_on(dataset: Any) -> bool:
    """Whether it is a `Concat` or a `Subset` that gives its sources' samples as they are."""
    owner = _owner(type(dataset), "__getitem__")
    return _is_torchs_subset(owner) or owner.__module__ in _PASSING_ON


def packing_of(data: Any) -> list[str]:
    """A digest of each `Packed` that the data is or reads from, for a plan's fingerprint."""
    if isinstance(data, View) and data._packing_digest:
        return [data._packing_digest]
    return [digest for part in parts_of(data) for digest in packing_of(part)]


def parts_of(data: Any) -> Sequence[Any]:
    """As `sources_of`, and also the datasets of torch's `ConcatDataset`."""
    kinds = {(kind.__module__, kind.__name__) for kind in type(data).__mro__}
    is_torchs_concat = ("torch.utils.data.dataset", "ConcatDataset") in kinds
    return list(data.datasets) if is_torchs_concat else sources_of(data)


def read_many(dataset: Any, keys: list[Any]) -> list[Any]:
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


def inner_key(key: Any, index: int) -> Any:
    """`key` with another index in it. `MultiScale`'s keys are `(width, height, index)`."""
    return (*key[:-1], index) if isinstance(key, tuple) else index


def index_of(key: Any) -> Any:
    """The index in a key."""
    return key[-1] if isinstance(key, tuple) else key


def sizes(dataset: Any) -> list[int]:
    """A dataset's length, and those of all that it reads from, to tell when one has changed."""
    inner = dataset._sources() if isinstance(dataset, View) else ()
    return [checks.length(dataset), *(size for source in inner for size in sizes(source))]


def _has_items(found: object, count: int) -> bool:
    return isinstance(found, Sized) and not isinstance(found, Mapping) and len(found) == count


def _could_be_collated(found: Any) -> bool:
    """Some return `(inputs, labels)` already stacked, which for two keys looks like two samples."""
    if not isinstance(found, (tuple, list)) or not 1 < len(found) <= _FEW:
        return False
    return all(tuple(getattr(item, "shape", ()))[:1] == (len(found),) for item in found)


def _is_torchs_subset(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("torch.utils.data.dataset", "Subset")


def _owner(kind: type, name: str) -> type:
    return next((base for base in kind.__mro__ if name in vars(base)), object)


def _overrides_getitem(kind: type, bulk_method: str) -> bool:
    """Whether `__getitem__` is another than the one that the bulk method was written beside."""
    original = getattr(_owner(kind, bulk_method), "__getitem__", None)
    return original is not None and original is not getattr(kind, "__getitem__", None)
