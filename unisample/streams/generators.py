"""The global generators, as the own of one pass over a source.

They are `random`, `numpy.random`, and the CPU's of torch and Paddle if the program has imported
those. Jittor can't save its generator's state.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from unisample.order import hashing


class _Generator(NamedTuple):
    """`moved` gives the state now, unless that is still the given one. It may spoil the state."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    moved: Callable[[Any], Any]


class _Borrowed(threading.local):
    """The caller's states, inside `borrowing`, once a source has had the generators."""

    callers: dict[str, tuple[_Generator, Any]] | None = None


_borrowed = _Borrowed()


@contextlib.contextmanager
def borrowing() -> Iterator[dict[str, tuple[_Generator, Any]]]:
    """Puts the caller's states back at its end. Many uses inside it share that cost."""
    callers: dict[str, tuple[_Generator, Any]] = {}
    outer, _borrowed.callers = _borrowed.callers, callers
    try:
        yield callers
    finally:
        _borrowed.callers = outer
        for generator, state in callers.values():
            generator.set(state)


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
        """Put these states in place of the caller's."""
        if (callers := _borrowed.callers) is None:
            with borrowing(), self.use():
                yield
            return
        generators, states = _generators(), self._states
        for name, generator in generators.items():
            if name not in callers:
                callers[name] = generator, generator.get()
            if name in states:
                generator.set(states[name])
            else:
                generator.seed(hashing.key(self._key, name) >> 1)
                states[name] = generator.get()
        _borrowed.callers = None  # a mix inside the source borrows them in its turn
        try:
            yield
        finally:
            _borrowed.callers = callers
            for name, generator in generators.items():
                if (state := generator.moved(states[name])) is not None:
                    states[name], self.drew = state, True


def _generators() -> dict[str, _Generator]:
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return _found(torch, getattr(getattr(sys.modules.get("paddle"), "base", None), "core", None))


@functools.cache
def _found(torch: Any, paddle_core: Any) -> dict[str, _Generator]:
    found = {
        "random": _compared(random.getstate, random.setstate, random.seed, lambda state: state),
        "numpy": _Generator(_numpy_state, np.random.set_state, _seed_numpy, _numpy_moved),
    }
    if torch is not None:
        found["torch"] = _compared(torch.get_state, torch.set_state, torch.manual_seed, _bytes)
    if paddle_core is not None:
        own = paddle_core.default_cpu_generator()  # paddle.seed would seed every GPU as well
        found["paddle"] = _compared(own.get_state, own.set_state, own.manual_seed, pickle.dumps)
    return found


def _compared(
    get: Callable[[], Any],
    put: Callable[[Any], object],
    seed: Callable[[int], object],
    comparable: Callable[[Any], object],
) -> _Generator:
    def moved(before: Any) -> Any:
        now = get()
        return None if comparable(now) == comparable(before) else now

    return _Generator(get, put, seed, moved)


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    # A list compares as a whole, and NumPy reads it ten times as fast as an array.
    state["state"] = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in state["state"].items()
    }
    return state


def _numpy_moved(before: Any) -> Any:
    """Reading NumPy's state is slow, so a Mersenne Twister is first asked for its next number."""
    if before["bit_generator"] != "MT19937" or before["has_gauss"]:
        return None if (now := _numpy_state()) == before else now
    drawn = _draw_raw()
    if drawn == before.get("next"):
        return None
    now = _numpy_state()
    now["state"]["pos"] -= 1  # which takes that draw back
    np.random.set_state(before)
    if drawn != _draw_raw():
        return now
    before["next"] = drawn
    return None


def _draw_raw() -> object:
    return np.random.get_bit_generator().random_raw()  # type: ignore[attr-defined]


def _seed_numpy(seed: int) -> None:
    np.random.seed(divmod(seed, 2**32))


def _bytes(tensor: Any) -> object:
    return tensor.numpy().tobytes()
