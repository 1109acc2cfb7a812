"""The global random generators, as the own of one pass over a source."""

from __future__ import annotations

import functools
import pickle
import random
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from unisample.data import twisters
from unisample.data.global_generators import Loan, can_swap, framework_generators
from unisample.order import hashing

_T = TypeVar("_T")
# Each library has its own form for a generator's state.
_State = Any


class _Generator(NamedTuple):
    """`get` gives a state, and something that equals another's only if that is the same."""

    get: Callable[[], tuple[_State, object]]
    set: Callable[[_State], object]
    seed: Callable[[int], object]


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


def snapshot() -> object:
    """The generators' states, only to be compared. Any thread may take it."""
    frameworks = [each.get()[1] for name, each in _generators().items() if name not in _TWISTERS]
    return random.getstate(), pickle.dumps(twisters.whole_numpy_state()), frameworks


class PassGenerators:
    """States of the global generators that go on from one `run` to the next.

    Attributes:
        have_moved: whether anything has drawn from them.
        drew: the same, or from those of a file inside the pass.
    """

    def __init__(self, key: int) -> None:
        self._key = key
        self._states: dict[str, tuple[_State, object]] = {}
        self.have_moved = self.drew = False

    def run(self, work: Callable[[], _T]) -> _T:
        """`work`, with these states in place of the caller's. Off the main thread, those stay."""
        if not can_swap():
            return work()
        shared = _borrowed.loan
        loan, generators, states = shared or Loan(), _generators(), self._states
        try:
            loan.borrow()
            for name, generator in generators.items():
                if name in states:
                    generator.set(states[name][0])
                else:
                    generator.seed(hashing.key(self._key, name) >> 1)
                    states[name] = generator.get()
            _borrowed.loan = None  # a file or a mix inside the source borrows them in its turn
            try:
                return work()
            finally:
                for name, generator in generators.items():
                    if (now := generator.get())[1] != states[name][1]:
                        states[name], self.have_moved, self.drew = now, True, True
        finally:
            _borrowed.loan = shared
            if shared is None:
                loan.put_back()


_TWISTERS = {
    "random": _Generator(twisters.python_state, twisters.set_python_state, random.seed),
    "numpy": _Generator(twisters.numpy_state, twisters.set_numpy_state, twisters.seed_numpy),
}


def _generators() -> dict[str, _Generator]:
    return _generators_with(tuple(framework_generators()))


@functools.cache
def _generators_with(_frameworks: tuple[str, ...]) -> dict[str, _Generator]:
    found = dict(_TWISTERS)
    for name, own in framework_generators().items():
        get = functools.partial(_of_torch if name == "torch" else _of_paddle, own.get_state)
        found[name] = _Generator(get, own.set_state, own.manual_seed)
    return found


def _of_torch(get_state: Callable[[], _State]) -> tuple[_State, object]:
    return (state := get_state()), state.numpy().tobytes()


def _of_paddle(get_state: Callable[[], _State]) -> tuple[_State, object]:
    return (state := get_state()), pickle.dumps(state)
