"""How a ported sampler finds its backend and its rank, and follows the rank when that changes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NamedTuple

from unisample import checks
from unisample.backends.discovery import (
    available_backends,
    load_backend,
    lookup_of,
    registered_backends,
)
from unisample.data.global_generators import framework_generators
from unisample.plans.plan import Plan
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator, World


def sampler_backend(backend: str | None, home: str) -> str | None:
    """The given backend, else the one the interface came from, if its framework is installed.

    A sampler yields the same indices on any, so without that framework it goes by the usual rule.
    """
    return home if backend is None and home in available_backends() else backend


def backend_name(backend: str | None) -> str:
    """The name of the backend that `load_backend` picks, for None too."""
    adapter = load_backend(backend)
    imported = {
        n: entry for n, entry in registered_backends().items() if entry.module in sys.modules
    }
    return backend or next(name for name, entry in imported.items() if entry.load() is adapter)


def backend_group(backend: str | None) -> Callable[[], World | None] | None:
    """What tells a named backend's rank. None names no backend, and imports no framework."""
    return None if backend is None else lookup_of(load_backend(backend))


def scripts_seed(backend: str | None) -> int:
    """The seed that the script gave torch, or else the framework that it was ported to; or 0."""
    generators = framework_generators()
    if backend == "jittor":
        load_backend(backend)
        return int(sys.modules["jittor"].get_seed()) % 2**64
    generator = generators.get(backend or "") or generators.get("torch") or generators.get("paddle")
    return 0 if generator is None else generator.initial_seed()


def locator_on(
    backend: str | None, rank: int | None = None, num_replicas: int | None = None
) -> Locator:
    """What finds the rank and world size on a backend."""
    if num_replicas is not None:
        checks.integer("num_replicas", num_replicas, 1)
    return Locator(rank, num_replicas, lookup_of(load_backend(backend))).remembering()


class RankPlan(NamedTuple):
    """A plan, and the rank whose share of it is drawn. With `ALONE` it is not sharded."""

    plan: Plan
    world: World
    tail: Tail | None = None


# It must pickle, for its sampler to.
Planner = Callable[[World], RankPlan]


class ReplanningSampler(Sampler):
    """A sampler whose plan depends on the world, as other projects' orders do.

    It plans again when the world has changed, so it may be made before the process group starts.
    """

    _has_ported_tail = True

    def __init__(self, planner: Planner, locator: Locator) -> None:
        self._planner, self._process_locator = planner, locator
        self._planned_for = locator.guess()
        plan, world, tail = planner(self._planned_for)
        super().__init__(plan, rank=world.rank, world_size=world.size, tail=tail)

    @property
    def plan(self) -> Plan:
        self._replan(self._process_locator.guess())
        return self._plan

    @plan.setter
    def plan(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def world(self) -> World:
        self._replan(self._process_locator.find())
        return super().world

    def _confirm(self) -> None:
        self._process_locator.confirm()

    def _replan(self, found: World) -> None:
        if found != self._planned_for:
            self._plan, world, _ = self._planner(found)
            self._planned_for, self._locator, self._checked = found, Locator(*world), None
            if self._changed is not None:  # it has a loaded state's seed
                self._changed = self._plan._with_seed(self._changed.seed)
