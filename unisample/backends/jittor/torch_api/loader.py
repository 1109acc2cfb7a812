"""torch's `DataLoader`, as a Jittor dataset."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import jittor as jt

from unisample import checks
from unisample.backends.frameworks import WithOtherFrameworks
from unisample.backends.jittor.adapter import JITTORS_OWN, BaseLoader, BatchSampler, Hooks, to_var
from unisample.backends.jittor.torch_api import samplers
from unisample.backends.jittor.torch_api.datasets import is_iterable_dataset
from unisample.backends.jittor.torch_api.error_types import collate_as_torch
from unisample.backends.jittor.torch_api.generator import SharedSeeds, draw_seed
from unisample.backends.jittor.torch_api.options import Options
from unisample.backends.jittor.torch_api.pipeline import (
    make_samplers,
    may_read_ahead,
    most_batches,
    rank_batch_size,
    sharing_world,
)
from unisample.backends.jittor.torch_api.reading import KeyReader, StreamReader, cut, until_all_end
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.loading.collate import collate
from unisample.loading.collator import ConvertingCollate, Tensors, own_collate
from unisample.loading.structure import convert, map_arrays
from unisample.order import hashing
from unisample.plans.plan import count_batches
from unisample.sampling.cursor import Cursor
from unisample.sampling.iterator import NoBatch, attempt
from unisample.sampling.sampler import Sampler
from unisample.workers.pool import Bundled, WorkerPool, map_bundled
from unisample.world import World

# As on torch, these can't be assigned to, since the others are made from them.
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")
_TENSORS = Tensors("jittor")
_T_co = TypeVar("_T_co", covariant=True)


class DataLoader(BaseLoader, Generic[_T_co]):
    """Batches of `Var`s from a dataset, with the arguments of `torch.utils.data.DataLoader`.

    Under MPI `batch_size` is the global one, and each rank gets its part of every batch. The
    batches of a distributed sampler or a `batch_sampler` are taken as they come.

    >>> [batch.tolist() for batch in DataLoader(range(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    sampler: Any
    batch_sampler: Any
    drop_last: bool
    generator: Any
    # An iterable dataset's length, once `len()` has told a caller of it.
    _told_length: int | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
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
        prefetch_factor: int | None = 2,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options._fields}
        self._cursor, self._shared_seeds, self._loops = Cursor(_is_never_spent), SharedSeeds(), 0
        self._configure(Options(**given))

    def set_attrs(self, **options: Any) -> DataLoader[_T_co]:
        """Change arguments of the constructor, or these options. A refusal changes nothing.

        Args:
            stop_grad: whether the `Var`s are cut off from gradients, as they are by default.
            keep_numpy_array: whether to leave NumPy arrays as they are.
            endless: whether one loop goes on from epoch to epoch, counting them in `epoch_id`.
            shard: False makes every rank take all that its dataset and sampler give.
            total_len: how many of the dataset's samples to use, from the first. None is all.
            epoch_id: the number that `endless` counts on from.
            buffer_size: only warns, since there is no buffer of a fixed size.
        """
        for name in options:
            checks.choice("set_attrs: option", name, (*Options._fields, *JITTORS_OWN))
        epoch_id = self._take_jittors_own(options)
        self._configure(self._options._replace(**options))
        self.epoch_id = epoch_id
        return self

    @property
    def total_len(self) -> int:
        """The number of samples in the dataset, or as many as `set_attrs` was told to use."""
        chosen = self._options.total_len
        return super().total_len if chosen is None else chosen

    def __getitem__(self, index: Any) -> Any:
        if is_iterable_dataset(self.dataset):
            raise InvalidTypeError(
                f"An iterable dataset has no sample at index {checks.show(index)}. Loop over it."
            )
        return self.dataset[index]

    def __len__(self) -> int:
        options = self._options
        if options.batch_sampler is not None:
            return len(options.batch_sampler)
        count = len(self.dataset if self.sampler is None else self.sampler)
        if self.sampler is None:
            self._told_length = count
        step = options.batch_size or sharing_world(options).size
        return count_batches(count, step, options.drop_last)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in Options._fields or "_options" not in vars(self):
            super().__setattr__(name, value)
        elif name in _FIXED:
            raise InvalidValueError(
                f"{name} can't be assigned to once the loader is made. "
                f"Call set_attrs({name}={checks.show(value)})."
            )
        else:
            self.set_attrs(**{name: value})

    def _configure(self, options: Options) -> None:
        options = options.checked()
        rank_batch_size(options, sharing_world(options))
        sampler, batch_sampler = make_samplers(options)
        is_batched = options.batch_size is not None
        collate_fn = options.collate_fn or (
            own_collate(options.dataset) or default_collate if is_batched else default_convert
        )
        assemble = collate_fn
        if type(self).collate_batch is not DataLoader.collate_batch:
            assemble = self.collate_batch
        elif collate_fn is default_collate or collate_fn is default_convert:
            # Arrays, which cross to the training process without a copy, and become Vars there.
            assemble = collate if collate_fn is default_collate else convert
        if assemble is not collate:
            assemble = ConvertingCollate(assemble, _TENSORS)
        reader: KeyReader | StreamReader
        if is_iterable_dataset(options.dataset):
            reader = StreamReader(options.dataset, assemble, options.drop_last)
        else:
            reader = KeyReader(options.dataset, assemble, is_batched)
        # A collate_fn of the user's may reuse its memory, so its batches can't wait in a bundle.
        may_bundle = assemble is collate and may_read_ahead(options)
        work, pool = Bundled(reader) if may_bundle else reader, None
        if options.num_workers:
            pool = WorkerPool(work, hooks=WithOtherFrameworks(Hooks()), **options._asdict())

        former = vars(self).get("_options")
        if not options.in_order and (former is None or former.in_order):
            warn(
                "in_order=False does nothing on Jittor, where batches always come in their order. "
                "Leave it out; a larger prefetch_factor evens out slow batches."
            )
        if former is not None and former.dataset is not options.dataset:
            self._told_length = None

        # A loop that is running keeps the former pool, which then ends with it.
        self._pool, self._reader, self._may_bundle = pool, reader, may_bundle
        self._owns_arrays = pool is not None or assemble is collate
        self.__dict__.update(
            options._asdict(),
            sampler=sampler,
            batch_sampler=batch_sampler,
            batch_size=options.batch_size if options.batch_sampler is None else None,
            collate_fn=collate_fn,
        )
        self._options = options

    def _epoch(self) -> Generator[Any, None, None]:
        world, place = sharing_world(self._options), self._cursor.coming()
        finish = functools.partial(attempt, self._converter(is_ours=self._owns_arrays))
        with contextlib.closing(self._load(world, place.epoch)) as batches:
            results = map(finish, batches)
            if isinstance(self._reader, StreamReader):
                results = map(self._length_watch(), results)
            if world.size == 1:
                yield from results
            else:  # a peek on one rank must not put the ranks' shuffles out of step
                yield from self._cursor.follow(place, results, _no_position)

    def _length_watch(self) -> Callable[[Any], Any]:
        """Passes one loop's batches on, and warns of those that `len()` has left no room for."""
        options, numbers = self._options, itertools.count(1)

        def watch(batch: Any) -> Any:
            if type(batch) is NoBatch:
                return batch
            number, length = next(numbers), self._told_length
            if length is not None and number > most_batches(options, length):
                way_out = "Correct its __len__"
                if options.num_workers > 1:
                    way_out += (
                        ", or divide it by get_worker_info(), since each worker runs it whole"
                    )
                warn(
                    f"Length of IterableDataset {type(options.dataset).__name__} is {length}, and "
                    f"it has given more samples, so len() of the loader was too small. {way_out}."
                )
            return batch

        return watch

    def _load(self, world: World, epoch: int) -> Generator[Any, None, None]:
        reader, pool, may_bundle = self._reader, self._pool, self._may_bundle
        batch_size = rank_batch_size(self._options, world)
        # Drawn even without workers, which keeps the shuffles the same.
        seed = functools.partial(int, self._worker_seed(world, epoch) % checks.LARGEST)
        if isinstance(reader, KeyReader):

            def read(tasks: Iterable[Any]) -> Generator[Any, None, None]:
                if pool is None:
                    return (attempt(reader, task) for task in tasks)
                return map_bundled(pool, tasks, seed) if may_bundle else pool.map(tasks, seed=seed)

            if type(self.batch_sampler) is BatchSampler:
                # So that its state counts the batches delivered, and not those prefetched.
                core: Sampler = self.batch_sampler.core
                return core.deliver(read)
            return read(self._keys(batch_size, world, epoch))
        if pool is None:
            return reader.batches(batch_size, world)
        self._loops += 1
        turns = itertools.repeat((self._loops, batch_size, world))
        return until_all_end(pool.map(turns, seed=seed), pool.num_workers)

    def _keys(self, batch_size: int | None, world: World, epoch: int) -> Iterator[Any]:
        if self._options.batch_sampler is not None:
            return map(_as_list, self.batch_sampler)
        keys = self.sampler
        is_seeded = getattr(type(keys), "__iter__", None) is samplers.SeededSampler.__iter__
        if is_seeded and world.size > 1:
            keys = keys.shared_order(epoch)
        return cut(_as_list(keys) if jt.is_var(keys) else keys, batch_size, self.drop_last, world)

    def _worker_seed(self, world: World, epoch: int) -> int:
        if world.size == 1:
            return hashing.key("workers", draw_seed(self.generator), jt.rank)
        # Ranks take their parts of one stream, so a stream that shuffles itself must do it alike.
        rank = 0 if isinstance(self._reader, StreamReader) else world.rank
        return hashing.key("workers", self._shared_seeds.seed(self.generator, epoch), rank)


def default_collate(samples: Sequence[Any]) -> Any:
    """The batch that a `DataLoader` makes of these samples when it has no `collate_fn`."""
    return map_arrays(collate_as_torch(samples), lambda array: to_var(array, is_ours=True))


def default_convert(sample: Any) -> Any:
    """What a `DataLoader` with `batch_size=None` and no `collate_fn` makes of a sample."""
    return map_arrays(ConvertingCollate(convert, _TENSORS)(sample), to_var)


def _as_list(keys: Any) -> Any:
    if type(keys) is list:
        return keys
    if jt.is_var(keys):
        return keys.numpy().tolist()
    return list(samplers.iterable("a batch from batch_sampler", keys))


def _is_never_spent(_place: object) -> bool:
    return False


def _no_position(_delivered: int | None) -> None:
    return None
