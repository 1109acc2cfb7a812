"""Where a rank can leave a value for the others, without waiting for them."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from unisample.world.groups import paddle_group, torch_group
from unisample.world.locator import look_around
from unisample.world.ranks import World

_links: list[Path] = []


def first_offer(world: World, key: str, value: str) -> str:
    """The value that any rank has offered first for this key, as far as this one can learn."""
    # torchrun keeps its store when it starts the processes again.
    key = f"{key}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    if (store := group_store(world)) is not None:
        if store.add(f"{key}/offers", 1) > 1:
            return bytes(store.get(key)).decode()
        store.set(key, value)
    elif world.size > 1 and look_around() == world and sys.platform == "linux":
        with contextlib.suppress(OSError):
            return _first_on_this_machine(key, value)
    return value


def group_store(world: World) -> Any:
    """The key-value store of torch's or Paddle's group of these ranks. Neither is public."""
    if world.size > 1 and torch_group() == world:
        return sys.modules["torch.distributed"].distributed_c10d._get_default_store()
    if world.size > 1 and paddle_group() == world:
        return sys.modules["paddle"].base.core.create_or_get_global_tcp_store()
    return None


def _first_on_this_machine(key: str, value: str) -> str:
    """Among a launcher's children. A symbolic link is made whole, and by only one of them."""
    import hashlib
    import tempfile

    name = f"unisample-{os.getppid()}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    link = Path(tempfile.gettempdir(), name)
    try:
        link.symlink_to(f"{os.getpid()} {value}")
    except FileExistsError:
        writer, _, first = os.readlink(link).partition(" ")
        # A run that was killed has left its links behind.
        is_live = link.lstat().st_uid == os.getuid() and Path("/proc", writer).exists()
        return first if is_live else value
    if not _links:
        atexit.register(_remove_links, os.getpid())
    _links.append(link)
    return value


def _remove_links(owner: int) -> None:
    for link in _links if os.getpid() == owner else ():
        link.unlink(missing_ok=True)
