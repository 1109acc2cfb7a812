"""A feed as a `paddle.io.DataLoader`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle

from unisample import checks
from unisample.backends.paddle.sampler import BatchSampler
from unisample.backends.paddle.tensors import move_tensors, to_tensor
from unisample.backends.paddle.worker import Hooks
from unisample.backends.pooled import PooledLoader, in_background
from unisample.errors import InvalidValueError
from unisample.loading.collate import collate, map_arrays
from unisample.loading.feed import Feed
from unisample.workers.options import WorkerOptions

# For the base class, whose autotuning reads the batch size and then passes over an unknown sampler.
_NO_BATCHES = SimpleNamespace(batch_size=1)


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
        # Not the dataset: the base class would refuse a batch sampler if that is also iterable.
        super().__init__(
            (), places=None if places is None else _place(places), batch_sampler=_NO_BATCHES
        )
        self.__dict__.update(WorkerOptions.among(options)._asdict(), collate_fn=feed.collate_fn)
        self.use_buffer_reader, self.reader_buffer_size = buffers, size
        self.batch_sampler = None if feed.is_stream else BatchSampler(feed.sampler, feed.dataset)
        self._is_placed, self._is_asked_to_buffer = places is not None, bool(asked)
        self._follow(feed, options, Hooks())

    def __iter__(self) -> Iterator[Any]:
        if not paddle.in_dynamic_mode():
            raise InvalidValueError(
                "us.loader gives tensors, which needs dynamic mode. With a static graph, pass "
                "us.batch_sampler(plan) to paddle.io.DataLoader."
            )
        # The caller's collate_fn may return an array that it, or the dataset, still holds.
        is_ours, place = self.feed.collate_fn is collate, self.places[0]

        def convert(batch: Any) -> Any:
            batch = map_arrays(batch, lambda array: to_tensor(array, place, is_ours))
            return move_tensors(batch, place) if self._is_placed and not is_ours else batch

        workers = self._workers(self._first_seed)
        # On the CPU there is nothing to move, so a thread would only cost time. Without workers,
        # reading ahead changes the order of the caller's random draws, and can use a stream up.
        has_use = self._is_asked_to_buffer or (workers and not place.is_cpu_place())
        if self.use_buffer_reader and has_use and (workers or not self.feed.is_stream):
            ahead = in_background(workers or self.feed.here, convert, self.reader_buffer_size)
            return self.feed.loop(ahead)
        return self.feed.loop(workers, convert)

    def __getstate__(self) -> dict[str, Any]:
        # A place does not pickle. It prints as "Place(gpu:0)".
        return {**vars(self), "places": str(self.places[0]).removeprefix("Place(")[:-1]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, places=[_place(state["places"])])

    def _first_seed(self) -> int:
        generator = np.random.RandomState()
        generator.set_state(np.random.get_state())
        return self._seed_from(int(generator.randint(sys.maxsize, dtype=np.int64)))


def _place(places: Any) -> Any:
    try:
        (place,) = paddle.io.DataLoader((), places=places, batch_sampler=_NO_BATCHES).places
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise InvalidValueError(
            f"places={checks.show(places)} is not one place that this Paddle has. Pass one such as "
            '"cpu" or "gpu:0"; for several devices, launch a process for each.'
        ) from error
    return place
