"""PaddlePaddle: its base classes, its tensors, and what it needs in a worker."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

# The one private name: its `_worker_info` is the only way to make `get_worker_info` work.
from paddle.io.dataloader import worker

from unisample import checks
from unisample.backends.frameworks import FrameworkHooks
from unisample.backends.pooled import PooledLoader, in_background
from unisample.errors import InvalidValueError, UnisampleError
from unisample.integrations import paddle_model
from unisample.integrations.read_ahead import BareSampler
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.loading.gathering import gather_for, join_as_array
from unisample.loading.seeding import seed_numpy_as_frameworks_do
from unisample.loading.stacking import rows_for, take_rows
from unisample.loading.structure import map_arrays, map_leaves
from unisample.plans.plan import Plan
from unisample.protocols import Array
from unisample.sampling import resumable
from unisample.sampling.sampler import Sampler
from unisample.tensors import COMMON_DTYPES, in_one_of
from unisample.workers.job import Reduced, Reducers, WorkerInfo, WorkerOptions

if TYPE_CHECKING:
    from paddle.base.core import Place

# For the base class, whose autotuning reads the batch size and then passes over an unknown sampler.
_NO_BATCHES = SimpleNamespace(batch_size=1)


class BatchSampler(BareSampler, resumable.BatchSampler, paddle.io.DistributedBatchSampler):
    """Yields this rank's batches of a plan, and has the attributes that training code reads."""

    core: Sampler

    def __init__(self, core: Sampler, dataset: object = None) -> None:
        self.core = core
        self.dataset = _dataset_of(core.plan) if dataset is None else dataset
        self.batch_size = core.batch_size
        self.shuffle = getattr(core.plan, "shuffle", True)
        self.drop_last = core.tail == "drop"

    def __iter__(self) -> Iterator[list[Any]]:
        self._note_reader()
        paddle_model.check_evaluation(self.core)
        return super().__iter__()

    @property
    def nranks(self) -> int:
        """The world size."""
        return self.core.world.size

    @property
    def local_rank(self) -> int:
        """This process's rank among all, which is what Paddle means by the name."""
        return self.core.world.rank

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        return self.core.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.core.set_epoch(epoch)

    @property
    def num_samples(self) -> int:
        """This rank's samples in an epoch."""
        return self.core.steps().samples()

    @property
    def total_size(self) -> int:
        """All ranks' samples in an epoch."""
        return sum(self.core.steps(rank).samples() for rank in range(self.nranks))


def _dataset_of(plan: Plan) -> object:
    """The plan's dataset. A plan that knows only a size gets something of that length."""
    try:
        return getattr(plan, "dataset", range(plan.size))
    except UnisampleError:
        return range(plan.size)


class Loader(PooledLoader, paddle.io.DataLoader):
    """The buffered reader is a thread that moves batches to their place ahead of the loop."""

    def __init__(self, feed: Feed, places: object = None, **options: object) -> None:
        # In dynamic mode, which is all that this takes, Paddle's own gives lists either way.
        checks.switch("return_list", options.get("return_list"))
        size = checks.integer("reader_buffer_size", options.get("reader_buffer_size", 2), 1)
        buffers = checks.switch("use_buffer_reader", options.get("use_buffer_reader", True))
        place = None if places is None else _place(places)
        # Not the dataset: the base class would refuse a batch sampler if that is also iterable.
        super().__init__((), places=place, batch_sampler=_NO_BATCHES)
        for name, value in WorkerOptions.among(options)._asdict().items():
            setattr(self, name, value)
        self.use_buffer_reader, self.reader_buffer_size = buffers, size
        self.batch_sampler = feed.as_batch_sampler(lambda core: BatchSampler(core, feed.dataset))
        self.collate_fn = feed.collate_fn
        self._was_given_place = places is not None
        self._was_asked_to_buffer = any(
            options.get(name) for name in ("use_buffer_reader", "reader_buffer_size")
        )
        self._follow(feed, options, Hooks())

    def __iter__(self) -> Iterator[Any]:
        if not paddle.in_dynamic_mode():
            raise InvalidValueError(
                "us.loader gives tensors, which needs dynamic mode. With a static graph, pass "
                "us.batch_sampler(plan) to paddle.io.DataLoader."
            )
        paddle_model.check_evaluation(self.core)
        # The caller's collate_fn may return an array that it, or the dataset, still holds.
        is_ours, place = self.feed.collate_fn is collate_with_lists, self.places[0]

        def convert(batch: object) -> object:
            batch = map_arrays(batch, lambda array: to_tensor(array, place, is_ours))
            return _move_tensors(batch, place) if self._was_given_place and not is_ours else batch

        workers = self._workers(self._first_seed)
        if self._buffers(place):
            read, size = workers or self.feed.fetch.here, self.reader_buffer_size
            return self.feed.loop(in_background(read, convert, size, _set_device))
        return self.feed.loop(workers, convert)

    def __getstate__(self) -> dict[str, object]:
        # A place does not pickle. It prints as "Place(gpu:0)".
        return {**vars(self), "places": str(self.places[0]).removeprefix("Place(")[:-1]}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state, places=[_place(state["places"])])

    def _buffers(self, place: Place) -> bool:
        """Whether a loop uses the buffered reader."""
        if not self.use_buffer_reader:
            return False
        if self.num_workers:  # on the CPU there is nothing to move, so it would only cost time
            return self._was_asked_to_buffer or not place.is_cpu_place()
        # Here it reads the samples too. That changes the order of the caller's random draws, and
        # would use up samples that can't be read again by their indices.
        return self._was_asked_to_buffer and self.batch_sampler is not None

    def _first_seed(self) -> int:
        generator = np.random.RandomState()
        generator.set_state(np.random.get_state())
        return self._seed_from(int(generator.randint(sys.maxsize, dtype=np.int64)))


def collate_with_lists(samples: Sequence[object]) -> Any:
    """`collate`, with strings in lists, as Paddle's own loader gives them."""
    return collate(samples, strings=list)


take_rows(collate_with_lists, rows_for(collate))
gather_for(collate_with_lists, join_as_array)


def present_place() -> Place:
    """Where Paddle now makes its tensors."""
    return _named_place(paddle.get_device())


@functools.cache
def _named_place(name: str) -> Place:
    return _place(name)


def _place(places: object) -> Place:
    place: Place
    try:
        (place,) = paddle.io.DataLoader((), places=places, batch_sampler=_NO_BATCHES).places
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise InvalidValueError(
            f"places={checks.show(places)} is not one place that this Paddle has. Pass one such as "
            '"cpu" or "gpu:0"; for several devices, launch a process for each.'
        ) from error
    return place


def to_tensor(array: Array, place: Place, is_ours: bool) -> paddle.Tensor:
    """`is_ours` says that nothing else uses the array, so the tensor may take its memory over."""
    array = in_one_of(COMMON_DTYPES, array, "Paddle")  # it would read a uint16 as a bfloat16
    if place.is_cpu_place():
        return paddle.Tensor(value=array, place=place, zero_copy=is_ours)
    # The constructor would hold the GIL while it copies, and a tensor's own copy does not.
    on_cpu = paddle.Tensor(value=array, place=paddle.CPUPlace(), zero_copy=is_ours)
    return paddle.to_tensor(on_cpu, place=place)


def _set_device(_worker: int) -> None:
    """A new thread is on device 0, where it would open a context."""
    paddle.set_device(paddle.get_device())


def _move_tensors(batch: object, place: Place) -> object:
    """The batch with each tensor at that place."""

    def move(tensor: paddle.Tensor) -> paddle.Tensor:
        return tensor if str(tensor.place) == str(place) else paddle.to_tensor(tensor, place=place)

    return map_leaves(batch, paddle.Tensor, move)


def _reduce_tensor(tensor: paddle.Tensor) -> Reduced:
    """Pickle a tensor as an array, which the transport takes in shared memory."""
    return paddle.to_tensor, (tensor.numpy(),)


class Hooks(FrameworkHooks):
    """Workers compute on the CPU, and look to a dataset like Paddle's own."""

    @staticmethod
    def seed(seed: int) -> None:
        paddle.seed(seed)

    def confine(self) -> None:
        paddle.set_device("cpu")

    def reducers(self) -> Reducers:
        return {paddle.Tensor: _reduce_tensor}

    def prepare(self, info: WorkerInfo) -> None:
        self.confine()
        seed_numpy_as_frameworks_do(info.seed - info.id, info.id)

    def show(self, info: WorkerInfo | None) -> None:
        # Paddle shows every worker the seed of the first.
        fields = info and info._replace(seed=info.seed - info.id)._asdict()
        worker._worker_info = fields and worker.WorkerInfo(**fields)
