"""What a worker is given and can learn of itself, and what the pool asks of a group of them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from unisample.errors import WorkerError
from unisample.workers.options import WorkerOptions

Reducers = Mapping[type, Callable[[Any], Any]]
# Seconds for a worker to finish its task when told to stop. One that is killed at once could
# leave a file half written, or a lock that it shares with the next epoch's workers held.
GRACE = 2.0


class WorkerInfo(NamedTuple):
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class Current(threading.local):
    """A worker process sets `info` on the class, for all its threads. A thread sets its own."""

    info: WorkerInfo | None = None


current = Current()


def get_worker_info() -> WorkerInfo | None:
    """The worker that this code runs in, or None in the training process."""
    return current.info


class WorkerHooks:
    """What a framework needs done for it to work in a worker process. By default, nothing."""

    def reducers(self) -> Reducers:
        """For each of its types whose own `__reduce__` is slow or lossy, a function to use."""
        return {}

    def starting(self, method: str) -> contextlib.AbstractContextManager[object]:
        """Held in the training process while workers start by that start method."""
        return contextlib.nullcontext(method)

    def prepare(self, info: WorkerInfo) -> None:
        """Called in the worker, before the user's `worker_init_fn`."""

    def show(self, info: WorkerInfo | None) -> None:
        """Make the framework's own `get_worker_info` give this."""


class Job(NamedTuple):
    """What every worker gets a copy of. It is pickled whole, so `work` shares `dataset`.

    `hides_info` keeps the worker's info from all but `worker_init_fn`.
    """

    work: Callable[[Any], Any]
    dataset: Any
    hooks: WorkerHooks
    hides_info: bool
    options: WorkerOptions


class WorkerGroup(Protocol):
    """Running workers, for one loop at a time. Each answers its tasks in the order they came."""

    @property
    def is_running(self) -> bool:
        """False once stopped, and in any process but the one that started it."""

    def send(self, number: int, task: Any) -> None:
        """Give a worker a task. This never waits."""

    def receive(self, number: int, timeout: float) -> Any:
        """A worker's next result, which may be a `Failed`. A `timeout` of 0 is none."""

    def abandon(self) -> None:
        """Pass over the results of all tasks sent so far."""

    def stop(self, grace: float = GRACE) -> None:
        """End the workers, and wait up to `grace` seconds for the tasks under way."""


def timed_out(number: int, timeout: float) -> WorkerError:
    """The error for a worker that is stuck."""
    return WorkerError(
        f"Worker {number} timed out: it gave no batch in timeout={timeout} seconds. "
        "Find what the dataset waits for, or pass a longer timeout (0 is none)."
    )
