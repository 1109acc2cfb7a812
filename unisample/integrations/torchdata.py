"""torchdata's `StatefulDataLoader`, which saves an iterator's state beside the sampler's.

It does not tell a sampler that it reads ahead. So this file finds its iterator on the call stack,
and reads that one's private `_num_workers`.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Generator, Mapping

from unisample.errors import warn
from unisample.integrations.call_stack import callers
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.sampler import Sampler


def reads_ahead() -> bool:
    """Whether the caller is a `StatefulDataLoader` with workers."""
    frames = callers(["torchdata.stateful_dataloader.stateful_dataloader"])
    return any(getattr(frame.f_locals.get("self"), "_num_workers", 0) for frame in frames)


def warn_of_delay(method: str) -> None:
    """Such a loader saves the sampler as it was when the latest batch was asked for."""
    warn(
        f"StatefulDataLoader's workers read ahead, so {method} takes effect some batches later, "
        "and a state that is saved before then does not have it. Use us.loader, or num_workers=0."
    )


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
