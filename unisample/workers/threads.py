"""Workers that are threads of the training process."""

from __future__ import annotations

import atexit
import contextlib
import copy
import queue
import threading
import time
import weakref
from collections import deque
from concurrent import futures
from typing import Any

from unisample.sampling.iterator import attempt
from unisample.workers.job import GRACE, Job, WorkerInfo, current, timed_out

# A task and where its result goes, or None to end.
_Inbox = queue.SimpleQueue[tuple[Any, futures.Future[Any]] | None]
# Seconds. A thread that is still inside a framework when the interpreter ends would abort it.
_AT_EXIT = 30.0


class WorkerThreads:
    """A `WorkerGroup`. Not an executor, whose threads would hold up the exit if one were stuck."""

    def __init__(self, job: Job, count: int, seed: int) -> None:
        self._inboxes = [_Inbox() for _ in range(count)]
        self._pending: list[deque[futures.Future[Any]]] = [deque() for _ in range(count)]
        self._threads: list[threading.Thread] = []
        self._finalizer = weakref.finalize(self, _stop, self._inboxes, self._threads, _AT_EXIT)
        for number, inbox in enumerate(self._inboxes):
            info = WorkerInfo(number, count, seed + number, job.dataset)
            arguments = (job._replace(work=copy.copy(job.work)), info, inbox)
            thread = threading.Thread(None, _serve, f"unisample-{number}", arguments, daemon=True)
            thread.start()
            self._threads.append(thread)

    @property
    def is_running(self) -> bool:
        return self._finalizer.alive and self._threads[0].is_alive()  # a fork takes none along

    def send(self, number: int, task: Any) -> None:
        self._pending[number].append(future := futures.Future[Any]())
        self._inboxes[number].put((task, future))

    def receive(self, number: int, timeout: float) -> Any:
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
            _stop(self._inboxes, self._threads, grace)
            if any(thread.is_alive() for thread in self._threads):
                atexit.register(_stop, self._inboxes, self._threads, _AT_EXIT)


def _serve(job: Job, info: WorkerInfo, inbox: _Inbox) -> None:
    is_ready = False
    while item := inbox.get():
        task, future = item
        if future.set_running_or_notify_cancel():
            try:
                if not is_ready:
                    current.info = info
                    if job.options.worker_init_fn is not None:
                        job.options.worker_init_fn(info.id)
                    current.info, is_ready = None if job.hides_info else info, True
                future.set_result(attempt(job.work, task))
            except BaseException as error:
                future.set_exception(error)
        del item, task, future  # or this thread would keep a batch that the loop has let go


def _stop(inboxes: list[_Inbox], threads: list[threading.Thread], grace: float) -> None:
    for inbox in inboxes:
        with contextlib.suppress(queue.Empty):
            while inbox.get_nowait():
                pass
        inbox.put(None)
    deadline = time.monotonic() + grace
    for thread in {*threads} - {threading.current_thread()}:  # a worker may collect its own pool
        thread.join(max(0, deadline - time.monotonic()))
