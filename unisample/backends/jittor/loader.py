"""A feed as a `jittor.dataset.Dataset`."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import jittor as jt

from unisample import checks
from unisample.backends.jittor.base import BaseLoader
from unisample.backends.jittor.sampler import BatchSampler
from unisample.backends.jittor.worker import JittorHooks, unseeded_draw
from unisample.backends.options import JittorOptions
from unisample.backends.pooled import PooledLoader
from unisample.errors import InvalidValueError
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.order import hashing
from unisample.workers.options import WorkerOptions, refuse_unused

_OPTIONS = JittorOptions.__annotations__
_SWITCHES = ("endless", "keep_numpy_array", "pin_memory", "stop_grad")
_THE_PLANS = {"sampler": None, "shuffle": False, "generator": None, "shard": True}


class Loader(BaseLoader, PooledLoader):
    """Its batches are one rank's, and are never sharded again."""

    close, __len__ = PooledLoader.close, PooledLoader.__len__

    def __init__(self, feed: Feed, **options: Any) -> None:
        batches = None if feed.is_stream else BatchSampler(feed.sampler)
        self.batch_sampler, self.collate_fn = batches, feed.collate_fn
        self.batch_size = getattr(batches, "batch_size", None)
        self.drop_last = getattr(batches, "drop_last", False)
        self.__dict__.update(_THE_PLANS, feed=feed)
        self.set_attrs(**options)

    def set_attrs(self, **options: Any) -> Loader:
        """Change options of the backend. What the batches hold is for the plan to say."""
        for name, value in options.items():
            if name in vars(self) and name not in _OPTIONS:
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't be set on a loader that follows a plan. "
                    "Make another with unisample.loader."
                )
            checks.choice("set_attrs: option", name, _OPTIONS)
        refuse_unused(options, self.feed.num_workers, self.feed.threads)
        options |= {name: checks.switch(name, options[name]) for name in _SWITCHES & options.keys()}
        self.__dict__.update(options | WorkerOptions.among(vars(self) | options)._asdict())
        self._follow(self.feed, vars(self), JittorHooks())
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if "_pool" in vars(self) and (name in _OPTIONS or name in _THE_PLANS):
            self.set_attrs(**{name: value})
        else:
            super().__setattr__(name, value)

    def _epoch(self) -> Generator[Any, None, None]:
        seed = hashing.key("workers", unseeded_draw(), jt.rank) if self.num_workers else 0
        is_ours = self.collate_fn is collate or (self.num_workers > 0 and not self.feed.threads)
        workers = self._workers(lambda: seed % checks.LARGEST)
        return self.feed.loop(workers, self._converter(is_ours=is_ours))
