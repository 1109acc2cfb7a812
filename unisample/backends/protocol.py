"""What a backend owes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Protocol, runtime_checkable

from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler
from unisample.world import World


@runtime_checkable
class Backend(Protocol):
    """The object that an entry point in the group `unisample.backends` names. It must pickle.

    Without torch's data API, it may have `sampler_types`: the framework's base classes for samplers
    of single indices, under "Sampler" and "DistributedSampler". Ported samplers inherit from them.
    """

    @property
    def options(self) -> Collection[str]:
        """The keywords that `loader` takes.

        It lists "threads" if the loader follows `feed.threads`, though that is not passed as a
        keyword.
        """

    def process_group(self) -> World | None:
        """The rank and size of the framework's process group, or None before it has started."""

    def seed(self, seed: int) -> None:
        """Seed the framework's generator, in a worker. `seed` has up to 63 bits."""

    def collate(self, samples: list[Any]) -> Any:
        """Samples as one batch, where the caller gave no `collate_fn`. It may run in a worker."""

    def batch_sampler(self, sampler: Sampler) -> Any:
        """The framework's kind of batch sampler: a `Resumable` that iterates `sampler`."""

    def loader(self, feed: Feed, **options: Any) -> Any:
        """The framework's kind of loader: a `Resumable` that iterates `feed.loop(...)`.

        Its `__iter__` returns that loop as it is. It passes on the feed's `skipped`, `indices` and
        `stats`.
        """
