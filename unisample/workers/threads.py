"""Workers that are threads of the training process."""

from __future__ import annotations

import atexit
import contextlib
import copy
import dataclasses
import itertools
import math
import queue
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent import futures
from concurrent.futures import Future
from typing import Generic

import numpy as np

from unisample.loading.structure import attributes, is_dataclass
from unisample.sampling.iterator import NoBatch, attempt, still_searching
from unisample.tensors import tensor_types
from unisample.workers.job import GRACE, Costs, Job, Result, Task, WorkerInfo, current_worker

# Seconds. A thread that is still inside a framework when the interpreter ends would abort it.
_AT_EXIT = 30.0


class _Answer(Future[Result | NoBatch]):
    """Where a task's result goes. The flags say if it has been news, and if its size is known."""

    is_seen = is_weighed = False


class WorkerThread(threading.Thread, Generic[Task, Result]):
    """One worker. Its inbox holds each task with where its result goes, and None to end."""

    def __init__(self, job: Job[Task, Result], info: WorkerInfo, costs: Costs) -> None:
        super().__init__(name=f"unisample-{info.id}", daemon=True)
        self.inbox: queue.SimpleQueue[tuple[Task, _Answer[Result]] | None] = queue.SimpleQueue()
        self._job, self._info, self._costs, self.is_prepared = job, info, costs, False
        self.signs = 0

    def run(self) -> None:
        still_searching.set(self._give_sign)
        while item := self.inbox.get():
            task, future = item
            if future.set_running_or_notify_cancel():
                try:
                    if not self.is_prepared:
                        self._prepare()
                        self.is_prepared = True
                        self._give_sign()
                    began, box = time.perf_counter(), [attempt(self._job.work, task)]
                    self._costs.seconds.append(time.perf_counter() - began)
                    future.set_result(box.pop())
                except BaseException as error:
                    future.set_exception(error)
            del item, task, future  # or this thread would keep a batch that the loop has let go
        del self._job, self._info  # `atexit` may keep this object, and must not keep the dataset

    def dismiss(self) -> None:
        """Drop its waiting tasks, and let it end after the one under way."""
        with contextlib.suppress(queue.Empty):
            while self.inbox.get_nowait():
                pass
        self.inbox.put(None)

    def _give_sign(self) -> None:
        self.signs += 1

    def _prepare(self) -> None:
        current_worker.info = self._info
        if self._job.options.worker_init_fn is not None:
            self._job.options.worker_init_fn(self._info.id)
        if self._job.hides_info:
            current_worker.info = None


class WorkerThreads(Generic[Task, Result]):
    """A `WorkerGroup`. Not an executor, whose threads would hold up the exit if one were stuck."""

    def __init__(self, job: Job[Task, Result], count: int, seed: int) -> None:
        self.costs = Costs()
        self._pending: list[deque[_Answer[Result]]] = [deque() for _ in range(count)]
        self._threads: list[WorkerThread[Task, Result]] = []
        self._finalizer = weakref.finalize(self, _stop, self._threads, _AT_EXIT)
        for number in range(count):
            own_job = dataclasses.replace(job, work=copy.copy(job.work))
            info = WorkerInfo(number, count, seed + number, job.dataset)
            thread = WorkerThread(own_job, info, self.costs)
            thread.start()
            self._threads.append(thread)

    @property
    def is_running(self) -> bool:
        return self._finalizer.alive and self._threads[0].is_alive()  # a fork takes none along

    def send(self, number: int, task: Task) -> None:
        future: _Answer[Result] = _Answer()
        self._pending[number].append(future)
        self._threads[number].inbox.put((task, future))

    def wait_for(self, number: int, seconds: float) -> bool:
        try:
            self._pending[number][0].exception(seconds)
        except futures.TimeoutError:
            return False
        return True

    def wait_for_any(self, seconds: float) -> None:
        unseen = [future for future in itertools.chain(*self._pending) if not future.is_seen]
        done = futures.wait(unseen, seconds, futures.FIRST_COMPLETED).done
        for future in unseen:
            future.is_seen = future in done

    def receive(self, number: int) -> Result | NoBatch:
        future = self._pending[number].popleft()
        if (error := future.exception()) is not None:
            self.stop()
            raise error
        return future.result()

    def unfinished(self) -> list[int]:
        for future in itertools.chain(*self._pending):
            if not future.is_weighed and future.done() and future.exception() is None:
                future.is_weighed = True
                self.costs.largest = max(self.costs.largest, _bytes_in(future.result()))
        return [sum(not future.done() for future in pending) for pending in self._pending]

    def behind(self, number: int) -> int:
        return int(not self._threads[number].is_prepared)  # older tasks are cancelled

    def heard(self, number: int) -> int:
        return self._threads[number].signs

    def abandon(self) -> None:
        for pending in self._pending:
            while pending:
                pending.pop().cancel()

    def stop(self, grace: float = GRACE) -> None:
        self.abandon()
        if self._finalizer.detach():
            _stop(self._threads, grace)
            if any(thread.is_alive() for thread in self._threads):
                atexit.register(_stop, self._threads, _AT_EXIT)


def _bytes_in(result: object) -> int:
    """About how much memory a result's arrays, tensors and other objects hold."""
    if isinstance(result, (np.ndarray, *tensor_types())):
        return math.prod(result.shape) * getattr(result, "itemsize", 4)  # type: ignore[attr-defined]
    if isinstance(result, Mapping):
        return sum(map(_bytes_in, result.values()))
    if isinstance(result, (list, tuple)):
        return sum(map(_bytes_in, result))
    return _bytes_in(attributes(result)) if is_dataclass(result) else sys.getsizeof(result)


def _stop(threads: list[WorkerThread[Task, Result]], grace: float) -> None:
    for thread in threads:
        thread.dismiss()
    deadline = time.monotonic() + grace
    for thread in threads:
        if thread is not threading.current_thread():  # a worker may collect its own pool
            thread.join(max(0, deadline - time.monotonic()))
