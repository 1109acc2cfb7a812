"""accelerate, which wraps and shards a loader unless it takes it for one of its own.

It has no hook for a loader, so this file reads the call stack, and holds these private names:

- `_is_accelerate_prepared` is the only thing that keeps `prepare` from replacing a loader.
- `GradientState._add_dataloader` and `_remove_dataloader` tell `accumulate` and
  `gather_for_metrics` which loop is running.
- On the stack: the classes in `_wrappers`, and four functions with their arguments and the
  loader's number `i`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from unisample import checks
from unisample.errors import InvalidValueError, StateError
from unisample.integrations.call_stack import callers
from unisample.loading.feed import Feed
from unisample.loading.tasks import Watcher
from unisample.protocols import Dataset, Key, SavedState
from unisample.sampling.base import BaseSampler
from unisample.sampling.iterator import LoopIterator, NoBatch, attempt
from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps, samples_before_padding
from unisample.world import World
from unisample.world.groups import torch_group

if TYPE_CHECKING:
    from accelerate import Accelerator

_LOADERS = "accelerate.data_loader"
# `skip_first_batches` builds a plain loader from these attributes. See `_Relay`.
_PLAIN_OPTIONS = {
    "num_workers": 0,
    "timeout": 0,
    "pin_memory": False,
    "persistent_workers": False,
    "sampler": None,
    "prefetch_factor": None,
    "multiprocessing_context": None,
    "worker_init_fn": None,
}
_RELAYED = {*_PLAIN_OPTIONS, "dataset", "batch_sampler", "collate_fn", "generator"}
_SKIPPED_TWICE = (
    "This sampler goes on from its own saved position, so skip_first_batches would skip "
    "batches that were never seen. Loop over the loader itself."
)


def is_counting_loops() -> bool:
    """Whether the caller is accelerate's own loader, which sets the epoch as each loop begins."""
    return any(callers([_LOADERS], "__iter__"))


def hidden_count() -> int | None:
    """The count of loops of accelerate's own loader, where two wrappers stop its `set_epoch`."""
    wrappers = _wrappers()
    is_hidden = wrappers.keys() >= {"SkipBatchSampler", "BatchSamplerShard", "DataLoaderShard"}
    return int(wrappers["DataLoaderShard"].iteration) if is_hidden else None


def check_wrappers(core: BaseSampler) -> None:
    """Refuse to be iterated by something of accelerate's that would lose batches."""
    _check_not_sharded(core)
    skipping = _wrappers().get("SkipBatchSampler")
    if skipping is not None and skipping.skip_batches and core.is_resumed():
        raise InvalidValueError(_SKIPPED_TWICE)


def _check_not_sharded(core: BaseSampler) -> None:
    if _wrappers().keys() & {"BatchSamplerShard", "DataLoaderDispatcher"} and core.world.size > 1:
        raise InvalidValueError(
            f"This sampler gives one of {core.world.size} ranks its batches, and accelerate would "
            "shard them a second time. Pass us.loader(...) to accelerator.prepare, or use "
            "PlanTrainer for a transformers.Trainer; or leave the sharding to accelerate: "
            "us.batch_sampler(plan, rank=0, world_size=1)."
        )


def _wrappers() -> dict[str, Any]:
    """The objects of accelerate's that are iterating the caller, by their classes' names."""
    found = [frame.f_locals.get("self") for frame in callers([_LOADERS])]
    return {kind.__name__: wrapper for wrapper in found for kind in type(wrapper).__mro__}


class EvenBatches(Resumable):
    """A batch sampler with the attribute that `join_uneven_inputs` sets."""

    @property
    def even_batches(self) -> bool:
        """Whether all ranks take the same steps."""
        return bool(self.core.tail != "exact")

    @even_batches.setter
    def even_batches(self, value: bool) -> None:
        if bool(value) != self.even_batches:
            tail = "pad" if value else "exact"
            raise InvalidValueError(
                f'even_batches={value} can\'t change a loader with tail="{self.core.tail}". '
                f'Pass tail="{tail}" to us.loader.'
            )


class Preparable(Resumable, ABC):
    """A loader that `Accelerator.prepare` returns as it is.

    Once prepared it has `device`, `end_of_dataloader`, `total_batch_size` and
    `total_dataset_length`, as accelerate's own loader does.
    """

    feed: Feed
    _is_prepared = _non_blocking = False
    # Whether `gather_for_metrics` cuts the last step's padding off.
    _cuts_padding = True

    @abstractmethod
    def __iter__(self) -> Iterator[object]: ...

    @abstractmethod
    def _loop(self, watchers: Sequence[Watcher]) -> LoopIterator:
        """One loop's batches, as if there were no trainer."""

    @abstractmethod
    def _check_trainer(self) -> None:
        """Refuse a loop that a trainer above accelerate would get wrong."""

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether this process saves the state or loads it. `save_state` has one file for all.

        Where the ranks' states differ, that is the first one's, and each adds a file of its own.
        They are not gathered, since many scripts call `save_state` on the first process alone.
        """
        frame = next(callers(["accelerate.checkpointing"], "save_accelerator_state"), None)
        if frame is None or self.core.has_one_state:
            return True
        torch.save(self.state_dict(), _rank_file(frame, "output_dir", self.core.world.rank))
        from accelerate import PartialState

        state, on_each_node = PartialState(), frame.f_locals["save_on_each_node"]
        return bool(state.is_local_main_process if on_each_node else state.is_main_process)

    def load_state_dict(self, state: SavedState | Sequence[SavedState]) -> None:
        frame = next(callers(["accelerate.checkpointing"], "load_accelerator_state"), None)
        for better in [] if frame is None else _with_other_ranks(frame, state):
            with contextlib.suppress(StateError):  # such as files that an earlier save has left
                return super().load_state_dict(better)
        return super().load_state_dict(state)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Always true. That `prepare_data_loader` asks for it is the only sign of `prepare`."""
        frame = next(callers(["accelerate.accelerator"], "prepare_data_loader"), None)
        if frame is not None and not self._is_prepared:
            self._prepare(frame.f_locals["self"], frame.f_locals["device_placement"])
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_prepared = value

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __getattribute__(self, name: str) -> object:
            if name in _RELAYED and sys._getframe(1).f_globals.get("__name__") == _LOADERS:
                for frame in callers([_LOADERS], "skip_first_batches"):
                    return _Relay(self, frame.f_locals["num_batches"]).attribute(name)
            return super().__getattribute__(name)

    def _prepare(self, accelerator: Accelerator, device_placement: bool | None) -> None:
        from accelerate import PartialState

        if accelerator.device.type == "xla":
            raise InvalidValueError(
                "On XLA, accelerate can't give us.loader the wrapper that marks each step. Leave "
                "it out of prepare, pass it rank=accelerator.process_index and "
                "world_size=accelerator.num_processes, and wrap it in torch_xla's MpDeviceLoader."
            )
        if device_placement is None:
            device_placement = accelerator.device_placement
        self._is_prepared, self._non_blocking = True, accelerator.non_blocking
        self.device = PartialState().device if device_placement else None
        self.end_of_dataloader = False
        self.total_batch_size = self.core.batch_size and self.core.batch_size * self.core.world.size
        if self._plans_sampler() is not None:
            self.total_dataset_length = checks.length(self.feed.dataset)

    def _prepared_loop(self, watchers: Sequence[Watcher]) -> LoopIterator:
        loop = _PreparedLoop(self)
        batches = self._loop([*watchers, loop.watch]).results
        return self.core.iterator(loop.run(batches))

    def _skip_first(self, count: int) -> None:
        """Start the next loop `count` steps into its epoch."""
        if (sampler := self._plans_sampler()) is None:
            raise InvalidValueError(
                "skip_first_batches can't skip in a StreamMix. Resume by the loader's "
                "load_state_dict, or use PlanTrainer for a transformers.Trainer."
            )
        if sampler.is_resumed():
            raise InvalidValueError(_SKIPPED_TWICE)
        steps = sampler.coming()
        sampler.start_at(steps.epoch, steps.position_after(count))

    def _plans_sampler(self) -> Sampler | None:
        return self.feed.as_batch_sampler(lambda sampler: sampler)


def _rank_file(frame: FrameType, folder: str, rank: int) -> Path:
    return Path(frame.f_locals[folder], f"unisample_state_{frame.f_locals['i']}_{rank}.bin")


def _with_other_ranks(frame: FrameType, first: object) -> list[Any]:
    """What would resume quicker than the first rank's state, if the files are all there.

    A folder that is used again may hold those of more ranks than the latest save had.
    """
    paths = (_rank_file(frame, "input_dir", rank) for rank in itertools.count())
    options = frame.f_locals["load_kwargs"]
    states = [torch.load(path, **options) for path in itertools.takewhile(Path.exists, paths)]
    if len(states) < 2 or repr(states[0]) != repr(first):
        return []
    return [states[:count] for count in range(len(states), 1, -1)]


class _PreparedLoop:
    """What accelerate's own loader does besides sharding, for one loop over a prepared loader.

    Attributes:
        end_of_dataloader: whether the latest batch is the last; `accumulate` then steps.
    """

    def __init__(self, loader: Preparable) -> None:
        self._loader, self.end_of_dataloader = loader, False
        self._steps: Steps | None = None
        self._has_gathered_padding = False

    @property
    def remainder(self) -> int:
        """How many of the last step's gathered samples `gather_for_metrics` keeps; 0 is all."""
        core = self._loader.core
        if not self._loader._cuts_padding:
            return 0
        real = None if self._steps is None else samples_before_padding(self._steps, core.tail)
        self._has_gathered_padding = real is None
        return real or 0

    def watch(self, _indices: object, is_last: bool) -> None:
        """Hear of the batch that is about to be delivered."""
        self.end_of_dataloader = self._loader.end_of_dataloader = is_last

    def run(self, batches: Generator[object, None, None]) -> Generator[object, None, None]:
        """The batches on accelerate's device, with this loop known as the one that is running."""
        from accelerate.state import GradientState, PartialState
        from accelerate.utils import send_to_device

        loader, state, gradients = self._loader, PartialState(), GradientState()
        _check_sharded(loader.core, state.num_processes)
        self._steps = loader.core.coming()
        device = getattr(loader, "device", state.device)
        send = functools.partial(send_to_device, device=device, non_blocking=loader._non_blocking)
        loader.end_of_dataloader = False
        gradients._add_dataloader(self)
        try:
            for batch in batches:
                yield batch if device is None or device.type == "cpu" else attempt(send, batch)
            if self._has_gathered_padding:  # only now, since it swallows an error from `remainder`
                loader.core.check_counted_once(
                    "gather_for_metrics",
                    ", and gather once, after the loop. In training, call gather; and in a "
                    "transformers.Trainer, leave evaluation to its own loader",
                )
        finally:
            gradients._remove_dataloader(self)
            batches.close()


def _check_sharded(core: BaseSampler, processes: int) -> None:
    data_parallel = torch_group() or World(0, processes)
    # Someone else's sampler has its own check, since it may shard by itself.
    if data_parallel.size > 1 and core.world.size == 1 and not hasattr(core, "minds_other_ranks"):
        raise InvalidValueError(
            f"This loader has world_size=1, so all {processes} of accelerate's processes would get "
            "the same batches. Leave rank and world_size out of us.loader, or keep the loader out "
            "of accelerator.prepare."
        )


class _Relay:
    """The batch sampler of the plain loader that `skip_first_batches` builds from ours.

    A plain loader over the real parts would lose the seeds, the source ids and `max_errors`. So it
    only passes our batches on: each "list of indices" is a finished batch, and the first `count`
    are blanks for accelerate to skip.
    """

    def __init__(self, loader: Preparable, count: int) -> None:
        self._loader, self._count = loader, count
        self._skipped_to: tuple[int, int] | None = None

    def attribute(self, name: str) -> object:
        """What `skip_first_batches` is given for one of the loader's attributes."""
        parts = {
            "batch_sampler": self,
            "dataset": _RelayedDataset(self._loader.feed.dataset),
            "collate_fn": _unchanged,
            "generator": torch.Generator(),  # or the plain loader would draw from the caller's
        }
        return {**_PLAIN_OPTIONS, **parts}[name]

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[object]:
        _check_not_sharded(self._loader.core)
        self._loader._check_trainer()
        # A peek leaves the loader where it has skipped to.
        if self._count and (self._skipped_to is None or self._skipped_to != self._start()):
            self._loader._skip_first(self._count)
            self._skipped_to = self._start()
        yield from [None] * self._count
        loop: Any = iter(self._loader)
        for result in loop.results:
            if not (type(result) is NoBatch and result.is_empty):
                yield result

    def _start(self) -> tuple[int, int] | None:
        steps = self._loader.core.coming()
        return None if steps is None else (steps.epoch, steps.position_after(0))


class _RelayedDataset:
    """The dataset beside a `_Relay`. Asked for a batch, it returns what it was asked with."""

    def __init__(self, dataset: Dataset[object]) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return checks.length(self._dataset)

    def __getitem__(self, key: Key) -> object:
        return self._dataset[key]

    def __getitems__(self, batch: object) -> object:
        if type(batch) is NoBatch:
            batch.raise_once()
        return batch


def _unchanged(batch: object) -> object:
    return batch
