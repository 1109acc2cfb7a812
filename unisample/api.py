"""The two calls that join a plan, a rank and a backend."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, get_args, overload

from unisample import checks
from unisample.backends.discovery import load_backend, lookup_of
from unisample.backends.frameworks import seed_frameworks
from unisample.backends.protocol import Backend
from unisample.data.left_out import Excluded
from unisample.errors import InvalidTypeError, InvalidValueError, suggest
from unisample.loading.collator import Collator, Sources
from unisample.loading.feed import Feed
from unisample.loading.gathering import Gatherer
from unisample.loading.reading import SampleReader
from unisample.loading.seeding import Seeder
from unisample.loading.stacking import rows_for
from unisample.loading.stream_tasks import StreamTasks
from unisample.loading.tasks import PlanTasks, Tasks
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.protocols import Collate
from unisample.sampling.factory import (
    SamplerOptions,
    belongs_to_plan,
    is_ours,
    sampler_for,
    sampler_for_plan,
)
from unisample.sampling.resumable import BatchSampler, Loader
from unisample.sampling.steps import Tail
from unisample.streams.mix import StreamMix
from unisample.streams.sampler import StreamSampler
from unisample.workers.job import refuse_unused
from unisample.world import Locator
from unisample.world.groups import world_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from unisample.backends.jittor.adapter import Loader as JittorLoader
    from unisample.backends.options import JittorOptions, PaddleOptions, TorchOptions
    from unisample.backends.paddle.adapter import BatchSampler as PaddleBatchSampler
    from unisample.backends.paddle.adapter import Loader as PaddleLoader
    from unisample.backends.torch.loader import BatchSampler as TorchBatchSampler
    from unisample.backends.torch.loader import Loader as TorchLoader

    _AnyPlan = Plan | StreamMix | Iterable[object] | None

    class _Ranks(TypedDict, total=False):
        rank: int | None
        world_size: int | None
        group: object
        tail: Tail | None
        rotate: bool
        allow_changes: bool

    class _Common(_Ranks, total=False):
        num_workers: int
        threads: bool
        collate_fn: Collate | None
        sources: Sources | None
        seed_workers: bool
        max_errors: int
        exclude: Iterable[int] | None
        batch_size: int
        drop_last: bool

    class _OnTorch(_Common, TorchOptions): ...

    class _OnPaddle(_Common, PaddleOptions): ...

    class _OnJittor(_Common, JittorOptions): ...

    class _OnAny(_OnTorch, _OnPaddle, _OnJittor): ...


_THE_PLANS = ("shuffle", "sampler", "batch_sampler")


@overload
def batch_sampler(
    plan: Plan, *, backend: Literal["torch"], **ranks: Unpack[_Ranks]
) -> TorchBatchSampler: ...
@overload
def batch_sampler(
    plan: Plan, *, backend: Literal["paddle"], **ranks: Unpack[_Ranks]
) -> PaddleBatchSampler: ...
@overload
def batch_sampler(
    plan: Plan, *, backend: str | None = None, **ranks: Unpack[_Ranks]
) -> BatchSampler: ...
def batch_sampler(
    plan: Plan,
    *,
    backend: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: object = None,
    tail: Tail | None = None,
    rotate: bool = False,
    allow_changes: bool = False,
) -> BatchSampler:
    """A framework's own kind of batch sampler, which yields this rank's batches as lists.

    Each loop over it is one epoch. It is also a `BatchSampler`, with saved state.

    Args:
        plan: what to draw.
        backend: "numpy", "torch", "paddle", "jittor" or a plugin's name. None means
            `UNISAMPLE_BACKEND`, else the one framework already imported, else "numpy".
        rank: this process's rank. None asks the process groups, the backend's own first, and then
            the launcher: torchrun's `RANK`, Paddle's `PADDLE_TRAINER_ID`, MPI's
            `OMPI_COMM_WORLD_RANK`, `MV2_COMM_WORLD_RANK` or `PMI_RANK`, or srun's `SLURM_PROCID`. A
            process that only sits in a Slurm allocation is not sharded. One that Lightning starts
            learns its rank only at `fit`.
        world_size: the number of ranks, likewise.
        group: in place of those two, torch's or Paddle's data-parallel process group, or that one
            axis of a `DeviceMesh`. Under Paddle's fleet, shards count as ranks of their own.
        tail: what happens to a last step that doesn't fill every rank's batch: "pad", "drop" or
            "exact". By default "drop" with `drop_last`, "exact" with "each_once", else "pad". A
            plan with `shuffle=False` that would be padded has no default. Padding adds fewer
            samples than there are ranks, or whole batches where the plan allows no short ones.
        rotate: whether each step's batches are dealt to the ranks from a start that changes, so
            that no rank stays on the same sources. The steps and the state are the same.
        allow_changes: for a `Mix` with named sources, whether `set_weights` works, and states load
            into a mix with other sources, weights and settings.

    >>> list(batch_sampler(us.Batches(10, 4), backend="numpy", rank=1, world_size=2))
    [[4, 5, 6, 7], [9]]
    """
    adapter = load_backend(backend)
    options = _sampler_options(adapter, rank, world_size, group, tail, rotate, allow_changes)
    made: BatchSampler = adapter.batch_sampler(sampler_for_plan(plan, options))
    BatchSampler.register(type(made))  # an outside backend's class need not inherit from ours
    return made


@overload
def loader(
    dataset: object, plan: _AnyPlan = None, *, backend: Literal["torch"], **rest: Unpack[_OnTorch]
) -> TorchLoader: ...
@overload
def loader(
    dataset: object, plan: _AnyPlan = None, *, backend: Literal["paddle"], **rest: Unpack[_OnPaddle]
) -> PaddleLoader: ...
@overload
def loader(
    dataset: object, plan: _AnyPlan = None, *, backend: Literal["jittor"], **rest: Unpack[_OnJittor]
) -> JittorLoader: ...
@overload
def loader(
    dataset: object, plan: _AnyPlan = None, *, backend: str | None = None, **rest: Unpack[_OnAny]
) -> Loader: ...
def loader(
    dataset: object,
    plan: Plan | StreamMix | Iterable[object] | None = None,
    *,
    backend: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: object = None,
    tail: Tail | None = None,
    num_workers: int = 0,
    threads: bool = False,
    collate_fn: Collate | None = None,
    sources: Sources | None = None,
    seed_workers: bool = True,
    max_errors: int = 0,
    exclude: Iterable[int] | None = None,
    rotate: bool = False,
    allow_changes: bool = False,
    batch_size: int | None = None,
    drop_last: bool | None = None,
    **backend_options: object,
) -> Loader:
    """A framework's own kind of loader, which yields this rank's batches of samples.

    Each loop over it is one epoch. It is also a `Loader`, whose saved state counts the batches that
    it has delivered, not those that it has prefetched.

    Args:
        dataset: anything with `__len__` and `__getitem__`; or a `StreamMix`, which needs no plan.
            Rows go by position, and its size must not change.
        plan: what to draw; or a sampler. One of ours shares its epoch and position with the loader.
            Anyone else's is read once for each epoch. Its `seed` attribute, if it has one, seeds
            the augmentations. The loader sees a call to that sampler's own `set_epoch` only if it
            changes the sampler's `epoch`.
        backend: as for `batch_sampler`.
        rank: as for `batch_sampler`.
        world_size: as for `batch_sampler`.
        group: as for `batch_sampler`.
        tail: as for `batch_sampler`; for a `StreamMix` the default is "exact", not "pad".
        num_workers: worker processes; 0 loads in this process. Those that are not forked get a
            pickle of the dataset. On Linux, a file that is open for reading has a position of its
            own in each forked one.
        threads: whether the workers are threads, which share the dataset and seed nothing. torch's
            and Paddle's `get_worker_info()` give None there, and torch's `no_grad` does not reach
            them. After a `timeout` a thread is left behind, and the program's exit waits up to 30
            seconds for it. With a `StreamMix` they collate, and read only its callables.
        collate_fn: turns a list of samples into a batch; by default the dataset's `collate_batch`,
            if it has one of its own. Its arrays and tensors become the backend's, except for arrays
            on torch, and anything on "numpy".
        sources: for a mix, "ids" yields `[batch, each sample's source]`, and "parts" yields one
            collated part for each source, or None where it gave nothing.
        seed_workers: whether the global generators, and those that the dataset keeps, are seeded
            for each batch, so that it is the same with any number of workers. Without workers the
            caller's states are put back. Kept generators are looked for at each loop's start, so
            one that is made as samples are read is not found. Those of one source that start equal
            stay equal. Without workers, nothing is seeded off the main thread, nor is Jittor's
            generator, a GPU's or an outside backend's. With False, torch's and Paddle's workers are
            seeded once, as they start.
        max_errors: how many samples may fail in an epoch on this rank. Each is replaced by another
            of its source, or under `tail="exact"` left out, and is listed in `Loader.skipped`. A
            sample that is drawn again counts once, and the count begins anew after a restart. A
            failure is raised if 64 substitutes fail too, and so is any in `collate_fn`. The
            substitute has the same label under `PK` and `Weighted.balanced`, the next length under
            `Buckets`, and the same block under `Blocks`, while there is such a sample. For a ported
            sampler it is another sample of its batch.
        exclude: indices of `dataset` that are never read. Each is replaced or left out as one that
            fails is, and all others stay where they were. So it may be added at a restart.
        rotate: as for `batch_sampler`.
        allow_changes: as for `batch_sampler`.
        batch_size: only with a sampler of single indices, the samples in a batch.
        drop_last: with `batch_size`, whether to leave out a short last batch.
        **backend_options: those below.

    Options of every backend:
        - `persistent_workers`: they last until `Loader.close`, also after a `break`. They see no
          later change to the dataset or to `worker_init_fn`.
        - `prefetch_factor`: the most batches that each worker reads ahead. Without it that is 2,
          until the loop has waited for a batch twice as long as usual, and 20 ms more. Tasks then
          go to any free worker, and up to 16 more batches a worker are read, within 256 MiB.
          Workers keep their turns under `seed_workers=False`, `worker_init_fn` or `Blocks`. A
          `StreamMix` never reads further.
        - `timeout`, `multiprocessing_context` and `worker_init_fn`: as for torch's loader. All five
          are also attributes, which may be set between loops.

    Options of one backend:
        - torch: `pin_memory` pins the next batch in a background thread. `generator` gives the
          workers' first seeds, and has no part in the order. `in_order` must be True.
        - Paddle: `places` is one place. With `use_buffer_reader`, a background thread moves
          `reader_buffer_size` batches there ahead of the loop; on the CPU or without workers, only
          if one of the two is passed. `use_shared_memory=False` sends batches through a socket.
          `return_list` changes nothing, as in Paddle's dynamic mode; for a static graph, use
          `batch_sampler`.
        - Jittor: `stop_grad`, `keep_numpy_array` and `endless`, as for its `DataLoader`.

    Batches:
        - Tuples become lists. Named tuples, mappings and dataclasses keep their type, though no
          `__init__` or `__post_init__` is called. An image becomes its pixels, as `numpy.asarray`
          gives them. Another framework's tensors lose their gradients, and its bfloat16 becomes
          float32.
        - On torch, entries of `default_collate_fn_map` are used. A large batch lies in memory that
          is not torch's own, so it is contiguous, can't be resized, and is not `is_shared()`.
          `clone()` gives an ordinary tensor. Views of one tensor may arrive as separate tensors.
        - On Paddle, and on torch before 2.3, uint16 becomes int32, and uint32 and uint64 become
          int64. On Paddle, bfloat16 becomes float32.
        - Large arrays travel in anonymous shared memory, which `/dev/shm` does not limit and no
          crash leaves behind. A worker needs room for up to `prefetch_factor + 1` batches. The
          first 64 arrays that the loop keeps stay there, and further ones are copied out.
        - A dataset's `__getitems__` is used unless a subclass or a wrapper has its own
          `__getitem__`. If it fails, the samples are read one by one.

    >>> [b.tolist() for b in loader([5, 6, 7], us.Batches(3, 2), backend="numpy")]
    [[5, 6], [7]]
    """
    adapter = load_backend(backend)
    num_workers = checks.integer("num_workers", num_workers)
    threads = checks.flag("threads", threads)
    max_errors = checks.integer("max_errors", max_errors)
    _check_options([*backend_options, *["threads"] * threads], adapter.options)
    refuse_unused(backend_options, num_workers, threads)
    checks.optional_function("collate_fn", collate_fn)
    if sources is not None:
        checks.choice("sources", sources, get_args(Sources))
    options = _sampler_options(adapter, rank, world_size, group, tail, rotate, allow_changes)
    options = options._replace(batch_size=batch_size, drop_last=drop_last)
    loading = _Loading(num_workers, threads, collate_fn, sources, max_errors, exclude)

    # The one place that tells a stream from a plan. All that follows asks their `Tasks`.
    drawn = dataset if plan is None and isinstance(dataset, StreamMix) else plan
    tasks: Tasks
    if isinstance(drawn, StreamMix):
        tasks, collator = _stream_tasks(dataset, drawn, adapter, options, loading)
        dataset = drawn
    else:
        tasks, collator = _plan_tasks(dataset, drawn, adapter, options, loading)

    seeder = None
    if checks.flag("seed_workers", seed_workers):
        seeder = Seeder(functools.partial(seed_frameworks, adapter.seed), [dataset, collate_fn])
    feed = Feed(dataset, tasks, num_workers, threads, collator, seeder)
    made: Loader = adapter.loader(feed, **backend_options)
    Loader.register(type(made))
    _show_callers_sampler(made, plan, is_batched=batch_size is None, adapter=adapter)
    return made


def _show_callers_sampler(
    made: Loader, given: object, *, is_batched: bool, adapter: Backend
) -> None:
    """Training code looks for its own sampler on a loader, whose class refuses `setattr`.

    Only torch's has a `sampler` already. Its trainers must find ours in both places.
    """
    is_free = getattr(made, "sampler", None) is None
    is_foreign = not (given is None or isinstance(given, (Plan, StreamMix)) or is_ours(given))
    is_ported = getattr(given, "_backend", None) is adapter
    if is_batched and (is_ported or (is_free and is_foreign)):
        vars(made)["batch_sampler"] = given
    if is_free and is_foreign:
        vars(made)["sampler"] = getattr(given, "sampler", None) if is_batched else given
        names = ("batch_size", "drop_last", "shuffle") if is_batched else ()
        vars(made).update({name: getattr(given, name) for name in names if hasattr(given, name)})


class _Loading(NamedTuple):
    num_workers: int
    threads: bool
    collate_fn: Collate | None
    sources: Sources | None
    max_errors: int
    exclude: Iterable[int] | None

    def collator(self, dataset: object, adapter: Backend, source_count: int) -> Collator:
        tensors = getattr(adapter, "tensors", None)
        default = adapter.collate
        return Collator(self.collate_fn, dataset, default, tensors, self.sources, source_count)


def _sampler_options(
    adapter: Backend,
    rank: int | None,
    world_size: int | None,
    group: object,
    tail: Tail | None,
    rotate: bool,
    allow_changes: bool,
) -> SamplerOptions:
    if group is not None:
        if (rank, world_size) != (None, None):
            raise InvalidValueError(
                "group came with rank or world_size, which it says. Pass only one."
            )
        rank, world_size = world_of(group)
    flags = checks.flag("rotate", rotate), checks.flag("allow_changes", allow_changes)
    return SamplerOptions(Locator(rank, world_size, lookup_of(adapter)), tail, *flags)


def _plan_tasks(
    data: object, given: object, adapter: Backend, options: SamplerOptions, loading: _Loading
) -> tuple[PlanTasks, Collator]:
    if given is None:
        raise InvalidTypeError("plan is missing. Pass one, such as Batches(dataset, batch_size).")
    dataset = checks.dataset("dataset", data)
    size = checks.length(dataset)
    sampler = sampler_for(given, size, options)
    plan, sources = sampler.plan, loading.sources
    mix = plan if isinstance(plan, Mix) else None
    if sources and mix is None:
        raise InvalidValueError(
            f'sources="{sources}" needs a Mix or a StreamMix, not a {type(plan).__name__}.'
        )
    if not plan.fits(size):
        raise InvalidValueError(
            f"The dataset has {size} samples, but the plan is for {plan.size}. "
            "Build the plan from this dataset; for a Mix, pass plan.dataset."
        )
    collator = loading.collator(dataset, adapter, len(mix.sources) if mix else 0)
    whole = None if sources == "parts" else collator.collate_fn  # what gets all of a batch
    reader = SampleReader(dataset, rows_for(whole), is_timed=True)
    gatherer = Gatherer.of(dataset, whole)
    sampler.note_loader(dataset, 1 if loading.threads else loading.num_workers or 1)
    excluded, limit = Excluded.of(loading.exclude, size), loading.max_errors
    tasks = PlanTasks(
        sampler, reader, gatherer, limit, excluded=excluded, tells_sources=bool(sources)
    )
    return tasks, collator


def _stream_tasks(
    dataset: object, mix: StreamMix, adapter: Backend, options: SamplerOptions, loading: _Loading
) -> tuple[StreamTasks, Collator]:
    options.refuse_batching()
    if dataset is not None and dataset is not mix:
        raise InvalidValueError("A StreamMix brings its own samples. Call loader(mix).")
    if loading.max_errors:
        raise InvalidValueError(
            f"max_errors={loading.max_errors} can't work with a StreamMix: it replaces a sample by "
            "its index, and in a stream an exception ends the iterator that raises it. Catch it "
            "inside the source and go on to the next item, and leave max_errors out."
        )
    if loading.exclude is not None:
        raise InvalidValueError(
            "exclude names samples by their indices, and a StreamMix has none. Filter them out "
            "inside the source, and leave exclude out."
        )
    if options.allow_changes:
        raise InvalidValueError("allow_changes=True needs a Mix, not a StreamMix. Leave it out.")
    if options.rotate and mix.setup.sharded:
        raise InvalidValueError(
            "rotate=True has no use here: with a callable source or parts, each batch mixes all "
            "sources. Leave it out."
        )
    sampler = StreamSampler(
        mix.setup._replace(rotate=options.rotate),
        rank=options.locator.rank,
        world_size=options.locator.world_size,
        process_group=options.locator.process_group,
        tail=options.tail,
        num_workers=loading.num_workers,
        threads=loading.threads,
    )
    sampler.warn_of_reading()
    collator = loading.collator(dataset, adapter, len(mix.sources))
    draws = collator.collate_fn is not adapter.collate
    return StreamTasks(sampler, mix.sources, loading.num_workers, draws=draws), collator


def _check_options(names: list[str], known: Collection[str]) -> None:
    for name in names:
        if name in _THE_PLANS:
            raise belongs_to_plan(name)
        if name not in known:
            raise InvalidTypeError(f"This backend has no option {name!r}. {suggest(name, known)}")
