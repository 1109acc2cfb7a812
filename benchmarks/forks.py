"""Running in a fork, so that no run inherits another's caches, and watching its memory."""

from __future__ import annotations

import contextlib
import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psutil

_T = TypeVar("_T")


def tree_memory(root: psutil.Process) -> int:
    """Bytes that this process and its descendants have taken, with a common page counted once.

    Shared memory is the whole system's, since a batch that waits in a queue may be mapped nowhere.
    """
    total = psutil.virtual_memory().shared
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(OSError):  # a worker that has just ended
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += 1024 * sum(map(int, re.findall(r"Pss_Anon: +(\d+)", rollup)))
    return total


def in_fork(work: Callable[[], _T], meanwhile: Callable[[], object] | None = None) -> _T:
    """What `work` returns. `meanwhile` is called again and again until then."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=lambda: theirs.send(work()))
    process.start()
    theirs.close()
    while meanwhile and not ours.poll(0.005):
        meanwhile()
    result = ours.recv()
    process.join()
    return result


def peak_mib(work: Callable[[], object]) -> float:
    """The peak of `tree_memory`, less what it was before."""
    this = psutil.Process()
    memory = [tree_memory(this)]
    in_fork(work, lambda: memory.append(tree_memory(this)))
    return (max(memory) - memory[0]) / 2**20
