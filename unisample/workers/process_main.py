"""The life of one worker process."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import random
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from unisample.errors import UnsendableError
from unisample.loading.failure import Failure, add_note
from unisample.loading.rows import allocator
from unisample.order import hashing
from unisample.workers import signals
from unisample.workers.channel import Channel
from unisample.workers.job import Current, Job, WorkerInfo, current
from unisample.workers.transport import Sender


class Fatal(Failure):
    """What a worker can't go on after, unlike one task's exception."""


def run(
    end: socket.socket, job: Job | None, number: int, count: int, seed: int, from_main_thread: bool
) -> None:
    """Answer tasks until the training process hangs up. A missing job is the first message."""
    signals.reset_in_worker()
    _follow_parent(from_main_thread)
    # The garbage that a fork inherits is the parent's to finalise, and walking through all of
    # the parent's objects would copy their pages.
    gc.freeze()
    _give_way()
    channel = Channel(end, blocking=True)
    try:
        if job is None:
            job = pickle.loads(_receive(channel))
            signals.reset_in_worker()  # unpickling may have imported a framework
        sender = Sender(channel, job.hooks.reducers, job.options.use_shared_memory)
        _prepare(job, WorkerInfo(number, count, seed, job.dataset))
    except BaseException as error:
        add_note(error, f"Raised while worker {number} was starting.")
        reply = pickle.dumps(Fatal(error))
        while _receive(channel):
            channel.send(b"", reply)
        return
    allocator.set(sender.allocate)
    while task := sender.next_task():
        _answer(job.work, task, sender)


def _answer(work: Callable[[Any], Any], task: bytearray, sender: Sender) -> None:
    try:
        box = [work(pickle.loads(task))]
    except BaseException as error:
        box = [Failure(error) if isinstance(error, Exception) else Fatal(error)]
    try:
        sender.send(box)
    except Exception as error:
        problem = UnsendableError(
            f"A worker made a batch that can't be sent to the training process: {error}. "
            "Return only what can be pickled from the dataset and the collate_fn."
        )
        problem.__cause__ = error
        sender.send([Failure(problem)])


def _receive(channel: Channel) -> bytearray:
    while channel.is_open:
        if message := channel.take():
            return message[1]
        channel.fill(None)
    return bytearray()


def _prepare(job: Job, info: WorkerInfo) -> None:
    vars(current).clear()  # a thread of another pool may have forked this process
    Current.info = info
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
        Current.info = None
        job.hooks.show(None)


def _use_one_openmp_thread() -> None:
    """After a fork, GNU OpenMP would wait for ever for threads that stayed in the parent."""
    if hasattr(os, "RTLD_NOLOAD"):
        with contextlib.suppress(OSError):  # nothing has loaded it
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_set_num_threads(1)


def _give_way() -> None:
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
