"""Jittor: its base classes, its `Var`s, and what it needs in a worker."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sized
from typing import TYPE_CHECKING, Any

import jittor as jt
import jittor_utils
import numpy as np

from unisample import checks
from unisample.backends.frameworks import FrameworkHooks
from unisample.backends.options import JittorOptions
from unisample.backends.pooled import PooledLoader
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.loading.seeding import unseeded_draw
from unisample.loading.structure import map_arrays
from unisample.order import hashing
from unisample.protocols import Array, Collate
from unisample.sampling import resumable
from unisample.sampling.cursor import never_empty
from unisample.sampling.sampler import Sampler
from unisample.tensors import with_plain_bools
from unisample.workers.job import Reduced, Reducers, WorkerInfo, WorkerOptions, refuse_unused
from unisample.workers.pool import WorkerPool
from unisample.workers.threads import WorkerThread

_OPTIONS = tuple(JittorOptions.__annotations__)
_SWITCHES = ("endless", "keep_numpy_array", "pin_memory", "stop_grad")
# What Jittor's `set_attrs` takes, and means the same to both loaders.
JITTORS_OWN = ("buffer_size", "epoch_id")
# Attributes of a `DataLoader` that say what its batches hold, which here is for the plan to say.
_FIXED = (
    *("dataset", "total_len", "sampler", "batch_sampler", "batch_size", "drop_last", "shuffle"),
    *("generator", "shard", "collate_fn", "num_workers", "threads"),
)
# Jittor reads any other byte order or float as one of these, without a word.
_EXACT = frozenset(map(np.dtype, ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4"]))
# Where it finds this variable, importing Jittor joins the MPI job.
_MPI_VARIABLE = "OMPI_COMM_WORLD_SIZE"


if TYPE_CHECKING:  # Jittor has no types, and a base class without any would hide every misspelling

    class _Dataset: ...

else:
    _Dataset = jt.dataset.Dataset


class BatchSampler(resumable.BatchSampler, jt.dataset.BatchSampler):
    """Yields this rank's batches of a plan."""

    def __init__(self, core: Sampler) -> None:
        self.core, self.batch_size, self.drop_last = core, core.batch_size, core.plan.drop_last


class BaseLoader(_Dataset, Sized, ABC):
    """What Jittor's users expect of any loader. The base's constructor is for its own workers."""

    dataset: Any
    collate_fn: Collate | None
    _pool: WorkerPool[Any, Any] | None
    epoch_id, endless, keep_numpy_array, stop_grad = 0, False, False, True
    pin_memory, pin_memory_device, _has_warned = False, "", False

    def close(self) -> None:
        """End the workers, persistent ones too. The next loop starts new ones."""
        if self._pool is not None:
            self._pool.close()

    reset = terminate = close

    def collate_batch(self, batch: list[Any]) -> Any:
        """One batch of a list of samples. A subclass may override it, in place of `collate_fn`."""
        return (self.collate_fn or collate)(batch)

    def to_jittor(self, batch: object) -> Any:
        """The batch with a copy of each array as a `Var`."""
        return self._converter(is_ours=False)(batch)

    @property
    def total_len(self) -> int:
        """The number of samples in the dataset."""
        return checks.length(self.dataset)

    def __getitem__(self, index: object) -> Any:
        return self.dataset[index]

    def __batch_len__(self) -> int:
        return len(self)

    def _epochs(self) -> Generator[object, None, None]:
        if (self.pin_memory or self.pin_memory_device) and not self._has_warned:
            self._has_warned = True
            warn(
                "pin_memory does nothing on Jittor, which pins the memory itself when it copies a "
                "batch to a device. Leave pin_memory and pin_memory_device out."
            )
        if not self.endless:
            return (yield from self._epoch())
        while True:
            yield from never_empty(self._epoch())
            self.epoch_id += 1

    def __deepcopy__(self, memo: dict[int, object]) -> BaseLoader:
        # The base class's would make the copy its own dataset.
        memo[id(self)] = clone = object.__new__(type(self))
        vars(clone).update(copy.deepcopy(vars(self), memo))
        return clone

    def __del__(self) -> None:
        """Nothing: workers end with their pool, which a shallow copy may still be using."""

    @abstractmethod
    def _epoch(self) -> Generator[object, None, None]: ...

    def _take_jittors_own(self, options: dict[str, object]) -> int:
        """Take `JITTORS_OWN` out of `options`. Gives the `epoch_id` to set if the rest is valid."""
        if "buffer_size" in options:
            size = checks.count("buffer_size", options.pop("buffer_size"), 1)
            warn(
                f"buffer_size={size} does nothing: these workers have no ring buffer, and take the "
                "memory that their batches need. Leave it out; prefetch_factor limits the batches."
            )
        if "epoch_id" in options:
            return checks.integer("epoch_id", options.pop("epoch_id"))
        return self.epoch_id

    def _converter(self, *, is_ours: bool) -> Callable[[object], object]:
        if self.keep_numpy_array:
            return lambda batch: batch
        leaf = functools.partial(to_var, is_ours=is_ours, stop_grad=self.stop_grad)
        return lambda batch: map_arrays(batch, leaf)


class Loader(BaseLoader, PooledLoader):
    """What `unisample.loader` gives. Its batches are one rank's, and are never sharded again."""

    sampler, generator, shuffle, shard = None, None, False, True
    _is_made = False

    __len__ = PooledLoader.__len__

    def __init__(self, feed: Feed, **options: object) -> None:
        self.batch_sampler = feed.as_batch_sampler(BatchSampler)
        self.batch_size, self.collate_fn = feed.sampler.batch_size, feed.collate_fn
        self.drop_last = self.batch_sampler is not None and self.batch_sampler.drop_last
        self._follow(feed, {}, Hooks())
        self.set_attrs(**options)
        self._is_made = True

    def set_attrs(self, **options: object) -> Loader:
        """Change options of the backend. What the batches hold is for the plan to say."""
        for name, value in options.items():
            if name in _FIXED:
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't be set on a loader that follows a plan. "
                    "Make another with unisample.loader."
                )
            checks.choice("set_attrs: option", name, (*_OPTIONS, *JITTORS_OWN))
        epoch_id = self._take_jittors_own(options)
        refuse_unused(options, self.feed.num_workers, self.feed.threads)
        options |= {name: checks.switch(name, options[name]) for name in _SWITCHES & options.keys()}
        if "prefetch_factor" in options:
            vars(self)["_limits_prefetch"] = options["prefetch_factor"] is not None
        former = {name: getattr(self, name) for name in WorkerOptions._fields}
        options |= WorkerOptions.among(former | options)._asdict()

        for name, value in {**options, "epoch_id": epoch_id}.items():
            object.__setattr__(self, name, value)
        self._follow(self.feed, options, Hooks())  # or persistent workers would keep the former
        return self

    def __iter__(self) -> Iterator[Any]:
        return self.core.iterator(self._epochs())

    def __setattr__(self, name: str, value: object) -> None:
        is_change = name in _FIXED and value is not getattr(self, name, None)
        if self._is_made and (name in _OPTIONS or is_change):
            self.set_attrs(**{name: value})
        else:
            super().__setattr__(name, value)

    def _epoch(self) -> Generator[object, None, None]:
        seed = self.num_workers and hashing.key("workers", unseeded_draw(jt.get_seed()), jt.rank)
        # The caller's collate_fn may return an array that it still holds, unless it ran elsewhere.
        has_processes = self.num_workers > 0 and not self.feed.threads
        is_ours = self.feed.collate_fn is collate or has_processes
        if self.feed.threads:
            _guard_gradients()
        workers = self._workers(lambda: seed % checks.LARGEST)
        return self.feed.loop(workers, self._converter(is_ours=is_ours)).results


def to_var(array: Array, *, is_ours: bool = False, stop_grad: bool = True) -> jt.Var:
    """A `Var` of the array's dtype, but float32 for wider floats.

    `is_ours` says that nothing else uses the array, so the `Var` may take its memory over.
    """
    if array.dtype not in _EXACT:
        if array.dtype.kind == "c":
            raise InvalidTypeError(
                f"A batch holds an array of {array.dtype}, and Jittor has no complex Var. "
                "Return the real and imaginary parts as floats."
            )
        is_wide = array.dtype.kind == "f" and array.itemsize > 4
        array = array.astype(np.float32 if is_wide else array.dtype.newbyteorder("="), order="C")
        is_ours = True
    return _make_var(with_plain_bools(array), is_ours, stop_grad)


def _reduce_var(var: jt.Var) -> Reduced:
    """Pickle a `Var` as it is. Its own `__reduce__` wraps int64 into int32."""
    return _rebuild_var, (var.numpy(), str(var.dtype), var.is_stop_grad())


def _rebuild_var(array: Array, dtype: str, stop_grad: bool) -> jt.Var:
    var = _make_var(array, True, stop_grad)
    return var if str(var.dtype) == dtype else var.cast(dtype)  # NumPy has no bfloat16


def _make_var(array: Array, is_ours: bool, stop_grad: bool) -> jt.Var:
    if not (is_ours and type(array) is np.ndarray and array.flags.carray):
        array = np.array(array, order="C")
    if jt.flags.use_cuda or jt.flags.amp_reg:
        # `jt.array` stages the copy to the device in pinned memory, and applies mixed precision.
        with jt.flag_scope(auto_convert_64_to_32=0):
            var = jt.array(array)
    else:
        var = jt.reuse_np_array(array)
    return var.stop_grad() if stop_grad else var


class Hooks(FrameworkHooks):
    """Workers compute on the CPU, on one thread, and stay out of the MPI job."""

    def __init__(self) -> None:
        self._world = jt.rank, jt.world_size

    @staticmethod
    def seed(seed: int) -> None:
        jt.set_seed(hashing.key("jittor", seed) >> 33)  # it takes 31 bits

    def reducers(self) -> Reducers:
        return {jt.Var: _reduce_var}

    @contextlib.contextmanager
    def starting(self, method: str) -> Iterator[None]:
        if method == "fork":
            # Each worker would run the lazy operations again: `jt.rand` with another result,
            # and a collective with nobody to answer it.
            jt.sync_all(True)
        # A new interpreter would claim this process's rank, which aborts the job.
        hidden = None if method == "fork" else os.environ.pop(_MPI_VARIABLE, None)
        try:
            yield
        finally:
            if hidden is not None:
                os.environ[_MPI_VARIABLE] = hidden

    def confine(self) -> None:
        jt.jt_init_subprocess()  # turns CUDA off without calling it, which a fork must not do
        jt.flags.use_cuda_host_allocator = 0
        # The threads behind both of Jittor's parallel compilers stayed in the parent.
        jt.flags.use_parallel_op_compiler = 0
        jittor_utils.pool_size = 0

    def prepare(self, info: WorkerInfo) -> None:
        self.confine()
        jt.rank, jt.world_size = self._world


@functools.cache
def _guard_gradients() -> None:
    """Jittor's flags are one for all threads, so `no_grad` in a worker would reach the loop."""
    enter = jt.flag_scope.__enter__

    def guarded(scope: jt.flag_scope) -> object:
        if "no_grad" in scope.jt_flags and isinstance(threading.current_thread(), WorkerThread):
            raise InvalidValueError(
                "With threads=True, jt.no_grad or enable_grad in a dataset or collate_fn would "
                "also switch the training loop's gradients. Use stop_grad(), or leave threads out."
            )
        return enter(scope)

    jt.flag_scope.__enter__ = guarded
