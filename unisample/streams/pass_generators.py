"""The global random generators, as the own of one pass over a source."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unisample.data.global_generators import Loan, can_swap, framework_generators
from unisample.data.twisters import seed_numpy
from unisample.order import hashing

_T = TypeVar("_T")
# Each library has its own form for a generator's state.
_State = Any


class _Generator(NamedTuple):
    """`moved` gives the state now, or None if that is still the given one. It may spoil it."""

    get: Callable[[], _State]
    set: Callable[[_State], object]
    seed: Callable[[int], object]
    moved: Callable[[_State], _State | None]


class _Borrowed(threading.local):
    """The loan that all passes share which are read in one step."""

    loan: Loan | None = None


_borrowed = _Borrowed()


def with_one_loan(work: Callable[[], _T]) -> _T:
    """The result of `work`. The caller's states are saved and put back once, for all its passes."""
    outer, loan = _borrowed.loan, Loan()
    try:
        _borrowed.loan = loan
        return loan.during(work)
    finally:
        _borrowed.loan = outer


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
        shared = _borrowed.loan
        loan, generators, states = shared or Loan(), _generators(), self._states
        try:
            loan.borrow()
            for name, generator in generators.items():
                if name in states:
                    generator.set(states[name])
                else:
                    generator.seed(hashing.key(self._key, name) >> 1)
                    states[name] = generator.get()
            _borrowed.loan = None  # a file or a mix inside the source borrows them in its turn
            try:
                yield
            finally:
                for name, generator in generators.items():
                    if (state := generator.moved(states[name])) is not None:
                        states[name], self.drew = state, True
        finally:
            _borrowed.loan = shared
            if shared is None:
                loan.put_back()


def _generators() -> dict[str, _Generator]:
    return _generators_with(tuple(framework_generators()))


@functools.cache
def _generators_with(_frameworks: tuple[str, ...]) -> dict[str, _Generator]:
    found = {
        "random": _compared(random.getstate, random.setstate, random.seed, lambda state: state),
        "numpy": _Generator(_numpy_state, np.random.set_state, seed_numpy, _numpy_moved),
    }
    for name, own in framework_generators().items():
        comparable = _bytes_of if name == "torch" else pickle.dumps
        found[name] = _compared(own.get_state, own.set_state, own.manual_seed, comparable)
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


def _bytes_of(tensor: _State) -> object:
    return tensor.numpy().tobytes()
