"""Giving a forked worker a position of its own in each file that is open for reading.

A fork shares one position with its parent and its siblings, so a `seek` in one worker would move
another's `read`. Only Linux can open a descriptor's file anew, and only there is forking usual.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from typing import NamedTuple

_DESCRIPTORS = "/proc/self/fd"


class OpenFile(NamedTuple):
    """A descriptor as it was before the fork, after which the parent may read on."""

    descriptor: int
    flags: int
    position: int
    status: os.stat_result


def readable_files() -> list[OpenFile]:
    """The regular files that this process can read from, but for those of its standard streams."""
    if sys.platform != "linux" or not os.path.isdir(_DESCRIPTORS):
        return []
    import fcntl

    found = []
    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        with contextlib.suppress(OSError):  # it has been closed, as the listing's own has
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
                position = os.lseek(descriptor, 0, os.SEEK_CUR)
                found.append(OpenFile(descriptor, flags, position, status))
    # All workers write to those, and would overwrite each other's lines.
    streams = [file.status for file in found if file.descriptor <= 2]
    return [
        file
        for file in found
        if file.flags & os.O_ACCMODE != os.O_WRONLY
        and not any(os.path.samestat(file.status, stream) for stream in streams)
    ]


def reopen(files: list[OpenFile]) -> None:
    """In the worker, put each file's own descriptor in the place of the shared one."""
    for descriptor, flags, position, status in files:
        with contextlib.suppress(OSError):  # it has been closed, or may no longer be opened
            if not os.path.samestat(os.fstat(descriptor), status):
                continue
            own = os.open(f"{_DESCRIPTORS}/{descriptor}", flags & (os.O_ACCMODE | os.O_APPEND))
            try:
                os.lseek(own, position, os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
            finally:
                os.close(own)
