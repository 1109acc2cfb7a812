"""The sampler classes of `torch.utils.data`. Their shuffles are unisample's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

import jittor as jt
import numpy as np

from unisample import checks, per_sample
from unisample.backends.jittor.torch_api.error_types import raising_also
from unisample.backends.jittor.torch_api.generator import SharedSeeds, check_generator, draw_seed
from unisample.checks import Ints
from unisample.data.torch_draws import torch_seed
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order import hashing
from unisample.order.permutation import permute
from unisample.plans.plan import count_batches
from unisample.plans.weighted import Weighted
from unisample.sampling.steps import rank_batches
from unisample.world import ALONE, Locator, look_around
from unisample.world.groups import jittor_group
from unisample.world.locator import Located

_T_co = TypeVar("_T_co", covariant=True)
_CHUNK = 2**14


class Sampler(Generic[_T_co]):
    """Gives the keys of a dataset's samples. Any iterable does as well."""

    def __init__(self, data_source: Any = None) -> None:
        if data_source is not None:
            self.data_source = data_source

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Any) -> None:
        self.data_source = _sized("data_source", data_source)

    def __len__(self) -> int:
        return checks.length(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class SeededSampler(Sampler[Any]):
    """A sampler whose order is a function of one seed, so that ranks can agree on it."""

    def __init__(self, generator: Any) -> None:
        self.generator = check_generator(generator)
        self._shared = SharedSeeds()

    def __iter__(self) -> Iterator[Any]:
        return self._order(draw_seed(self.generator))

    def shared_order(self, epoch: int) -> Iterator[Any]:
        """An epoch's order, the same on every rank."""
        return self._order(self._shared.seed(self.generator, epoch))

    def _order(self, seed: int) -> Iterator[Any]:
        raise NotImplementedError


class RandomSampler(SeededSampler):
    """`num_samples` indices in a new order each time. Without replacement, pass after pass."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        super().__init__(generator)
        self.data_source = _sized("data_source", data_source)
        self.replacement = checks.flag("replacement", replacement)
        with raising_also(ValueError):
            self._num_samples = (
                None if num_samples is None else checks.integer("num_samples", num_samples, 1)
            )
        self._size()

    @property
    def num_samples(self) -> int:
        """How many indices a loop gives. By default it follows the dataset's length."""
        return self._num_samples or checks.length(self.data_source)

    def __len__(self) -> int:
        return self.num_samples

    def _size(self) -> int:
        size = checks.length(self.data_source)
        if not size:
            raise InvalidValueError(
                f"data_source={checks.show(self.data_source)} is empty, so there is nothing to "
                "shuffle. Check where its samples come from."
            )
        return size

    def _order(self, seed: int) -> Iterator[int]:
        size, count = self._size(), self.num_samples
        if self.replacement:
            return _lazily(count, lambda at: hashing.extend_all(seed, at) % np.uint64(size))
        if count <= size:
            return _lazily(count, lambda at: permute(at, size, hashing.extend(seed, 0)))
        return _lazily(
            count, lambda at: permute(at % size, size, hashing.extend_all(seed, at // size))
        )


class SubsetRandomSampler(SeededSampler):
    """The given indices, in a new order each time."""

    def __init__(self, indices: Any, generator: Any = None) -> None:
        super().__init__(generator)
        checks.dataset("indices", indices)
        self.indices = indices.numpy().tolist() if isinstance(indices, jt.Var) else indices

    def __len__(self) -> int:
        return len(self.indices)

    def _order(self, seed: int) -> Iterator[Any]:
        size, key = len(self), hashing.key(seed)
        return map(self.indices.__getitem__, _lazily(size, lambda at: permute(at, size, key)))


class WeightedRandomSampler(SeededSampler):
    """`num_samples` indices, each drawn in proportion to its weight.

    `weights` is a float64 array of its own. Each loop reads it anew, and checks its values.

    >>> list(WeightedRandomSampler([0, 5, 0], 3))
    [1, 1, 1]
    """

    def __init__(
        self,
        weights: Iterable[float],
        num_samples: int,
        replacement: bool = True,
        generator: Any = None,
    ) -> None:
        super().__init__(generator)
        with raising_also(ValueError):
            self.num_samples = checks.integer("num_samples", num_samples, 1)
            self.replacement = checks.flag("replacement", replacement)
        with raising_also(ValueError), raising_also(RuntimeError):
            self.weights = per_sample.numbers("weights", weights).astype(np.float64)

    def __len__(self) -> int:
        return self.num_samples

    def _order(self, seed: int) -> Iterator[int]:
        count = self.num_samples
        with raising_also(RuntimeError):
            plan = Weighted(
                self.weights, 1, num_samples=count, replacement=self.replacement, seed=seed
            )
        return _lazily(count, lambda at: plan.samples(at, 0))


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` keys from another sampler."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = iterable("sampler", sampler)
        with raising_also(ValueError):
            self.batch_size = checks.integer("batch_size", batch_size, 1)
            self.drop_last = checks.flag("drop_last", drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        return rank_batches(self.sampler, self.batch_size, self.drop_last, ALONE)


class DistributedSampler(Located, Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share, from the `rank`-th.

    The order changes only with `set_epoch`. The end is topped up from the start, or with
    `drop_last` cut off, so that all ranks get equally many.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.dataset = _sized("dataset", dataset)
        if num_replicas is not None:
            checks.integer("num_replicas", num_replicas, 1)
        self._locate(
            Locator(rank, num_replicas, functools.partial(look_around, jittor_group, "jittor"))
        )
        self.shuffle = checks.flag("shuffle", shuffle)
        with raising_also(RuntimeError):
            self.seed = torch_seed("seed", seed)
        self.drop_last = checks.flag("drop_last", drop_last)
        self.epoch = 0
        self._size = checks.length(dataset)

    num_samples = property(
        lambda self: count_batches(self._size, self.num_replicas, self.drop_last)
    )
    total_size = property(lambda self: self.num_samples * self.num_replicas)

    def set_epoch(self, epoch: int) -> None:
        """Give this epoch's order from now on."""
        self.epoch = checks.integer("epoch", epoch)

    def __len__(self) -> int:
        return int(self.num_samples)

    def __iter__(self) -> Iterator[int]:
        size, key = checks.length(self.dataset), hashing.key("shuffle", self.seed, self.epoch)
        rank, count = self._locator.find()

        def indices(steps: Ints) -> Ints:
            positions = (steps * count + rank) % size
            return permute(positions, size, key) if self.shuffle else positions

        return _lazily(self.num_samples, indices)


def is_distributed(sampler: object) -> bool:
    """Whether a sampler gives one rank's share, by the names that such samplers use."""
    return any(
        name in dir(sampler) or hasattr(sampler, name)
        for name in ("num_replicas", "world_size", "nranks")
    )


def iterable(name: str, value: Any) -> Any:
    """Anything that a `for` loop takes."""
    if not (hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
        raise InvalidTypeError(
            f"{name}={checks.show(value)} can't be iterated. Pass a sampler or a list."
        )
    return value


def _sized(name: str, value: Any) -> Any:
    if not hasattr(value, "__len__"):
        raise InvalidTypeError(
            f"{name}={checks.show(value)} has no length. Give it __len__, or pass a sampler."
        )
    return value


def _lazily(count: int, indices: Callable[[Ints], Any]) -> Iterator[int]:
    """`indices` of each position below `count`, a chunk at a time."""
    return chain.from_iterable(
        indices(np.arange(start, min(start + _CHUNK, count), dtype=np.int64)).tolist()
        for start in range(0, count, _CHUNK)
    )
