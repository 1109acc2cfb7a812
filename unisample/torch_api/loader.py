"""torch's `DataLoader`, on unisample's workers."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from unisample import checks
from unisample.backends.frameworks import WithOtherFrameworks
from unisample.errors import InvalidValueError, warn
from unisample.loading.collator import ConvertingCollate
from unisample.loading.feed import closing
from unisample.loading.seeding import seed_numpy_as_frameworks_do
from unisample.plans.plan import count_batches
from unisample.protocols import Collate
from unisample.sampling.iterator import LoopIterator, NoBatch, attempt
from unisample.torch_api.datasets import is_iterable_dataset
from unisample.torch_api.functions import converter
from unisample.torch_api.generator import check_generator, draws_of
from unisample.torch_api.options import Options
from unisample.torch_api.progress import Progress
from unisample.torch_api.reading import KeyReader, StreamReader, until_all_end
from unisample.torch_api.resuming import Resuming
from unisample.torch_api.samplers import as_keys, iterable
from unisample.workers.job import WorkerInfo
from unisample.workers.pool import WorkerPool
from unisample.world import ALONE, World

_T_co = TypeVar("_T_co", covariant=True)
# A loop's batches, with a `NoBatch` for each that has failed.
Results = Generator[Any, None, None]
# As on torch, these can't be assigned to, since the others are made from them.
FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")
_OF_WORKERS = ("persistent_workers", "prefetch_factor", "timeout", "worker_init_fn")


class DataLoader(Resuming, Generic[_T_co]):
    """Batches from a dataset, with the arguments and the rules of `torch.utils.data.DataLoader`.

    `generator` may also be a seed. Each loop takes the attributes as they are when it begins.

    Resuming:
        - As on torch, a peek counts as a loop, so make it before a load. The state is for the same
          ranks and kind of generator. The first rank's does for all, if they are seeded alike.
        - Of a sampler of your own, the state holds its `epoch` and the generators that it keeps. It
          should shuffle a new list by those, or a state from mid-epoch raises a `StateError`, and
          later epochs follow whatever the script has restored.
        - An iterable dataset is read again up to the place, and nothing checks that it repeats.
          There, and without a length, an epoch's end is known only once the loop has ended.
        - Lightning keeps this loader and saves its state. With an iterable dataset or a sampler
          without a length it reads one batch ahead, which a restart passes over. accelerate's
          `prepare` swaps it for a loader with the same batches, at torch's speed and without this
          state.

    Differences from torch:
        - Off torch and without a `generator`, giving the framework the same seed again does not
          rewind a loader that has run, nor on Jittor a new one.
        - Only a `torch.Generator` shuffles 214,748,364 samples or more.
        - Bad arguments are refused at construction. A key that only some samples have is an error,
          and so is a `StopIteration` from `__getitem__`.
        - A subclass of `Subset` may override `__getitem__` alone. A `ChainDataset` of a generator
          lasts for more than one epoch. On Paddle, strings come in lists.

    >>> [batch.tolist() for batch in DataLoader(range(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    collate_fn: Any
    drop_last: bool
    in_order: bool
    persistent_workers: bool
    pin_memory: bool
    pin_memory_device: str
    prefetch_factor: int | None
    timeout: float
    worker_init_fn: Any
    multiprocessing_context: Any = None
    _pool: WorkerPool[Any, Any] | None = None
    _running: weakref.ref[Results] | None = None
    _has_warned = False
    # An iterable dataset's length, once `len()` has told a caller of it.
    _told_length: int | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options._fields}
        self._configure(Options(**given))
        if not self.in_order:
            warn(
                "in_order=False does nothing here, where batches always come in their order. "
                "Leave it out; a larger prefetch_factor evens out slow batches."
            )

    def close(self) -> None:
        """End the workers, persistent ones too. The next loop starts new ones."""
        if self._pool is not None:
            self._pool.close()
        vars(self)["_pool"] = None

    def __len__(self) -> int:
        if is_iterable_dataset(self.dataset):
            vars(self)["_told_length"] = len(self.dataset)
        return self._count_batches()

    def __iter__(self) -> Any:  # torch's class promises an iterator of a private class
        return self._get_iterator()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_running": None}

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __setattr__(self, name: str, value: object) -> None:
            if name in FIXED and "in_order" in vars(self):
                raise InvalidValueError(
                    f"{name} can't be assigned to once the loader is made. Make another."
                )
            is_seed = name == "generator"
            super().__setattr__(name, check_generator(value, self._framework) if is_seed else value)

    def _configure(self, given: Options, indices: range | None = None) -> Options:
        """Set the attributes that torch's has. Its own sampler draws `indices`, or all."""
        options, names = given.checked(self._framework), self._framework.names
        sampler, batch_sampler = as_keys(options.sampler), options.batch_sampler
        if not is_iterable_dataset(options.dataset):
            source = options.dataset if indices is None else indices
            if sampler is None and options.shuffle:
                sampler = names["RandomSampler"](source, generator=options.generator)
            elif sampler is None and (batch_sampler is None or hasattr(source, "__len__")):
                sampler = names["SequentialSampler"](source)
            if batch_sampler is None and options.batch_size is not None:
                size, drop_last = options.batch_size, options.drop_last
                batch_sampler = names["BatchSampler"](sampler, size, drop_last)
        default = "default_convert" if options.batch_size is None else "default_collate"
        vars(self).update(
            {name: value for name, value in options._asdict().items() if name != "shuffle"},
            sampler=sampler,
            batch_sampler=batch_sampler,
            batch_size=options.batch_size if options.batch_sampler is None else None,
            collate_fn=options.collate_fn or names[default],
            prefetch_factor=options.prefetch_factor or (2 if options.num_workers else None),
            _pool=None,
        )
        return options

    def _get_iterator(self) -> Any:
        """A new loop. Subclasses that were written for torch call this too."""
        return LoopIterator(self._epoch(), self.__len__)

    def _epoch(self) -> Results:
        """As on torch, the workers start at once, and persistent ones leave their last loop."""
        if self.persistent_workers and (former := self._running and self._running()):
            former.close()
        if (core := self._plans_sampler()) is not None:
            progress = self._begin()
            self._draw_seed(progress)
            # So that its state counts the batches delivered, and not those prefetched.
            results: Results = core.deliver(functools.partial(self._load, progress))
        else:
            results = self._new_loop() if self._loaded is None else self._resumed(self._loaded)
        vars(self)["_running"] = weakref.ref(results)
        return results

    def _begin(self, *, is_resumed: bool = False) -> Progress:
        """Persistent workers keep their seed, and so would those of a run that was not broken."""
        have_stayed = self.persistent_workers and (is_resumed or self._pool is not None)
        seed = self._progress.seed if have_stayed else None
        progress = Progress(self._progress.number + 1, seed, finished=False)
        vars(self)["_progress"] = progress
        return progress

    def _draw_seed(self, progress: Progress) -> None:
        if progress.seed is None or not self.num_workers:
            progress.seed = draws_of(self._seeds_source()).seed()

    def _new_loop(self, *, is_resumed: bool = False) -> Results:
        """It calls the sampler and draws the workers' seed in the order that torch does."""
        progress = self._begin(is_resumed=is_resumed)
        if self.num_workers and progress.seed is None:
            self._keys()
            self._draw_seed(progress)
        progress.epoch, progress.starts = self._samplers_epoch(), [self._states()]
        keys = progress.take(self._keys(), self._states)
        self._draw_seed(progress)
        return progress.deliver(self._load(progress, keys))

    def _resumed(self, saved: Progress) -> Results:
        """It looks at the sampler's epoch only at the first `next`: trainers name that late."""
        self.close()
        if self._is_named_again(saved):  # nothing is left of it, and any later loop is whole
            vars(self)["_loaded"] = dataclasses.replace(saved, epoch=None)
            return
        is_same_epoch = self._samplers_epoch() == saved.epoch
        is_stream = is_iterable_dataset(self.dataset)
        progress = Progress(saved.number, self._resumed_seed(saved), saved.epoch, finished=False)
        keys: Iterator[object] = iter(())
        with self._replaying(saved):
            if is_same_epoch and not (saved.finished or is_stream):
                keys = self._replay(saved, progress)
        vars(self).update(_progress=progress, _loaded=None)
        if saved.is_spent or not is_same_epoch:
            collections.deque(keys, 0)  # a sampler may draw as it ends
            return (yield from self._new_loop(is_resumed=True))
        results = self._load(progress, keys)
        if is_stream:
            collections.deque(itertools.islice(results, saved.delivered), 0)
        progress.delivered = saved.delivered
        yield from progress.deliver(results)

    def _keys(self) -> Iterator[object]:
        if self.batch_sampler is not None:
            return map(_as_list, self.batch_sampler)
        return iter(() if is_iterable_dataset(self.dataset) else self.sampler)

    def _count_batches(self) -> int:
        if is_iterable_dataset(self.dataset):
            return count_batches(len(self.dataset), self._step(), self.drop_last)
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def _share(self) -> tuple[int | None, World]:
        """This rank's batch size, and the ranks that divide each batch. torch's has none."""
        return self.batch_size, ALONE

    def _step(self) -> int:
        """The samples in a whole batch, over those ranks."""
        batch_size, world = self._share()
        return (batch_size or 1) * world.size

    def _load(self, progress: Progress, keys: Iterable[object]) -> Results:
        """The batches of those keys, or of an iterable dataset. Any workers are running by then."""
        assemble = self._assembler()
        reader: KeyReader | StreamReader
        if is_iterable_dataset(self.dataset):
            reader = StreamReader(self.dataset, assemble, self.drop_last)
            keys = itertools.repeat((progress.number, *self._share()))
        else:
            reader = KeyReader(self.dataset, assemble, self.batch_sampler is not None)
        results: Results
        if count := checks.integer("num_workers", self.num_workers):
            results = self._in_workers(reader, keys, progress.seed or 0)
            next(results, None)
            results = until_all_end(results, count) if isinstance(reader, StreamReader) else results
        elif isinstance(reader, StreamReader):
            results = reader.batches(*self._share())
        else:
            results = (attempt(reader, task) for task in keys)
        if isinstance(reader, StreamReader):
            results = self._watch_length(results)
        return self._finish(results, is_ours=bool(count) or assemble is self._framework.collate)

    def _assembler(self) -> Collate:
        """The part of the `collate_fn` that a worker does. Arrays cross from there with no copy."""
        framework = self._framework
        if self.collate_fn is framework.names["default_collate"]:
            return framework.collate
        if self.collate_fn is framework.names["default_convert"]:
            return converter(framework)
        return ConvertingCollate(self.collate_fn, framework.tensors)

    def _in_workers(self, work: Callable[[Any], Any], tasks: Iterable[Any], seed: int) -> Results:
        return self._pool_for(work).map(tasks, seed=lambda: seed, pauses=True)

    def _pool_for(self, work: Callable[[Any], Any]) -> WorkerPool[Any, Any]:
        if self._pool is not None and self.persistent_workers:
            return self._pool
        context = self.multiprocessing_context or self._framework.start_method
        options = {name: getattr(self, name) for name in _OF_WORKERS}
        options["multiprocessing_context"] = context
        hooks = _SeededAsTorch(self._framework.hooks())
        pool = WorkerPool(work, self.num_workers, dataset=self.dataset, hooks=hooks, **options)
        vars(self)["_pool"] = pool
        return pool

    def _finish(self, results: Results, *, is_ours: bool) -> Results:
        """The training process's part. `is_ours` says that nothing else uses the arrays."""
        self._warn_of_pinning()
        return apply(functools.partial(self._framework.finish, is_ours=is_ours), results)

    def _warn_of_pinning(self) -> None:
        if (self.pin_memory or self.pin_memory_device) and not self._has_warned:
            vars(self)["_has_warned"] = True
            warn(
                "pin_memory does nothing here: only torch pins batches, and only for an "
                "accelerator. Leave pin_memory and pin_memory_device out."
            )

    def _watch_length(self, results: Results) -> Results:
        """Passes a stream's batches on, and warns of those that `len()` has left no room for."""
        number, step = 0, self._step()
        with closing(results) as running:
            for result in running:
                number += type(result) is not NoBatch
                if (length := self._told_length) is not None:
                    # Each worker may end on a batch of one sample.
                    short = 0 if self.drop_last else min(length, max(self.num_workers, 1))
                    if number > short + (length - short) // step:
                        warn(
                            f"Length of IterableDataset {type(self.dataset).__name__} is {length}, "
                            "and it has given more samples, so len() of the loader was too small. "
                            "Correct its __len__, or divide it among workers by get_worker_info()."
                        )
                yield result


class _SeededAsTorch(WithOtherFrameworks):
    def prepare(self, info: WorkerInfo) -> None:
        super().prepare(info)
        seed_numpy_as_frameworks_do(info.seed - info.id, info.id)


def apply(function: Callable[[object], object], results: Results) -> Results:
    """`function` of each batch. An exception costs only that batch."""
    with closing(results) as running:
        yield from map(functools.partial(attempt, function), running)


def _as_list(keys: object) -> list[object]:
    listed = keys if type(keys) is list else as_keys(iterable("a batch from batch_sampler", keys))
    return list(listed)  # a copy, since some samplers fill one list again and again
