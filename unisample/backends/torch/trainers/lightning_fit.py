"""Lightning's `fit`, which counts epochs and steps itself, and knows of no skip or change.

Its epochs stay the plan's. One that a skip has passed over is empty, and within an epoch its count
of batches is moved to the plan's place.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Mapping
from typing import Any

from unisample.backends.torch.trainers import callers
from unisample.errors import InvalidValueError, StateError, warn
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.iterator import LoopIterator
from unisample.sampling.sampler import Sampler
from unisample.sampling.state import format_of

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_FETCHERS = ("lightning.pytorch.loops.fetchers", "pytorch_lightning.loops.fetchers")


def check_restart(core: Any) -> None:
    """Lightning ends a resumed epoch by its own count of steps, which other devices upset."""
    if (trainer := _trainer("_load_combined_loader_states")) is None:
        return
    is_alone = not isinstance(trainer.train_dataloader, (list, tuple, Mapping))
    if not (is_alone and trainer.limit_train_batches == 1.0 and getattr(core, "has_length", True)):
        return
    progress = trainer.fit_loop.epoch_loop.batch_progress
    done, left = progress.current.ready, core.remaining()
    if isinstance(core, Sampler) and _is_between_epochs(trainer.fit_loop):
        is_extended = isinstance(core, ChangingSampler) and core._is_extended
        if left and not is_extended and (saved := _place(core)[0]) < _epoch(trainer.fit_loop):
            warn(
                f"Lightning has ended epoch {saved} with {left} steps left, and passes over them. "
                "To keep them, resume from a checkpoint that was saved by every_n_train_steps."
            )
        return
    if _is_past(core, _epoch(trainer.fit_loop)):
        return
    if isinstance(core, ChangingSampler):  # the count is put right, if it asks for another batch
        is_lossy = left and done >= len(core) and not progress.is_last_batch
    elif left:
        is_lossy = done > len(core) - left
    else:  # it would take those steps off the next epoch
        is_lossy = done < len(core) and (progress.is_last_batch or not isinstance(core, Sampler))
    if is_lossy:
        raise InvalidValueError(
            f"The checkpoint is {done} steps into its epoch, and on {core.world.size} device(s) "
            f"its samples make {len(core) - left}, so Lightning would leave some out. Set the "
            "plan's batch_size so that it times the devices stays as it was, or resume from a "
            "checkpoint that was saved by epoch, and not by every_n_train_steps."
        )


def would_undo_a_skip(core: Any, epoch: int) -> bool:
    """Whether `fit` names an epoch that a loader has left. It warns where that can't be helped."""
    if not isinstance(core, Sampler) or (trainer := _trainer("on_advance_start")) is None:
        return False
    if _is_past(core, epoch):
        if getattr(trainer.train_dataloader, "core", None) is core:
            return True
        warn(
            f"Lightning goes back to epoch {epoch}, which this sampler has left, so samples come "
            "again. Give fit a single us.loader, and no bare sampler."
        )
    elif isinstance(core, ChangingSampler) and epoch and _place(core) == (0, 0):
        warn(
            f"Lightning starts this sampler at epoch {epoch} without a state, so under "
            "allow_changes=True all earlier changes are lost. Give fit a us.loader, and the same "
            "one in every epoch."
        )
    return False


def follow(loader: Any, batches: LoopIterator) -> LoopIterator:
    """A loop over a loader, which keeps `fit` in step with it if that is the caller."""
    trainer = _trainer("setup_data", "advance")
    if trainer is None:
        return batches
    fetcher = trainer.fit_loop._data_fetcher
    if not any(frame.f_locals.get("self") is fetcher for frame in callers(*_FETCHERS)):
        return batches
    _load_from_an_epochs_end(trainer.fit_loop, loader)
    if loader.feed.is_stream:
        return LoopIterator(_prefetched(fetcher, loader.core, batches.results), loader.core.__len__)
    if trainer.train_dataloader is not loader:
        return batches
    return LoopIterator(_in_step(trainer, loader.core, batches.results), loader.core.__len__)


def _load_from_an_epochs_end(fit_loop: Any, loader: Any) -> None:
    """Lightning saves a state there and loads none. Its epoch does not tell of skips or changes."""
    is_resuming = getattr(fit_loop, "is_resuming", False)  # older releases do not tell
    if not (is_resuming and _is_between_epochs(fit_loop)):
        return
    # Under `max_steps` it has loaded the state, but would go on in the finished epoch's count, and
    # so end the next epoch before its first batch.
    fit_loop._restarting = fit_loop.epoch_loop.restarting = False
    states = fit_loop._combined_loader_states_to_load
    stateful = [each for each in fit_loop._combined_loader.flattened if hasattr(each, "state_dict")]
    epoch = _epoch(fit_loop)
    for each, state in zip(stateful, states, strict=False):
        if each is not loader or not {"format", "epoch"} <= state.keys():
            continue
        is_changing = isinstance(loader.core, ChangingSampler) or format_of(state) > 1
        if loader.feed.is_stream:
            _load_a_stream(loader, state, epoch)
        elif is_changing or (len(stateful) == 1 and state["epoch"] >= epoch):
            loader.load_state_dict(state)
        if not _is_past(loader.core, epoch):
            loader.set_epoch(epoch)  # now, so that a skip in `on_train_start` counts from there


def _load_a_stream(loader: Any, state: Mapping[str, Any], epoch: int) -> None:
    try:
        loader.load_state_dict(state)
    except StateError as error:
        warn(
            f"This StreamMix starts epoch {epoch} as if it had read all earlier ones whole, since "
            f"the checkpoint's state does not load. {error}"
        )


def _prefetched(
    fetcher: Any, core: Any, batches: Generator[Any, None, None]
) -> Generator[Any, None, None]:
    """Where it finds no length, Lightning reads one batch ahead, to know which is the last."""
    core.is_read_ahead = hasattr(fetcher, "prefetch_batches") and fetcher.length is None
    yield from batches


def _in_step(
    trainer: Any, core: Sampler, batches: Generator[Any, None, None]
) -> Generator[Any, None, None]:
    """Lightning validates, and steps an epoch's schedulers, only at the count that it expects."""
    fetcher, progress = trainer.fit_loop._data_fetcher, trainer.fit_loop.epoch_loop.batch_progress
    with contextlib.closing(batches):
        if _is_past(core, _epoch(trainer.fit_loop)):
            _warn_of_early_end(trainer)
            return
        # A `training_step` that takes the iterator may fetch any number of batches.
        if trainer.limit_train_batches != 1.0 or not hasattr(fetcher, "prefetch_batches"):
            yield from batches
            return
        length = trainer.num_training_batches if isinstance(core, ChangingSampler) else len(core)
        left = 0
        for batch in batches:
            left = core.remaining()
            if (done := length - left - 1) < 0:
                raise InvalidValueError(
                    f"Epoch {core.epoch} now has {len(core)} steps, and Lightning would stop after "
                    f"{length}. Pass an int as until, or set reload_dataloaders_every_n_epochs=1."
                )
            shift = done - progress.current.ready
            for name in ("ready", "started", "processed", "completed"):
                vars(progress.current)[name] += shift
            fetcher.fetched, fetcher.length = done, length
            yield batch
    if left:
        _warn_of_early_end(trainer)


def _warn_of_early_end(trainer: Any) -> None:
    warn(
        f"The loader has passed over the last batch of epoch {_epoch(trainer.fit_loop)}, so "
        "Lightning ends that without its validation, and without a step of schedulers that go by "
        "epoch. To keep them, skip up to the last batch, and the rest in on_train_epoch_start."
    )


def _trainer(*functions: str) -> Any:
    """The trainer, if the innermost caller in its fit loop is one of these."""
    frame = next(callers(*_FIT_LOOPS), None)
    if frame is None or frame.f_code.co_name not in functions:
        return None
    return frame.f_locals["self"].trainer


def _epoch(fit_loop: Any) -> int:
    """The one that it passes to `set_epoch`. After a restart `current_epoch` may lag behind."""
    return int(fit_loop.epoch_progress.current.processed)


def _is_between_epochs(fit_loop: Any) -> bool:
    epochs = fit_loop.epoch_progress.current
    return bool(epochs.ready == epochs.started == epochs.processed)


def _is_past(core: Any, epoch: int) -> bool:
    """Whether a skip or a loaded state has put the sampler into a later epoch."""
    return isinstance(core, Sampler) and core.is_resumed() and _place(core)[0] > epoch


def _place(core: Sampler) -> tuple[int, int]:
    state = core.state_dict()
    return state["epoch"], state["position"]
