"""A plain `transformers.Trainer`, which saves no loader's state, and counts its own steps."""

from __future__ import annotations

import contextlib
import math
from types import FrameType
from typing import Any

from unisample.backends.torch.trainers import callers
from unisample.errors import InvalidValueError
from unisample.sampling.sampler import Sampler

_EVALUATING = "evaluation_loop"
_LOOPS = (_EVALUATING, "_run_epoch", "_inner_training_loop")
_PLAN_TRAINER = "unisample.integrations.transformers.PlanTrainer"


def check(core: Any) -> Any:
    """Refuse a loop that the trainer would get wrong. For an evaluation, give its accelerator."""
    if (frame := _loop()) is None or any(callers("transformers.trainer_callback")):
        return None
    trainer = frame.f_locals["self"]
    if frame.f_code.co_name != _EVALUATING:
        _check_resumed(trainer, frame.f_locals)
        return None
    if getattr(frame.f_locals["dataloader"], "core", None) is not core:
        return None
    if isinstance(core, Sampler) and core.tail == "exact" and _is_unequal(core):
        raise InvalidValueError(
            'The trainer gathers at every step, and tail="exact" gives the ranks unequal batches. '
            "Leave evaluation to the trainer's own loader, which counts each sample once."
        )
    return trainer.accelerator


def check_not_batched() -> None:
    """Refuse to be the `sampler` of the trainer's loader, which would batch the batches."""
    if _loop() is not None and any(callers("torch.utils.data.sampler")):
        raise InvalidValueError(
            "_get_train_sampler must give single indices, and this sampler gives batches. "
            f"Use {_PLAN_TRAINER}(train_plan=plan)."
        )


def gathering_advice() -> str:
    """The end of the advice for padding that `gather_for_metrics` can't cut off."""
    own = "; or in a transformers.Trainer, leave evaluation to its own loader"
    return f", and gather once, after the loop{own if _loop() else ''}"


def _is_unequal(core: Sampler) -> bool:
    return len({core.steps(rank).samples() for rank in range(core.world.size)}) > 1


def _loop() -> FrameType | None:
    frames = callers("transformers.trainer")
    return next((frame for frame in frames if frame.f_code.co_name in _LOOPS), None)


def _check_resumed(trainer: Any, names: Any) -> None:
    """It finds its place by dividing `global_step` by an epoch's steps, which may have changed."""
    is_first = names.get("resume_from_checkpoint") and names.get("epoch", -1) == names.get(
        "epochs_trained"
    )
    if not is_first or trainer.args.ignore_data_skip:
        return
    with contextlib.suppress(TypeError):  # it has no length
        len(trainer.callback_handler.train_dataloader)
        steps, done = names["num_update_steps_per_epoch"], trainer.state.global_step
        epochs, fraction = divmod(trainer.state.epoch, 1)
        into = done - epochs * steps
        if math.ceil(into / fraction - 1e-6) != steps if fraction else into:
            raise InvalidValueError(
                f"The checkpoint is at epoch {trainer.state.epoch:.4g}, and with this global batch "
                f"the trainer takes its {done} steps for epoch {done / steps:.4g}, so samples "
                "would be lost or repeated. Set gradient_accumulation_steps so that it times "
                "batch_size times the number of processes stays as it was."
            )
