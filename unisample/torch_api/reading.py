"""Reading one batch from either kind of dataset, in a worker or in the training process."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from unisample.errors import add_note, warn
from unisample.loading.collator import ConvertingCollate
from unisample.loading.gathering import Gatherer
from unisample.loading.reading import SampleReader, note_batch
from unisample.loading.stacking import rows_for
from unisample.protocols import Collate
from unisample.sampling.iterator import NoBatch, attempt
from unisample.sampling.steps import rank_batches
from unisample.torch_api.error_types import CollateAsTorch
from unisample.world import World


class KeyReader:
    """Makes a batch of a list of keys, or, if not `is_batched`, of one key."""

    def __init__(self, dataset: Any, collate_fn: Collate, is_batched: bool) -> None:
        self._dataset, self._is_batched = dataset, is_batched
        self._collate_fn = _with_torchs_errors(collate_fn)
        self._reader = SampleReader(dataset, rows_for(collate_fn), is_timed=False)
        self._gatherer = Gatherer.of(dataset, collate_fn)

    def __call__(self, task: Any) -> Any:
        if self._gatherer and self._is_batched and (batch := self._gatherer(task)) is not None:
            return batch
        samples: Any
        if self._is_batched:
            keys, samples = task, self._reader(task)[0]
        else:
            keys, samples = [task], self._reader.one(task)
        try:
            return self._collate_fn(samples)
        except Exception as error:
            note_batch(error, keys)
            raise


class End:
    """The class itself is a worker's reply once its stream has run out."""


class StreamReader:
    """Makes one rank's batches of an iterable dataset."""

    def __init__(self, dataset: Any, collate_fn: Collate, drop_last: bool) -> None:
        self._dataset, self._drop_last = dataset, drop_last
        self._collate_fn = _with_torchs_errors(collate_fn)
        self._loop: int | None = None
        self._batches: Iterator[Any] = iter(())

    def batches(self, batch_size: int | None, world: World) -> Generator[Any, None, None]:
        """One pass, with a `NoBatch` for each exception. `batch_size` is per rank."""
        samples, counter = attempt(iter, self._dataset), itertools.count()
        if isinstance(samples, NoBatch):
            return (yield samples)
        while True:
            counted = (sample for sample, _ in zip(samples, counter, strict=False))
            try:
                for part in cut(counted, batch_size, self._drop_last, world):
                    yield attempt(self._collate_fn, part)
                return
            except Exception as error:
                at = next(counter)
                add_note(error, f"Raised while loading the sample at index {at} of the stream.")
                failed = NoBatch(error)
            yield failed
            if inspect.isgenerator(samples):
                return warn(
                    f"The exception at index {at} ended the generator that the dataset's __iter__ "
                    "is, so the rest of it is lost. Catch the exception inside __iter__."
                )

    def __call__(self, task: tuple[int, int | None, World]) -> Any:
        """The next batch of a loop, in a worker. A new loop number starts a new pass."""
        loop, batch_size, world = task
        if loop != self._loop:
            self._loop, self._batches = loop, self.batches(batch_size, world)
        if type(batch := next(self._batches, End)) is NoBatch:
            batch.raise_once()
        return batch


def cut(
    items: Iterable[Any], batch_size: int | None, drop_last: bool, world: World
) -> Iterator[Any]:
    """One rank's lists of items, or without a batch size its single items."""
    if batch_size is None:
        return (part[0] for part in rank_batches(items, 1, False, world))
    return rank_batches(items, batch_size, drop_last, world)


def _with_torchs_errors(collate_fn: Collate) -> Collate:
    """Only the backend's own function is not inside a `ConvertingCollate`."""
    return collate_fn if isinstance(collate_fn, ConvertingCollate) else CollateAsTorch(collate_fn)


def until_all_end(replies: Generator[Any, None, None], count: int) -> Generator[Any, None, None]:
    """The batches among the replies of `count` workers that take turns."""
    ended = 0
    try:
        for reply in replies:
            ended = ended + 1 if reply is End else 0
            if ended == count:
                return
            if not ended:
                yield reply
    finally:
        replies.close()
