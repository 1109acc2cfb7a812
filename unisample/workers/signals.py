"""Keeping signal handlers from turning a worker's death into a silent exit or a hang.

Importing Jittor installs handlers in C, out of sight of the `signal` module. The one for SIGCHLD
ends the whole process when any child is killed, whichever backend that child worked for. The one
for SIGINT also ends it, but allocates memory first, and deadlocks if it has interrupted a fork.
"""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

_HANDLER_LIBRARY = b"jit_utils_core"
_PR_SET_PDEATHSIG = 1

_guards: set[object] = set()
# Each signal's `struct sigaction`, whose layout differs between systems, and is never looked into.
_suspended: dict[int, ctypes.Array[ctypes.c_char]] = {}


def guard(owner: object) -> None:
    """Give SIGCHLD and SIGINT their default action in place of Jittor's, until all release it."""
    _guards.add(owner)
    for number in (signal.SIGCHLD, signal.SIGINT) if os.name == "posix" else ():
        if _ends_the_process(number):
            _suspended[number] = saved = ctypes.create_string_buffer(512)
            _libc().sigaction(number, ctypes.create_string_buffer(512), saved)


def release(owner: object) -> None:
    """Undo `guard`, once the owner's workers have been reaped."""
    _guards.discard(owner)
    while _suspended and not _guards:
        number, saved = _suspended.popitem()
        if not _handler(number):  # else somebody has installed another since
            _libc().sigaction(number, saved, None)


def reset_in_worker() -> None:
    """Leave Ctrl-C to the training process, and let other signals do what they say."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if os.name != "posix" or "jittor" not in sys.modules:
        return
    # faulthandler passes a fault on to the handler before it, which may be Jittor's.
    was_enabled = faulthandler.is_enabled()
    faulthandler.disable()
    for number in (signal.SIGCHLD, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        if _ends_the_process(number):
            signal.signal(number, signal.SIG_DFL)
    if was_enabled:
        faulthandler.enable(2)


def die_with_parent_thread() -> None:
    """Have Linux kill this process when the thread that started it ends."""
    if sys.platform == "linux":
        _libc().prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _get_signal() -> Callable[[int], Any]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


def _handler(number: int) -> int | None:
    address: int | None = _get_signal()(number)
    return address


def _ends_the_process(number: int) -> bool:
    address = _handler(number)
    if not address:
        return False
    info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the library's path
    found = _libc().dladdr(ctypes.c_void_p(address), info)
    return bool(found) and _HANDLER_LIBRARY in (info[0] or b"")
