"""Sending several tasks in one message, while they are too small to be worth a message each.

A batch of tiny samples takes less time to make than to send. Bundles read further ahead than
`prefetch_factor` batches, so they are only for a caller whose tasks do not depend on its loop.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any

from unisample.loading.failure import Failure
from unisample.sampling.iterator import Failed
from unisample.workers.pool import WorkerPool

LARGEST = 16
# A round is one bundle from each worker. Bundles grow only while the loop gets through a round
# in this time, so a loop that does real work with its batches never has any.
_ROUND_SECONDS = 0.004
# And only after this many rounds, since results that lay ready make any loop look quick at first.
_FIRST_ROUNDS = 32


class Bundled:
    """`work` for a list of tasks. It must not reuse a result's memory for the next one."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def __call__(self, tasks: list[Any]) -> list[Any]:
        results = []
        for task in tasks:
            try:
                results.append(self._work(task))
            except Exception as error:
                results.append(Failure(error))
        return results


def map_bundled(
    pool: WorkerPool, tasks: Iterable[Any], seed: Callable[[], int]
) -> Generator[Any, None, None]:
    """`pool.map` for a pool whose work is `Bundled`.

    Task `k` still goes to worker `k % num_workers`, so what a worker's generators draw for it
    does not depend on the timing.
    """
    count, size, remaining = pool.num_workers, 1, iter(tasks)

    def bundles() -> Iterator[list[Any]]:
        while part := list(islice(remaining, size * count)):
            for worker in range(min(count, len(part))):
                yield part[worker::count]

    with contextlib.closing(pool.map(bundles(), seed=seed)) as replies:
        rounds = 0
        while True:
            began, waiting = time.perf_counter(), []
            for reply in islice(replies, count):
                if type(reply) is Failed:  # it could not be sent, and may have held many batches
                    reply.raise_once()
                waiting.append(reply)
                yield _opened(reply.pop(0))
            if not waiting:
                return
            taken = 1
            while waiting := [reply for reply in waiting if reply]:
                taken += 1
                for reply in waiting:
                    yield _opened(reply.pop(0))
            rounds += 1
            if rounds >= _FIRST_ROUNDS:
                fits = int(taken * _ROUND_SECONDS / max(time.perf_counter() - began, 1e-9))
                size = max(1, min(fits, 2 * taken, LARGEST))


def _opened(result: Any) -> Any:
    return Failed(result.error()) if type(result) is Failure else result
