"""All that a loader does, apart from running workers and making a framework's tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any, TypeVar

from unisample.data.views import index_of
from unisample.loading.collator import Collator
from unisample.loading.fetch import Fetch, Fetched
from unisample.loading.meter import Meter
from unisample.loading.pickled_error import PickledError
from unisample.loading.seeding import Seeder
from unisample.loading.stats import LoaderStats, Loading, stats_of
from unisample.loading.tasks import Tasks, Watcher
from unisample.sampling.iterator import LoopIterator, NoBatch, attempt
from unisample.sampling.sampler import Sampler

_T = TypeVar("_T")
# Gives what `Feed.fetch` gives for each task, or a `NoBatch` if that could not be sent back.
Workers = Callable[[Iterable[object]], Iterable[Fetched | NoBatch]]
# A backend's function from its own `collate`'s result to the framework's form.
Convert = Callable[[Any], object]


class Feed:
    """What a backend makes a loader of. `loader` makes it.

    Attributes:
        dataset: the caller's dataset, or the `StreamMix`.
        sampler: keeps the epoch and the position; a loader's `core`.
        is_stream: whether it is a `StreamMix`. Its sources must not see that they run in a worker,
            or some would shard themselves a second time.
        num_workers: how many workers the caller asked for.
        threads: whether those are threads. Only a backend that lists this option is asked for any.
        collate_fn: the caller's function, else the dataset's `collate_batch`, else the backend's.
        fetch: the picklable function that workers run on each task. It returns a pair, of which the
            first is the batch.
        keeps_turns: whether task `k` has to go to worker `k % num_workers`.
        waited: the seconds that all loops together have waited for batches.
    """

    def __init__(
        self,
        dataset: Any,
        tasks: Tasks,
        num_workers: int,
        threads: bool,
        collator: Collator,
        seeder: Seeder | None,
    ) -> None:
        self.dataset, self.num_workers, self.threads = dataset, num_workers, threads
        self.sampler, self.is_stream, self._tasks = tasks.sampler, tasks.is_stream, tasks
        self.collate_fn = collator.collate_fn
        self.fetch = Fetch(tasks.read, collator, seeder, threads)
        # Unless it is seeded for each batch, a worker draws on from where its last batch left it.
        self.keeps_turns = tasks.keeps_turns or (seeder is None and not threads)
        self._meter, self.waited = self._new_meter(), 0.0

    @property
    def skipped(self) -> list[tuple[int, BaseException]]:
        """What the loader gives by this name."""
        return self._tasks.skipped.listed()

    @property
    def indices(self) -> list[int] | None:
        """What the loader gives by this name."""
        keys = self._meter.keys
        return None if keys is None else list(map(index_of, keys))

    def stats(self, *, keeps_workers: bool = False) -> LoaderStats:
        """What the loader's method gives. `keeps_workers` is its `persistent_workers`."""
        names, instead = self._tasks.source_names, self._tasks.instead_of_workers
        return stats_of(self._meter, Loading(names, self.num_workers, keeps_workers, instead))

    def as_batch_sampler(self, make: Callable[[Sampler], _T]) -> _T | None:
        """What `make` gives for the sampler, or None where that has no indices."""
        return make(self.sampler) if isinstance(self.sampler, Sampler) else None

    def loop(
        self,
        workers: Workers | None = None,
        convert: Convert | None = None,
        watchers: Sequence[Watcher] = (),
    ) -> LoopIterator:
        """The batches of one loop, under the epoch rules. Nothing starts before the first `next`.

        It goes on after a batch's exception, which a generator around it would not.

        Args:
            workers: gives `fetch(task)` for each task, in order; see `keeps_turns`. It may read
                ahead, and the tasks may never end. None does the work right here.
            convert: turns a batch into the framework's form, in this process.
            watchers: each is told a plan's batch's indices, and whether it is this rank's last,
                just before the batch is delivered. For a stream, each source's count takes the
                place of the indices.
        """
        meter = self._new_meter()

        def answers(tasks: Iterable[object]) -> Generator[tuple[object, object], None, None]:
            with closing((workers or self.fetch.here)(tasks)) as results:
                for result in results:
                    if isinstance(result, NoBatch):
                        meter.add_batch(0, 0, 0)
                        yield result, None
                        continue
                    (batch, outcome), began = result, perf_counter()
                    if (failure := outcome.failure) is not None:
                        batch = (
                            NoBatch(failure.error()) if type(failure) is PickledError else failure
                        )
                    elif convert is not None:
                        batch = attempt(convert, batch)
                    handing = outcome.handing + perf_counter() - began
                    meter.add_batch(outcome.reading, outcome.collating, handing)
                    yield batch, outcome.progress

        batches = self._tasks.deliver(answers, watchers, meter)
        return self.sampler.iterator(meter.follow(batches, self._note_wait))

    def _new_meter(self) -> Meter:
        return Meter(len(self._tasks.source_names), self._tasks.source_of)

    def _note_wait(self, meter: Meter, seconds: float) -> None:
        self._meter = meter
        self.waited += seconds


@contextlib.contextmanager
def closing(results: Iterable[_T]) -> Iterator[Iterable[_T]]:
    """Ends the workers at once, even while a traceback keeps the loop's frame alive."""
    results = iter(results)
    try:
        yield results
    finally:
        if hasattr(results, "gi_frame"):  # a generator; at exit the name of that type may be gone
            results.close()  # type: ignore[attr-defined]
