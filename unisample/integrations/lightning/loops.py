"""Lightning's `fit` and `predict`, for a loader or a sampler that they use.

`fit` counts epochs and steps itself, and knows of no skip or change. Its epochs stay the plan's.
One that a skip has passed over is empty, and within an epoch its count moves to the plan's place.

No hook comes between the loading of a state and the first batch, or lets a callback move the count.
So this file holds these private names of Lightning's loops:

- `_combined_loader`, with its `_iterator.iterators`: the loaders, and the open loops over them.
- `_data_fetcher`, with `iterator`, `fetched`, `length` and `prefetch_batches`: what reads them.
- `_evaluation_loop`: the loop of validation or `test` that is running.
- `_restarting`, since the public setter ignores false under `max_steps`.
"""

from __future__ import annotations

import contextlib
import re
import sys
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from torch import distributed

from unisample.errors import InvalidValueError, StateError, UnisampleError, warn
from unisample.integrations.lightning import fits, refusals
from unisample.integrations.lightning.rebuilding import Rebuildable
from unisample.loading.tasks import Watcher
from unisample.protocols import SavedState, State, is_stateful
from unisample.sampling.base import BaseSampler
from unisample.sampling.iterator import LoopIterator
from unisample.sampling.state import format_of

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_Batches = Generator[object, None, None]
# Before it, `fit` opens a second loop at a resume, after the first has been prefetched from.
_OLDEST = (2, 5, 3)
_TO_LEAVE_STATE_OUT = (
    "To resume without the loader's state, have on_load_checkpoint delete "
    'checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"].'
)


class _Loader(Protocol):
    """The torch adapter's loader. Its `batch_sampler` is None where there are no indices."""

    @property
    def core(self) -> BaseSampler: ...

    @property
    def batch_sampler(self) -> object: ...

    def load_state_dict(self, state: SavedState | Sequence[SavedState]) -> None: ...


def is_behind(core: BaseSampler, epoch: int) -> bool:
    """Whether `fit` names an epoch that its loader has left. It raises where it can't wait."""
    if (trainer := _trainer_of(core)) is None:
        return False
    if _has_left(core, epoch):
        if getattr(trainer.train_dataloader, "core", None) is core:
            return True
        raise InvalidValueError(
            f"Lightning goes back to epoch {epoch}, which this sampler has left, so samples would "
            "come again. Give fit a single us.loader, and no bare sampler."
        )
    if core.allows_changes and epoch and _place(core) == (0, 0):
        raise InvalidValueError(
            f"Lightning starts this sampler at epoch {epoch} without a state, so under "
            "allow_changes=True all earlier changes would be lost. Give fit a us.loader, and the "
            "same one in every epoch; or leave allow_changes out."
        )
    return False


def follow(loader: _Loader, loop: LoopIterator) -> LoopIterator:
    """A loop that has not begun, made to keep `fit` in step if that turns out to read it."""
    if (trainer := _trainer_of(loader.core)) is None:
        return loop
    fetcher, combined = trainer.fit_loop._data_fetcher, trainer.fit_loop._combined_loader
    if fetcher.iterator is None:  # `fit` has just set its loaders up
        with _refusing_later(trainer):
            _resume(trainer, loader)

    def batches() -> _Batches:
        if itself() not in combined._iterator.iterators:  # a loop of the user's, in a hook
            yield from loop.results
        elif trainer.train_dataloader is loader and loader.batch_sampler is not None:
            yield from _in_step(trainer, loader.core, loop.results)
        else:
            # Where it finds no length, Lightning reads one batch ahead, to know which is the last.
            loader.core.is_read_ahead = _fetches_for_each_step(trainer) and fetcher.length is None
            yield from loop.results

    followed = loader.core.iterator(batches())
    itself = weakref.ref(followed)  # in a cycle, a loop that is dropped would keep its workers
    return followed


def begin_bare_loop(core: BaseSampler) -> None:
    """`fit` saves no bare sampler's state, and opens its first loop before it names the epoch."""
    trainer = _trainer_of(core)
    if trainer is None or trainer.ckpt_path is None or trainer.fit_loop._data_fetcher.iterator:
        return
    loaders = trainer.fit_loop._combined_loader.flattened
    if not any(_core_of(loader) is core and is_stateful(loader) for loader in loaders):
        with _refusing_later(trainer):
            _resume_bare(trainer, core)


def _resume_bare(trainer: Trainer, core: BaseSampler) -> None:
    steps = trainer.fit_loop.epoch_loop.batch_progress
    if steps.current.ready and not steps.is_last_batch:
        raise InvalidValueError(
            f"The checkpoint is {steps.current.ready} steps into an epoch, and holds no state of a "
            "bare sampler, so samples would be lost or repeated. Resume from an epoch's end. Or "
            "give fit a us.loader, whose own checkpoints resume anywhere."
        )
    is_over = steps.is_last_batch and not _is_between_epochs(trainer)
    epoch = _epoch(trainer) + is_over
    if not is_behind(core, epoch):
        core.set_epoch(epoch)


def add_other_ranks(trainer: Trainer, states: list[object]) -> None:
    """A checkpoint is the first rank's. Where the ranks' states differ, it gets a list of all."""
    combined = trainer.fit_loop._combined_loader
    loaders = [] if combined is None else list(filter(is_stateful, combined.flattened))
    for at, loader in enumerate(loaders[: len(states)]):
        core = getattr(loader, "core", None)
        is_shared = isinstance(core, BaseSampler) and not core.has_one_state and core.world.size > 1
        if is_shared and core is not None and distributed.is_initialized():
            found: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(found, (core.world.rank, states[at]))
            states[at] = [state for _, state in sorted(dict(found).items())]


def check_evaluation(trainer: Trainer) -> None:
    """Refuse a sampler that would give validation, `test` or `predict` a sample twice."""
    loop = trainer.predict_loop if trainer.predicting else trainer._evaluation_loop
    stage = "predict" if trainer.predicting else "test" if trainer.testing else "Validation"
    for loader in loop._combined_loader.flattened:
        if isinstance(core := _core_of(loader), BaseSampler):
            core.check_counted_once(stage, may_drop=not trainer.predicting)


def predict_watchers(loader: _Loader) -> list[Watcher]:
    """`predict` wraps the batch sampler, and its writers read the indices from the wrapper."""
    wrapper = loader.batch_sampler
    if wrapper is None or isinstance(wrapper, Rebuildable):
        return []
    seen: list[object] = []
    setattr(wrapper, "seen_batch_indices", seen)  # noqa: B010
    return [lambda indices, _is_last: seen.append(indices)]


@contextlib.contextmanager
def _refusing_later(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except UnisampleError as error:
        refusals[trainer] = error


def _trainer_of(core: BaseSampler) -> Trainer | None:
    """The trainer that is training on this sampler now."""
    for trainer in list(fits):
        fit_loop = trainer.fit_loop
        if not trainer.training or None in (fit_loop._data_fetcher, fit_loop._combined_loader):
            continue
        if any(_core_of(loader) is core for loader in fit_loop._combined_loader.flattened):
            return trainer
    return None


def _core_of(loader: object) -> object:
    """Our sampler in any loader, looked for in the two places where Lightning sets the epoch."""
    for holder in (loader, getattr(loader, "batch_sampler", None)):
        if isinstance(core := getattr(getattr(holder, "sampler", None), "core", None), BaseSampler):
            return core
    return None


def _resume(trainer: Trainer, loader: _Loader) -> None:
    """Check the state that Lightning has loaded, or load the one that it has only saved."""
    fit_loop = trainer.fit_loop
    if trainer.ckpt_path is not None:
        _check_version(trainer)
    if not _is_between_epochs(trainer):
        if fit_loop.restarting and fits[trainer]:
            _check_loaded(trainer, loader)
        return
    # Under `max_steps` it would go on in the finished epoch's count, and so end the next epoch
    # before its first batch.
    fit_loop._restarting = fit_loop.epoch_loop.restarting = False
    stateful: list[object] = [
        each for each in fit_loop._combined_loader.flattened if is_stateful(each)
    ]
    for each, state in zip(stateful, fits[trainer], strict=False):
        if each is loader and {"format", "epoch"} <= _first(state).keys():
            _load_between_epochs(trainer, loader, state, is_alone=len(stateful) == 1)


def _first(saved: State | list[State]) -> State:
    return saved[0] if isinstance(saved, list) else saved


def _check_version(trainer: Trainer) -> None:
    package = type(trainer.fit_loop).__module__.partition(".")[0]
    version = sys.modules[package].__version__
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST:
        raise InvalidValueError(
            f"Lightning {version} would resume this loader at the wrong place. Upgrade to "
            f"{'.'.join(map(str, _OLDEST))} or later, which reads the same checkpoint."
        )


def _load_between_epochs(
    trainer: Trainer, loader: _Loader, saved: State | list[State], *, is_alone: bool
) -> None:
    """Load a state that says more than the epoch does. Otherwise another plan may follow."""
    core, epoch, state = loader.core, _epoch(trainer), _first(saved)
    is_needed = loader.batch_sampler is None or core.allows_changes or format_of(state) > 1
    is_needed |= is_alone and state["epoch"] >= epoch
    was_cut = not trainer.fit_loop.epoch_loop.batch_progress.is_last_batch
    was_cut &= is_alone and _takes_whole_epochs(trainer) and state["epoch"] == epoch - 1
    if is_needed or was_cut:
        try:
            loader.load_state_dict(saved)
        except StateError as error:
            raise StateError(f"{error} {_TO_LEAVE_STATE_OUT}") from None
    # A stream with a length carries on in the next epoch, where `fit` can count its steps.
    can_finish = loader.batch_sampler is not None or not core.has_length
    if was_cut and can_finish and core.is_resumed() and core.epoch == epoch - 1:
        _reopen_epoch(trainer)
    if not _has_left(core, _epoch(trainer)):
        core.set_epoch(_epoch(trainer))  # now, so that a skip in `on_train_start` counts from there


def _reopen_epoch(trainer: Trainer) -> None:
    """`fit` counts an epoch that `max_steps` or a stop has cut short as finished."""
    for count in (trainer.fit_loop.epoch_progress.current, trainer.fit_loop.epoch_progress.total):
        count.ready = count.started = count.completed = count.processed = count.processed - 1


def _takes_whole_epochs(trainer: Trainer) -> bool:
    """The float 1.0 is all batches, and the int 1 is one."""
    return isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1.0


def _check_loaded(trainer: Trainer, loader: _Loader) -> None:
    """Lightning ends a resumed epoch by its own count of steps, which other devices upset."""
    core, epoch = loader.core, _epoch(trainer)
    is_alone = not isinstance(trainer.train_dataloader, (list, tuple, Mapping))
    if not (is_alone and _takes_whole_epochs(trainer) and core.has_length):
        return
    progress = trainer.fit_loop.epoch_loop.batch_progress
    done, left = progress.current.ready, core.remaining()
    has_indices = loader.batch_sampler is not None
    if _has_left(core, epoch):
        return
    if core.allows_changes:  # `_in_step` puts the count right, if Lightning asks for another batch
        loses_samples = left > 0 and done >= len(core) and not progress.is_last_batch
    elif left:
        loses_samples = done > len(core) - left
    else:  # it would take those steps off the next epoch
        loses_samples = done < len(core) and (progress.is_last_batch or not has_indices)
    if loses_samples:
        raise InvalidValueError(
            f"The checkpoint is {done} steps into its epoch, and on {core.world.size} device(s) "
            f"its samples make {len(core) - left}, so Lightning would leave some out. Set the "
            "plan's batch_size so that it times the devices stays as it was, or resume from a "
            "checkpoint that was saved by epoch, and not by every_n_train_steps."
        )


def _in_step(trainer: Trainer, core: BaseSampler, batches: _Batches) -> _Batches:
    """Lightning validates, and steps an epoch's schedulers, only at the count that it expects."""
    with contextlib.closing(batches):
        if _has_left(core, _epoch(trainer)):
            _warn_of_early_end(trainer)
            return
        if not (_takes_whole_epochs(trainer) and _fetches_for_each_step(trainer)):
            yield from batches
            return
        length = trainer.num_training_batches if core.allows_changes else len(core)
        left = 0
        for batch in batches:
            left = core.remaining()
            if left >= length:
                raise InvalidValueError(
                    f"Epoch {core.epoch} now has {len(core)} steps, and Lightning would stop after "
                    f"{length}. Pass an int as until, or set reload_dataloaders_every_n_epochs=1."
                )
            _set_count(trainer, length - left - 1, length)
            yield batch
    if left:
        _warn_of_early_end(trainer)


def _set_count(trainer: Trainer, done: int, length: int) -> None:
    """Make `fit` take the batch that it is fetching to follow `done` others, of `length`."""
    fetcher, count = (
        trainer.fit_loop._data_fetcher,
        trainer.fit_loop.epoch_loop.batch_progress.current,
    )
    fetcher.fetched, fetcher.length = done, length
    skipped = done - count.ready
    count.ready += skipped
    count.started += skipped
    count.processed += skipped
    count.completed += skipped


def _warn_of_early_end(trainer: Trainer) -> None:
    warn(
        f"The loader has passed over the last batch of epoch {_epoch(trainer)}, so Lightning ends "
        "that without its validation, and without a step of schedulers that go by epoch. To keep "
        "them, skip up to the last batch, and the rest in on_train_epoch_start."
    )


def _fetches_for_each_step(trainer: Trainer) -> bool:
    """False for a `training_step` that takes the iterator, and may fetch any number of batches."""
    return hasattr(trainer.fit_loop._data_fetcher, "prefetch_batches")


def _epoch(trainer: Trainer) -> int:
    """The one that `fit` passes to `set_epoch`. After a restart `current_epoch` may lag behind."""
    return int(trainer.fit_loop.epoch_progress.current.processed)


def _is_between_epochs(trainer: Trainer) -> bool:
    epochs = trainer.fit_loop.epoch_progress.current
    return bool(epochs.ready == epochs.started == epochs.processed)


def _has_left(core: BaseSampler, epoch: int) -> bool:
    """Whether a skip or a loaded state has put a sampler of indices into a later epoch."""
    return core.is_resumed() and core.coming() is not None and _place(core)[0] > epoch


def _place(core: BaseSampler) -> tuple[int, object]:
    state = core.state_dict()
    return state["epoch"], state["position"]
