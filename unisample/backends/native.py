"""What the loaders that run on a framework's own workers have in common."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.loading.failure import Failure
from unisample.loading.feed import Feed
from unisample.loading.fetch import Note
from unisample.order import hashing

# Below this, a pipe is quicker than the handshake that hands over a piece of shared memory.
SMALL_BYTES = 1 << 15


def check_worker_options(options: Mapping[str, Any], *flags: str) -> dict[str, Any]:
    """The options in their plain form. It checks `flags`, and those that all frameworks have."""
    plain = dict(options)
    for name in ("persistent_workers", *flags):
        if name in plain:
            plain[name] = checks.flag(name, plain[name])
    if (factor := plain.pop("prefetch_factor", None)) is not None:
        plain["prefetch_factor"] = checks.integer("prefetch_factor", factor, 1)
    if "timeout" in plain:
        plain["timeout"] = float(checks.weight("timeout", plain["timeout"]))
    return plain


def refuse_change(loader: object, name: str, value: object) -> None:
    """Refuse to replace what the feed was made of, since it would not notice."""
    fixed = ("batch_sampler", "batch_size", "collate_fn", "dataset", "drop_last", "num_workers")
    if name in fixed and value is not getattr(loader, name):
        raise InvalidValueError(
            f"{name} can't be set on a loader that follows a plan. Make another with us.loader."
        )


def base_seed(feed: Feed, draw: int) -> int:
    """A seed for starting workers. `draw` comes from a copy of the caller's generator.

    The caller's own does not move on, so the epoch and the rank are what make the seeds differ.
    """
    return hashing.key(draw, "workers", feed.sampler.epoch, feed.sampler.world.rank) >> 2


class Work(ABC):
    """The dataset that a framework's workers see: it is indexed by tasks, and never raises."""

    # The framework's module whose `_worker_info` its `get_worker_info` returns.
    info_module: ModuleType

    def __init__(self, feed: Feed, worker_init_fn: Callable[[int], object] | None) -> None:
        self._fetch, self._dataset, self._is_stream = feed.fetch, feed.dataset, feed.is_stream
        self._worker_init_fn = worker_init_fn
        self._failure: Failure | None = None

    @abstractmethod
    def pack(self, answer: tuple[Any, Note | None]) -> Any:
        """The answer in a form that can't fail in the framework's queue, where it would hang."""

    def start(self, worker: int) -> None:
        """The framework's `worker_init_fn`."""
        names = vars(self.info_module)
        object.__setattr__(names["_worker_info"], "dataset", self._dataset)  # it is frozen
        try:
            if self._worker_init_fn is not None:
                self._worker_init_fn(worker)
        except Exception as error:
            self._failure = Failure(error)
        if self._is_stream:
            names["_worker_info"] = None

    def __getitem__(self, task: Any) -> Any:
        failure = self._failure
        if failure is None:
            try:
                return self.pack(self._fetch(task))
            except Exception as error:
                failure = Failure(error)
        return self.pack((None, Note(failure)))


def as_it_is(answer: Any) -> Any:
    """The framework's `collate_fn`: the work has collated already."""
    return answer


class Crew(ABC):
    """One set of a framework's workers."""

    @abstractmethod
    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """The answers, in order, after throwing away those that an earlier loop left."""

    @abstractmethod
    def stop(self) -> None:
        """End the workers."""


class Crews:
    """Gives each running loop workers of its own, and keeps one set if they are persistent."""

    def __init__(self) -> None:
        self._idle: list[tuple[Crew, Callable[[], object]]] = []

    def map(
        self, start: Callable[[], Crew], persistent: bool, tasks: Iterable[Any]
    ) -> Generator[Any, None, None]:
        """The answers to the tasks, from idle workers or else from those that `start` gives."""
        if self._idle:
            crew, stop = self._idle.pop()
        else:
            crew = start()
            # It also runs when the loader is collected, and at exit.
            stop = weakref.finalize(self, _stop, crew, os.getpid())
        is_sound = False
        try:
            yield from crew.map(tasks)
            is_sound = True
        except GeneratorExit:
            is_sound = True
            raise
        finally:
            if is_sound and persistent and not self._idle:
                self._idle.append((crew, stop))
            else:
                stop()

    def close(self) -> None:
        """End the idle workers."""
        while self._idle:
            self._idle.pop()[1]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Crews, ()


def _stop(crew: Crew, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker may collect its copy of another loader
        crew.stop()
