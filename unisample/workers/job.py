"""What a worker is given: its work, its options and a framework's hooks; and who it is."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from unisample import checks
from unisample.errors import InvalidValueError, WorkerError
from unisample.sampling.iterator import NoBatch

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

Task = TypeVar("Task")
Result = TypeVar("Result")
_Task_contra = TypeVar("_Task_contra", contravariant=True)
_Result_co = TypeVar("_Result_co", covariant=True)
# What `__reduce__` returns.
Reduced = str | tuple[Any, ...]
# For a type, what to call in place of its `__reduce__`. Each takes an object of its own type.
Reducers = Mapping[type, Callable[[Any], Reduced]]

# Seconds for a worker to finish its task when told to stop. One that is killed at once could
# leave a file half written, or a lock that it shares with the next epoch's workers held.
GRACE = 2.0


class WorkerOptions(NamedTuple):
    """The options of workers, which are checked here for every loader.

    `timeout` is how many seconds to wait for one result, and 0 is for ever.
    """

    prefetch_factor: int = 2
    timeout: float = 0
    persistent_workers: bool = False
    worker_init_fn: Callable[[int], object] | None = None
    multiprocessing_context: str | BaseContext | None = None
    use_shared_memory: bool = True

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> WorkerOptions:
        """Those of `values` that are options of workers, in their plain form."""
        given = cls(**{name: values[name] for name in cls._fields if name in values})
        checks.optional_function("worker_init_fn", given.worker_init_fn)
        factor = 2 if given.prefetch_factor is None else given.prefetch_factor
        if (context := given.multiprocessing_context) is not None:
            import multiprocessing  # which is slow to import

            if not isinstance(context, multiprocessing.context.BaseContext):
                methods = multiprocessing.get_all_start_methods()
                checks.choice("multiprocessing_context", context, methods)
        return given._replace(
            prefetch_factor=checks.integer("prefetch_factor", factor, 1),
            timeout=float(checks.weight("timeout", given.timeout)),
            persistent_workers=checks.switch("persistent_workers", given.persistent_workers),
            use_shared_memory=checks.switch("use_shared_memory", given.use_shared_memory),
        )


def refuse_unused(values: Mapping[str, object], num_workers: int, threads: bool = False) -> None:
    """Refuse an option that these workers, or the lack of any, would ignore."""
    unused: dict[str, object] = {}  # each with the value that asks for nothing
    if not num_workers:
        unused = {"prefetch_factor": None, "timeout": 0, "multiprocessing_context": None}
        unused |= {"persistent_workers": False, "threads": False}
        way_out = "workers. Pass num_workers above 0 with it"
    elif threads:
        unused = {"multiprocessing_context": None, "use_shared_memory": True}
        way_out = "worker processes. With threads=True, leave it out"
    for name, value in {**values, "threads": threads}.items():
        if name in unused and value != unused[name]:
            raise InvalidValueError(f"{name}={checks.show(value)} is for {way_out}.")


class Costs:
    """What a group's results have cost.

    Attributes:
        seconds: how long the latest tasks took their workers.
        largest: the most bytes in a result.
        handing: the seconds that went into sending and unpacking the one last received.
    """

    def __init__(self) -> None:
        self.seconds: deque[float] = deque(maxlen=32)
        self.largest, self.handing = 0, 0.0


class WorkerGroup(Protocol[_Task_contra, _Result_co]):
    """Running workers, for one loop at a time. Each answers its tasks in the order they came."""

    costs: Costs

    @property
    def is_running(self) -> bool:
        """False once stopped, and in any process but the one that started it."""

    def send(self, number: int, task: _Task_contra) -> None:
        """Give a worker a task. This never waits."""

    def wait_for(self, number: int, seconds: float) -> bool:
        """Whether a worker's next result has come, after a wait of at most so long for it alone."""

    def wait_for_any(self, seconds: float) -> None:
        """Wait at most so long for news from any worker, and raise if one has died."""

    def receive(self, number: int) -> _Result_co | NoBatch:
        """A worker's next result, which has come."""

    def unfinished(self) -> list[int]:
        """For each worker, the tasks of this loop that it has yet to answer."""

    def behind(self, number: int) -> int:
        """What a worker must get through before this loop's tasks: its start, and older tasks."""

    def heard(self, number: int) -> int:
        """A count that rises whenever a worker shows that it is not stuck."""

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


class WorkerInfo(NamedTuple):
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class CurrentWorker(threading.local):
    """A worker process sets `info` on the class, for all its threads. A thread sets its own."""

    info: WorkerInfo | None = None


current_worker = CurrentWorker()


def get_worker_info() -> WorkerInfo | None:
    """The worker that this code runs in, or None in the training process."""
    return current_worker.info


class WorkerHooks:
    """What a framework needs done for it to work in a worker process. By default, nothing."""

    def reducers(self) -> Reducers:
        """For each of its types whose own `__reduce__` is slow or lossy, a function to use."""
        return {}

    def starting(self, method: str) -> contextlib.AbstractContextManager[object]:
        """Held in the training process while workers start by that start method."""
        return contextlib.nullcontext(method)

    def confine(self) -> None:
        """Keep it to the CPU and to one thread, which is all that it can use after a fork."""

    def prepare(self, info: WorkerInfo) -> None:
        """Called in the worker, before the user's `worker_init_fn`."""

    def show(self, info: WorkerInfo | None) -> None:
        """Make the framework's own `get_worker_info` give this."""


@dataclass(frozen=True)
class Job(Generic[Task, Result]):
    """What every worker gets a copy of. It is pickled whole, so `work` shares `dataset`.

    `hides_info` keeps the worker's info from all but `worker_init_fn`.
    """

    work: Callable[[Task], Result]
    dataset: object
    hooks: WorkerHooks
    hides_info: bool
    options: WorkerOptions
