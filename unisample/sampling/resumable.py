"""The methods that every sampler and loader has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Resumable:
    """Gives a framework's class `len`, `set_epoch` and saved state, by way of its `core`."""

    core: Any

    def __len__(self) -> int:
        """This rank's steps in the whole of the current or coming epoch."""
        return len(self.core)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start or from a position just loaded in it."""
        self.core.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A small JSON object that says how far the run has come."""
        state: dict[str, Any] = self.core.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state, on any backend and world size. A refused state changes nothing."""
        self.core.load_state_dict(state)
