"""A feed's tasks on Paddle's own workers.

Paddle's iterator does the work, but its life is run from here. Left to itself it outlives a
`break`, mixes up the epochs of persistent workers after one, and never enforces its timeout.
"""

from __future__ import annotations

import io
import itertools
import pickle
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.io.dataloader import worker
from paddle.io.dataloader.dataloader_iter import _DataLoaderIterMultiProcess

from unisample.backends.native import SMALL_BYTES, Crew, Work, as_it_is, base_seed
from unisample.errors import WorkerError
from unisample.loading import signals
from unisample.loading.collate import map_arrays
from unisample.loading.dtypes import COMMON_DTYPES
from unisample.loading.feed import Feed

# In seconds: how often a wait for a batch looks at the workers, and how long a worker gets to end.
_POLL, _GRACE = 0.1, 2.0
_READER_FAILED = "Paddle's reader failed to take a batch from a worker. Try num_workers=0."
_NEWER_OPTIONS = ("reader_buffer_size",)  # not in Paddle 2


class _Large(NamedTuple):
    array: Any


def _mark(array: Any) -> Any:
    # Another dtype in Paddle's queue would end the worker.
    return _Large(array) if array.nbytes >= SMALL_BYTES and array.dtype in COMMON_DTYPES else array


class _Pickler(pickle.Pickler):
    """Pickles all but large tensors and arrays: Paddle's queue would make tuples into lists."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: list[Any] = []

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, paddle.Tensor):
            # As an array: given a tensor, a worker may free it before its queue has sent it.
            value = _mark(value.numpy())
            if not isinstance(value, _Large):
                return (value,)
        if not isinstance(value, _Large):
            return None
        self.arrays.append(value.array)
        return len(self.arrays) - 1


class _Work(Work, paddle.io.Dataset):
    info_module = worker

    def __init__(self, feed: Feed, worker_init_fn: Any) -> None:
        super().__init__(feed, worker_init_fn)
        self._from_main_thread = threading.current_thread() is threading.main_thread()

    def start(self, worker: int) -> None:
        if self._from_main_thread:  # Paddle's workers would wait for ever for a killed parent
            signals.die_with_parent_thread()
        super().start(worker)

    def pack(self, answer: Any) -> list[Any]:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump((map_arrays(answer[0], _mark), answer[1]))
        return [file.getvalue(), *pickler.arrays]


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, *tensors: Any) -> None:
        super().__init__(io.BytesIO(pickled))
        self._tensors = tensors

    def persistent_load(self, key: Any) -> Any:
        return self._tensors[key] if isinstance(key, int) else paddle.to_tensor(key[0])


class _Iterator(_DataLoaderIterMultiProcess):
    def __init__(self, loader: Any, feed: Feed) -> None:
        # For each answer in turn, its pickle, or None if it is on its way through Paddle's reader.
        # Not a SimpleQueue, whose timed wait can become endless when a signal interrupts it.
        self.arrivals: queue.Queue[bytes | None] = queue.Queue()
        self._feed, state = feed, np.random.get_state()
        try:
            super().__init__(loader)  # which draws a seed from numpy.random
        finally:
            np.random.set_state(state)

    def _init_workers(self) -> None:
        self._base_seed = base_seed(self._feed, int(vars(self)["_base_seed"]))
        super()._init_workers()
        # Or a worker's death would be raised by a signal handler, at any line of the caller's.
        paddle.base.core._erase_process_pids(id(self))

    def _get_data(self) -> Any:
        """The next arrays for Paddle's reader, which takes a batch without any for the end."""
        while (arrays := super()._get_data()) is not None:
            if arrays:
                self.arrivals.put(None)
                return arrays
            self._rcvd_idx += 1
            self.arrivals.put(self._structure_infos.pop()[0][0])
        return None

    def __del__(self) -> None:
        """The crew ends it, and only in the process that started it."""


class PaddleCrew(Crew):
    """Workers with the options that `loader` has now. Small arrays come back as arrays."""

    def __init__(self, feed: Feed, loader: Any) -> None:
        work = _Work(feed, loader.worker_init_fn)
        buffer = {name: value for name, value in vars(loader).items() if name in _NEWER_OPTIONS}
        inner = paddle.io.DataLoader(
            work,
            places=loader.places,
            batch_sampler=[],
            collate_fn=as_it_is,
            num_workers=feed.num_workers,
            use_buffer_reader=loader.use_buffer_reader,
            prefetch_factor=loader.prefetch_factor,
            use_shared_memory=loader.use_shared_memory,
            timeout=_POLL,
            worker_init_fn=work.start,
            persistent_workers=True,  # so that running out of tasks ends nothing
            **buffer,
        )
        self._running = _Iterator(inner, feed)
        self._timeout, self._grace = loader.timeout, _GRACE

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        running = self._running
        running._sampler_iter = iter(())
        while running._batches_outstanding:
            self._next()
        running._sampler_iter = ([task] for task in tasks)
        running._workers_idx_cycle = itertools.cycle(range(len(running._workers)))
        for _ in range(running._outstanding_capacity):
            running._try_put_indices()
        while running._batches_outstanding:
            yield _Unpickler(*self._next()).load()

    def stop(self) -> None:
        running = self._running
        running._try_shutdown_all(self._grace / len(running._workers))
        for process in running._workers:
            process.terminate()
        for process in running._workers:
            process.join(_GRACE)
            process.kill()
            process.join()
        running._reader.shutdown()

    def _next(self) -> Any:
        running, since = self._running, time.monotonic()
        while True:
            try:
                pickled = running.arrivals.get(timeout=_POLL)
                break
            except queue.Empty:
                fault = self._fault(time.monotonic() - since)
            if fault:
                self._grace = 0
                raise WorkerError(fault)
        if pickled is not None:
            running._on_output_batch()
            return [pickled]
        try:
            return next(running)[0]
        except (StopIteration, SystemError) as error:
            raise WorkerError(self._fault(0) or _READER_FAILED) from error

    def _fault(self, waited: float) -> str | None:
        """Why no batch is going to come."""
        for process in self._running._workers:
            if process.exitcode is not None:
                return (
                    f"A worker (pid {process.pid}) died with exit code {process.exitcode}. It may "
                    "have crashed or run out of memory: try num_workers=0 to see why."
                )
        if 0 < self._timeout < waited:
            return (
                f"No batch came within timeout={self._timeout:g} seconds. "
                "Raise it, or pass 0 to wait for ever."
            )
        return None if self._running._thread.is_alive() else _READER_FAILED
