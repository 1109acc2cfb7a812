"""The dataset classes of `torch.utils.data`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import jittor as jt
import numpy as np

from unisample import checks
from unisample.backends.jittor.tensors import to_var
from unisample.data.concat import Concat
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.loading.structure import Array

_T_co = TypeVar("_T_co", covariant=True)


class Dataset(Generic[_T_co]):
    """A dataset with `__getitem__` and `__len__`. The loader does not ask for this base class."""

    def __getitem__(self, index: Any) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Any) -> Any:
        return _ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co]):
    """A dataset with `__iter__`. Every worker runs it; `get_worker_info()` tells them apart."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __add__(self, other: Any) -> Any:
        if not is_iterable_dataset(other):
            raise InvalidTypeError(
                f"An IterableDataset can't be followed by {checks.show(other)}. Add another one."
            )
        return _ChainDataset(self, other)


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is row `i` of each `Var` or array.

    Jittor has no `Var` without axes, so the row of a flat `Var` is a NumPy scalar. A batch of
    labels then has the shape `(n,)`, as on torch.
    """

    def __init__(self, *tensors: Any) -> None:
        if not tensors or not all(getattr(tensor, "ndim", 0) for tensor in tensors):
            raise InvalidTypeError(
                f"tensors={checks.show(tensors)} can't be used. Pass one or more Vars or arrays, "
                "each with an axis of samples."
            )
        self.tensors = tensors
        # This also brings the Vars to the CPU, where forked workers can read them.
        lengths = [len(_view(tensor)) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise InvalidValueError(
                f"The tensors have {lengths} rows. Pass tensors whose first axes are equal."
            )

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        rows = [_view(tensor)[index] for tensor in self.tensors]
        return tuple(
            to_var(row) if row.ndim and isinstance(tensor, jt.Var) else row
            for tensor, row in zip(self.tensors, rows, strict=True)
        )


def take_rows(dataset: TensorDataset, indices: Sequence[Any]) -> list[Array] | None:
    """A whole batch in one step, or None if the indices need the slow path or its errors."""
    if not indices or set(map(type, indices)) != {int}:
        return None
    try:
        at = np.array(indices)
        return [_view(tensor)[at] for tensor in dataset.tensors]
    except IndexError:
        return None


def is_iterable_dataset(dataset: object) -> bool:
    """Whether samples come from `__iter__`. The base class may also be torch's or Paddle's."""
    kind = type(dataset)
    if not hasattr(kind, "__getitem__"):
        return hasattr(kind, "__iter__")
    return any(base.__name__ == "IterableDataset" for base in kind.__mro__)


def _view(tensor: Any) -> Array:
    return np.asarray(tensor.data if isinstance(tensor, jt.Var) else tensor)


class _ConcatDataset(Concat, Dataset[Any]):
    pass


class _ChainDataset(IterableDataset[Any]):
    def __init__(self, *datasets: Any) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        for dataset in self.datasets:
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))
