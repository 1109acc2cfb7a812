"""torchdata's `StatefulDataLoader`, which saves an iterator's state beside the sampler's."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

from unisample.sampling.sampler import Sampler


class Batches(itertools.chain[list[int]]):
    """One loop over a sampler."""

    _loop: Any
    _core: Sampler

    @classmethod
    def of(cls, core: Sampler) -> Batches:
        batches = cls(loop := iter(core))
        batches._loop, batches._core = loop, core
        return batches

    def state_dict(self) -> dict[str, bool]:
        return {"begun": inspect.getgeneratorstate(self._loop) != inspect.GEN_CREATED}

    def load_state_dict(self, state: Mapping[str, bool]) -> None:
        # torchdata prefetches from the iterator of a finished epoch, and then throws it away.
        # If that ran on into the next epoch, the next epoch would be lost.
        if state["begun"] and self._core.epoch != self._core.state_dict()["epoch"]:
            self._loop.close()
