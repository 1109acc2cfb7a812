"""The worker processes that serve one loop at a time, as the training process sees them."""

from __future__ import annotations

import io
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
from unisample.loading import signals, worker
from unisample.loading.channel import Channel
from unisample.loading.transport import Receiver

# Seconds for a worker to finish its task when told to stop. One that is killed at once could
# leave a file half written, or a lock that it shares with the next epoch's workers held.
GRACE = 2.0
_BRIEFLY, _CHECK_EVERY = 0.002, 0.25
# Unlike epoll, these take no file descriptor for a fork to inherit.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Member:
    def __init__(self, process: BaseProcess, end: socket.socket) -> None:
        self.process = process
        self.channel = Channel(end, blocking=False)
        self.receiver = Receiver(self.channel)
        self.owed = 0
        self.unwanted = 0

    def close(self) -> None:
        self.channel.close()
        self.receiver.close()


class _Parcel:
    """A job for a process that is not forked. It arrives as None, and its pickle stays here.

    Locks and queues can be pickled only while a process starts. But the pipe that multiprocessing
    writes to then would block until the child has read it, and for ever if the child dies first.
    """

    def __init__(self, job: worker.Job) -> None:
        self._job = job
        self.pickled = b""

    def __reduce__(self) -> tuple[Any, ...]:
        stream = io.BytesIO()
        pickler = ForkingPickler(stream)
        pickler.dispatch_table = {**pickler.dispatch_table, **self._job.hooks.reducers()}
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


class Crew:
    """Running workers. Each answers its tasks in the order in which it got them."""

    def __init__(self, job: worker.Job, count: int, context: Any, seed: int) -> None:
        self._members: list[_Member] = []
        self._selector = _Selector()
        self._finalizer = weakref.finalize(self, _stop, self._members, GRACE)
        _crews.add(self)
        self.guard()
        try:
            with job.hooks.starting(context.get_start_method()):
                for number in range(count):
                    self._start(job, number, count, context, seed + number)
        except BaseException:
            self.stop(0)
            raise

    @property
    def is_running(self) -> bool:
        """False once stopped, and in any process but the one that started it."""
        return self._finalizer.alive

    def guard(self) -> None:
        """Make sure that a worker's death does not end this process."""
        signals.guard(id(self._members))

    def send(self, number: int, task: bytes) -> None:
        """Give a worker a pickled task. This never waits."""
        member = self._members[number]
        member.owed += 1
        member.channel.send(member.receiver.returns(), task)

    def receive(self, number: int, timeout: float) -> Any:
        """A worker's next reply. A `timeout` of 0 is none."""
        if not self._members:
            raise WorkerError("The workers were stopped while this loop ran. Start a new loop.")
        member = self._members[number]
        while True:
            message = member.channel.take() or self._wait(number, timeout)
            member.owed -= 1
            reply = member.receiver.load(*message)
            if not member.unwanted:
                return reply
            member.unwanted -= 1

    def abandon(self) -> None:
        """Pass over the replies to all tasks sent so far."""
        for member in self._members:
            member.unwanted = member.owed

    def stop(self, grace: float = GRACE) -> None:
        """End the workers, by force after `grace` seconds, and wait until they are gone."""
        if self._finalizer.detach():
            self._selector.close()  # a reference cycle, which would keep every buffer
            _stop(self._members, grace)

    def _start(self, job: worker.Job, number: int, count: int, context: Any, seed: int) -> None:
        parcel = None if context.get_start_method() == "fork" else _Parcel(job)
        from_main_thread = threading.current_thread() is threading.main_thread()
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setblocking(True)
            process = context.Process(
                target=worker.run,
                args=(theirs, parcel or job, number, count, seed, from_main_thread),
                name=f"unisample-worker-{number}",
                daemon=True,
            )
            member = _Member(process, ours)
            self._members.append(member)  # before the fork, so that the child closes our end
            process.start()
        self._selector.register(ours, selectors.EVENT_READ, member)
        if parcel:
            member.channel.send(b"", parcel.pickled)

    def _wait(self, number: int, timeout: float) -> tuple[bytearray, bytearray]:
        channel = self._members[number].channel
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
            for at, member in enumerate(self._members):
                if not member.channel.is_open or (is_due and not member.process.is_alive()):
                    self._report_death(at)
            if timeout and now - began >= timeout:
                raise WorkerError(
                    f"Worker {number} timed out: it gave no batch in timeout={timeout} seconds. "
                    "Find what the dataset waits for, or pass a longer timeout (0 is none)."
                )

    def _exchange(self, seconds: float) -> None:
        """Wait until any worker's socket is ready, and move what can be moved."""
        writing = [member for member in self._members if member.channel.unsent]
        for member in writing:
            both = selectors.EVENT_READ | selectors.EVENT_WRITE
            self._selector.modify(member.channel.socket, both, member)
        for key, _ in self._selector.select(seconds):
            key.data.channel.fill(0)
        for member in writing:
            self._selector.modify(member.channel.socket, selectors.EVENT_READ, member)
            member.channel.flush()

    def _report_death(self, number: int) -> NoReturn:
        process = self._members[number].process
        if process.is_alive():
            process.join(GRACE)
        code = process.exitcode
        advice = "Run with num_workers=0 to see the fault in the training process."
        if code is None:
            how = "closed its connection"
        elif code >= 0:
            how = f"exited with code {code}"
            advice += (
                ' Unless workers are forked, start the loop under `if __name__ == "__main__":`.'
            )
        else:
            name = {s.value: s.name for s in signal.Signals}.get(-code, f"signal {-code}")
            how = f"was killed by {name}"
            if name == "SIGKILL":
                advice = "If memory ran out, lower num_workers, prefetch_factor or the batch size."
        raise WorkerError(f"Worker {number} (pid {process.pid}) {how}. {advice}")


def _stop(members: list[_Member], grace: float) -> None:
    processes = [member.process for member in members if member.process.pid is not None]
    try:
        for member in members:
            member.channel.hang_up()
            member.close()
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
        members.clear()
        signals.release(id(members))


def _join(processes: list[BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        while process.is_alive() and (left := deadline - time.monotonic()) > 0:
            process.join(min(left, _CHECK_EVERY))


_crews: weakref.WeakSet[Crew] = weakref.WeakSet()


def _disown() -> None:
    """A forked process must not use, stop or keep alive what belongs to its parent's workers."""
    for crew in _crews:
        if crew._finalizer.detach():
            for member in crew._members:
                member.close()
            crew._members.clear()
            signals.release(id(crew._members))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
