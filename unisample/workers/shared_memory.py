"""Asking the system for shared memory: a file without a name, whose pages are all there."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys

_MFD_CLOEXEC, _MAP_FIXED, _MADV_COLLAPSE = 1, 0x10, 25
_HUGE_PAGE = 2 << 20


def create(size: int) -> tuple[int, mmap.mmap]:
    """The file's descriptor, and its memory.

    Raises:
        OSError: if the system has none to give.
    """
    file = _nameless_file()
    try:
        os.ftruncate(file, size)
        if sys.platform == "linux":
            _use_huge_pages(file, size - size % _HUGE_PAGE)
            # Reserving the pages makes a lack of them an error now, and not a SIGBUS later.
            os.posix_fallocate(file, 0, size)
        return file, mmap.mmap(file, size, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
    except BaseException:
        os.close(file)
        raise


def _nameless_file() -> int:
    """It asks the C library: Pythons built for an older one lack `os.memfd_create`."""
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


def _use_huge_pages(file: int, size: int) -> None:
    """They are set up and freed four times as fast. NumPy asks for them for its large arrays too.

    Linux 6.1 and later grants them to a file that has a page in each, and is mapped at a multiple
    of their size. Where it does not, the file has ordinary pages.
    """
    if not size:
        return
    for offset in range(0, size, _HUGE_PAGE):
        os.pwrite(file, b"\0", offset)
    with mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE) as room:
        start = ctypes.addressof(ctypes.c_char.from_buffer(room))
        span = ctypes.c_void_p(start + -start % _HUGE_PAGE), ctypes.c_size_t(size)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        _libc().mmap(*span, access, mmap.MAP_SHARED | _MAP_FIXED, file, ctypes.c_long(0))
        _libc().madvise(*span, _MADV_COLLAPSE)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
