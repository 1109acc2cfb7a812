"""accelerate, which wraps and shards a loader unless it takes it for one of its own."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import torch

from unisample import checks
from unisample.backends.torch.trainers import callers, transformers
from unisample.errors import InvalidValueError, warn
from unisample.loading.feed import Feed
from unisample.plans.plan import Plan
from unisample.sampling.iterator import Failed, LoopIterator, attempt
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps
from unisample.world import World
from unisample.world.groups import torch_group

WRAPPERS = "accelerate.data_loader"
# `skip_first_batches` builds a plain loader from these attributes. See `_Relay`.
_PLAIN = {"num_workers": 0, "timeout": 0, "pin_memory": False, "persistent_workers": False}
_NONE = ("sampler", "prefetch_factor", "multiprocessing_context", "worker_init_fn")
_RELAYED = {*_PLAIN, *_NONE, "dataset", "batch_sampler", "collate_fn", "generator"}


def _wrappers() -> dict[str, Any]:
    """The objects of accelerate's that are iterating the caller, by their classes' names."""
    found = [frame.f_locals.get("self") for frame in callers(WRAPPERS)]
    return {kind.__name__: wrapper for wrapper in found for kind in type(wrapper).__mro__}


def check_wrappers(core: Sampler, *, skips_itself: bool = False) -> None:
    """Refuse to be iterated by something of accelerate's that would lose batches."""
    wrappers = _wrappers()
    if wrappers.keys() & {"BatchSamplerShard", "DataLoaderDispatcher"} and core.world.size > 1:
        raise InvalidValueError(
            f"This sampler gives one of {core.world.size} ranks its batches, and accelerate would "
            "shard them a second time. Pass us.loader(...) to accelerator.prepare, or use "
            "PlanTrainer for a transformers.Trainer; or leave the sharding to accelerate: "
            "us.batch_sampler(plan, rank=0, world_size=1)."
        )
    skipping = None if skips_itself else wrappers.get("SkipBatchSampler")
    if skipping is not None and skipping.skip_batches and core.is_resumed():
        raise _skipped_twice()


def hidden_epoch() -> int | None:
    """The epoch of a prepared loader whose `set_epoch` stops at its two wrappers."""
    wrappers = _wrappers()
    is_hidden = wrappers.keys() >= {"SkipBatchSampler", "BatchSamplerShard", "DataLoaderShard"}
    return int(wrappers["DataLoaderShard"].iteration) if is_hidden else None


def _skipped_twice() -> InvalidValueError:
    return InvalidValueError(
        "This sampler goes on from its own saved position, so skip_first_batches would skip "
        "batches that were never seen. Loop over the loader itself."
    )


class Preparable:
    """A loader that `Accelerator.prepare` returns as it is. `_loop` takes watchers.

    Once prepared, it has the attributes of accelerate's own loader.
    """

    core: Any
    feed: Feed
    batch_size: int | None
    _loop: Callable[..., LoopIterator]
    _is_prepared = _non_blocking = _only_trains = False

    def __iter__(self) -> Any:
        if (accelerator := self._check_trainer()) is not None and not self._is_prepared:
            accelerator.prepare_data_loader(self)  # or its metrics would count the padding
        if not self._is_prepared:
            return self._loop()
        loop = _PreparedLoop(self)
        return LoopIterator(loop.follow(self._loop(loop.watch).results), self.core.__len__)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """True keeps accelerate from sharding the loader again, and from replacing it."""
        for frame in callers("accelerate.accelerator"):
            if frame.f_code.co_name == "prepare_data_loader" and not self._is_prepared:
                self._prepare(frame.f_locals["self"], frame.f_locals["device_placement"])
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_prepared = value

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether accelerate's `save_state` takes the state. All ranks write it to one file."""
        return not self.feed.is_stream or self.core.world.size == 1

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __getattribute__(self, name: str) -> Any:
            if name in _RELAYED and sys._getframe(1).f_globals.get("__name__") == WRAPPERS:
                for frame in callers(WRAPPERS):
                    if frame.f_code.co_name == "skip_first_batches":
                        return _Relay(self, frame.f_locals["num_batches"]).part(name)
            return super().__getattribute__(name)

    def _prepare(self, accelerator: Any, device_placement: bool | None) -> None:
        places = accelerator.device_placement if device_placement is None else device_placement
        self._is_prepared, self._non_blocking = True, accelerator.non_blocking
        device = sys.modules["accelerate"].PartialState().device
        vars(self).update(device=device if places else None, end_of_dataloader=False)
        vars(self)["total_batch_size"] = self.batch_size and self.batch_size * self.core.world.size
        if not self.feed.is_stream:
            vars(self)["total_dataset_length"] = checks.length(self.feed.dataset)

    def _check_trainer(self) -> Any:
        return transformers.check(self.core)

    def _skip(self, count: int) -> None:
        """Start the next loop `count` steps into its epoch."""
        if self.feed.is_stream:
            raise InvalidValueError(
                "skip_first_batches can't skip in a StreamMix. Resume by the loader's "
                "load_state_dict, or use PlanTrainer for a transformers.Trainer."
            )
        if self.core.is_resumed():
            raise _skipped_twice()
        steps = self.core.coming()
        self.core.start_at(steps.epoch, steps.position_after(count))


class _Relay:
    """The dataset and the batch sampler of a plain loader that only passes our batches on.

    A plain loader over the real ones would lose the seeds, the source ids and `max_errors`. Here
    each "list of indices" is a finished batch, and the first `count` are blanks to be skipped.
    """

    def __init__(self, loader: Any, count: int) -> None:
        self._loader, self._count = loader, count
        self._skipped_to: object = None

    def part(self, name: str) -> Any:
        """What `skip_first_batches` is given for one of the loader's attributes."""
        # A generator of its own, or the plain loader would draw from the caller's.
        own = {"collate_fn": _as_it_is, "generator": torch.Generator(), "batch_sampler": self}
        return {**_PLAIN, **own, "dataset": _Delivered(self._loader.feed.dataset)}.get(name)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        check_wrappers(self._loader.core, skips_itself=True)
        self._loader._check_trainer()
        if self._count and self._skipped_to != self._start():  # a peek leaves it there
            self._loader._skip(self._count)
            self._skipped_to = self._start()
        yield from [None] * self._count
        for result in iter(self._loader).results:
            if not (type(result) is Failed and result.is_empty):
                yield result

    def _start(self) -> object:
        steps = self._loader.core.coming() if isinstance(self._loader.core, Sampler) else None
        return () if steps is None else (steps.epoch, steps.position_after(0))


class _Delivered:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return checks.length(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __getitems__(self, batch: Any) -> Any:
        if type(batch) is Failed:
            batch.raise_once()
        return batch


def _as_it_is(batch: Any) -> Any:
    return batch


class _PreparedLoop:
    """What accelerate's own loader does besides sharding, for a loop over a prepared loader.

    Attributes:
        end_of_dataloader: whether the latest batch is the last; `accumulate` then steps.
    """

    def __init__(self, loader: Any) -> None:
        self._loader, self._core, self.end_of_dataloader = loader, loader.core, False
        self._steps: Steps | None = None

    @property
    def remainder(self) -> int:
        """How many of the last step's gathered samples `gather_for_metrics` keeps; 0 is all."""
        if self._steps is None:
            return 0
        if (real := _before_the_padding(self._steps, self._core.tail)) is None:
            self._core.warn_if_inexact("gather_for_metrics", transformers.gathering_advice())
        return real or 0

    def watch(self, _indices: list[Any], is_last: bool) -> None:
        """Hear of the batch that is about to be delivered."""
        self.end_of_dataloader = vars(self._loader)["end_of_dataloader"] = is_last

    def follow(self, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """The batches on accelerate's device, with this loop known as the one that is running."""
        accelerate, loader = sys.modules["accelerate"], self._loader
        state, gradients = accelerate.PartialState(), accelerate.state.GradientState()
        groups = (torch_group() or World(0, state.num_processes)).size
        is_alone = self._core.world.size == 1 and not hasattr(self._core, "minds_other_ranks")
        if groups > 1 and is_alone:
            warn(
                f"This loader has world_size=1, so all {state.num_processes} of accelerate's "
                "processes get the same batches. Leave rank and world_size out of us.loader, or "
                "keep the loader out of accelerator.prepare."
            )
        if not (loader.feed.is_stream or loader._only_trains):
            self._steps = self._core.coming()
        device = getattr(loader, "device", state.device)
        options = {"device": device, "non_blocking": loader._non_blocking}
        send = functools.partial(accelerate.utils.send_to_device, **options)
        self.watch([], False)
        gradients._add_dataloader(self)
        try:
            for batch in batches:
                yield batch if device is None or device.type == "cpu" else attempt(send, batch)
        finally:
            gradients._remove_dataloader(self)
            batches.close()


def _before_the_padding(steps: Steps, tail: Any) -> int | None:
    """The real samples of the last step, if all ranks' batches in a row have the padding last."""
    plan, size, start = steps.plan, steps.world.size, steps.position_after(0)
    last = [Steps(plan, World(r, size), tail, steps.epoch, start).last_step() for r in range(size)]
    padded = [rank for rank, (_, spare) in enumerate(last) if spare]
    if not padded or plan.drop_last or plan.batch_size is None:
        return None
    is_sorted_in = last[padded[0]][0] and type(plan).arrange is not Plan.arrange
    if is_sorted_in or any(own for own, _ in last[padded[0] + 1 :]):
        return None
    return sum(own for own, _ in last) * (plan.batch_size if plan.has_whole_batches else 1)
