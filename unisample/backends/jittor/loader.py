"""A feed as a `jittor.dataset.Dataset`."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sized
from typing import TYPE_CHECKING, Any

import jittor as jt

from unisample import checks
from unisample.backends.jittor.sampler import BatchSampler
from unisample.backends.jittor.tensors import to_var
from unisample.backends.jittor.worker import Hooks, guard_gradients
from unisample.backends.options import JittorOptions
from unisample.backends.pooled import PooledLoader
from unisample.errors import InvalidValueError, warn
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.loading.seeding import unseeded_draw
from unisample.loading.structure import map_arrays
from unisample.order import hashing
from unisample.sampling.cursor import never_empty
from unisample.sampling.iterator import LoopIterator
from unisample.workers.options import WorkerOptions, refuse_unused

_OPTIONS = JittorOptions.__annotations__
_SWITCHES = ("endless", "keep_numpy_array", "pin_memory", "stop_grad")
_THE_PLANS = {"sampler": None, "shuffle": False, "generator": None, "shard": True}
# What Jittor's `set_attrs` takes, and means the same to both loaders.
JITTORS_OWN = ("buffer_size", "epoch_id")


if TYPE_CHECKING:  # Jittor has no types, and a base class without any would hide every misspelling

    class _Dataset: ...

else:
    _Dataset = jt.dataset.Dataset


class BaseLoader(_Dataset, Sized, ABC):
    """What Jittor's users expect of any loader. The base's constructor is for its own workers."""

    dataset: Any
    collate_fn: Any
    _pool: Any
    epoch_id, endless, keep_numpy_array, stop_grad = 0, False, False, True
    pin_memory, pin_memory_device, _has_warned = False, "", False

    def close(self) -> None:
        """End the workers, persistent ones too. The next loop starts new ones."""
        if self._pool is not None:
            self._pool.close()

    reset = terminate = close

    def collate_batch(self, batch: Any) -> Any:
        """One batch of a list of samples. A subclass may override it, in place of `collate_fn`."""
        return (self.collate_fn or collate)(batch)

    def to_jittor(self, batch: Any) -> Any:
        """The batch with a copy of each array as a `Var`."""
        return self._converter(is_ours=False)(batch)

    @property
    def total_len(self) -> int:
        """The number of samples in the dataset."""
        return checks.length(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[index]

    def __batch_len__(self) -> int:
        return len(self)

    def __iter__(self) -> Iterator[Any]:
        return LoopIterator(self._epochs(), self.__len__)

    def _epochs(self) -> Generator[Any, None, None]:
        if (self.pin_memory or self.pin_memory_device) and not self._has_warned:
            self._has_warned = True
            warn(
                "pin_memory does nothing on Jittor, which pins the memory itself when it copies a "
                "batch to a device. Leave pin_memory and pin_memory_device out."
            )
        if not self.endless:
            return (yield from self._epoch())
        while True:
            yield from never_empty(self._epoch())
            self.epoch_id += 1

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # The base class's would make the copy its own dataset.
        memo[id(self)] = clone = object.__new__(type(self))
        clone.__dict__.update(copy.deepcopy(vars(self), memo))
        return clone

    def __del__(self) -> None:
        """Nothing: workers end with their pool, which a shallow copy may still be using."""

    @abstractmethod
    def _epoch(self) -> Generator[Any, None, None]: ...

    def _take_jittors_own(self, options: dict[str, Any]) -> int:
        """Take `JITTORS_OWN` out of `options`. Gives the `epoch_id` to set if the rest is valid."""
        if "buffer_size" in options:
            size = checks.count("buffer_size", options.pop("buffer_size"), 1)
            warn(
                f"buffer_size={size} does nothing: these workers have no ring buffer, and take the "
                "memory that their batches need. Leave it out; prefetch_factor limits the batches."
            )
        if "epoch_id" in options:
            return checks.integer("epoch_id", options.pop("epoch_id"))
        return self.epoch_id

    def _converter(self, *, is_ours: bool) -> Callable[[Any], Any]:
        if self.keep_numpy_array:
            return lambda batch: batch
        leaf = functools.partial(to_var, is_ours=is_ours, stop_grad=self.stop_grad)
        return lambda batch: map_arrays(batch, leaf)


class Loader(BaseLoader, PooledLoader):
    """Its batches are one rank's, and are never sharded again."""

    __len__ = PooledLoader.__len__

    def __init__(self, feed: Feed, **options: Any) -> None:
        batches = None if feed.is_stream else BatchSampler(feed.sampler)
        self.batch_sampler, self.collate_fn = batches, feed.collate_fn
        self.batch_size = getattr(batches, "batch_size", None)
        self.drop_last = getattr(batches, "drop_last", False)
        self.__dict__.update(_THE_PLANS, feed=feed)
        self.set_attrs(**options)

    def set_attrs(self, **options: Any) -> Loader:
        """Change options of the backend. What the batches hold is for the plan to say."""
        known = (*_OPTIONS, *JITTORS_OWN)
        for name, value in options.items():
            if (name in vars(self) or name == "total_len") and name not in known:
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't be set on a loader that follows a plan. "
                    "Make another with unisample.loader."
                )
            checks.choice("set_attrs: option", name, known)
        epoch_id = self._take_jittors_own(options)
        refuse_unused(options, self.feed.num_workers, self.feed.threads)
        options |= {name: checks.switch(name, options[name]) for name in _SWITCHES & options.keys()}
        self.__dict__.update(options | WorkerOptions.among(vars(self) | options)._asdict())
        self._follow(self.feed, vars(self), Hooks())
        self.epoch_id = epoch_id
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if "_pool" in vars(self) and (name in _OPTIONS or name in _THE_PLANS):
            self.set_attrs(**{name: value})
        else:
            super().__setattr__(name, value)

    def _epoch(self) -> Generator[Any, None, None]:
        seed = self.num_workers and hashing.key("workers", unseeded_draw(jt.get_seed()), jt.rank)
        is_ours = self.feed.collate_fn is collate or (
            self.num_workers > 0 and not self.feed.threads
        )
        if self.feed.threads:
            guard_gradients()
        workers = self._workers(lambda: seed % checks.LARGEST)
        return self.feed.loop(workers, self._converter(is_ours=is_ours)).results
