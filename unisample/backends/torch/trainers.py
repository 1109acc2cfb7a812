"""Noticing what accelerate and Lightning do to a sampler, without importing either.

Neither tells a sampler that it has been wrapped, so the call stack is the only evidence. It is read
once an epoch.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from types import FrameType
from typing import Any

from unisample.errors import InvalidValueError, warn
from unisample.sampling.sampler import Sampler

_ACCELERATE = "accelerate.data_loader"
_COUNT_LOOPS = (_ACCELERATE, "lightning.fabric.wrappers", "lightning_fabric.wrappers")


def _callers(*modules: str) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back


def is_counting_loops() -> bool:
    """Whether `set_epoch` comes from a wrapper that passes its own count of loops, from 0."""
    return any(frame.f_code.co_name == "__iter__" for frame in _callers(*_COUNT_LOOPS))


def check_wrappers(core: Sampler) -> None:
    """Refuse to be iterated by something of accelerate's that would lose batches."""
    for frame in _callers(_ACCELERATE):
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


def inexact_samples(core: Sampler) -> int:
    """How many samples the last step repeats (above 0) or leaves out (below 0), over all ranks."""
    plan, size = core.plan, core.world.size
    if core.tail == "exact":
        return 0
    whole = plan.stream_length
    if whole is None:
        alone = Sampler(plan, rank=0, world_size=1)
        alone.set_epoch(core.epoch)
        whole = alone.steps().samples()
    return sum(core.steps(rank).samples() for rank in range(size)) - whole


def warn_if_inexact(core: Sampler, consumer: str, advice: str = "") -> None:
    """Warn if something that promises each sample once will not get that."""
    if count := inexact_samples(core):
        does = "repeats" if count > 0 else "leaves out"
        warn(
            f'{consumer} should see each sample once, but tail="{core.tail}" {does} '
            f'{abs(count)} in the last step. Pass tail="exact" and no drop_last{advice}.'
        )


class Accelerated:
    """What accelerate's own loader does besides sharding, for a loop over a prepared loader.

    Attributes:
        end_of_dataloader: whether the latest batch is the last; `accumulate` then steps.
    """

    def __init__(self, core: Any) -> None:
        self._core, self.end_of_dataloader = core, False

    @property
    def remainder(self) -> int:
        """Where `gather_for_metrics` would cut off padding; ours is not all at the end."""
        warn_if_inexact(self._core, "gather_for_metrics", ", and gather once, after the loop")
        return 0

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
        gradients._add_dataloader(self)
        try:
            for batch in batches:
                if state.device.type != "cpu":
                    batch = accelerate.utils.send_to_device(batch, state.device)
                yield batch
        finally:
            gradients._remove_dataloader(self)
            batches.close()


def is_preparing() -> bool:
    """Whether an `Accelerator` is the caller."""
    return any(_callers("accelerate.accelerator"))


def is_rebuilding_to_predict() -> bool:
    """Whether Lightning is the caller, building a batch sampler anew for `predict`."""
    frames = _callers("lightning.pytorch.utilities.data", "pytorch_lightning.utilities.data")
    return any(frame.f_locals.get("mode") == "predict" for frame in frames)
