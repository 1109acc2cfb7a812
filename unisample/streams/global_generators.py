"""The global random generators, as the own of one pass over a source.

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

# Each library has its own form for a generator's state.
_State = Any


class _Generator(NamedTuple):
    """`moved` gives the state now, or None if that is still the given one. It may spoil it."""

    get: Callable[[], _State]
    set: Callable[[_State], object]
    seed: Callable[[int], object]
    moved: Callable[[_State], _State | None]


_States = dict[str, tuple[_Generator, _State]]


class _Borrowed(threading.local):
    """The caller's states, inside `borrowing`, once a source has had the generators."""

    callers: _States | None = None


_borrowed = _Borrowed()


def can_swap() -> bool:
    """Whether this is the main thread. Any other would swap the generators under its feet."""
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def borrowing() -> Iterator[None]:
    """Puts the caller's states back at its end. All passes that are read inside share that cost."""
    callers: _States = {}
    outer, _borrowed.callers = _borrowed.callers, callers
    try:
        yield
    finally:
        _borrowed.callers = outer
        for generator, state in callers.values():
            generator.set(state)


def snapshot() -> bytes:
    """The generators' states, only to be compared. Any thread may take it."""
    states = (generator.get() for generator in _generators().values())
    return pickle.dumps([_bytes_of(s) if hasattr(s, "numpy") else s for s in states])


class PassGenerators:
    """States of the global generators that go on from one `use` to the next.

    Attributes:
        drew: whether anything has drawn from them.
    """

    def __init__(self, key: int) -> None:
        self._key = key
        self._states: dict[str, _State] = {}
        self.drew = False

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Put these states in place of the caller's. Off the main thread, the caller's stay."""
        if not can_swap():
            yield
            return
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
        _borrowed.callers = None  # a file or a mix inside the source borrows them in its turn
        try:
            yield
        finally:
            _borrowed.callers = callers
            for name, generator in generators.items():
                if (state := generator.moved(states[name])) is not None:
                    states[name], self.drew = state, True


def _generators() -> dict[str, _Generator]:
    of_torch = getattr(sys.modules.get("torch"), "default_generator", None)
    paddle_core = getattr(getattr(sys.modules.get("paddle"), "base", None), "core", None)
    return _generators_with(of_torch, paddle_core)


@functools.cache
def _generators_with(torch: Any, paddle_core: Any) -> dict[str, _Generator]:
    found = {
        "random": _compared(random.getstate, random.setstate, random.seed, lambda state: state),
        "numpy": _Generator(_numpy_state, np.random.set_state, _seed_numpy, _numpy_moved),
    }
    if torch is not None:
        found["torch"] = _compared(torch.get_state, torch.set_state, torch.manual_seed, _bytes_of)
    if paddle_core is not None:
        own = paddle_core.default_cpu_generator()  # paddle.seed would seed every GPU as well
        found["paddle"] = _compared(own.get_state, own.set_state, own.manual_seed, pickle.dumps)
    return found


def _compared(
    get: Callable[[], _State],
    put: Callable[[_State], object],
    seed: Callable[[int], object],
    comparable: Callable[[_State], object],
) -> _Generator:
    def moved(before: _State) -> _State | None:
        now = get()
        return None if comparable(now) == comparable(before) else now

    return _Generator(get, put, seed, moved)


def _numpy_state() -> _State:
    state: _State = np.random.get_state(legacy=False)
    # A list compares as a whole, and NumPy reads it ten times as fast as an array.
    state["state"] = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in state["state"].items()
    }
    return state


def _numpy_moved(before: _State) -> _State | None:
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


def _bytes_of(tensor: _State) -> object:
    return tensor.numpy().tobytes()
