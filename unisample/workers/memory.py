"""Memory that another process can map, and that no exit can leave behind."""

from __future__ import annotations

import ctypes
import functools
import os

_MFD_CLOEXEC = 1


def nameless_file() -> int:
    """The descriptor of an empty file that lives in memory.

    It asks the C library, since Pythons built for an older one, such as conda-forge's, lack
    `os.memfd_create` even where the system has it.

    Raises:
        OSError: if the system gives none.
    """
    libc = _libc()
    file = -1
    if hasattr(libc, "memfd_create"):  # the size of /dev/shm does not bound these
        file = libc.memfd_create(b"unisample", _MFD_CLOEXEC)
    if file < 0 and hasattr(libc, "shm_open"):
        name = f"/unisample{os.urandom(8).hex()}".encode()  # macOS takes up to 31 characters
        libc.shm_open.argtypes = ctypes.c_char_p, ctypes.c_int  # there the mode is variadic
        file = libc.shm_open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        if file >= 0:
            libc.shm_unlink(name)
    if file < 0:
        raise OSError("The system gives no shared memory.")
    return file


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
