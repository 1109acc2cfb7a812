"""Shows unisample the modules of another system, in every process that has this on its path.

UNISAMPLE_PRETEND is "windows" or "macos". Only unisample's own imports get the stand-ins, since the
standard library still has to run on the real system. Workers start by `spawn`.
"""

import builtins
import ctypes
import functools
import multiprocessing
import os
import re

import numpy as np

SYSTEM = os.environ["UNISAMPLE_PRETEND"]
LINUX_ONLY = {
    "os": r"memfd_create|MFD_\w+|posix_f\w+|sched_\w+|SCHED_\w+|O_TMPFILE|pidfd_open|eventfd|pipe2",
    "mmap": r"MAP_POPULATE|MADV_(HUGEPAGE|DONTFORK|DOFORK|REMOVE)",
    "select": r"epoll",
    "selectors": r"EpollSelector",
    "socket": r"MSG_NOSIGNAL|SOCK_CLOEXEC",
    "signal": r"sigtimedwait|sigwaitinfo|pidfd_send_signal",
}
POSIX_ONLY = {
    "os": r"fork|register_at_fork|killpg|[gs]et(pg|s|u|g|eu)id|nice|sysconf|uname|p(read|write)v?"
    r"|RTLD_\w+|W[A-Z]+|O_(CLOEXEC|NONBLOCK)|wait[34]?|mkfifo",
    "mmap": r"(MAP|PROT|MADV)_\w+",
    "select": r"poll|POLL\w+",
    "selectors": r"PollSelector",
    "socket": r"AF_UNIX|SCM_\w+|CMSG_\w+|(send|recv)_fds|MSG_DONTWAIT",
    "signal": r"SIG(KILL|CHLD|BUS|HUP|PIPE|ALRM|STOP|QUIT|USR\d)|pthread_\w+|alarm|setitimer",
}
POSIX_MODULES = ("fcntl", "resource", "pwd", "grp", "termios", "_posixshmem")


class StandIn:
    """A module or a library, less the names that match `missing`, and with others replaced."""

    def __init__(self, real, missing="(?!)", **replaced):
        vars(self).update(replaced, _real=real, _missing=missing)

    def __getattr__(self, name):
        if re.fullmatch(self._missing, name):
            raise AttributeError(f"{SYSTEM} has no {name}")
        return getattr(self._real, name)


def library(name, *arguments, **options):
    if SYSTEM == "windows" and name is None:
        raise TypeError("Windows has no library of the whole program")
    return StandIn(ctypes.CDLL(name, *arguments, **options), "memfd_create|prctl")


def short_long(dtype):
    """On Windows C's `long` has 32 bits, and so has NumPy 1's default integer."""
    return (
        {"l": "i4", "L": "u4", int: "i4"}.get(dtype, dtype) if type(dtype) in (str, type) else dtype
    )


class Dtype:
    def __new__(cls, dtype):
        return np.dtype(short_long(dtype))

    __class_getitem__ = np.dtype.__class_getitem__


def is_plain(value):
    if isinstance(value, (list, tuple)):
        return all(map(is_plain, value))
    return type(value) is range or (type(value) is int and -(2**31) <= value < 2**31)


def narrowed(make, /, *arguments, **options):
    """At the top level, so that it pickles as NumPy's own functions do."""
    if "dtype" in options:
        options["dtype"] = short_long(options["dtype"])
    array = make(*arguments, **options)
    is_default = "dtype" not in options and is_plain(arguments) and array.dtype.kind == "i"
    return array.astype(np.int32) if is_default else array


def stand_in(module):
    name, is_windows = module.__name__, SYSTEM == "windows"
    if name == "sys":
        return StandIn(module, platform="win32" if is_windows else "darwin")
    if name == "ctypes":
        return StandIn(module, CDLL=library)
    if name == "numpy" and is_windows:
        makers = ("arange", "array", "asarray", "full")
        narrow = {maker: functools.partial(narrowed, getattr(np, maker)) for maker in makers}
        return StandIn(module, dtype=Dtype, int_=np.int32, uint=np.uint32, **narrow)
    if name == "multiprocessing" and is_windows:
        return StandIn(module, get_all_start_methods=lambda: ["spawn"])
    if name in LINUX_ONLY:
        missing = LINUX_ONLY[name] + f"|{POSIX_ONLY[name]}" * is_windows
        return StandIn(module, missing, **({"name": "nt"} if is_windows and name == "os" else {}))
    return module


def importing(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    module = real(name, globals, locals, fromlist, level)
    if (globals or {}).get("__name__", "").partition(".")[0] != "unisample":
        return module
    if SYSTEM == "windows" and name in POSIX_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    return stand_in(module)


builtins.__import__ = importing
multiprocessing.set_start_method("spawn")
