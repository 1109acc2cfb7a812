"""torch's samplers of single indices whose order is a plan too."""

from __future__ import annotations

import functools
from abc import ABCMeta
from collections.abc import Sized
from typing import Any

from unisample import checks, torch_api
from unisample.compat.native import has_own_iter
from unisample.compat.ordered import Order, Sequential
from unisample.compat.ranks import RankPlan, ReplanningSampler, scripts_seed
from unisample.compat.torch.generator import GeneratorLink, one_of
from unisample.compat.torch.index_sampler import IndexSampler
from unisample.compat.torch.orders import LOADER_DRAWS, TorchDistributed, TorchRandom
from unisample.data.torch_draws import torch_size
from unisample.errors import InvalidTypeError
from unisample.sampling.factory import SamplerOptions
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import World, has_other_ranks


class SequentialSampler(IndexSampler, torch_api.SequentialSampler):
    """Every index, in order.

    >>> list(SequentialSampler(range(3), backend="numpy"))
    [0, 1, 2]
    """

    _native_name = "SequentialSampler"

    def __init__(self, data_source: Sized, *, backend: str | None = None) -> None:
        self._join(backend)
        super().__init__(_sized(data_source))

    @property
    def order(self) -> Order:
        return Sequential(checks.length(self.data_source))


class RandomSampler(IndexSampler, torch_api.RandomSampler):
    """What torch's gives. Once it has a `seed`, an epoch or a plan, it follows that seed alone.

    Args:
        data_source: anything with `__len__`.
        replacement: whether each index is drawn on its own.
        num_samples: the indices in a loop; by default the dataset's length.
        generator: as for torch's. A plan reads only its seed. A new seed is then an error: call
            `set_epoch`.
        seed: in place of a generator, its seed. A plan without either takes the script's, as
            `torch.manual_seed` gave it; or 0 on several ranks, which may share its order out. A
            loaded state's seed takes its place.
        in_loader: give the order of `DataLoader(shuffle=True, generator=...)`, which takes draws of
            its own from the generator in each epoch. With `persistent_workers`, only its first
            epoch agrees.
        backend: whose `Sampler` this is; by default torch's, if it is installed.

    >>> list(RandomSampler(range(5), seed=0, backend="numpy"))
    [4, 0, 1, 3, 2]
    """

    _native_name = "RandomSampler"
    _seeded: torch_api.Generator | None = None

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
        *,
        seed: int | None = None,
        in_loader: bool = False,
        backend: str | None = None,
    ) -> None:
        self._join(backend)
        given = one_of(seed, generator)
        is_seed = checks.is_integer(given)
        super().__init__(_sized(data_source), replacement, num_samples, None if is_seed else given)
        torch_size("data_source", self._size())
        if self.generator is not None and not hasattr(self.generator, "initial_seed"):
            raise InvalidTypeError(
                f"generator={checks.show(given)} tells no seed. Pass a seed or a torch.Generator."
            )
        self._has_scripts_seed, self._in_loader = given is None, checks.flag("in_loader", in_loader)
        own = given if self.generator is None else self.generator.initial_seed()
        self.seed: int = scripts_seed(backend) if own is None else own
        if is_seed or self._in_loader:
            self._follow_seed()
        if self.generator is not None and not has_own_iter(self):
            self._link = GeneratorLink(self.generator)
        self._fix("seed")

    @property
    def order(self) -> TorchRandom:
        self._follow_seed()
        size, total = self._size(), checks.integer("num_samples", self.num_samples, 1)
        order = TorchRandom(size, total, self.seed, self.replacement, self._in_loader)
        order.has_scripts_seed = self._has_scripts_seed
        return order

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop the one that torch's gives after this many finished loops."""
        start = self.order.start(checks.integer("epoch", epoch))
        self._follow_seed().set_state((self.seed, start))
        self._link.name(int(epoch))

    def __getstate__(self) -> dict[str, Any]:
        is_read = self._seeded is not None  # older torch's does not pickle
        return {**vars(self), "generator": None} if is_read else vars(self)

    def _source(self) -> Any:
        return super()._source() if self._seeded is None else self._follow_seed()

    def _loops_generator(self) -> object:
        if self._seeded is None:
            return super()._loops_generator()
        seed, position = self._follow_seed().get_state()
        return self._seeded.set_state((seed, position + LOADER_DRAWS * self._in_loader))

    def _follow_seed(self) -> torch_api.Generator:
        if self._has_scripts_seed and has_other_ranks():
            self._take_seed(0)
        elif self.generator is not None:
            self._take_seed(self.generator.initial_seed())  # the caller may have seeded it again
        if self._seeded is None or self._seeded.initial_seed() != self.seed:
            self._seeded = torch_api.Generator().manual_seed(self.seed)
        return self._seeded

    def _take_seed(self, seed: int) -> None:
        object.__setattr__(self, "seed", seed)


class _WithLoadersSampler(ABCMeta):
    def __instancecheck__(cls, thing: object) -> bool:
        """Loops call `loader.sampler.set_epoch` only if that is a `DistributedSampler`."""
        is_loaders = cls is DistributedSampler and hasattr(type(thing), "is_a_loaders_sampler")
        return is_loaders or super().__instancecheck__(thing)


class DistributedSampler(IndexSampler, torch_api.DistributedSampler, metaclass=_WithLoadersSampler):
    """What torch's gives. `backend` is torch by default, if that is installed.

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
        self._join(backend)
        super().__init__(_sized(dataset), num_replicas, rank, shuffle, seed, drop_last)
        if self.shuffle:
            torch_size("dataset", self._size)
        self._fix("dataset")

    @property
    def order(self) -> Order:
        replicas = self._locator.guess().size
        return TorchDistributed(self._size, replicas, self.shuffle, self.seed, self.drop_last)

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


def _sized(data: Sized) -> Sized:
    """A plan also takes a number of samples."""
    return range(checks.size_of("data_source", data)) if checks.is_integer(data) else data
