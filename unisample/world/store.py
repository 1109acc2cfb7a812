"""The key-value store that torch's and Paddle's process groups meet through.

Neither gives it out in public. It is the one way to tell other ranks something without waiting
for them.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from unisample.world.groups import paddle_group, torch_group
from unisample.world.ranks import World


class Store:
    """A process group's store."""

    def __init__(self, native: Any) -> None:
        self._native = native

    def first(self, key: str, value: str) -> str:
        """The value that any rank has offered first for this key."""
        # torchrun keeps its store when it starts the processes again.
        key = f"{key}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        if self._native.add(f"{key}/offers", 1) == 1:
            self._native.set(key, value)
            return value
        return bytes(self._native.get(key)).decode()


def group_store(world: World) -> Store | None:
    """The store of a running group whose ranks are those of `world`."""
    if world.size == 1:
        return None
    if torch_group() == world:
        return Store(sys.modules["torch.distributed"].distributed_c10d._get_default_store())
    if paddle_group() == world:
        return Store(sys.modules["paddle"].base.core.create_or_get_global_tcp_store())
    return None
