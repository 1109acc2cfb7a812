"""What PaddleClas's samplers share: a base class, and the arguments that the originals lack."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from unisample import checks
from unisample.backends.discovery import load_backend, lookup_of
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.ranks import Planner, ReplanningSampler, sampler_backend
from unisample.world import Locator, find_world

# A longer string is no number or list of sizes, and could exhaust Python's parser.
_LONGEST_LITERAL = 1000


class Options(NamedTuple):
    """The seed, the rank and the backend, which a config does not hold.

    Attributes:
        path: the path of the section that names a built-in sampler, if one does.
        has_seed: whether the builder was given one.
    """

    seed: int = 0
    rank: int | None = None
    world_size: int | None = None
    backend: str | None = None
    path: str = ""
    has_seed: bool = False

    @classmethod
    def of_builder(
        cls, seed: int | None, rank: int | None, world_size: int | None, backend: str | None
    ) -> Options:
        """The arguments of `build_sampler` or `build_loader`."""
        return cls(checks.optional_seed(seed), rank, world_size, backend, has_seed=seed is not None)

    def completed(self) -> Options:
        """With the builder's value for each that was left at its default."""
        builder = _builder.get() or Options()
        ranks = builder if (self.rank, self.world_size) == (None, None) else self
        seed = checks.seed(self.seed) or builder.seed
        backend = sampler_backend(self.backend or builder.backend, "paddle")
        return Options(
            seed,
            ranks.rank,
            ranks.world_size,
            backend,
            builder.path,
            self.has_seed or builder.has_seed,
        )

    def overruled_by(self, rank: int | None, num_replicas: int | None) -> Options:
        """With the `rank` and `num_replicas` that some of the originals take, where given."""
        if num_replicas is not None:
            checks.integer("num_replicas", num_replicas, 1)
        if (rank, num_replicas) == (None, None):
            return self
        if (self.rank, self.world_size) != (None, None):
            rank, num_replicas = find_world(rank, num_replicas, self.locator().guess)
        return self._replace(rank=rank, world_size=num_replicas)

    def locator(self) -> Locator:
        """What finds the rank and the world size."""
        process_group = lookup_of(load_backend(self.backend))
        return Locator(self.rank, self.world_size, process_group).remembering()


# PaddleClas calls a sampler with its section's keys alone, and a user's subclass hands on only
# those. So this is how a constructor learns the options of the builder that has called it.
_builder: ContextVar[Options | None] = ContextVar("builder", default=None)


@contextlib.contextmanager
def building_with(options: Options) -> Iterator[None]:
    """Let the samplers that are made meanwhile complete their options from these."""
    token = _builder.set(options)
    try:
        yield
    finally:
        _builder.reset(token)


class ClasSampler(PortedBatchSampler):
    """One of the samplers that PaddleClas adds to Paddle's. A constructor ends with `_draw`.

    Most are subclasses of Paddle's as well, as the originals are.
    """

    # Paddle's `DistributedBatchSampler` takes these from the dataset's length.
    num_samples, total_size = PortedBatchSampler.num_samples, PortedBatchSampler.total_size
    _sampler_class = ReplanningSampler

    def _draw(self, planner: Planner, options: Options, **attributes: object) -> None:
        """Give the batches of the planner's plan. `attributes` are the original's."""
        sampler = self._sampler_class(planner, options.locator())
        shuffle, drop_last = getattr(sampler.plan, "shuffle", True), sampler.tail == "drop"
        self._follow(sampler, options.backend, shuffle=shuffle, drop_last=drop_last, **attributes)


def literal(value: object) -> object:
    """PaddleClas reads a config's strings as Python literals where it can, such as "None"."""
    text = value
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        text = f"[{','.join(value)}]"  # YAML cuts [(160,160), (192,192)] at every comma
    if not isinstance(text, str) or len(text) > _LONGEST_LITERAL:
        return value
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value
