"""Workers that are processes, as the training process sees them."""

from __future__ import annotations

import io
import multiprocessing
import os
import pickle
import selectors
import signal
import socket
import threading
import time
import weakref
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from unisample.errors import InvalidTypeError, WorkerError
from unisample.loading.failure import Failure
from unisample.sampling.iterator import Failed
from unisample.workers import process_main, signals
from unisample.workers.channel import Channel
from unisample.workers.job import GRACE, Job, timed_out
from unisample.workers.transport import Receiver

_BRIEFLY, _CHECK_EVERY = 0.002, 0.25
# Unlike epoll, these take no file descriptor for a fork to inherit.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Worker:
    def __init__(self, process: BaseProcess, end: socket.socket) -> None:
        self.process = process
        self.channel = Channel(end, blocking=False)
        self.receiver = Receiver(self.channel)
        self.owed = 0
        self.unwanted = 0

    def close(self) -> None:
        self.channel.close()
        self.receiver.close()


class _PickledJob:
    """A job for a process that is not forked. It arrives as None, and its pickle stays here.

    Locks and queues can be pickled only while a process starts. But the pipe that multiprocessing
    writes to then would block until the child has read it, and for ever if the child dies first.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self.pickled = b""

    def __reduce__(self) -> tuple[Any, ...]:
        stream = io.BytesIO()
        pickler = ForkingPickler(stream)
        # A framework's own way comes first: torch's shares a dataset's tensors, and copies none.
        pickler.dispatch_table = {**self._job.hooks.reducers(), **pickler.dispatch_table}
        try:
            pickler.dump(self._job)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InvalidTypeError(
                f"The dataset, collate_fn or worker_init_fn can't be pickled: {error}. Define "
                'them at the top level of a module, or pass multiprocessing_context="fork".'
            ) from error
        self.pickled = stream.getvalue()
        return _nothing, ()


def _nothing() -> None:
    return None


class WorkerProcesses:
    """A `WorkerGroup`, whose tasks come pickled."""

    def __init__(self, job: Job, count: int, seed: int) -> None:
        context = job.options.multiprocessing_context
        if context is None or isinstance(context, str):
            # Not `get_context()`, after which the user could no longer set the start method.
            context = multiprocessing.get_context(
                context
                or multiprocessing.get_start_method(allow_none=True)
                or multiprocessing.get_all_start_methods()[0]
            )
        self._workers: list[_Worker] = []
        self._selector = _Selector()
        self._finalizer = weakref.finalize(self, _stop, self._workers, GRACE)
        _groups.add(self)
        signals.guard(id(self._workers))
        try:
            with job.hooks.starting(context.get_start_method()):
                for number in range(count):
                    self._start(job, number, count, context, seed + number)
        except BaseException:
            self.stop(0)
            raise

    @property
    def is_running(self) -> bool:
        return self._finalizer.alive

    def send(self, number: int, task: bytes) -> None:
        worker = self._workers[number]
        if not number and worker.owed == worker.unwanted:
            signals.guard(id(self._workers))  # a framework may have been imported since
        worker.owed += 1
        worker.channel.send(b"", task)

    def receive(self, number: int, timeout: float) -> Any:
        for worker in self._workers:
            worker.receiver.give_back()
        worker = self._workers[number]
        while True:
            message = worker.channel.take() or self._wait(number, timeout)
            worker.owed -= 1
            reply = worker.receiver.load(*message)
            if not worker.unwanted:
                break
            worker.unwanted -= 1
        if type(reply) is process_main.Fatal:
            self.stop()
            raise reply.error()
        return Failed(reply.error()) if type(reply) is Failure else reply

    def abandon(self) -> None:
        for worker in self._workers:
            worker.unwanted = worker.owed

    def stop(self, grace: float = GRACE) -> None:
        if self._finalizer.detach():
            self._selector.close()  # a reference cycle, which would keep every buffer
            _stop(self._workers, grace)

    def _start(self, job: Job, number: int, count: int, context: Any, seed: int) -> None:
        pickled_job = None if context.get_start_method() == "fork" else _PickledJob(job)
        from_main_thread = threading.current_thread() is threading.main_thread()
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setblocking(True)
            process = context.Process(
                target=process_main.run,
                args=(theirs, pickled_job or job, number, count, seed, from_main_thread),
                name=f"unisample-worker-{number}",
                daemon=True,
            )
            worker = _Worker(process, ours)
            self._workers.append(worker)  # before the fork, so that the child closes our end
            process.start()
        self._selector.register(ours, selectors.EVENT_READ, worker)
        if pickled_job:
            worker.channel.send(b"", pickled_job.pickled)

    def _wait(self, number: int, timeout: float) -> tuple[bytearray, bytearray]:
        channel = self._workers[number].channel
        # Most waits are short, and are quickest when no other worker's reply interrupts them.
        channel.fill(min(_BRIEFLY, timeout or _BRIEFLY))
        if message := channel.take():
            return message
        began = checked = time.monotonic()
        while True:
            self._exchange(min(_CHECK_EVERY, timeout or _CHECK_EVERY))
            if message := channel.take():
                return message
            now = time.monotonic()
            # A dead worker's socket stays open if a child of its own has inherited it.
            is_due = now - checked >= _CHECK_EVERY
            checked = now if is_due else checked
            for at, worker in enumerate(self._workers):
                if not worker.channel.is_open or (is_due and not worker.process.is_alive()):
                    self._report_death(at)
            if timeout and now - began >= timeout:
                raise timed_out(number, timeout)

    def _exchange(self, seconds: float) -> None:
        """Wait until any worker's socket is ready, and move what can be moved."""
        writing = [worker for worker in self._workers if worker.channel.unsent]
        for worker in writing:
            both = selectors.EVENT_READ | selectors.EVENT_WRITE
            self._selector.modify(worker.channel.socket, both, worker)
        for key, _ in self._selector.select(seconds):
            key.data.channel.fill(0)
        for worker in writing:
            self._selector.modify(worker.channel.socket, selectors.EVENT_READ, worker)
            worker.channel.flush()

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
    processes = [worker.process for worker in workers if worker.process.pid is not None]
    try:
        for worker in workers:
            worker.channel.hang_up()
            worker.close()
        _join(processes, grace)
        for process in processes:
            process.terminate()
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


_groups: weakref.WeakSet[WorkerProcesses] = weakref.WeakSet()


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
