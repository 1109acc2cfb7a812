"""The sampler classes of `torch.utils.data`. Each draws what torch's draws, and no sooner."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from unisample import checks, per_sample
from unisample.data.torch_draws import shared_order, torch_seed
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.foreign import batches_of
from unisample.plans.plan import count_batches
from unisample.tensors import tensor_as_array, tensor_types
from unisample.torch_api.error_types import raising_also
from unisample.torch_api.framework import OnFramework
from unisample.torch_api.generator import Drawing, check_generator, draws_of
from unisample.world import Locator
from unisample.world.locator import Located

_T_co = TypeVar("_T_co", covariant=True)
# How many indices torch draws at once with replacement.
_AT_ONCE = 32


class derived:
    """A property that a subclass may overwrite, as it may the original's plain attribute."""

    def __init__(self, compute: Callable[[Any], object]) -> None:
        self._compute = compute

    def __get__(self, thing: object, _kind: type | None = None) -> Any:
        return self if thing is None else self._compute(thing)


class Sampler(OnFramework, Generic[_T_co]):
    """Gives the keys of a dataset's samples. Any iterable does as well."""

    # While a loader reads an epoch that a state of an earlier release stands in, that order.
    _released_order: list[Any] | None = None

    def __init__(self, data_source: Any = None) -> None:
        if data_source is not None:
            self.data_source = data_source

    def __iter__(self) -> Iterator[_T_co]:
        return self._order() if self._released_order is None else iter(self._released_order)

    def _order(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def _released_orders(self, epoch: int) -> Iterator[list[Any]] | None:
        """The orders that it may have had in an earlier release. None if they were the same."""
        return self._framework.released_orders(self, epoch)


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = _sized("data_source", data_source)

    def __len__(self) -> int:
        return checks.length(self.data_source)

    def _order(self) -> Iterator[int]:
        return iter(range(checks.length(self.data_source)))


class RandomSampler(Drawing, Sampler[int]):
    """`num_samples` indices in a new order each time. Without replacement, pass after pass.

    >>> list(RandomSampler(range(5), generator=0))
    [4, 0, 1, 3, 2]
    """

    num_samples = derived(lambda self: self._num_samples or checks.length(self.data_source))

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        if checks.is_integer(replacement):
            raise InvalidTypeError(
                f"replacement={replacement} is not True or False. Pass a seed by name, as "
                f"generator={replacement}."
            )
        self.data_source = _sized("data_source", data_source)
        self.replacement = checks.flag("replacement", replacement)
        with raising_also(ValueError):
            self._num_samples = (
                None if num_samples is None else checks.integer("num_samples", num_samples, 1)
            )
        self.generator = check_generator(generator, self._framework)
        if not self.num_samples:
            self._size()

    def __len__(self) -> int:
        return int(self.num_samples)

    def _size(self) -> int:
        if not (size := checks.length(self.data_source)):
            raise InvalidValueError(
                f"data_source={checks.show(self.data_source)} is empty, so there is nothing to "
                "shuffle. Check where its samples come from."
            )
        return size

    def _order(self) -> Iterator[int]:
        size, count, draws = self._size(), self.num_samples, draws_of(self._loops_generator())
        if self.replacement:
            for start in range(0, count, _AT_ONCE):
                yield from draws.below(size, min(_AT_ONCE, count - start)).tolist()
            return
        for _ in range(count // size):
            yield from draws.permutation(size).tolist()
        yield from draws.permutation(size)[: count % size].tolist()  # even if it takes none

    def _loops_generator(self) -> object:
        source = self._source()
        if self.generator is not None:
            return source
        return self._framework.names["Generator"]().manual_seed(draws_of(source).seed())


class SubsetRandomSampler(Drawing, Sampler[Any]):
    """The given indices, in a new order each time."""

    def __init__(self, indices: Any, generator: Any = None) -> None:
        self.indices = as_keys(checks.dataset("indices", indices))
        self.generator = check_generator(generator, self._framework)

    def __len__(self) -> int:
        return len(self.indices)

    def _order(self) -> Iterator[Any]:
        for at in draws_of(self._source()).permutation(len(self.indices)).tolist():
            yield self.indices[at]


class WeightedRandomSampler(Drawing, Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight.

    `weights` is a float64 copy. Each loop reads it anew, and checks its values.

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
        with raising_also(ValueError):
            self.num_samples = checks.integer("num_samples", num_samples, 1)
            self.replacement = checks.flag("replacement", replacement)
        with raising_also(ValueError), raising_also(RuntimeError):
            numbers = per_sample.numbers("weights", weights).astype(np.float64)
        self.weights: Any = self._framework.tensors.from_array(numbers)
        self.generator = check_generator(generator, self._framework)

    def __len__(self) -> int:
        return self.num_samples

    def _order(self) -> Iterator[int]:
        with raising_also(RuntimeError):
            weights = per_sample.numbers("weights", self.weights).astype(np.float64)
            if (wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
                checks.weight(f"weights[{wrong[0]}]", float(weights[wrong[0]]))
            positive = np.count_nonzero(weights)
            if positive < (1 if self.replacement else self.num_samples):
                raise InvalidValueError(
                    f"num_samples={self.num_samples} can't be drawn from {positive} samples of "
                    "positive weight. Give more samples a weight, or pass replacement=True."
                )
        draws = draws_of(self._source())
        yield from draws.weighted(weights, self.num_samples, self.replacement).tolist()


class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` keys from another sampler."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = as_keys(iterable("sampler", sampler))
        with raising_also(ValueError):
            self.batch_size = checks.integer("batch_size", batch_size, 1)
            self.drop_last = checks.flag("drop_last", drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def _order(self) -> Iterator[list[Any]]:
        return batches_of(self.sampler, self.batch_size, self.drop_last)


class DistributedSampler(Located, Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share, from the `rank`-th.

    Args:
        dataset: anything with `__len__`.
        num_replicas: the number of ranks. None asks the process group, then the launcher.
        rank: this process's rank, likewise.
        shuffle: whether each epoch has a random order. It changes only with `set_epoch`.
        seed: added to the epoch, it seeds that order.
        drop_last: whether the end is cut off, and not topped up, to give all ranks equally many.

    >>> list(DistributedSampler(range(5), num_replicas=2, rank=1))
    [0, 3, 4]
    """

    # For a subclass that does not call the constructor.
    _locator, shuffle, seed, drop_last, epoch = Locator(), True, 0, False, 0
    _has_been_told_epoch = False

    _size = derived(lambda self: checks.length(self.dataset))
    num_samples = derived(lambda self: count_batches(self._size, self.num_replicas, self.drop_last))
    total_size = derived(lambda self: self.num_samples * self.num_replicas)

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.dataset, self.epoch = _sized("dataset", dataset), 0
        vars(self)["_size"] = checks.length(dataset)
        if num_replicas is not None:
            checks.integer("num_replicas", num_replicas, 1)
        self._locate(Locator(rank, num_replicas, self._framework.find_world))
        self.shuffle = checks.switch("shuffle", shuffle)
        with raising_also(RuntimeError):
            self.seed = torch_seed("seed", seed)
        self.drop_last = checks.switch("drop_last", drop_last)

    def set_epoch(self, epoch: int) -> None:
        """Give this epoch's order from now on."""
        self.epoch, self._has_been_told_epoch = checks.integer("epoch", epoch), True

    def __len__(self) -> int:
        return int(self.num_samples)

    def _order(self) -> Iterator[int]:
        seed = self.seed + self.epoch if self.shuffle else None
        indices = shared_order(checks.length(self.dataset), self.total_size, seed)
        own = indices[self.rank :: self.num_replicas][: self.num_samples].tolist()
        return itertools.chain(own, self._confirm())

    def _confirm(self) -> Iterator[int]:
        self._locator.confirm()
        yield from ()


def iterable(name: str, value: Any) -> Any:
    """Anything that a `for` loop takes."""
    if not (hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
        raise InvalidTypeError(
            f"{name}={checks.show(value)} can't be iterated. Pass a sampler or a list."
        )
    return value


def as_keys(keys: Any) -> Any:
    """A list in place of Paddle's or Jittor's tensor, whose items not every dataset could take."""
    return tensor_as_array(keys).tolist() if isinstance(keys, tensor_types(but="torch")) else keys


def _sized(name: str, value: Any) -> Any:
    if not hasattr(value, "__len__"):
        raise InvalidTypeError(
            f"{name}={checks.show(value)} has no length. Give it __len__, or pass a sampler."
        )
    return value
