"""A feed as a `torch.utils.data.DataLoader`."""

from __future__ import annotations

import functools
import itertools
import multiprocessing
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing.context import BaseContext
from typing import Any

import torch

from unisample import checks
from unisample.backends import native
from unisample.backends.options import TorchOptions, names_of
from unisample.backends.torch import trainers
from unisample.backends.torch.sampler import BatchSampler, RankSampler, Steered, batch_sampler_of
from unisample.backends.torch.workers import TorchCrew, pinned
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.loading import loader
from unisample.loading.feed import Feed

OPTIONS = names_of(TorchOptions)


class Loader(Steered, loader.Loader, torch.utils.data.DataLoader[Any]):
    """Runs a feed on torch's own workers.

    Lightning builds a loader anew from the attributes that are named like its arguments, so `feed`
    is one, and `options` may hold any of `DataLoader`'s.
    """

    def __init__(self, feed: Feed, **options: Any) -> None:
        # The base class would refuse a batch sampler for a dataset that is also iterable.
        super().__init__(
            torch.utils.data.Dataset(),
            batch_size=None,
            num_workers=feed.num_workers,
            collate_fn=feed.collate_fn,
            **_checked({name: options[name] for name in OPTIONS if name in options}),
        )
        ranks, rebuilt = RankSampler(feed.sampler), options.get("batch_sampler")
        batches = None if feed.is_stream else rebuilt or batch_sampler_of(ranks)
        if isinstance(rebuilt, BatchSampler) and getattr(rebuilt.core.plan, "shuffle", True):
            warn(
                "The trainer can't turn a plan's shuffling off, so overfit_batches gets other "
                "batches in each epoch. Use a plan with shuffle=False."
            )
        vars(self).update(dataset=feed.dataset, sampler=ranks, batch_sampler=batches)
        self.core, self.feed, self._crews = feed.sampler, feed, native.Crews()
        self._is_prepared = False

    def __iter__(self) -> Any:
        if self.pin_memory and torch.__version__ < "2.7" and not torch.cuda.is_available():
            warn("pin_memory=True does nothing, since torch finds no accelerator. Leave it out.")
        accelerated = trainers.Accelerated(self.core) if self._is_prepared else None
        # Lightning's wrapper for `predict`, whose writers read each batch's indices from it.
        recorder = None if isinstance(self.batch_sampler, BatchSampler) else self.batch_sampler
        if self.feed.is_stream or (accelerated is None and recorder is None):
            batches = self.feed.loop(self._answers if self.num_workers or self.pin_memory else None)
        else:
            batches = self.feed.loop(functools.partial(self._watched, accelerated, recorder))
        return batches if accelerated is None else accelerated.follow(batches)

    def close(self) -> None:
        self._crews.close()

    def __setattr__(self, name: str, value: Any) -> None:
        if "feed" in vars(self):
            native.refuse_change(self, name, value)
        super().__setattr__(name, value)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """True keeps accelerate from sharding the loader again, and from replacing it."""
        self._is_prepared |= trainers.is_preparing()
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_prepared = value

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether accelerate's `save_state` takes the state. All ranks write it to one file."""
        return not self.feed.is_stream or self.core.world.size == 1

    def _answers(self, tasks: Iterable[Any]) -> Iterator[Any]:
        if self.num_workers:
            start = functools.partial(TorchCrew, self.feed, self)
            return self._crews.map(start, self.persistent_workers, tasks)
        here = (self.feed.fetch(task, in_worker=False) for task in tasks)
        return pinned(here) if self.pin_memory else here

    def _watched(
        self, accelerated: trainers.Accelerated | None, recorder: Any, tasks: Iterable[Any]
    ) -> Iterator[Any]:
        """The answers, with a trainer told about each just before it is delivered."""
        tasks, own = itertools.tee(tasks)
        if recorder is not None:
            recorder.seen_batch_indices = []
        pairs = itertools.pairwise(itertools.chain(own, [None]))
        for answer, (task, following) in zip(self._answers(tasks), pairs, strict=True):
            if recorder is not None and task is not None:
                recorder.seen_batch_indices.append(task.indices)
            if accelerated is not None:
                accelerated.end_of_dataloader = following is None
            yield answer


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    plain = native.check_worker_options(options, "pin_memory", "in_order")
    if not plain.pop("in_order", True):
        raise InvalidValueError(
            "in_order=False can't work: a saved state counts batches in the plan's order. "
            "Leave it out, and raise prefetch_factor if some batches are slow."
        )
    generator = plain.get("generator")
    if generator is not None and not isinstance(generator, torch.Generator):
        raise InvalidTypeError(
            f"generator={checks.show(generator)} is not a torch.Generator. Pass one to seed the "
            "workers with; the order of batches comes from the plan's seed."
        )
    context = plain.get("multiprocessing_context")
    if context is not None and not isinstance(context, BaseContext):
        checks.choice("multiprocessing_context", context, multiprocessing.get_all_start_methods())
    return plain
