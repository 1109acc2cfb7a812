"""torchdata's `StatefulDataLoader`, which saves an iterator's state beside the sampler's."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Generator, Mapping

from unisample.sampling.changing import ChangingSampler
from unisample.sampling.sampler import Sampler


class StatefulLoop(itertools.chain[list[int]]):
    """One loop over a sampler. It is a `chain`, so that a step costs no call in Python."""

    _batches: Generator[list[int], None, None]
    _core: Sampler

    @classmethod
    def over(cls, core: Sampler) -> StatefulLoop:
        batches = core.__iter__()
        loop = cls(batches)
        loop._batches, loop._core = batches, core
        return loop

    def state_dict(self) -> dict[str, bool]:
        return {"begun": inspect.getgeneratorstate(self._batches) != inspect.GEN_CREATED}

    def load_state_dict(self, state: Mapping[str, bool]) -> None:
        # torchdata prefetches from the iterator of a finished epoch, and then throws it away.
        # If that ran on into the next epoch, the next epoch would be lost.
        core = self._core
        was_finished = isinstance(core, ChangingSampler) and core._is_extended
        if state["begun"] and (was_finished or core.epoch != core.state_dict()["epoch"]):
            self._batches.close()
