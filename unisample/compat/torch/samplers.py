"""Samplers of single indices, with the signatures and the orders of torch's."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sized
from typing import Any

from unisample import checks
from unisample.compat.native import derived
from unisample.compat.ordered import Order, Sequential
from unisample.compat.placement import PlacedSampler, Placement, locator_on, sampler_backend
from unisample.compat.torch.generator import given_seed
from unisample.compat.torch.index_sampler import IndexSampler
from unisample.compat.torch.orders import TorchDistributed, TorchRandom
from unisample.data.torch_draws import TorchDraws, torch_seed, torch_size
from unisample.errors import InvalidValueError
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator, World
from unisample.world.locator import Located


class SequentialSampler(IndexSampler):
    """Every index, in order.

    >>> list(SequentialSampler(range(3), backend="numpy"))
    [0, 1, 2]
    """

    def __init__(self, data_source: Sized, *, backend: str | None = None) -> None:
        self.data_source = data_source
        self._order = Sequential(checks.size_of("data_source", data_source))
        self._follow(backend, "data_source")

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
        self._follow(backend, "data_source", "seed", "replacement", "num_samples")

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop the one that torch's gives after this many finished loops."""
        self._draws.seek(self._random.start(checks.integer("epoch", epoch)))
        self._link.name(int(epoch))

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
    _locator = Locator()  # for a subclass that sets its own attributes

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
        self._follow(backend, "dataset", "num_samples", "total_size")

    @property
    def order(self) -> Order:
        replicas = self._locator.guess().size
        return TorchDistributed(self._size, replicas, self.shuffle, self.seed, self.drop_last)

    def __len__(self) -> int:
        return int(self.num_samples)

    num_samples = derived(lambda self: self.order.total // self.num_replicas)
    total_size = derived(lambda self: self.order.total)

    def set_epoch(self, epoch: int) -> None:
        """Give this epoch's order from now on."""
        self.epoch = checks.integer("epoch", epoch)

    def __iter__(self) -> Iterator[int]:
        yield from self.order.indices(self.epoch)[self.rank :: self.num_replicas].tolist()
        self._locator.confirm()

    def _core_in_batches(self, batch_size: int, drop_last: bool, tail: Tail | None) -> Sampler:
        """For a loader, which then needs no rank of its own."""
        place = functools.partial(self._place, batch_size, drop_last, tail)
        return PlacedSampler(place, self._locator)

    def _place(self, size: int, drop_last: bool, tail: Tail | None, world: World) -> Placement:
        return Placement(self.batches(size, drop_last), world, tail)

    def _is_fixed(self, name: str) -> bool:
        is_in_a_plan = self._link.is_followed and name in ("shuffle", "seed", "drop_last")
        return is_in_a_plan or super()._is_fixed(name)
