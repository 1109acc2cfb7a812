"""torch's `DataLoader` as a Jittor dataset, with `set_attrs` and its batches divided under MPI."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jittor as jt

from unisample import checks, torch_api
from unisample.backends.jittor.adapter import JITTORS_OWN, BaseLoader
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.loading.collator import ConvertingCollate, own_collate
from unisample.loading.feed import closing
from unisample.order import hashing
from unisample.plans.plan import count_batches
from unisample.protocols import Collate
from unisample.sampling.iterator import LoopIterator
from unisample.torch_api.datasets import is_iterable_dataset
from unisample.torch_api.loader import FIXED, Results, apply
from unisample.torch_api.options import Options
from unisample.torch_api.progress import States, put_state, states_of
from unisample.torch_api.reading import KeyReader, cut
from unisample.workers.pool import Bundled, map_bundled
from unisample.world import ALONE, World
from unisample.world.groups import jittor_group

_T_co = TypeVar("_T_co", covariant=True)
_SWITCHES = ("endless", "keep_numpy_array", "shard", "stop_grad")
_OPTIONS = (*Options._fields, *_SWITCHES, "total_len")


class DataLoader(torch_api.DataLoader[_T_co], BaseLoader):
    """Batches of `Var`s from a dataset, with the arguments of `torch.utils.data.DataLoader`.

    Under MPI `batch_size` is the global one, and each rank gets its part of every batch. The
    batches of a distributed sampler or a `batch_sampler` are taken as they come.

    A short last batch is topped up from the epoch's start, so all ranks take equal steps. The ranks
    do not talk to each other: their order follows `generator`, which must be the same on all, or
    else a fixed seed. A loop that is left after one batch does not use that order up.

    Jittor has no `Var` without axes, so a batch of `Var`s of one number has the shape `(n, 1)`.
    `TensorDataset` gives NumPy scalars for a flat `Var`, so its labels keep the shape `(n,)`.

    In a loop of thousands of batches a second, on one rank and with default options, up to 16
    batches count as one towards `prefetch_factor`. While workers run, Jittor's handlers for SIGCHLD
    and SIGINT are suspended, since they would end the process or deadlock.

    >>> [batch.tolist() for batch in DataLoader(range(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    shard, _total_len = True, None
    _options: Options
    # Under MPI: each generator beside the loader's own copy of it, and where the copies stood after
    # the latest loop that was more than a peek. So nothing that one rank does alone moves them.
    _copies: tuple[tuple[object, object], ...] = ()
    _agreed_states: States | None = None
    _has_looped = False

    reset = terminate = torch_api.DataLoader.close

    def set_attrs(self, **options: Any) -> DataLoader[_T_co]:
        """Change arguments of the constructor, or these options. A refusal changes nothing.

        Keyword Args:
            stop_grad: whether the `Var`s are cut off from gradients, as they are by default.
            keep_numpy_array: whether to leave NumPy arrays as they are.
            endless: whether one loop goes on from epoch to epoch, counting them in `epoch_id`.
            shard: False makes every rank take all that its dataset and sampler give.
            total_len: how many of the dataset's samples to use, from the first. None is all.
            epoch_id: the number that `endless` counts on from.
            buffer_size: only warns, since there is no buffer of a fixed size.
        """
        for name in options:
            checks.choice("set_attrs: option", name, (*_OPTIONS, *JITTORS_OWN))
        changed = copy.copy(self)
        vars(changed)["epoch_id"] = self._take_jittors_own(options)
        for name in options.keys() & _SWITCHES:
            vars(changed)[name] = checks.switch(name, options.pop(name))
        vars(changed)["_total_len"] = options.pop("total_len", self._total_len)
        changed._configure(self._options._replace(**options))
        vars(self).update(vars(changed), _told_length=None)
        return self

    @property
    def total_len(self) -> int:
        """The number of samples in the dataset, or as many as `set_attrs` was told to use."""
        return super().total_len if self._total_len is None else self._total_len

    def __getitem__(self, index: Any) -> Any:
        if is_iterable_dataset(self.dataset):
            raise InvalidTypeError(
                f"An iterable dataset has no sample at index {checks.show(index)}. Loop over it."
            )
        return self.dataset[index]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _OPTIONS or "_options" not in vars(self):
            super().__setattr__(name, value)
        elif name in FIXED:
            raise InvalidValueError(
                f"{name} can't be assigned to once the loader is made. "
                f"Call set_attrs({name}={checks.show(value)})."
            )
        else:
            self.set_attrs(**{name: value})

    def _configure(self, given: Options, indices: range | None = None) -> Options:
        if self._total_len is not None:
            indices = range(_checked_total(self._total_len, given))
        if checks.is_integer(given.prefetch_factor) and given.prefetch_factor == 2:
            given = given._replace(prefetch_factor=None)
        options = super()._configure(given, indices)
        vars(self).update(_options=options, shuffle=options.shuffle, _has_looped=False)
        if options.collate_fn is None and options.batch_size is not None:
            vars(self)["collate_fn"] = own_collate(options.dataset) or self.collate_fn
        is_shared = self._share()[1].size > 1
        for each in self._drawing():
            vars(each)["_agreed"] = self._copy_of(each.generator) if is_shared else None
        return options

    def _copy_of(self, generator: object) -> object:
        """Without a generator the seed is fixed, since Jittor's differs between ranks."""
        if not any(generator is known for known, _ in self._copies):
            own = copy.deepcopy(generator) or torch_api.Generator().manual_seed(0)
            vars(self)["_copies"] = (*self._copies, (generator, own))
        return next(own for known, own in self._copies if known is generator)

    def _get_iterator(self) -> LoopIterator:
        return LoopIterator(self._epochs() if self.endless else self._epoch(), self.__len__)

    def _epoch(self) -> Results:
        if self._share()[1].size == 1:
            return super()._epoch()
        if not self._has_looped:  # so that all ranks start their persistent workers in one loop
            self.close()
        if self._agreed_states is None:
            self._agree()
        for (_, own), (_, state) in zip(self._copies, self._agreed_states or (), strict=False):
            put_state(own, state)
        return self._agreeing(super()._epoch())

    def _agreeing(self, results: Results) -> Results:
        with closing(results) as running:
            for number, result in enumerate(running):
                if number:
                    self._agree(has_looped=True)
                yield result
        self._agree(has_looped=True)

    def _agree(self, *, has_looped: bool = False) -> None:
        states = states_of([own for _, own in self._copies])
        vars(self).update(_agreed_states=states, _has_looped=has_looped)

    def _share(self) -> tuple[int | None, World]:
        names = ("num_replicas", "world_size", "nranks")
        is_sharded = any(name in dir(self.sampler) or hasattr(self.sampler, name) for name in names)
        is_whole = is_sharded or self._options.batch_sampler is not None or not self.shard
        world = ALONE if is_whole else jittor_group() or ALONE
        each, left = divmod(self.batch_size or 0, world.size)
        if left:
            raise InvalidValueError(
                f"batch_size={self.batch_size} is the global size under MPI, and {world.size} "
                f"ranks do not divide it. Pass a multiple such as {(each + 1) * world.size}, or a "
                "DistributedSampler, with which batch_size is per rank."
            )
        return each or None, world

    def _keys(self) -> Iterator[object]:
        batch_size, world = self._share()
        if world.size == 1 or self.sampler is None:
            return super()._keys()
        return cut(self.sampler, batch_size, self.drop_last, world)

    def _count_batches(self) -> int:
        if self._share()[1].size == 1 or self.sampler is None:
            return super()._count_batches()
        return count_batches(len(self.sampler), self._step(), self.drop_last)

    def _assembler(self) -> Collate:
        if type(self).collate_batch is DataLoader.collate_batch:
            return super()._assembler()
        return ConvertingCollate(self.collate_batch, self._framework.tensors)

    def _in_workers(self, work: Callable[[Any], Any], tasks: Iterable[Any], seed: int) -> Results:
        options, is_shared = self._options, self._share()[1].size > 1
        if not isinstance(work, KeyReader):  # whose ranks must shuffle it alike
            return super()._in_workers(work, tasks, seed)
        # Bundles read further ahead. That would show to a sampler of the caller's, a limit that
        # they have set, or other ranks; and their collate_fn may reuse its memory.
        is_plain = options.sampler is options.batch_sampler is options.prefetch_factor is None
        is_plain &= self._assembler() is self._framework.collate and not self.timeout
        if is_plain and not is_shared:
            return map_bundled(self._pool_for(Bundled(work)), tasks, lambda: seed)
        own = hashing.key("workers", seed, jt.rank) >> 1 if is_shared else seed
        return super()._in_workers(work, tasks, own)

    def _finish(self, results: Results, *, is_ours: bool) -> Results:
        self._warn_of_pinning()
        return apply(self._converter(is_ours=is_ours), results)


def _checked_total(total_len: object, options: Options) -> int:
    total, dataset = checks.integer("total_len", total_len), options.dataset
    if is_iterable_dataset(dataset) or not options.sampler is options.batch_sampler is None:
        raise InvalidValueError(
            f"total_len={total} can't go with a sampler or an iterable dataset, which decides the "
            "samples. Leave total_len out."
        )
    if hasattr(dataset, "__len__") and total > (size := checks.length(dataset)):
        raise InvalidValueError(
            f"total_len={total} is more than the dataset's {size} samples. "
            "Pass at most that, or None for all of them."
        )
    return total
