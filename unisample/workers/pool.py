"""A pool of workers that keeps order, bounds its prefetch and survives faults."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Generic

from unisample import checks
from unisample.errors import WorkerError
from unisample.loading.pickled_error import PickledError
from unisample.sampling.iterator import NoBatch
from unisample.workers.backlog import Backlog, Leeway
from unisample.workers.job import Job, Result, Task, WorkerGroup, WorkerHooks, WorkerOptions

LARGEST_BUNDLE = 16
# A round is one bundle from each worker. Bundles grow only while the loop gets through a round
# in this time, so a loop that does real work with its batches never has any.
_ROUND_SECONDS = 0.004
# And only after this many rounds, since results that lay ready make any loop look quick at first.
_FIRST_ROUNDS = 32
_NO_LEEWAY = Leeway()


class WorkerPool(Generic[Task, Result]):
    """Runs `work(task)` in `num_workers` processes or threads, each with its own copy of `work`.

    `dataset` is what `get_worker_info()` shows in a worker. `options` hold `WorkerOptions`;
    each loop takes them as they are when it starts. No worker starts before a result is asked for.

    >>> list(WorkerPool(abs, 2).map([-1, 2, -3]))
    [1, 2, 3]
    """

    def __init__(
        self,
        work: Callable[[Task], Result],
        num_workers: int,
        *,
        threads: bool = False,
        dataset: object = None,
        hooks: WorkerHooks | None = None,
        hides_info: bool = False,
        **options: object,
    ) -> None:
        self.num_workers, self._threads = checks.integer("num_workers", num_workers, 1), threads
        self.options = WorkerOptions.among(options)
        self._job = Job(work, dataset, hooks or WorkerHooks(), hides_info, self.options)
        self._idle: list[WorkerGroup[Task, Result]] = []
        self._groups: weakref.WeakSet[WorkerGroup[Task, Result]] = weakref.WeakSet()

    def map(
        self,
        tasks: Iterable[Task],
        *,
        seed: Callable[[], int] | None = None,
        pauses: bool = False,
        leeway: Leeway = _NO_LEEWAY,
        on_result: Callable[[Result | NoBatch, float], None] | None = None,
    ) -> Generator[Result | NoBatch, None, None]:
        """Give `work(task)` for each task, in order.

        Without `leeway`, task `k` goes to worker `k % num_workers`, and at most `prefetch_factor *
        num_workers` tasks are taken beyond the results given. A loop that starts while another is
        unfinished gets workers of its own. If this loop starts processes, number `i` seeds `random`
        and `numpy.random` with `seed() + i`, or afresh. With `pauses`, an empty `NoBatch` comes as
        soon as the workers have their first tasks. `on_result` is told each result, and the seconds
        that it took to hand over.

        An `Exception` from `work` is given as a `NoBatch`. A worker that dies, is stuck or can't
        start raises an error, which ends the loop and its workers, persistent ones too.
        """
        options = self.options
        backlog = Backlog(tasks, self.num_workers, options, leeway)
        if backlog.is_over:
            return
        group = self._group(seed)
        try:
            backlog.top_up(group)
            if pauses:
                yield NoBatch()
            while backlog.owners:
                if not group.is_running:
                    raise WorkerError("The workers were stopped while this loop ran. Start anew.")
                # In a list, so that this frame does not keep a batch that the caller has let go.
                box = [group.receive(backlog.wait(group))]
                backlog.top_up(group)
                if on_result is not None:
                    on_result(box[0], group.costs.handing)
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

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_idle": [], "_groups": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._groups = weakref.WeakSet()

    def _group(self, seed: Callable[[], int] | None) -> WorkerGroup[Task, Result]:
        """The idle workers, or else new ones."""
        while self._idle:
            if (group := self._idle.pop()).is_running:
                return group
        # Imported here, since a loader without workers should not wait for multiprocessing.
        from unisample.workers.processes import WorkerProcesses
        from unisample.workers.threads import WorkerThreads

        first_seed = int.from_bytes(os.urandom(7), "little") if seed is None else seed()
        job = dataclasses.replace(self._job, options=self.options)
        kind = WorkerThreads[Task, Result] if self._threads else WorkerProcesses[Task, Result]
        group = kind(job, self.num_workers, first_seed)
        self._groups.add(group)
        return group


class Bundled(Generic[Task, Result]):
    """`work` for a list of tasks. It must not reuse a result's memory for the next one."""

    def __init__(self, work: Callable[[Task], Result]) -> None:
        self._work = work

    def __call__(self, tasks: list[Task]) -> list[Result | PickledError]:
        results: list[Result | PickledError] = []
        for task in tasks:
            try:
                results.append(self._work(task))
            except Exception as error:
                results.append(PickledError(error))
        return results


def map_bundled(
    pool: WorkerPool[list[Task], list[Result | PickledError]],
    tasks: Iterable[Task],
    seed: Callable[[], int],
) -> Generator[Result | NoBatch, None, None]:
    """`pool.map` with `pauses`, for `Bundled` work: very small tasks share a message.

    A batch of tiny samples takes less time to make than to send. Bundles read further ahead than
    `prefetch_factor` batches, so they are only for a caller whose tasks do not depend on its loop.

    Task `k` still goes to worker `k % num_workers`, so what a worker's generators draw for it
    does not depend on the timing.
    """
    count, size, remaining = pool.num_workers, 1, iter(tasks)

    def bundles() -> Iterator[list[Task]]:
        while part := list(islice(remaining, size * count)):
            for worker in range(min(count, len(part))):
                yield part[worker::count]

    with contextlib.closing(pool.map(bundles(), seed=seed, pauses=True)) as replies:
        if next(replies, None) is not None:
            yield NoBatch()
        rounds = 0
        while True:
            began, waiting = time.perf_counter(), []
            for reply in islice(replies, count):
                if isinstance(reply, NoBatch):  # it could not be sent, and may hold many batches
                    reply.raise_once()
                else:
                    waiting.append(reply)
                    yield _take_first(reply)
            if not waiting:
                return
            taken = 1
            while waiting := [bundle for bundle in waiting if bundle]:
                taken += 1
                for bundle in waiting:
                    yield _take_first(bundle)
            rounds += 1
            if rounds >= _FIRST_ROUNDS:
                fits = int(taken * _ROUND_SECONDS / max(time.perf_counter() - began, 1e-9))
                size = max(1, min(fits, 2 * taken, LARGEST_BUNDLE))


def _take_first(bundle: list[Result | PickledError]) -> Result | NoBatch:
    result = bundle.pop(0)
    return NoBatch(result.error()) if isinstance(result, PickledError) else result
