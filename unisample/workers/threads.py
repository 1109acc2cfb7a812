"""Workers that are threads of the training process."""

from __future__ import annotations

import atexit
import contextlib
import copy
import dataclasses
import queue
import threading
import time
import weakref
from collections import deque
from concurrent import futures
from concurrent.futures import Future
from typing import Generic

from unisample.sampling.iterator import NoBatch, attempt
from unisample.workers.job import GRACE, Job, Result, Task, WorkerInfo, current_worker, timed_out

# Seconds. A thread that is still inside a framework when the interpreter ends would abort it.
_AT_EXIT = 30.0


class WorkerThread(threading.Thread, Generic[Task, Result]):
    """One worker. Its inbox holds each task with where its result goes, and None to end."""

    def __init__(self, job: Job[Task, Result], info: WorkerInfo) -> None:
        super().__init__(name=f"unisample-{info.id}", daemon=True)
        self.inbox: queue.SimpleQueue[tuple[Task, Future[Result | NoBatch]] | None]
        self.inbox = queue.SimpleQueue()
        self._job, self._info = job, info

    def run(self) -> None:
        is_prepared = False
        while item := self.inbox.get():
            task, future = item
            if future.set_running_or_notify_cancel():
                try:
                    if not is_prepared:
                        self._prepare()
                        is_prepared = True
                    future.set_result(attempt(self._job.work, task))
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

    def _prepare(self) -> None:
        current_worker.info = self._info
        if self._job.options.worker_init_fn is not None:
            self._job.options.worker_init_fn(self._info.id)
        if self._job.hides_info:
            current_worker.info = None


class WorkerThreads(Generic[Task, Result]):
    """A `WorkerGroup`. Not an executor, whose threads would hold up the exit if one were stuck."""

    def __init__(self, job: Job[Task, Result], count: int, seed: int) -> None:
        self._pending: list[deque[Future[Result | NoBatch]]] = [deque() for _ in range(count)]
        self._threads: list[WorkerThread[Task, Result]] = []
        self._finalizer = weakref.finalize(self, _stop, self._threads, _AT_EXIT)
        for number in range(count):
            own_job = dataclasses.replace(job, work=copy.copy(job.work))
            thread = WorkerThread(own_job, WorkerInfo(number, count, seed + number, job.dataset))
            thread.start()
            self._threads.append(thread)

    @property
    def is_running(self) -> bool:
        return self._finalizer.alive and self._threads[0].is_alive()  # a fork takes none along

    def send(self, number: int, task: Task) -> None:
        future: Future[Result | NoBatch] = Future()
        self._pending[number].append(future)
        self._threads[number].inbox.put((task, future))

    def receive(self, number: int, timeout: float) -> Result | NoBatch:
        future = self._pending[number].popleft()
        try:
            error = future.exception(timeout or None)
        except futures.TimeoutError:
            raise timed_out(number, timeout) from None
        if error is not None:
            self.stop()
            raise error
        return future.result()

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


def _stop(threads: list[WorkerThread[Task, Result]], grace: float) -> None:
    for thread in threads:
        thread.dismiss()
    deadline = time.monotonic() + grace
    for thread in threads:
        if thread is not threading.current_thread():  # a worker may collect its own pool
            thread.join(max(0, deadline - time.monotonic()))
