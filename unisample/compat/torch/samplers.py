"""Samplers of single indices, with the signatures and the orders of torch's."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sized
from typing import Any

from unisample import checks
from unisample.backends.discovery import load_backend
from unisample.compat.ordered import Order, Ordered, Sequential
from unisample.compat.placement import locator_on, sampler_backend
from unisample.compat.torch.generator import given_seed
from unisample.compat.torch.orders import TorchDistributed, TorchRandom
from unisample.data.torch_draws import TorchDraws, torch_seed, torch_size
from unisample.errors import InvalidValueError
from unisample.plans.plan import Plan
from unisample.world.locator import Located

# The module in which each built-in backend's framework keeps its sampler classes.
_SAMPLER_MODULES = {
    "unisample.backends.torch": "torch.utils.data",
    "unisample.backends.paddle": "paddle.io",
    "unisample.backends.jittor": "unisample.backends.jittor",
}


class IndexSampler:
    """Each instance is also a `Sampler` of its backend's framework.

    That matters most for `DistributedSampler`: a trainer that does not know it for one shards its
    indices a second time.
    """

    _order: Order
    _native_name = "Sampler"
    _made_from: tuple[type, str] | None = None

    def __new__(cls, *_args: Any, backend: str | None = None, **_kwargs: Any) -> Any:
        home = type(load_backend(sampler_backend(backend, "torch"))).__module__
        modules = [module for name, module in _SAMPLER_MODULES.items() if home.startswith(name)]
        return _blank(cls, modules[0]) if modules and not cls._made_from else object.__new__(cls)

    @property
    def order(self) -> Order:
        return self._order

    def batches(self, batch_size: int, drop_last: bool = False) -> Plan:
        """The plan of the batches that torch's `DataLoader` makes of this sampler.

        Give it to `unisample.loader`, which counts the epochs itself and can resume.
        """
        return Ordered(self.order, batch_size, drop_last)

    def __len__(self) -> int:
        return self.order.total // self.order.replicas

    def __reduce__(self) -> tuple[Any, ...]:
        if self._made_from is None:
            return object.__new__, (type(self),), vars(self)
        return _blank, self._made_from, vars(self)


def _blank(cls: Any, module: str) -> Any:
    # A process that unpickles a sampler may not have its framework, and needs none to iterate it.
    return object.__new__(_with_native_base(cls, module) if module in sys.modules else cls)


@functools.cache
def _with_native_base(cls: type[IndexSampler], module: str) -> type:
    classes = sys.modules[module]
    base = getattr(classes, cls._native_name, classes.Sampler)
    members = {"__module__": cls.__module__, "__doc__": cls.__doc__, "_made_from": (cls, module)}
    return type(cls.__name__, (cls, base), members)


class SequentialSampler(IndexSampler):
    """Every index, in order.

    >>> list(SequentialSampler(range(3), backend="numpy"))
    [0, 1, 2]
    """

    def __init__(self, data_source: Sized, *, backend: str | None = None) -> None:
        self.data_source = data_source
        self._order = Sequential(checks.size_of("data_source", data_source))

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(IndexSampler):
    """What torch's gives with a generator of this seed, loop after loop.

    Args:
        data_source: anything with `__len__`.
        seed: the generator's seed; 0 by default.
        replacement: whether each index is drawn on its own.
        num_samples: the indices in a loop; by default the dataset's length.
        generator: in place of `seed`, a freshly seeded `torch.Generator`. It is left as it is.
        in_loader: give the order of `DataLoader(shuffle=True, generator=...)`, which takes draws
            of its own from the generator in each epoch.
        backend: whose `Sampler` this is; by default torch's, if it is installed.

    >>> list(RandomSampler(range(5), seed=0, backend="numpy"))
    [4, 0, 1, 3, 2]
    """

    order: TorchRandom

    def __init__(
        self,
        data_source: Sized,
        seed: int | None = None,
        *,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
        in_loader: bool = False,
        backend: str | None = None,
    ) -> None:
        size = torch_size("data_source", checks.size_of("data_source", data_source))
        if not size:
            raise InvalidValueError(
                f"data_source={checks.show(data_source)} is empty, so there is nothing to shuffle. "
                "Check where its samples come from."
            )
        self.data_source, self.seed = data_source, given_seed(seed, generator) or 0
        self.replacement = checks.flag("replacement", replacement)
        self.num_samples = checks.integer(
            "num_samples", size if num_samples is None else num_samples, 1
        )
        self._order = self._random = TorchRandom(
            size, self.num_samples, self.seed, self.replacement, checks.flag("in_loader", in_loader)
        )
        self._draws = TorchDraws(self.seed)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop the one that torch's gives after this many finished loops."""
        self._draws.seek(self._random.start(checks.integer("epoch", epoch)))

    def __iter__(self) -> Iterator[int]:
        for indices in self._random.passes(self._draws):
            yield from indices.tolist()


class DistributedSampler(Located, IndexSampler):
    """What torch's gives. As there, the order changes only with `set_epoch`.

    Args:
        dataset: anything with `__len__`.
        num_replicas: the number of ranks. None asks the process group, then the launcher.
        rank: this process's rank, likewise.
        shuffle: whether each epoch has a random order.
        seed: added to the epoch, it seeds that order.
        drop_last: whether the end is cut off, and not topped up, to give all ranks equally many.
        backend: whose `Sampler` this is; by default torch's, if it is installed.

    >>> list(DistributedSampler(range(5), num_replicas=2, rank=1, backend="numpy"))
    [0, 3, 4]
    """

    _native_name = "DistributedSampler"

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        backend: str | None = None,
    ) -> None:
        self._size = checks.size_of("dataset", dataset)
        self.dataset, self.epoch = dataset, 0
        self._locate(locator_on(sampler_backend(backend, "torch"), rank, num_replicas))
        self.shuffle, self.seed = checks.flag("shuffle", shuffle), torch_seed("seed", seed)
        self.drop_last = checks.flag("drop_last", drop_last)
        if self.shuffle:
            torch_size("dataset", self._size)

    @property
    def order(self) -> Order:
        replicas = self._locator.guess().size
        return TorchDistributed(self._size, replicas, self.shuffle, self.seed, self.drop_last)

    def __len__(self) -> int:
        return self.order.total // self.num_replicas

    num_samples = property(__len__)
    total_size = property(lambda self: self.order.total)

    def set_epoch(self, epoch: int) -> None:
        """Give this epoch's order from now on."""
        self.epoch = checks.integer("epoch", epoch)

    def __iter__(self) -> Iterator[int]:
        yield from self.order.indices(self.epoch)[self.rank :: self.num_replicas].tolist()
        self._locator.confirm()
