"""Which worker gets each task of a loop, and how far the workers run ahead of it.

While results come on time, the workers take turns and each has `prefetch_factor` tasks. Once one is
late, tasks go to whoever has room, and as many more are sent as keep the others busy. The loop
keeps that lead, which hides the next late result too.
"""

from __future__ import annotations

import statistics
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Generic, NamedTuple

from unisample.workers.job import Task, WorkerGroup, WorkerOptions, timed_out

# What may be read ahead beyond `prefetch_factor`: bytes in all, and results for each worker.
MOST_EXTRA_BYTES, MOST_EXTRA_RESULTS = 256 << 20, 16
# A result is late once the loop has waited this many times as long as a task usually takes, which
# on tasks of even cost it never does; and as long again as a busy system may hold a worker up.
_LATE_FACTOR, _LATE_SECONDS = 2, 0.02
# Seconds: how long a worker may sit idle once results are late, and between looks for dead ones.
_BRIEFLY, _AT_A_TIME = 0.001, 0.25


class Leeway(NamedTuple):
    """Whether a late result lets tasks go to `any_worker`, and lets workers read `further`."""

    any_worker: bool = False
    further: bool = False


class Backlog(Generic[Task]):
    """A loop's tasks. An error in making or sending one waits for the results before it.

    Attributes:
        owners: the worker of each task whose result the loop has not had, in the tasks' order.
    """

    def __init__(
        self, tasks: Iterable[Task], count: int, options: WorkerOptions, leeway: Leeway
    ) -> None:
        self._tasks, self._count, self._leeway = iter(tasks), count, leeway
        self._factor, self._timeout = options.prefetch_factor, options.timeout
        self._first = list(islice(self._tasks, 1))  # since no worker starts without a task
        self._error: list[Exception] = []
        self._lead, self._sent, self._was_late = self._factor * count, 0, False
        self.owners: deque[int] = deque()
        self.is_over = not self._first

    def top_up(self, group: WorkerGroup[Task, object]) -> None:
        """Send tasks until the workers have their lead."""
        if self._was_late:
            return self._keep_busy(group, self._lead)
        while len(self.owners) < self._lead and not self.is_over:
            self._send(group, self._sent % self._count)

    def wait(self, group: WorkerGroup[Task, object]) -> int:
        """Wait until the next result has come, and give the number of the worker that has it."""
        number, timeout = self.owners[0], self._timeout
        began, at_first = time.monotonic(), _BRIEFLY if self._was_late else _LATE_SECONDS
        if group.wait_for(number, min(at_first, timeout or at_first)):
            return self.owners.popleft()
        heard = group.heard(number)
        while True:
            if self._patience(group, number) <= time.monotonic() - began:
                self._was_late = True
                self._keep_busy(group, self._most(group))
                self._lead = max(self._lead, len(self.owners))
            if group.wait_for(number, 0):
                return self.owners.popleft()
            if heard != (heard := group.heard(number)):
                began = time.monotonic()
            waited = time.monotonic() - began
            if timeout and waited >= timeout:
                raise timed_out(number, timeout)
            ends = (timeout, self._patience(group, number), waited + _AT_A_TIME)
            group.wait_for_any(min(end for end in ends if end > waited) - waited)

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error.pop()

    def _patience(self, group: WorkerGroup[Task, object], number: int) -> float:
        """The seconds after which a result is late, from when its worker has come to it."""
        if self._was_late:
            return 0
        if group.behind(number) or not (
            any(self._leeway) and self._count > 1 and group.costs.seconds
        ):
            return float("inf")
        return _LATE_FACTOR * statistics.median(group.costs.seconds) + _LATE_SECONDS

    def _most(self, group: WorkerGroup[Task, object]) -> int:
        """How many results may be under way or waiting, if each is as large as any has been."""
        fitting = MOST_EXTRA_BYTES // max(group.costs.largest, 1)
        extra = min(fitting, MOST_EXTRA_RESULTS * self._count) if self._leeway.further else 0
        return self._factor * self._count + extra

    def _keep_busy(self, group: WorkerGroup[Task, object], most: int) -> None:
        """Send tasks while any worker has room for one."""
        loads = group.unfinished()
        most = min(most, self._most(group))
        while len(self.owners) < most and not self.is_over and min(loads) < self._factor:
            number = self._sent % self._count
            if self._leeway.any_worker and loads[number] > min(loads):
                number = loads.index(min(loads))
            loads[number] += 1
            self._send(group, number)

    def _send(self, group: WorkerGroup[Task, object], number: int) -> None:
        try:
            group.send(number, self._first.pop() if self._first else next(self._tasks))
        except Exception as error:
            self.is_over, self._tasks = True, iter(())
            if not isinstance(error, StopIteration):
                self._error.append(error)
        else:
            self._sent += 1
            self.owners.append(number)
