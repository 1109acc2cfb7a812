"""What code that runs in a worker can learn about that worker."""

from __future__ import annotations

from typing import Any, NamedTuple


class WorkerInfo(NamedTuple):
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The worker that this code runs in, or None in the training process."""
    return _current


def set_worker_info(info: WorkerInfo) -> None:
    """Make this process known as a worker."""
    global _current
    _current = info


def hide_worker_info() -> None:
    """Keep a stream that shards itself among workers from doing so a second time."""
    global _current
    _current = None
