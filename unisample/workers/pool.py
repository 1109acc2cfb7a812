"""A pool of workers that keeps order, bounds its prefetch and survives faults."""

from __future__ import annotations

import os
import pickle
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from unisample import checks
from unisample.errors import WorkerError
from unisample.workers.job import Job, WorkerGroup, WorkerHooks
from unisample.workers.options import WorkerOptions


class WorkerPool:
    """Runs `work(task)` in `num_workers` processes or threads, each with its own copy of `work`.

    `dataset` is what `get_worker_info()` shows in a worker. `options` hold `WorkerOptions`;
    each loop takes them as they are when it starts. No worker starts before a result is asked for.

    >>> list(WorkerPool(abs, 2).map([-1, 2, -3]))
    [1, 2, 3]
    """

    def __init__(
        self,
        work: Callable[[Any], Any],
        num_workers: int,
        *,
        threads: bool = False,
        dataset: Any = None,
        hooks: WorkerHooks | None = None,
        hides_info: bool = False,
        **options: Any,
    ) -> None:
        self.num_workers, self._threads = checks.integer("num_workers", num_workers, 1), threads
        self.options = WorkerOptions.among(options)
        self._job = Job(work, dataset, hooks or WorkerHooks(), hides_info, self.options)
        self._idle: list[WorkerGroup] = []
        self._groups: weakref.WeakSet[WorkerGroup] = weakref.WeakSet()

    def map(
        self,
        tasks: Iterable[Any],
        *,
        seed: Callable[[], int] | None = None,
    ) -> Generator[Any, None, None]:
        """Give `work(task)` for each task, in order. Task `k` goes to worker `k % num_workers`.

        At most `prefetch_factor * num_workers` tasks are taken beyond the results given. A loop
        that starts while another is unfinished gets workers of its own. If this loop starts
        processes, number `i` seeds `random` and `numpy.random` with `seed() + i`, or afresh.

        An `Exception` from `work` is given as a `Failed`. A worker that dies, is stuck or can't
        start raises an error, which ends the loop and its workers, persistent ones too.
        """
        backlog, options, count = _Backlog(tasks, self._threads), self.options, self.num_workers
        task = backlog.pop()
        if not task:
            backlog.raise_if_failed()
            return
        group = self._group(seed)
        try:
            sent = received = 0
            while task:
                group.send(sent % count, task.pop())
                sent += 1
                task = backlog.pop() if sent < options.prefetch_factor * count else []
            while received < sent:
                if not group.is_running:
                    raise WorkerError("The workers were stopped while this loop ran. Start anew.")
                # In a list, so that this frame does not keep a batch that the caller has let go.
                box = [group.receive(received % count, options.timeout)]
                received += 1
                if task := backlog.pop():
                    group.send(sent % count, task.pop())
                    sent += 1
                yield box.pop()
        except GeneratorExit:
            raise
        except BaseException:  # Ctrl-C, or a worker that is dead or stuck
            group.stop(grace=0.1)
            raise
        finally:
            if group.is_running and not self._idle and options.persistent_workers:
                group.abandon()
                self._idle.append(group)
            else:
                group.stop()
        backlog.raise_if_failed()

    def dismiss_idle(self) -> None:
        """End the workers that wait for the next loop."""
        while self._idle:
            self._idle.pop().stop()

    def close(self) -> None:
        """End all workers. A later loop starts new ones."""
        self._idle.clear()
        for group in list(self._groups):
            group.stop()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_groups": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _groups=weakref.WeakSet())

    def _group(self, seed: Callable[[], int] | None) -> WorkerGroup:
        while self._idle:
            if (group := self._idle.pop()).is_running:
                return group
        # Imported here, since a loader without workers should not wait for multiprocessing.
        from unisample.workers.processes import WorkerProcesses
        from unisample.workers.threads import WorkerThreads

        first = int.from_bytes(os.urandom(7), "little") if seed is None else seed()
        kind = WorkerThreads if self._threads else WorkerProcesses
        group = kind(self._job._replace(options=self.options), self.num_workers, first)
        self._groups.add(group)
        return group


class _Backlog:
    """The tasks, pickled for processes. An error in making one waits for the results before it."""

    def __init__(self, tasks: Iterable[Any], for_threads: bool) -> None:
        self._tasks: Iterator[Any] = iter(tasks)
        self._for_threads = for_threads
        self._error: list[Exception] = []

    def pop(self) -> list[Any]:
        """The next task in a list, which is empty after the last."""
        try:
            task = next(self._tasks)
            return [task if self._for_threads else pickle.dumps(task, pickle.HIGHEST_PROTOCOL)]
        except StopIteration:
            pass
        except Exception as error:
            self._error.append(error)
        self._tasks = iter(())
        return []

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error.pop()
