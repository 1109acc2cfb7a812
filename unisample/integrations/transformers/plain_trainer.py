"""A plain `transformers.Trainer`, which saves no loader's state, and counts its own steps.

It gives a loader no hook, and no entry point adds a callback. So this file finds the trainer's
loops on the call stack, by the private names below, and reads their variables.
"""

from __future__ import annotations

import math
from types import FrameType
from typing import TYPE_CHECKING

from unisample.errors import InvalidValueError
from unisample.integrations.call_stack import callers
from unisample.sampling.base import BaseSampler

if TYPE_CHECKING:
    from accelerate import Accelerator
    from transformers import Trainer

_EVALUATION = "evaluation_loop"
# Version 5 has moved an epoch out of `_inner_training_loop`, into `_run_epoch`.
_LOOPS = (_EVALUATION, "_run_epoch", "_inner_training_loop")


def is_in_callback() -> bool:
    """Whether the caller is one of a trainer's callbacks."""
    return any(callers(["transformers.trainer_callback"]))


def resume(core: BaseSampler) -> None:
    """If a trainer begins the epoch that it resumes in, put the sampler there, or refuse.

    Versions 5.0 to 5.16 name that epoch only to a loader which `skip_first_batches` has made.
    """
    frame = _trainers_loop()
    if frame is None or frame.f_code.co_name == _EVALUATION or is_in_callback():
        return
    names = frame.f_locals
    is_resumed = names.get("resume_from_checkpoint") and not names["self"].args.ignore_data_skip
    if is_resumed and names.get("epoch", -1) == names.get("epochs_trained"):
        _check_steps(names["self"], names["num_update_steps_per_epoch"])
        if core.epoch != names["epoch"]:
            core.set_epoch(names["epoch"])


def _check_steps(trainer: Trainer, per_epoch: int) -> None:
    """The trainer finds its place by dividing its steps by an epoch's, which may have changed."""
    try:
        len(trainer.callback_handler.train_dataloader)
        epochs, fraction = divmod(trainer.state.epoch, 1)
    except TypeError:  # without a length the trainer counts no epochs
        return
    done = trainer.state.global_step
    into_epoch = done - epochs * per_epoch
    is_same = math.ceil(into_epoch / fraction - 1e-6) == per_epoch if fraction else not into_epoch
    if not is_same:
        raise InvalidValueError(
            f"The checkpoint is at epoch {trainer.state.epoch:.4g}, and with this global batch "
            f"the trainer takes its {done} steps for epoch {done / per_epoch:.4g}, so samples "
            "would be lost or repeated. Set gradient_accumulation_steps so that it times "
            "batch_size times the number of processes stays as it was."
        )


def check_evaluation(core: BaseSampler) -> Accelerator | None:
    """If a trainer evaluates on this sampler, give its accelerator. Refuse unequal batches."""
    frame = _trainers_loop()
    if frame is None or frame.f_code.co_name != _EVALUATION or is_in_callback():
        return None
    if getattr(frame.f_locals["dataloader"], "core", None) is not core:
        return None
    if core.tail == "exact" and core.coming() is not None:
        samples = {core.steps(rank).samples() for rank in range(core.world.size)}
        if len(samples) > 1:
            raise InvalidValueError(
                'The trainer gathers at every step, and tail="exact" gives the ranks unequal '
                "batches. Leave evaluation to the trainer's own loader, which counts each sample "
                "once."
            )
    return frame.f_locals["self"].accelerator


def check_not_batched() -> None:
    """Refuse to be the `sampler` of the trainer's loader, which would batch the batches."""
    if _trainers_loop() is not None and any(callers(["torch.utils.data.sampler"])):
        raise InvalidValueError(
            "_get_train_sampler must give single indices, and this sampler gives batches. "
            "Use unisample.integrations.transformers.PlanTrainer(train_plan=plan)."
        )


def _trainers_loop() -> FrameType | None:
    frames = callers(["transformers.trainer"])
    return next((frame for frame in frames if frame.f_code.co_name in _LOOPS), None)
