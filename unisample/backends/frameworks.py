"""Setting a worker process up for every framework that is imported, not only its backend's.

A dataset that was written for one framework keeps using its generator and its `get_worker_info`
under any backend. No framework is imported here that the program has not imported itself.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np

from unisample.errors import warn
from unisample.tensors import FRAMEWORKS
from unisample.workers.imports import around_import
from unisample.workers.job import Reducers, WorkerHooks, WorkerInfo

# The seed that a framework gets if a dataset imports it in the middle of a batch.
_latest_seed = 0


class FrameworkHooks(WorkerHooks):
    """The hooks of a built-in backend. Only on that backend is its `prepare` called."""

    @staticmethod
    def seed(seed: int) -> None:
        """Seed the framework's global generator."""


class WithOtherFrameworks(WorkerHooks):
    """A backend's `own` hooks, and what the other frameworks need besides."""

    def __init__(self, own: WorkerHooks) -> None:
        self._own, self._is_forked = own, False
        self._shown: WorkerInfo | None = None

    def reducers(self) -> Reducers:
        everyone = [*self._others(), self._own]
        return {kind: reduce for hooks in everyone for kind, reduce in hooks.reducers().items()}

    @contextlib.contextmanager
    def starting(self, method: str) -> Iterator[None]:
        self._is_forked = method == "fork"
        with contextlib.ExitStack() as stack:
            for hooks in [*self._others(), self._own]:
                stack.enter_context(hooks.starting(method))
            yield

    def prepare(self, info: WorkerInfo) -> None:
        # First, since seeding a framework that is not confined would reach its parent's GPU.
        for hooks in [*(self._others() if self._is_forked else ()), self._own]:
            hooks.confine()
        seed_frameworks(None, info.seed)
        self._own.prepare(info)
        around_import([name for name in FRAMEWORKS if name not in sys.modules], self._importing)

    def show(self, info: WorkerInfo | None) -> None:
        self._shown = info
        for hooks in [*self._others(), self._own]:
            hooks.show(info)

    def _others(self) -> list[FrameworkHooks]:
        return [hooks for hooks in _hooks_of_imported() if type(hooks) is not type(self._own)]

    @contextlib.contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        """Make a late import end as an early one would have. Jittor's seeds by the clock."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        yield
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if (hooks := _hooks_of(name)) is not None:
            hooks.seed(_latest_seed)
            hooks.show(self._shown)


def seed_frameworks(seed_own: Callable[[int], None] | None, seed: int) -> None:
    """Seed the backend's framework and all that are imported. No two make the same of a seed."""
    global _latest_seed
    _latest_seed = seed
    for function in {seed_own, *(hooks.seed for hooks in _hooks_of_imported())}:
        if function is not None:
            function(seed)


def _hooks_of_imported() -> list[FrameworkHooks]:
    found = (_hooks_of(name) for name in FRAMEWORKS if sys.modules.get(name))
    return [hooks for hooks in found if hooks is not None]


@functools.cache
def _hooks_of(name: str) -> FrameworkHooks | None:
    """The `Hooks` that a built-in adapter's module has."""
    try:
        hooks: FrameworkHooks = importlib.import_module(f"{__package__}.{name}").Hooks()
    except Exception as error:  # it is not this loader's backend, so it need not be one that works
        warn(
            f"Workers can't seed {name}, since unisample's adapter for it fails to load: {error}. "
            f"If the dataset draws from {name}, upgrade that, or use batch_info().rng."
        )
        return None
    return hooks
