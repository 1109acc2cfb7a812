"""A plan with the rank that it runs on, and the backend that it runs in."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from unisample import checks
from unisample.backends.discovery import available_backends, load_backend, lookup_of
from unisample.compat.section import located
from unisample.plans.plan import Plan
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import Locator, World


def sampler_backend(backend: str | None, home: str) -> str | None:
    """The given backend, else the one the interface came from, if its framework is installed.

    A sampler yields the same indices on any, so without that framework it goes by the usual rule.
    """
    return home if backend is None and home in available_backends() else backend


def backend_group(backend: str | None) -> Callable[[], World | None] | None:
    """What tells a named backend's rank. None names no backend, and imports no framework."""
    return None if backend is None else lookup_of(load_backend(backend))


def locator_on(
    backend: str | None, rank: int | None = None, num_replicas: int | None = None
) -> Locator:
    """What finds the rank and world size on a backend."""
    if num_replicas is not None:
        checks.integer("num_replicas", num_replicas, 1)
    return Locator(rank, num_replicas, lookup_of(load_backend(backend))).remembering()


class Placement(NamedTuple):
    """What a signature or a config comes down to in one world. On `ALONE` it is not sharded."""

    plan: Plan
    world: World
    tail: Tail | None = None


class PlacedSampler(Sampler):
    """A sampler whose plan depends on the world, as other projects' orders do.

    It is placed anew when the world has changed, so it may be made before the process group
    starts. `place` must pickle, for the sampler to. `path` is its config's, for errors.
    """

    def __init__(
        self, place: Callable[[World], Placement], locator: Locator, path: str = ""
    ) -> None:
        self._place, self._finder = place, locator
        self._placed_in = locator.guess()
        plan, world, tail = place(self._placed_in)
        with located(path):
            super().__init__(plan, rank=world.rank, world_size=world.size, tail=tail)

    @property
    def plan(self) -> Plan:
        self._follow(self._finder.guess())
        return self._plan

    @plan.setter
    def plan(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def world(self) -> World:
        self._follow(self._finder.find())
        return super().world

    def _confirm(self) -> None:
        self._finder.confirm()

    def _follow(self, found: World) -> None:
        if found != self._placed_in:
            self._plan, world, _ = self._place(found)
            self._placed_in, self._locator, self._checked = found, Locator(*world), None
