"""A sampler and a feed as torch's `DistributedSampler`, `BatchSampler` and `DataLoader`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch.utils import data

from unisample import checks
from unisample.backends.pooled import PooledLoader, in_background
from unisample.backends.torch.tensors import pin_memory
from unisample.backends.torch.worker import Hooks
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.integrations.mixins import BatchSamplerMixin, LoaderMixin, SamplerMixin
from unisample.loading.feed import Feed
from unisample.loading.tasks import Watcher
from unisample.protocols import Key
from unisample.sampling import resumable
from unisample.sampling.iterator import LoopIterator
from unisample.torch_api.generator import draws_of
from unisample.workers.job import WorkerOptions


class RankSampler(SamplerMixin, data.DistributedSampler[Key]):
    """The `.sampler` that trainers look for: it is sharded already, and it takes `set_epoch`."""

    is_a_loaders_sampler = True
    rank = property(lambda self: self.core.world.rank)
    num_replicas = property(lambda self: self.core.world.size)

    def __len__(self) -> int:
        return self.core.steps().samples()

    def __iter__(self) -> Iterator[Key]:
        """This rank's indices in the current or coming epoch. It moves nothing on."""
        self.begin_loop()
        return itertools.chain.from_iterable(self.core.steps())


class BatchSampler(BatchSamplerMixin, resumable.BatchSampler, data.BatchSampler):
    """Yields this rank's batches of a plan. `BatchSampler.of` makes one."""


class Loader(LoaderMixin, PooledLoader, data.DataLoader[Any]):
    """`options` may hold any of `DataLoader`'s, which is how Lightning builds a loader anew."""

    def __init__(self, feed: Feed, generator: object = None, **options: object) -> None:
        if not checks.switch("in_order", options.get("in_order", True)):
            raise InvalidValueError(
                "in_order=False can't work: a saved state counts batches in the plan's order. "
                "Leave it out, and raise prefetch_factor if some batches are slow."
            )
        if generator is not None and not isinstance(generator, torch.Generator):
            raise InvalidTypeError(
                f"generator={checks.show(generator)} is not a torch.Generator. Pass one to seed "
                "the workers with; the order of batches comes from the plan's seed."
            )
        own = {n: v for n, v in WorkerOptions.among(options)._asdict().items() if options.get(n)}
        own["pin_memory"] = checks.switch("pin_memory", options.get("pin_memory"))
        # Not the dataset: the base class would refuse a batch sampler if that is also iterable.
        super().__init__(
            data.Dataset(), None, num_workers=feed.num_workers, generator=generator, **own
        )
        ranks = RankSampler(feed.sampler)
        if (batches := self._given_batch_sampler(options)) is None:
            batches = feed.as_batch_sampler(lambda _sampler: BatchSampler.of(ranks))
        # `DataLoader` refuses to set these after its constructor. DeepSpeed reads `batch_size`.
        vars(self).update(sampler=ranks, batch_sampler=batches, batch_size=feed.sampler.batch_size)
        self.collate_fn = feed.collate_fn
        self._follow(feed, options, Hooks())

    def _loop(self, watchers: Sequence[Watcher]) -> LoopIterator:
        workers, convert = self._workers(self._first_seed), None
        device = accelerator() if self.pin_memory else None
        if self.pin_memory and device is None:
            warn("pin_memory=True does nothing: torch has no accelerator to pin for. Leave it out.")
        elif device is not None and workers is not None:
            start = functools.partial(start_pinning, device, device.current_device())
            workers = in_background(workers, pin_memory, 1, start)
        elif device is not None:
            convert = pin_memory
        return self.feed.loop(workers, convert, watchers)

    def _first_seed(self) -> int:
        """The first worker's seed, drawn as torch's loader does. The global generator stays."""
        if (generator := self.generator) is None:
            generator = torch.Generator().set_state(torch.get_rng_state())
            generator.manual_seed(self._seed_from(draws_of(generator).seed()))
        return draws_of(generator).seed()


def start_pinning(device: ModuleType, index: int, _worker: int) -> None:
    """Set up a thread that pins batches."""
    torch.set_num_threads(1)  # for this thread alone
    device.set_device(index)  # or it would open a context on device 0


def accelerator() -> ModuleType | None:
    """The module of the device that memory can be pinned for, such as `torch.cuda`, or None."""
    device = torch.get_device_module() if hasattr(torch, "accelerator") else torch.cuda
    return device if device not in (torch.cpu, torch.mps) and device.is_available() else None
