"""accelerate, which wraps and shards a loader unless it takes it for one of its own."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Generator
from typing import Any

from unisample.backends.torch.trainers import callers
from unisample.errors import InvalidValueError, warn
from unisample.loading.feed import Feed
from unisample.sampling.iterator import LoopIterator, attempt
from unisample.sampling.sampler import Sampler

WRAPPERS = "accelerate.data_loader"


def check_wrappers(core: Sampler) -> None:
    """Refuse to be iterated by something of accelerate's that would lose batches."""
    for frame in callers(WRAPPERS):
        wrapper: Any = frame.f_locals.get("self")
        kinds = {kind.__name__ for kind in type(wrapper).__mro__}
        if kinds & {"BatchSamplerShard", "DataLoaderDispatcher"} and core.world.size > 1:
            raise InvalidValueError(
                f"This sampler gives one of {core.world.size} ranks its batches, and accelerate "
                "would shard them a second time. Pass us.loader(...) to accelerator.prepare, or "
                "leave the sharding to accelerate: us.batch_sampler(plan, rank=0, world_size=1)."
            )
        skips = "SkipBatchSampler" in kinds and wrapper.skip_batches
        if skips and core.state_dict()["position"]:
            raise InvalidValueError(
                "This sampler goes on from its own saved position, so skip_first_batches would "
                "skip batches that were never seen. Loop over the loader itself."
            )


class Preparable:
    """A loader that `Accelerator.prepare` returns as it is. `_loop` takes watchers."""

    core: Any
    feed: Feed
    _loop: Callable[..., LoopIterator]
    _is_prepared = False

    def __iter__(self) -> Any:
        if not self._is_prepared:
            return self._loop()
        loop = _PreparedLoop(self.core)
        return LoopIterator(loop.follow(self._loop(loop.watch).results), self.core.__len__)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """True keeps accelerate from sharding the loader again, and from replacing it."""
        self._is_prepared |= any(callers("accelerate.accelerator"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_prepared = value

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether accelerate's `save_state` takes the state. All ranks write it to one file."""
        return not self.feed.is_stream or self.core.world.size == 1


class _PreparedLoop:
    """What accelerate's own loader does besides sharding, for a loop over a prepared loader.

    Attributes:
        end_of_dataloader: whether the latest batch is the last; `accumulate` then steps.
    """

    def __init__(self, core: Any) -> None:
        self._core, self.end_of_dataloader = core, False

    @property
    def remainder(self) -> int:
        """Where `gather_for_metrics` would cut off padding; ours is not all at the end."""
        self._core.warn_if_inexact("gather_for_metrics", ", and gather once, after the loop")
        return 0

    def watch(self, _indices: list[Any], is_last: bool) -> None:
        """Hear of the batch that is about to be delivered."""
        self.end_of_dataloader = is_last

    def follow(self, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """The batches on accelerate's device, with this loop known as the one that is running."""
        accelerate = sys.modules["accelerate"]
        state, gradients = accelerate.PartialState(), accelerate.state.GradientState()
        if state.num_processes > 1 and self._core.world.size == 1:
            warn(
                f"This loader has world_size=1, so all {state.num_processes} of accelerate's "
                "processes get the same batches. Leave rank and world_size out of us.loader, or "
                "keep the loader out of accelerator.prepare."
            )
        send = functools.partial(accelerate.utils.send_to_device, device=state.device)
        gradients._add_dataloader(self)
        try:
            for batch in batches:
                yield batch if state.device.type == "cpu" else attempt(send, batch)
        finally:
            gradients._remove_dataloader(self)
            batches.close()
