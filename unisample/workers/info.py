"""What code that runs in a worker can learn about that worker."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple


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
