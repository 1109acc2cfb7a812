"""Workers that are processes: first as the training process sees them, then one's own life."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import multiprocessing.util
import os
import pickle
import random
import selectors
import signal
import socket
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, NamedTuple, NoReturn

import numpy as np

from unisample.errors import InvalidTypeError, UnsendableError, WorkerError, add_note
from unisample.loading.pickled_error import PickledError
from unisample.loading.stacking import allocator
from unisample.order import hashing
from unisample.sampling.iterator import NoBatch, still_searching
from unisample.workers import open_files, signals
from unisample.workers.channel import Channel, Message
from unisample.workers.job import (
    GRACE,
    Costs,
    CurrentWorker,
    Job,
    Reduced,
    Result,
    Task,
    WorkerInfo,
    current_worker,
)
from unisample.workers.transport import Receiver, Sender, cost_of, most_segments

# Seconds between looks for replies that nobody waits for, and for dead workers.
_LOOK_EVERY, _CHECK_EVERY = 0.001, 0.25
_SIGN_EVERY = 0.05
_PIECE_BYTES = 1 << 20
# Unlike epoll, these take no file descriptor for a fork to inherit.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _BrokenWorker(NamedTuple):
    """The reply of a worker that could not start, or was told to exit. It ends the loop."""

    cause: PickledError


class _Worker:
    """One process. It owes a reply for each task, of which the first may be `unwanted` by now."""

    def __init__(self, process: BaseProcess, end: socket.socket) -> None:
        self.process = process
        self.channel = Channel(end, blocking=False)
        self.receiver = Receiver(self.channel)
        self.owed = 0
        self.unwanted = 0
        self.messages, self.has_replied = 0, False
        self.replies: deque[Message] = deque()  # unpacked only in their turn

    def close(self) -> None:
        self.channel.close()
        self.receiver.close()
        self.replies.clear()


class _PickledJob(Generic[Task, Result]):
    """A job for a process that is not forked. It arrives as None, and its pickle stays here.

    Locks and queues can be pickled only while a process starts. But the pipe that multiprocessing
    writes to then would block until the child has read it, and for ever if the child dies first.
    """

    def __init__(self, job: Job[Task, Result], earlier: list[bytes]) -> None:
        self._job, self._earlier = job, earlier
        self.pieces: list[bytes] = []

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        """For the pickler. What is as in the `earlier` worker's pieces is held only once."""
        view = pickle.PickleBuffer(data).raw()
        for start in range(0, len(view), _PIECE_BYTES):
            piece, at = bytes(view[start : start + _PIECE_BYTES]), len(self.pieces)
            is_same = self._earlier[at : at + 1] == [piece]
            self.pieces.append(self._earlier[at] if is_same else piece)

    def __reduce__(self) -> Reduced:
        pickler = ForkingPickler(self, 5)  # under which an array is written without a copy
        # A framework's own way comes first: torch's shares a dataset's tensors, and copies none.
        pickler.dispatch_table = {**self._job.hooks.reducers(), **pickler.dispatch_table}
        try:
            pickler.dump(self._job)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InvalidTypeError(
                f"The dataset, collate_fn or worker_init_fn can't be pickled: {error}. Define "
                'them at the top level of a module, or pass multiprocessing_context="fork".'
            ) from error
        return _nothing, ()


def _nothing() -> None:
    return None


def _context(given: str | BaseContext | None) -> BaseContext:
    if isinstance(given, BaseContext):
        return given
    # Not `get_context()`, after which the user could no longer set the start method.
    method = given or multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(method or multiprocessing.get_all_start_methods()[0])


class WorkerProcesses(Generic[Task, Result]):
    """A `WorkerGroup`. Each process has a socket of its own."""

    def __init__(self, job: Job[Task, Result], count: int, seed: int) -> None:
        context = _context(job.options.multiprocessing_context)
        self.costs, self._checked, self._looked = Costs(), time.monotonic(), 0.0
        self._workers: list[_Worker] = []
        self._selector = _Selector()
        self._finalizer = weakref.finalize(self, _stop, self._workers, GRACE)
        # At exit this comes first. multiprocessing itself would send SIGTERM, without any grace.
        multiprocessing.util.Finalize(self, self._finalizer, exitpriority=1)
        _groups.add(self)
        signals.guard(id(self._workers))
        try:
            with job.hooks.starting(context.get_start_method()):
                pieces: list[bytes] = []
                for number in range(count):
                    pieces = self._start(job, number, count, context, seed + number, pieces)
        except BaseException:
            self.stop(0)
            raise

    @property
    def is_running(self) -> bool:
        return self._finalizer.alive

    def send(self, number: int, task: Task) -> None:
        worker, pickled = self._workers[number], pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
        if not number and worker.owed == worker.unwanted:
            signals.guard(id(self._workers))  # a framework may have been imported since
        worker.owed += 1
        worker.channel.send(b"", pickled)

    def wait_for(self, number: int, seconds: float) -> bool:
        for worker in self._workers:
            worker.receiver.give_back()
        worker = self._workers[number]
        if seconds and not worker.replies:
            worker.channel.fill(min(seconds, 2 * _LOOK_EVERY))  # the others' sockets may be full
            self._collect(worker)
        return bool(worker.replies)

    def wait_for_any(self, seconds: float) -> None:
        # A dead worker's socket stays open if a child of its own has inherited it.
        is_due = time.monotonic() - self._checked >= _CHECK_EVERY
        self._checked = time.monotonic() if is_due else self._checked
        for at, worker in enumerate(self._workers):
            if not worker.channel.is_open or (is_due and not worker.process.is_alive()):
                self._report_death(at)
        self._exchange(seconds)

    def receive(self, number: int) -> Result | NoBatch:
        worker, began = self._workers[number], time.perf_counter()
        message = worker.replies.popleft()
        reply: Result | PickledError | _BrokenWorker = worker.receiver.load(*message)
        self.costs.handing = cost_of(message).sending + time.perf_counter() - began
        if isinstance(reply, _BrokenWorker):
            self.stop()
            raise reply.cause.error()
        return NoBatch(reply.error()) if isinstance(reply, PickledError) else reply

    def unfinished(self) -> list[int]:
        if time.monotonic() - self._looked >= _LOOK_EVERY:
            self._exchange(0)
        return [worker.owed - worker.unwanted for worker in self._workers]

    def behind(self, number: int) -> int:
        return self._workers[number].unwanted + (not self._workers[number].messages)

    def heard(self, number: int) -> int:
        return self._workers[number].messages

    def abandon(self) -> None:
        for worker in self._workers:
            worker.unwanted = worker.owed
            while worker.replies:
                worker.receiver.discard(worker.replies.popleft()[0])

    def stop(self, grace: float = GRACE) -> None:
        if self._finalizer.detach():
            self._selector.close()  # a reference cycle, which would keep every buffer
            _stop(self._workers, grace)

    def _start(
        self,
        job: Job[Task, Result],
        number: int,
        count: int,
        context: Any,
        seed: int,
        earlier: list[bytes],
    ) -> list[bytes]:
        """Start a worker, and give the pieces of its pickled job, for the next one's `earlier`."""
        pickled_job = None if context.get_start_method() == "fork" else _PickledJob(job, earlier)
        files = [] if pickled_job else open_files.readable_files()
        from_main_thread = threading.current_thread() is threading.main_thread()
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setblocking(True)
            process = context.Process(
                target=_worker_main,
                args=(theirs, pickled_job or job, number, count, seed, from_main_thread, files),
                name=f"unisample-worker-{number}",
                daemon=True,
            )
            worker = _Worker(process, ours)
            self._workers.append(worker)  # before the fork, so that the child closes our end
            process.start()
        self._selector.register(ours, selectors.EVENT_READ, worker)
        if pickled_job is None:
            return []
        worker.channel.send_pieces(pickled_job.pieces)
        return pickled_job.pieces

    def _collect(self, worker: _Worker) -> None:
        """Take a worker's whole replies out of its channel."""
        while message := worker.channel.take():
            worker.messages += 1
            if not any(message):  # it has started, or is still searching
                continue
            worker.owed, worker.has_replied = worker.owed - 1, True
            if worker.unwanted:
                worker.unwanted -= 1
                worker.receiver.discard(message[0])
            else:
                worker.replies.append(message)
                cost, costs = cost_of(message), self.costs
                costs.seconds.append(cost.working + cost.sending)
                costs.largest = max(costs.largest, cost.size)

    def _exchange(self, seconds: float) -> None:
        """Wait until any worker's socket is ready, and move what can be moved."""
        writing = [worker for worker in self._workers if worker.channel.unsent]
        for worker in writing:
            both = selectors.EVENT_READ | selectors.EVENT_WRITE
            self._selector.modify(worker.channel.socket, both, worker)
        for key, _ in self._selector.select(seconds):
            key.data.channel.fill(0)
            self._collect(key.data)
        for worker in writing:
            self._selector.modify(worker.channel.socket, selectors.EVENT_READ, worker)
            worker.channel.flush()
        self._looked = time.monotonic()

    def _report_death(self, number: int) -> NoReturn:
        process = self._workers[number].process
        if process.is_alive():
            process.join(GRACE)
        code = process.exitcode
        advice = "Run with num_workers=0 to see the fault in the training process."
        if code is None:
            how = "closed its connection"
        elif code >= 0:
            how = f"exited with code {code}"
            advice += ' Without "fork", start the loop under `if __name__ == "__main__":`.'
        else:
            name = {s.value: s.name for s in signal.Signals}.get(-code, f"signal {-code}")
            how = f"was killed by {name}"
            if name == "SIGKILL":
                advice = "If memory ran out, lower num_workers, prefetch_factor or the batch size."
        raise WorkerError(f"Worker {number} (pid {process.pid}) {how}. {advice}")


def _stop(workers: list[_Worker], grace: float) -> None:
    """Hang up, wait `grace` seconds, and end those that are left."""
    started = [worker for worker in workers if worker.process.pid is not None]
    processes = [worker.process for worker in started]
    try:
        for worker in workers:
            worker.channel.hang_up()
            worker.close()
        _join(processes, grace)
        for worker in started:
            if worker.has_replied:
                worker.process.terminate()
            else:  # it may be importing Paddle, which would answer SIGTERM with a C++ trace
                worker.process.kill()
        _join(processes, 1.0)
    finally:  # also after a second Ctrl-C
        for process in processes:
            process.kill()
        _join(processes, 5.0)
        for process in processes:
            if not process.is_alive():
                process.close()
        workers.clear()
        signals.release(id(workers))


def _join(processes: list[BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        while process.is_alive() and (left := deadline - time.monotonic()) > 0:
            process.join(min(left, _CHECK_EVERY))


_groups: weakref.WeakSet[WorkerProcesses[Any, Any]] = weakref.WeakSet()


def _disown() -> None:
    """A forked process must not use, stop or keep alive what belongs to its parent's workers."""
    for group in _groups:
        if group._finalizer.detach():
            for worker in group._workers:
                worker.close()
            group._workers.clear()
            signals.release(id(group._workers))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)


def _worker_main(
    end: socket.socket,
    job: Job[Task, Result] | None,
    number: int,
    count: int,
    seed: int,
    from_main_thread: bool,
    files: list[open_files.OpenFile],
) -> None:
    """Answer tasks until the training process hangs up. A missing job is the first message."""
    signals.reset_in_worker()
    open_files.reopen(files)
    _follow_parent(from_main_thread)
    # The garbage that a fork inherits is the parent's to finalise, and walking through all of
    # the parent's objects would copy their pages.
    gc.freeze()
    _schedule_as_batch_job()
    channel = Channel(end, blocking=True)
    try:
        if job is None:
            job = pickle.loads(_next_message(channel))
        segments = most_segments(count) if job.options.use_shared_memory else 0
        sender = Sender(channel, job.hooks.reducers, segments)
        _prepare(job, WorkerInfo(number, count, seed, job.dataset))
    except BaseException as error:
        add_note(error, f"Raised while worker {number} was starting.")
        reply = pickle.dumps(_BrokenWorker(PickledError(error)))
        channel.send(b"", b"")
        while _next_message(channel):
            channel.send(b"", reply)
        return
    allocator.set(sender.allocate)
    still_searching.set(_SignOfLife(channel))
    channel.send(b"", b"")
    while task := sender.next_task():
        _answer(job.work, task, sender)


class _SignOfLife:
    """Sends an empty message, at most so often that it costs nothing."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._sent = channel, 0.0

    def __call__(self) -> None:
        if (now := time.monotonic()) - self._sent > _SIGN_EVERY:
            self._sent = now
            self._channel.send(b"", b"")


def _answer(work: Callable[[Task], object], task: bytearray, sender: Sender) -> None:
    began = time.perf_counter()
    try:
        box = [work(pickle.loads(task))]
    except Exception as error:
        box = [PickledError(error)]
    except BaseException as error:
        box = [_BrokenWorker(PickledError(error))]
    try:
        sender.send(box, time.perf_counter() - began)
    except Exception as error:
        problem = UnsendableError(
            f"A worker made a batch that can't be sent to the training process: {error}. "
            "Return only what can be pickled from the dataset and the collate_fn."
        )
        problem.__cause__ = error
        sender.send([PickledError(problem)], 0)


def _next_message(channel: Channel) -> bytearray:
    while channel.is_open:
        if message := channel.take():
            return message[1]
        channel.fill(None)
    return bytearray()


def _prepare(job: Job[Task, Result], info: WorkerInfo) -> None:
    vars(current_worker).clear()  # a thread of another pool may have forked this process
    CurrentWorker.info = info
    # Forked workers would otherwise all draw the same augmentations, in every epoch.
    random.seed(info.seed)
    # Hashed, because the two are the same generator and would draw the same numbers.
    np.random.seed(divmod(hashing.key("numpy", info.seed), 2**32))
    _use_one_openmp_thread()
    job.hooks.prepare(info)
    job.hooks.show(info)
    if job.options.worker_init_fn is not None:
        job.options.worker_init_fn(info.id)
    if job.hides_info:
        CurrentWorker.info = None
        job.hooks.show(None)


def _use_one_openmp_thread() -> None:
    """After a fork, GNU OpenMP would wait for ever for threads that stayed in the parent."""
    if hasattr(os, "RTLD_NOLOAD"):
        with contextlib.suppress(OSError):  # nothing has loaded it
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_set_num_threads(1)


def _schedule_as_batch_job() -> None:
    """Keep a full share of the processor, but do not take it from the sender of a task."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _follow_parent(from_main_thread: bool) -> None:
    """End with the training process, even in the middle of a task that never returns."""
    parent, started_by = multiprocessing.parent_process(), os.getppid()
    if parent is None:
        return
    if from_main_thread and started_by == parent.pid:
        # This works even while native code holds the GIL, which would starve the thread below.
        signals.die_with_parent_thread()

    def watch() -> None:
        # The parent seems alive while any process that it forked is, hence the second test.
        while parent.is_alive() and os.getppid() == started_by:
            parent.join(0.5)
        os._exit(1)

    threading.Thread(target=watch, name="unisample-follow-parent", daemon=True).start()
