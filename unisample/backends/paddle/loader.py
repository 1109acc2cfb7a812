"""A feed as a `paddle.io.DataLoader`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

# The one private name: its `_worker_info` is the only way to make `get_worker_info` work.
from paddle.io.dataloader import worker

from unisample import checks
from unisample.backends.paddle.sampler import BatchSampler
from unisample.backends.paddle.tensors import move_tensors, reduce_tensor, to_tensor
from unisample.backends.pooled import PooledLoader, in_background
from unisample.errors import InvalidValueError
from unisample.loading.collate import collate, map_arrays
from unisample.loading.feed import Feed
from unisample.loading.seeding import seed_numpy_as_frameworks_do
from unisample.workers.job import Reducers, WorkerHooks, WorkerInfo
from unisample.workers.options import WorkerOptions


class Loader(PooledLoader, paddle.io.DataLoader):
    """The buffered reader is a thread that moves batches to their place ahead of the loop."""

    def __init__(self, feed: Feed, places: Any = None, **options: Any) -> None:
        if not checks.switch("return_list", options.get("return_list", True)):
            raise InvalidValueError(
                "return_list=False is for static graphs. Leave it out, or pass "
                "us.batch_sampler(plan) to paddle.io.DataLoader."
            )
        size = checks.integer("reader_buffer_size", options.get("reader_buffer_size", 2), 1)
        buffers = checks.switch("use_buffer_reader", options.get("use_buffer_reader", True))
        asked = [name for name in ("use_buffer_reader", "reader_buffer_size") if options.get(name)]
        if asked and not feed.num_workers:
            raise InvalidValueError(
                f"{asked[0]}={options[asked[0]]} is for workers: without them nothing is read "
                "ahead. Pass num_workers above 0 with it."
            )
        # Not the dataset: the base class would refuse a batch sampler if that is also iterable.
        super().__init__((), places=None if places is None else _place(places), batch_sampler=[])
        self.__dict__.update(WorkerOptions.among(options)._asdict(), collate_fn=feed.collate_fn)
        self.use_buffer_reader, self.reader_buffer_size = buffers, size
        self.batch_sampler = None if feed.is_stream else BatchSampler(feed.sampler, feed.dataset)
        self._is_placed, self._buffers_on_cpu = places is not None, bool(asked)
        self._follow(feed, options, _Hooks())

    def __iter__(self) -> Iterator[Any]:
        if not paddle.in_dynamic_mode():
            raise InvalidValueError(
                "us.loader gives tensors, which needs dynamic mode. With a static graph, pass "
                "us.batch_sampler(plan) to paddle.io.DataLoader."
            )
        # The caller's collate_fn may return an array that it, or the dataset, still holds.
        is_ours, place = self.collate_fn is collate, self.places[0]

        def convert(batch: Any) -> Any:
            batch = map_arrays(batch, lambda array: to_tensor(array, place, is_ours))
            return move_tensors(batch, place) if self._is_placed and not is_ours else batch

        workers = self._workers(self._first_seed)
        # On the CPU there is nothing to move, so a thread would only cost time.
        has_use = self._buffers_on_cpu or not place.is_cpu_place()
        if workers and self.use_buffer_reader and has_use:
            return self.feed.loop(in_background(workers, convert, self.reader_buffer_size))
        return self.feed.loop(workers, convert)

    def _first_seed(self) -> int:
        generator = np.random.RandomState()
        generator.set_state(np.random.get_state())
        return self._seed_from(int(generator.randint(sys.maxsize, dtype=np.int64)))


class _Hooks(WorkerHooks):
    def reducers(self) -> Reducers:
        return {paddle.Tensor: reduce_tensor}

    def prepare(self, info: WorkerInfo) -> None:
        paddle.set_device("cpu")  # a forked process can't use its parent's GPU
        paddle.seed(info.seed)
        seed_numpy_as_frameworks_do(info.seed - info.id, info.id)

    def show(self, info: WorkerInfo | None) -> None:
        # Paddle shows every worker the seed of the first.
        fields = info and info._replace(seed=info.seed - info.id)._asdict()
        worker._worker_info = fields and worker.WorkerInfo(**fields)


def _place(places: Any) -> Any:
    try:
        (place,) = paddle.io.DataLoader((), places=places, batch_sampler=[]).places
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise InvalidValueError(
            f"places={checks.show(places)} is not one place that this Paddle has. Pass one such as "
            '"cpu" or "gpu:0"; for several devices, launch a process for each.'
        ) from error
    return place
