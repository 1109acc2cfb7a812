"""Where a rank can leave a value for the others, without waiting for them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from typing import Protocol

from unisample.world.groups import paddle_group, torch_group
from unisample.world.locator import look_around
from unisample.world.ranks import World


class GroupStore(Protocol):
    """The key-value store of torch's or Paddle's process group."""

    def add(self, key: str, amount: int, /) -> int: ...

    def set(self, key: str, value: str, /) -> object: ...

    def get(self, key: str, /) -> bytes: ...


def first_offer(world: World, key: str, value: str) -> str:
    """The value that any rank has offered first for this key, as far as this one can learn."""
    # torchrun keeps its store when it starts the processes again.
    key = f"{key}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    if (store := group_store(world)) is not None:
        if store.add(f"{key}/offers", 1) > 1:
            return bytes(store.get(key)).decode()
        store.set(key, value)
    elif world.size > 1 and look_around() == world and sys.platform == "linux":
        with contextlib.suppress(OSError):  # the temp folder may be full or read-only
            return _offers_on_this_machine(os.getpid()).first(key, value)
    return value


def group_store(world: World) -> GroupStore | None:
    """The store of torch's or Paddle's group of these ranks. Neither is public."""
    store: GroupStore | None = None
    if world.size > 1 and torch_group() == world:
        distributed = sys.modules["torch.distributed"]
        if distributed.get_backend() != "mpi":  # whose store is only a placeholder
            store = distributed.distributed_c10d._get_default_store()
    elif world.size > 1 and paddle_group() == world:
        store = sys.modules["paddle"].base.core.create_or_get_global_tcp_store()
    return store


class _OfferFile:
    """The offers of one launcher's children, a line each, in one file of the temp folder.

    An append is one write, which Linux does not mix with another. So all ranks read the lines in
    one order, and agree on the first for each key without a lock.
    """

    def __init__(self, path: Path) -> None:
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        self._descriptor = os.open(path, flags, 0o600)
        if os.fstat(self._descriptor).st_uid != os.getuid():
            os.close(self._descriptor)
            raise PermissionError(f"{path} is another user's.")
        self._bytes_read = 0
        self._firsts: dict[str, str] = {}
        atexit.register(_remove, path, os.getpid())

    def first(self, key: str, value: str) -> str:
        self._read_new_lines()
        if key not in self._firsts:
            os.write(self._descriptor, json.dumps([os.getpid(), key, value]).encode() + b"\n")
            self._read_new_lines()
        return self._firsts.get(key, value)

    def _read_new_lines(self) -> None:
        unread = os.fstat(self._descriptor).st_size - self._bytes_read
        *lines, _unfinished = os.pread(self._descriptor, unread, self._bytes_read).split(b"\n")
        for line in lines:
            self._bytes_read += len(line) + 1
            with contextlib.suppress(ValueError):  # a full disk has cut the line short
                writer, key, value = json.loads(line)
                # A run that was killed has left its lines behind.
                if Path("/proc", str(writer)).exists():
                    self._firsts.setdefault(key, value)


@functools.cache
def _offers_on_this_machine(_process: int) -> _OfferFile:
    """One for each process, since a fork must not take its parent's."""
    import tempfile  # which is slow to import

    # Runs that one shell has started by hand differ in their port.
    port = "".join(filter(str.isdigit, os.environ.get("MASTER_PORT", "0")))
    return _OfferFile(Path(tempfile.gettempdir(), f"unisample-{os.getppid()}-{port}"))


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
