"""All that a loader does, apart from running workers and making a framework's tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from unisample.loading.collator import Collator
from unisample.loading.fetch import Fetch, Fetched
from unisample.loading.pickled_error import PickledError
from unisample.loading.seeding import Seeder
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

    @property
    def skipped(self) -> list[tuple[int, BaseException]]:
        """What the loader gives by this name."""
        return self._tasks.skipped.listed()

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
            workers: gives `fetch(task)` for each task, in order, with the workers taking turns.
                It may read ahead, and the tasks may never end. None does the work right here.
            convert: turns a batch into the framework's form, in this process.
            watchers: each is told a plan's batch's indices, and whether it is this rank's last,
                just before the batch is delivered. For a stream, each source's count takes the
                place of the indices.
        """

        def answers(tasks: Iterable[object]) -> Generator[tuple[object, object], None, None]:
            with closing((workers or self.fetch.here)(tasks)) as results:
                for result in results:
                    batch, outcome = (result, None) if isinstance(result, NoBatch) else result
                    if outcome is not None and (failure := outcome.failure) is not None:
                        batch = (
                            NoBatch(failure.error()) if type(failure) is PickledError else failure
                        )
                    elif convert is not None:
                        batch = attempt(convert, batch)
                    yield batch, outcome and outcome.progress

        return self.sampler.iterator(self._tasks.deliver(answers, watchers))


@contextlib.contextmanager
def closing(results: Iterable[_T]) -> Iterator[Iterable[_T]]:
    """Ends the workers at once, even while a traceback keeps the loop's frame alive."""
    results = iter(results)
    try:
        yield results
    finally:
        if hasattr(results, "gi_frame"):  # a generator; at exit the name of that type may be gone
            results.close()  # type: ignore[attr-defined]
