"""`Subset` and `StackDataset`, which hand a batch's keys on to the datasets that they read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from unisample import checks
from unisample.data import views
from unisample.data.views import View, index_of, inner_key, read_many
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.torch_api.datasets import Dataset
from unisample.torch_api.samplers import as_keys

_T_co = TypeVar("_T_co", covariant=True)


class _TorchView(View):
    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # A subclass written for torch transforms what `super().__getitems__` gives. A View's goes
        # through the subclass's `__getitem__`, which would transform the samples a second time,
        # unless that class has a `_read_many` of its own.
        if cls.__getitems__ is not View.__getitems__:
            cls._read_many = cls._read_many  # type: ignore[method-assign]


class Subset(views.Subset, _TorchView, Dataset[_T_co]):
    """The samples of `dataset` at `indices`, which are any of its keys, and are not copied.

    >>> list(Subset("abc", [-1, 0]))
    ['c', 'a']
    """

    indices: Any
    __add__ = Dataset.__add__

    def __init__(self, dataset: Any, indices: Sequence[Any]) -> None:
        if not hasattr(dataset, "__getitem__"):
            raise InvalidTypeError(
                f"dataset={checks.show(dataset)} has no samples to index. "
                "Pass something with __getitem__."
            )
        if not (hasattr(indices, "__len__") and hasattr(indices, "__getitem__")):
            raise InvalidTypeError(
                f"indices={checks.show(indices)} is not a sequence. Pass a list or an array."
            )
        self.dataset, self.indices = dataset, as_keys(indices)

    def __repr__(self) -> str:
        return f"Subset({len(self):,} samples of a {type(self.dataset).__name__})"

    def _locate(self, key: Any) -> Any:
        return inner_key(key, self.indices[checks.index(index_of(key), len(self.indices))])


class StackDataset(_TorchView, Dataset[_T_co]):
    """Sample `i` is sample `i` of each dataset: a tuple, or for keywords a dict.

    >>> StackDataset("ab", [1, 2])[0], StackDataset(text="ab", label=[1, 2])[1]
    (('a', 1), {'text': 'b', 'label': 2})
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise InvalidValueError(
                f"StackDataset got {len(args)} datasets by position and {len(kwargs)} by keyword. "
                "Pass at least one, and all in the same way."
            )
        self.datasets: tuple[Any, ...] | dict[str, Any] = args or kwargs
        named = kwargs or {f"args[{at}]": dataset for at, dataset in enumerate(args)}
        sizes = [checks.length(checks.dataset(name, dataset)) for name, dataset in named.items()]
        if len(set(sizes)) > 1:
            raise InvalidValueError(
                f"The datasets have {sizes} samples. Pass datasets of one length."
            )
        self._length = sizes[0]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._sample([dataset[index] for dataset in self._sources()])

    def _sources(self) -> Sequence[Any]:
        return list(self.datasets.values()) if isinstance(self.datasets, dict) else self.datasets

    def _read_many(self, indices: Sequence[Any]) -> list[Any]:
        columns = [read_many(dataset, list(indices)) for dataset in self._sources()]
        return list(map(self._sample, zip(*columns, strict=True)))

    def _sample(self, fields: Iterable[Any]) -> tuple[Any, ...] | dict[str, Any]:
        if isinstance(self.datasets, dict):
            return dict(zip(self.datasets, fields, strict=True))
        return tuple(fields)
