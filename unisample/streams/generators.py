"""The global generators, as the own of one pass over a source.

They are `random`, `numpy.random`, and the CPU's of torch and Paddle if the program has imported
those. Jittor can't save its generator's state.
"""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from unisample.order import hashing


class _Generator(NamedTuple):
    """`comparable` turns what `get` gives into something that `==` can compare."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    comparable: Callable[[Any], object] = lambda state: state


class OwnGenerators:
    """States of the global generators that go on from one `use` to the next.

    Attributes:
        drew: whether anything has drawn from them.
    """

    def __init__(self, key: int) -> None:
        self._key, self.drew = key, False
        self._states: dict[str, Any] = {}

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Put these states in place of the caller's, and those back afterwards."""
        generators, states = _generators(), self._states
        callers = {name: generator.get() for name, generator in generators.items()}
        try:
            for name, generator in generators.items():
                if name in states:
                    generator.set(states[name])
                else:
                    generator.seed(hashing.key(self._key, name) >> 1)
                    states[name] = generator.get()
            try:
                yield
            finally:
                for name, generator in generators.items():
                    before, states[name] = states[name], generator.get()
                    comparable = generator.comparable
                    self.drew = self.drew or comparable(before) != comparable(states[name])
        finally:
            for name, generator in generators.items():
                generator.set(callers[name])


def _generators() -> dict[str, _Generator]:
    found = {
        "random": _Generator(random.getstate, random.setstate, random.seed),
        "numpy": _Generator(_numpy_state, np.random.set_state, _seed_numpy),
    }
    if (torch := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        found["torch"] = _Generator(torch.get_state, torch.set_state, torch.manual_seed, _bytes)
    if (
        core := getattr(getattr(sys.modules.get("paddle"), "base", None), "core", None)
    ) is not None:
        paddle = core.default_cpu_generator()  # paddle.seed would seed every GPU as well
        found["paddle"] = _Generator(
            paddle.get_state, paddle.set_state, paddle.manual_seed, pickle.dumps
        )
    return found


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    # A list compares as a whole, and NumPy reads it ten times as fast as an array.
    state["state"] = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in state["state"].items()
    }
    return state


def _seed_numpy(seed: int) -> None:
    np.random.seed(divmod(seed, 2**32))


def _bytes(tensor: Any) -> object:
    return tensor.numpy().tobytes()
