"""The items that a reader has given last, in case a loop is left before they are delivered."""

from __future__ import annotations

import collections
import pickle
from typing import Any

from unisample.streams.trace import OrderTrace

_MOST_BYTES = 2**28


class Recent:
    """Holds them pickled, since a `collate_fn` may change the items themselves.

    Attributes:
        room: how many to hold. None are, until a reader has had to go back.
    """

    def __init__(self) -> None:
        self.room, self._bytes = 0, 0
        self._entries: collections.deque[tuple[bytes, OrderTrace | None]] = collections.deque()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, item: Any, trace: OrderTrace | None) -> None:
        """Hold one more, and let the oldest go."""
        try:
            pickled = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        except Exception:  # so the source is read again instead
            self.clear()
            return
        self._entries.append((pickled, trace))
        self._bytes += len(pickled)
        while len(self._entries) > self.room or self._bytes > _MOST_BYTES:
            self._bytes -= len(self._entries.popleft()[0])

    def pop(self) -> tuple[Any, OrderTrace | None]:
        """Take the latest back."""
        pickled, trace = self._entries.pop()
        self._bytes -= len(pickled)
        return pickle.loads(pickled), trace

    def clear(self) -> None:
        """Let all go."""
        self._entries.clear()
        self._bytes = 0
