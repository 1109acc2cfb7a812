"""The dataset classes of `torch.utils.data`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from unisample import checks
from unisample.data.views import Concat
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.torch_api.error_types import also
from unisample.torch_api.framework import OnFramework

_T_co = TypeVar("_T_co", covariant=True)


class Dataset(OnFramework, Generic[_T_co]):
    """A dataset with `__getitem__` and `__len__`. The loader does not ask for this base class."""

    def __getitem__(self, index: Any) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Any) -> Any:
        return self._framework.names["ConcatDataset"]([self, other])


class IterableDataset(Dataset[_T_co]):
    """A dataset with `__iter__`. Every worker runs it; `get_worker_info()` tells them apart."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __add__(self, other: Any) -> Any:
        if not is_iterable_dataset(other):
            problem = f"An IterableDataset can't be followed by {checks.show(other)}."
            raise also(AssertionError, InvalidTypeError(f"{problem} Add another one."))
        return self._framework.names["ChainDataset"]([self, other])


class ConcatDataset(Concat, Dataset[_T_co]):
    """Indexed datasets laid end to end.

    >>> both = ConcatDataset([["a", "b"], ["c"]])
    >>> both[-1], both.cumulative_sizes
    ('c', [2, 3])
    """

    datasets: Any  # a list, as on torch
    __add__ = Dataset.__add__

    def __init__(self, datasets: Iterable[Any]) -> None:
        listed = checks.items("datasets", datasets)
        if not listed:
            problem = "datasets=[] is empty. Pass at least one dataset."
            raise also(AssertionError, InvalidValueError(problem))
        for at, dataset in enumerate(listed):
            if is_iterable_dataset(dataset):
                problem = f"datasets[{at}]={checks.show(dataset)} is an iterable dataset."
                raise also(AssertionError, InvalidTypeError(f"{problem} Use ChainDataset."))
        super().__init__(listed)
        self.datasets, self.cumulative_sizes = listed, self.cumsum(listed)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """Where each of these datasets would end."""
        return list(itertools.accumulate(map(checks.length, sequence)))

    @property
    def cumulative_sizes(self) -> list[int]:
        """Where each dataset ends. Assign `cumsum(datasets)` to it after one has changed."""
        return self._ends

    @cumulative_sizes.setter
    def cumulative_sizes(self, ends: list[int]) -> None:
        self._ends, self.starts, self._length = ends, (0, *ends[:-1]), ends[-1]


class ChainDataset(IterableDataset[_T_co]):
    """Iterable datasets, one after another. Each is started only when its turn comes."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        if not isinstance(datasets, Iterable):
            raise InvalidTypeError(
                f"datasets={checks.show(datasets)} is not a list. Pass a list of iterable datasets."
            )
        self.datasets = datasets

    def __iter__(self) -> Iterator[_T_co]:
        for dataset in self._parts():
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self._parts()))

    def _parts(self) -> Iterator[Any]:
        parts = self.datasets
        if isinstance(parts, Iterator):  # which may be endless, and must outlast an epoch
            self.datasets, parts = itertools.tee(parts)
        for at, dataset in enumerate(parts):
            if not is_iterable_dataset(dataset):
                problem = f"datasets[{at}]={checks.show(dataset)} is not an iterable dataset."
                raise also(AssertionError, InvalidTypeError(f"{problem} Use ConcatDataset."))
            yield dataset


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is row `i` of each tensor or array."""

    def __init__(self, *tensors: Any) -> None:
        if not tensors or not all(getattr(tensor, "ndim", 0) for tensor in tensors):
            problem = (
                f"tensors={checks.show(tensors)} can't be used. Pass one or more tensors or "
                "arrays, each with an axis of samples."
            )
            raise also(IndexError, InvalidTypeError(problem))
        self.tensors = tensors
        for tensor in tensors:  # this brings Jittor's to the CPU, where forked workers can read it
            self._framework.rows(tensor)
        lengths = [tensor.shape[0] for tensor in tensors]
        if len(set(lengths)) > 1:
            problem = f"The tensors have {lengths} rows. Pass tensors whose first axes are equal."
            raise also(AssertionError, InvalidValueError(problem))

    def __len__(self) -> int:
        return int(self.tensors[0].shape[0])

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(self._framework.row(tensor, index) for tensor in self.tensors)

    @property
    def _fields(self) -> list[object]:
        """What a whole batch is gathered from."""
        return list(map(self._framework.rows, self.tensors))


def is_iterable_dataset(dataset: object) -> bool:
    """Whether samples come from `__iter__`. The base class may also be torch's or Paddle's."""
    kind = type(dataset)
    if not hasattr(kind, "__getitem__"):
        return hasattr(kind, "__iter__")
    return any(base.__name__ == "IterableDataset" for base in kind.__mro__)
