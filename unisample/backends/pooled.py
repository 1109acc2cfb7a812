"""A loader on unisample's worker pool: all that the built-in backends' loaders share."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Mapping

from unisample.backends.frameworks import WithOtherFrameworks
from unisample.errors import InvalidValueError
from unisample.loading.feed import Convert, Feed, Workers, closing
from unisample.loading.fetch import Fetched, add_handing
from unisample.loading.stats import LoaderStats
from unisample.order import hashing
from unisample.sampling.iterator import NoBatch, attempt
from unisample.sampling.resumable import Loader, differs
from unisample.workers.backlog import Leeway
from unisample.workers.job import WorkerHooks, WorkerOptions, refuse_unused
from unisample.workers.pool import WorkerPool

# The feed is made of these, and would not notice a change.
_FIXED = (
    *("batch_sampler", "batch_size", "collate_fn", "dataset", "drop_last", "num_workers"),
    *("sampler", "shuffle", "threads"),
)
_ARGUMENTS = (
    *("allow_changes", "group", "max_errors", "plan", "rank", "rotate", "seed_workers", "sources"),
    *("exclude", "tail", "world_size"),
)


class PooledLoader(Loader):
    """Each loop takes the workers' options from the attributes, since trainers set some late."""

    feed: Feed
    _pool: WorkerPool[object, Fetched] | None
    persistent_workers: bool
    # Whether the caller has chosen a `prefetch_factor`, which is then never exceeded.
    _limits_prefetch: bool

    @property
    def skipped(self) -> list[tuple[int, BaseException]]:
        return self.feed.skipped

    @property
    def indices(self) -> list[int] | None:
        return self.feed.indices

    def stats(self) -> LoaderStats:
        return self.feed.stats(keeps_workers=self.persistent_workers)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def __setattr__(self, name: str, value: object) -> None:
        is_changed = name in _FIXED and differs(getattr(self, name, None), value)
        if (is_changed or name in _ARGUMENTS) and "_pool" in vars(self):
            raise InvalidValueError(
                f"{name} can't be set on a loader that follows a plan. Make another with us.loader."
            )
        if vars(self).get("threads"):
            refuse_unused({name: value}, self.num_workers, threads=True)
        if name == "prefetch_factor" and "_pool" in vars(self):
            vars(self)["_limits_prefetch"] = value is not None
        super().__setattr__(name, value)

    def _follow(self, feed: Feed, options: Mapping[str, object], hooks: WorkerHooks) -> None:
        """The end of a constructor. Attributes that a framework's class has set stay."""
        for name, value in WorkerOptions.among(options)._asdict().items():
            vars(self).setdefault(name, value)
        vars(self).setdefault("_limits_prefetch", options.get("prefetch_factor") is not None)
        pool, count = None, feed.num_workers
        if count:
            pool = WorkerPool(
                feed.fetch,
                count,
                threads=feed.threads,
                dataset=feed.dataset,
                hooks=WithOtherFrameworks(hooks),
                hides_info=feed.is_stream,
            )
        vars(self).update(feed=feed, core=feed.sampler, dataset=feed.dataset, _pool=pool)
        vars(self).update(num_workers=count, threads=feed.threads)

    def _workers(self, seed: Callable[[], int] | None = None) -> Workers | None:
        """For `feed.loop`. `seed` gives the first worker's, if this loop has to start them."""
        if (pool := self._pool) is None:
            return None
        pool.options = WorkerOptions.among({n: getattr(self, n) for n in WorkerOptions._fields})
        if not pool.options.persistent_workers:
            pool.dismiss_idle()
        leeway = Leeway(
            # `worker_init_fn` may give each worker something of its own that shows in its batches.
            any_worker=not self.feed.keeps_turns and pool.options.worker_init_fn is None,
            further=not (self._limits_prefetch or self.feed.is_stream),
        )
        return lambda tasks: pool.map(tasks, seed=seed, leeway=leeway, on_result=add_handing)

    def _seed_from(self, draw: int) -> int:
        """A seed for workers. `draw` comes from a copy of the caller's generator.

        The caller's own does not move on, so the epoch and the rank are what make the seeds differ.
        """
        return hashing.key(draw, "workers", self.core.epoch, self.core.world.rank) >> 2


def in_background(
    workers: Workers, convert: Convert, ahead: int, start: Callable[[int], object] | None = None
) -> Workers:
    """`workers`, with a thread that converts the next batches while the loop is busy with one."""

    def work(result: Fetched | NoBatch) -> Fetched | NoBatch:
        if isinstance(result, NoBatch):
            return result
        began, batch = time.perf_counter(), attempt(convert, result[0])
        add_handing(result, time.perf_counter() - began)
        return batch, result[1]

    def converted(tasks: Iterable[object]) -> Generator[Fetched | NoBatch, None, None]:
        thread = WorkerPool(work, 1, threads=True, prefetch_factor=ahead, worker_init_fn=start)
        with closing(workers(tasks)) as results:
            yield from thread.map(results)

    return converted
