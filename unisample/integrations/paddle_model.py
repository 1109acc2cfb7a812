"""`paddle.Model`, whose `evaluate` gathers all ranks' outputs at every step.

It cuts the last step off at the dataset's length, and so takes the padding to stand last. It has no
hook for a loader, so this file finds its private `_run_one_epoch` on the call stack.
"""

from __future__ import annotations

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.integrations.call_stack import callers
from unisample.sampling.base import BaseSampler
from unisample.sampling.steps import samples_before_padding


def check_evaluation(core: BaseSampler) -> None:
    """Refuse an `evaluate` or a `predict` over this sampler that would miscount, or would hang."""
    frame = next(callers(["paddle.hapi.model"], "_run_one_epoch"), None)
    if frame is None or frame.f_locals["mode"] == "train" or core.world.size == 1:
        return
    loader, model = frame.f_locals["data_loader"], frame.f_locals["self"]
    if (
        getattr(getattr(loader, "batch_sampler", None), "core", getattr(loader, "core", None))
        is not core
    ):
        return  # a callback's own loop
    if frame.f_locals["mode"] == "predict" and not model._place.is_gpu_place():
        core.check_counted_once("predict", may_drop=False)
    elif not _is_gathered_once(core, loader.dataset, cuts=frame.f_locals["mode"] == "eval"):
        raise InvalidValueError(
            f"paddle.Model gathers equal batches from the {core.world.size} ranks at every step, "
            "and would not count each of this loader's samples once. Give it the dataset in the "
            'loader\'s place; or loop over a loader with tail="exact" yourself, and add up the '
            "ranks' sums after the loop."
        )


def _is_gathered_once(core: BaseSampler, dataset: object, *, cuts: bool) -> bool:
    if (steps := core.coming()) is None:
        return False
    samples = {core.steps(rank).samples() for rank in range(core.world.size)}
    total, size = max(samples) * core.world.size, checks.length(dataset)
    if len(samples) > 1 or not (surplus := core.surplus()):
        return len(samples) == 1 and total == size
    is_padded_last = samples_before_padding(steps, core.tail) is not None
    return cuts and is_padded_last and total - surplus == size
