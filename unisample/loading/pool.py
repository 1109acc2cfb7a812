"""A pool of worker processes that keeps order, bounds its prefetch and survives faults."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError
from unisample.loading.crew import Crew
from unisample.loading.worker import Job, Raised, WorkerHooks


class WorkerPool:
    """Runs `work(task)` in `num_workers` processes, each with its own copy of `work`.

    `dataset` is what `get_worker_info()` shows in a worker. `timeout` is how many seconds to wait
    for one result, and 0 is for ever. No process starts before the first result is asked for.

    >>> list(WorkerPool(abs, 2).map([-1, 2, -3]))
    [1, 2, 3]
    """

    def __init__(
        self,
        work: Callable[[Any], Any],
        num_workers: int,
        *,
        dataset: Any = None,
        prefetch_factor: int = 2,
        timeout: float = 0,
        multiprocessing_context: str | BaseContext | None = None,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
        hooks: WorkerHooks | None = None,
    ) -> None:
        if not callable(work):
            raise InvalidTypeError(f"work={checks.show(work)} can't be called. Pass a function.")
        checks.optional_function(
            "worker_init_fn", worker_init_fn, "a function of the worker's number"
        )
        self.num_workers = checks.integer("num_workers", num_workers, 1)
        self.prefetch_factor = checks.integer("prefetch_factor", prefetch_factor, 1)
        self.timeout = float(checks.weight("timeout", timeout))
        self.persistent_workers = checks.flag("persistent_workers", persistent_workers)
        self._context = _context(multiprocessing_context)
        self._job = Job(work, dataset, worker_init_fn, hooks or WorkerHooks())
        self._idle: list[Crew] = []
        self._crews: weakref.WeakSet[Crew] = weakref.WeakSet()

    def map(self, tasks: Iterable[Any], *, seed: int | None = None) -> Generator[Any, None, None]:
        """Give `work(task)` for each task, in order. Task `k` goes to worker `k % num_workers`.

        At most `prefetch_factor * num_workers` tasks are taken beyond the results given. A loop
        that starts while another is unfinished gets workers of its own. If this loop starts
        workers, worker `i` seeds `random` and `numpy.random` with `seed + i`, or afresh.

        Any exception ends the loop and its workers, persistent ones too.
        """
        backlog = _Backlog(tasks)
        count = self.num_workers
        task = backlog.pop()
        if task is None:
            backlog.raise_if_failed()
            return
        crew = self._hire(seed)
        try:
            sent = received = 0
            while task is not None:
                crew.send(sent % count, task)
                sent += 1
                task = backlog.pop() if sent < self.prefetch_factor * count else None
            while received < sent:
                # In a list, so that this frame does not keep a batch that the caller has let go.
                box = [crew.receive(received % count, self.timeout)]
                received += 1
                if type(box[0]) is Raised:
                    crew.stop()
                    box[0].failure.reraise()
                if (task := backlog.pop()) is not None:
                    crew.send(sent % count, task)
                    sent += 1
                yield box.pop()
        except GeneratorExit:
            raise
        except BaseException:  # Ctrl-C, or a worker that is dead or stuck
            crew.stop(grace=0.1)
            raise
        finally:
            self._dismiss(crew)
        backlog.raise_if_failed()

    def close(self) -> None:
        """End all workers. A later loop starts new ones."""
        self._idle.clear()
        for crew in list(self._crews):
            crew.stop()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_crews": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _crews=weakref.WeakSet())

    def _hire(self, seed: int | None) -> Crew:
        while self._idle:
            crew = self._idle.pop()
            if crew.is_running:
                crew.guard()  # a framework may have been imported since the last loop
                return crew
        if seed is None:
            seed = int.from_bytes(os.urandom(8), "little")
        # Not `get_context()`, after which the user could no longer set the start method.
        context = self._context or multiprocessing.get_context(
            multiprocessing.get_start_method(allow_none=True)
            or multiprocessing.get_all_start_methods()[0]
        )
        crew = Crew(self._job, self.num_workers, context, seed % checks.LARGEST)
        self._crews.add(crew)
        return crew

    def _dismiss(self, crew: Crew) -> None:
        if self.persistent_workers and crew.is_running and not self._idle:
            crew.abandon()
            self._idle.append(crew)
        else:
            crew.stop()


class _Backlog:
    """The tasks, pickled. An error in making one waits until the results before it are given."""

    def __init__(self, tasks: Iterable[Any]) -> None:
        self._tasks: Iterator[Any] = iter(tasks)
        self._error: list[Exception] = []

    def pop(self) -> bytes | None:
        try:
            return pickle.dumps(next(self._tasks), pickle.HIGHEST_PROTOCOL)
        except StopIteration:
            pass
        except Exception as error:
            self._error.append(error)
        self._tasks = iter(())
        return None

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error.pop()


def _context(given: object) -> BaseContext | None:
    if given is None or isinstance(given, BaseContext):
        return given
    if not isinstance(given, str):
        raise InvalidTypeError(
            f"multiprocessing_context={checks.show(given)} is not a context. Pass the name of a "
            "start method, or the result of multiprocessing.get_context()."
        )
    methods = multiprocessing.get_all_start_methods()
    return multiprocessing.get_context(checks.choice("multiprocessing_context", given, methods))
