"""Samplers of single indices, with the signatures and the orders of torch's."""

from __future__ import annotations

import functools
from abc import ABCMeta
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from unisample import checks
from unisample.compat.native import derived, has_own_iter
from unisample.compat.ordered import Order, Sequential
from unisample.compat.ranks import (
    RankPlan,
    ReplanningSampler,
    locator_on,
    sampler_backend,
    scripts_seed,
)
from unisample.compat.torch.generator import GeneratorLink, given_seed
from unisample.compat.torch.index_sampler import IndexSampler
from unisample.compat.torch.orders import TorchDistributed, TorchRandom
from unisample.data.torch_draws import TorchDraws, torch_seed, torch_size
from unisample.errors import InvalidValueError
from unisample.sampling.factory import SamplerOptions
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator, World, has_other_ranks
from unisample.world.locator import Located


class SequentialSampler(IndexSampler):
    """Every index, in order.

    >>> list(SequentialSampler(range(3), backend="numpy"))
    [0, 1, 2]
    """

    def __init__(self, data_source: Sized, *, backend: str | None = None) -> None:
        self.data_source = data_source
        checks.size_of("data_source", data_source)
        self._follow(backend)

    @property
    def order(self) -> Order:
        return Sequential(checks.size_of("data_source", self.data_source))

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(IndexSampler):
    """What torch's gives with a generator of this seed, loop after loop.

    Args:
        data_source: anything with `__len__`.
        seed: the generator's seed. By default it is the script's, as `torch.manual_seed` gave it;
            or 0 where there are several ranks, which may share its order out.
        replacement: whether each index is drawn on its own.
        num_samples: the indices in a loop; by default the dataset's length.
        generator: in place of `seed`, a freshly seeded `torch.Generator`. It is left as it is.
        in_loader: give the order of `DataLoader(shuffle=True, generator=...)`, which takes draws
            of its own from the generator in each epoch.
        backend: whose `Sampler` this is; by default torch's, if it is installed.

    >>> list(RandomSampler(range(5), seed=0, backend="numpy"))
    [4, 0, 1, 3, 2]
    """

    num_samples = derived(lambda self: self._num_samples or self._size())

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
        given = given_seed(seed, generator)
        self.data_source, self._has_scripts_seed = data_source, given is None
        self.seed = scripts_seed(backend) if given is None else given
        self.replacement = checks.flag("replacement", replacement)
        self._num_samples = num_samples is not None and checks.integer(
            "num_samples", num_samples, 1
        )
        self._in_loader, self._draws = checks.flag("in_loader", in_loader), TorchDraws(self.seed)
        self.generator = generator if hasattr(generator, "initial_seed") else None
        if self.generator is not None and not has_own_iter(self):
            self._link = GeneratorLink(self.generator)
        self._follow(backend, "seed")

    @property
    def order(self) -> TorchRandom:
        size, total = self._size(), checks.integer("num_samples", self.num_samples, 1)
        if self._has_scripts_seed and has_other_ranks():
            self._take_seed(0)
        order = TorchRandom(size, total, self.seed, self.replacement, self._in_loader)
        order.has_scripts_seed = self._has_scripts_seed
        return order

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop the one that torch's gives after this many finished loops."""
        start = self.order.start(checks.integer("epoch", epoch))
        self._draws.seek(start)
        self._link.name(int(epoch))

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None and self.generator.initial_seed() != self.seed:
            self._take_seed(given_seed(None, self.generator) or 0)  # the caller has seeded it again
        order = self.order
        for indices in order.passes(self._draws):
            yield from indices.tolist()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "generator": None}  # older torch's does not pickle

    def _take_seed(self, seed: int) -> None:
        if seed != self.seed:
            object.__setattr__(self, "seed", seed)
            self._draws = TorchDraws(seed)

    def _size(self) -> int:
        return torch_size("data_source", checks.size_of("data_source", self.data_source))


class _WithLoadersSampler(ABCMeta):
    def __instancecheck__(cls, thing: object) -> bool:
        """Loops call `loader.sampler.set_epoch` only if that is a `DistributedSampler`."""
        is_loaders = cls is DistributedSampler and hasattr(type(thing), "is_a_loaders_sampler")
        return is_loaders or super().__instancecheck__(thing)


class DistributedSampler(Located, IndexSampler, metaclass=_WithLoadersSampler):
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
    # For a subclass that does not call the constructor.
    _locator, shuffle, seed, drop_last, epoch = Locator(), True, 0, False, 0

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
        size = checks.size_of("dataset", dataset)
        self.dataset, self.epoch = dataset, 0
        self._locate(locator_on(sampler_backend(backend, "torch"), rank, num_replicas))
        self.shuffle, self.seed = checks.flag("shuffle", shuffle), torch_seed("seed", seed)
        self.drop_last = checks.flag("drop_last", drop_last)
        if self.shuffle:
            torch_size("dataset", size)
        self._size = size
        self._follow(backend, "dataset")

    @property
    def order(self) -> Order:
        replicas = self._locator.guess().size
        size = vars(self).get("_size") or checks.size_of("dataset", self.dataset)
        return TorchDistributed(size, replicas, self.shuffle, self.seed, self.drop_last)

    def __len__(self) -> int:
        return int(self.num_samples)

    num_samples = derived(lambda self: self.order.total // self.num_replicas)
    total_size = derived(lambda self: self.order.total)

    def set_epoch(self, epoch: int) -> None:
        """Give this epoch's order from now on."""
        self.epoch = checks.integer("epoch", epoch)

    def __iter__(self) -> Iterator[int]:
        indices = np.resize(self.order.indices(self.epoch), self.total_size)
        yield from indices[self.rank :: self.num_replicas][: self.num_samples].tolist()
        self._locator.confirm()

    def _sampler_in_batches(
        self, batch_size: int, drop_last: bool, options: SamplerOptions
    ) -> Sampler | None:
        """A loader needs no rank of its own."""
        if options.locator[:2] != (None, None) or not self._has_its_order:
            return super()._sampler_in_batches(batch_size, drop_last, options)
        place = functools.partial(self._place, batch_size, drop_last, options.tail)
        return ReplanningSampler(place, self._locator)

    def _place(self, size: int, drop_last: bool, tail: Tail | None, world: World) -> RankPlan:
        return RankPlan(self.batches(size, drop_last), world, tail)

    @property
    def _has_its_order(self) -> bool:
        """Samplers for evaluation set these two, so that nothing is topped up."""
        return super()._has_its_order and not {"num_samples", "total_size"} & vars(self).keys()
