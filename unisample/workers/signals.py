"""Taking away the signal handlers that hide how a worker died, or turn its death into a hang.

Importing Paddle or Jittor installs handlers in C, out of sight of the `signal` module. Paddle's
print a C++ trace, for SIGTERM too, and may abort while they do, so that a segfault ends as SIGABRT.
Jittor's end the process with an exit code. It does so on SIGCHLD as well, whichever backend the
child worked for, and on SIGINT, where it deadlocks if it has interrupted a fork.

Only those two libraries' handlers are taken away. Others may be needed: Java's handles SIGSEGV.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator

from unisample.workers.imports import around_import

# Each framework that installs handlers, and the shared library that holds them.
_LIBRARIES = {"jittor": b"jit_utils_core", "paddle": b"libpaddle"}
_PR_SET_PDEATHSIG = 1
# More than any system's `struct sigaction`, which is never looked into. Zeros are the default.
_ACTION_BYTES = 512

_guards: set[object] = set()
_suspended: dict[int, ctypes.Array[ctypes.c_char]] = {}


def guard(owner: object) -> None:
    """In the training process, suspend Jittor's SIGCHLD and SIGINT until all owners release it."""
    _guards.add(owner)
    for number in (signal.SIGCHLD, signal.SIGINT) if os.name == "posix" else ():
        if _is_a_frameworks(number):
            _suspended[number] = saved = ctypes.create_string_buffer(_ACTION_BYTES)
            _libc().sigaction(number, ctypes.create_string_buffer(_ACTION_BYTES), saved)


def release(owner: object) -> None:
    """Undo `guard`, once the owner's workers have been reaped."""
    _guards.discard(owner)
    while _suspended and not _guards:
        number, saved = _suspended.popitem()
        if not _handler_address(number):  # else somebody has installed another since
            _libc().sigaction(number, saved, None)


def reset_in_worker() -> None:
    """Leave Ctrl-C to the training process, and let other signals do what they say.

    That also holds after a framework is imported later, by the unpickling or by the dataset.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if os.name == "posix":
        if any(name in sys.modules for name in _LIBRARIES):
            _remove_handlers()
        around_import(_LIBRARIES, _leaving_no_handlers)


def die_with_parent_thread() -> None:
    """Have Linux kill this process when the thread that started it ends."""
    if sys.platform == "linux":
        _libc().prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


@contextlib.contextmanager
def _leaving_no_handlers(_framework: str) -> Iterator[None]:
    try:
        yield
    finally:
        _remove_handlers()


def _remove_handlers() -> None:
    # faulthandler passes a fault on to the handler that it found, so it has to be installed anew.
    had_faulthandler = faulthandler.is_enabled()
    faulthandler.disable()
    for number in signal.valid_signals():
        if _is_a_frameworks(number):
            action = signal.SIG_IGN if number == signal.SIGINT else signal.SIG_DFL
            # Unlike `signal.signal`, this works in whichever thread has imported the framework.
            _libc().signal(number, ctypes.c_void_p(action))
    if had_faulthandler:
        faulthandler.enable(2)


def _is_a_frameworks(number: int) -> bool:
    """Whether a signal's handler lies in one of the `_LIBRARIES`."""
    address = _handler_address(number)
    info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the library's path
    if not address or not _libc().dladdr(ctypes.c_void_p(address), info):
        return False
    return os.path.basename(info[0] or b"").startswith(tuple(_LIBRARIES.values()))


def _handler_address(number: int) -> int | None:
    return _getsig()(number)


@functools.cache
def _getsig() -> Callable[[int], int | None]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
