"""All that a loader does, apart from running workers and making a framework's tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from unisample.loading.failure import Failure
from unisample.loading.fetch import Collation, Fetch, Task
from unisample.order import hashing
from unisample.plans.mix import Mix
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps
from unisample.streams.sampler import StreamSampler

Workers = Callable[[Iterable[Any]], Iterable[Any]]


class Feed:
    """What a backend makes a loader of.

    Attributes:
        dataset: the caller's dataset, or the `StreamMix`.
        sampler: keeps the epoch and the position; a loader's `core`.
        is_stream: whether it is a `StreamMix`. Its sources must not see that they run in a worker,
            or some would shard themselves a second time.
        num_workers: how many workers the caller asked for.
        collate_fn: the caller's function, or the backend's.
        fetch: the picklable function that workers run on each task. It returns a pair, of which the
            first is the batch.
    """

    def __init__(
        self,
        dataset: Any,
        sampler: Sampler | StreamSampler,
        num_workers: int,
        collation: Collation,
        seed_framework: Callable[[int], None] | None,
    ) -> None:
        self.dataset, self.sampler, self.num_workers = dataset, sampler, num_workers
        self.is_stream = isinstance(sampler, StreamSampler)
        self.collate_fn, self._wants_sources = collation.collate_fn, collation.sources is not None
        data = sampler.worker_stream if isinstance(sampler, StreamSampler) else dataset
        self.fetch = Fetch(data, collation, seed_framework)

    def loop(
        self, workers: Workers | None = None, convert: Callable[[Any], Any] | None = None
    ) -> Generator[Any, None, None]:
        """The batches of one loop, under the epoch rules. Nothing starts before the first `next`.

        Args:
            workers: gives `fetch(task)` for each task, in order, with the workers taking turns.
                It may read ahead, and the tasks may never end. None does the work right here.
            convert: turns a batch into the framework's form, in this process.
        """

        def answers(tasks: Iterable[Any]) -> Generator[tuple[Any, Any], None, None]:
            here = (self.fetch(task, in_worker=False) for task in tasks)
            with _closing(iter(here if workers is None else workers(tasks))) as results:
                for batch, note in results:
                    if note is not None and isinstance(note.content, Failure):
                        note.content.reraise()
                    yield batch if convert is None else convert(batch), note and note.content

        def batches(steps: Steps) -> Generator[Any, None, None]:
            with contextlib.closing(answers(self._tasks(steps))) as results:
                for batch, _ in results:
                    yield batch

        if isinstance(self.sampler, StreamSampler):
            return self.sampler.deliver(answers)
        return self.sampler.deliver(batches)

    def _tasks(self, steps: Steps) -> Iterator[Task]:
        plan, key = steps.plan, steps.plan.key("workers", steps.epoch)
        mix = plan if self._wants_sources and isinstance(plan, Mix) else None
        for number, indices in zip(steps.numbers(), steps, strict=True):
            sources = None if mix is None else mix.source_of(indices).tolist()
            yield Task(indices, hashing.extend(key, number), sources)


@contextlib.contextmanager
def _closing(results: Iterator[Any]) -> Iterator[Iterator[Any]]:
    """Ends the workers at once, even while a traceback keeps the loop's frame alive."""
    try:
        yield results
    finally:
        if isinstance(results, Generator):
            results.close()
