"""A plan with the rank that it runs on, and the backend that it runs in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from unisample import api, checks
from unisample.backends.discovery import available_backends, load_backend
from unisample.plans.plan import Plan
from unisample.sampling.steps import Tail
from unisample.world import World, find_world


def sampler_backend(backend: str | None, home: str) -> str | None:
    """The given backend, else the one the interface came from, if its framework is installed.

    A sampler yields the same indices on any, so without that framework it goes by the usual rule.
    """
    return home if backend is None and home in available_backends() else backend


def backend_group(backend: str | None) -> Callable[[], World | None] | None:
    """What tells a named backend's rank. None names no backend, and imports no framework."""
    return None if backend is None else load_backend(backend).process_group


def world_on(
    backend: str | None, rank: int | None = None, num_replicas: int | None = None
) -> World:
    """The rank and world size, settled now, since other projects' orders depend on them."""
    if num_replicas is not None:
        checks.integer("num_replicas", num_replicas, 1)
    return find_world(rank, num_replicas, load_backend(backend).process_group)


class Placement(NamedTuple):
    """What a signature or a config comes down to. On `ALONE` it is not sharded."""

    plan: Plan
    world: World
    tail: Tail | None = None

    def batch_sampler(self, backend: str | None, **attributes: Any) -> Any:
        """The backend's batch sampler, with `plan` and the original's `attributes` on it."""
        sampler = api.batch_sampler(self.plan, backend=backend, **self._where())
        for name, value in {
            "plan": self.plan,
            "batch_size": self.plan.batch_size,
            **attributes,
        }.items():
            if not hasattr(sampler, name):
                setattr(sampler, name, value)
        return sampler

    def loader(self, dataset: Any, backend: str | None, **options: Any) -> Any:
        """The backend's loader."""
        return api.loader(dataset, self.plan, backend=backend, **self._where(), **options)

    def _where(self) -> dict[str, Any]:
        return {"rank": self.world.rank, "world_size": self.world.size, "tail": self.tail}
