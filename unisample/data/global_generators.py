"""Borrowing the global random generators, and putting the caller's states back.

They are `random`, `numpy.random`, and the CPU's of torch and Paddle if the program has imported
those. Jittor can't save its generator's state.
"""

from __future__ import annotations

import copy
import functools
import random
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from unisample.data.twisters import Restore, numpys_and_tiny, save_bits, save_python

_T = TypeVar("_T")


class FrameworkGenerator(Protocol):
    """torch's or Paddle's. Each has its own form of a state."""

    def get_state(self) -> Any: ...

    def set_state(self, state: Any, /) -> object: ...

    def manual_seed(self, seed: int, /) -> object: ...

    def initial_seed(self) -> int: ...


def can_swap() -> bool:
    """Whether this is the main thread. Any other would swap the generators under its feet."""
    return threading.current_thread() is threading.main_thread()


def framework_generators() -> dict[str, FrameworkGenerator]:
    """The CPU's generator of each framework that is imported. `paddle.seed` seeds GPUs as well."""
    found = {}
    if of_torch := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = of_torch
    if core := getattr(getattr(sys.modules.get("paddle"), "base", None), "core", None):
        found["paddle"] = core.default_cpu_generator()
    return found


def is_global(generator: object) -> bool:
    """Whether a generator is one of them, as scikit-learn's `check_random_state(None)` gives."""
    own = (
        getattr(random.random, "__self__", None),
        numpys_and_tiny()[0],
        *framework_generators().values(),
    )
    shares_bits = getattr(generator, "_bit_generator", None) is numpys_and_tiny()[0]._bit_generator
    return shares_bits or any(generator is each for each in own)


def peek_at_numpy() -> int:
    """A seed that follows `numpy.random`, whose state stays as it is."""
    return int.from_bytes(copy.deepcopy(numpys_and_tiny()[0]).bytes(7), "big")


def saved_state(generator: Any) -> tuple[Callable[[Any], object], object]:
    """What sets the state of a generator of Python's, NumPy's or torch's, and its state now."""
    if isinstance(generator, random.Random):
        return generator.setstate, generator.getstate()
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return functools.partial(setattr, bits, "state"), bits.state
    if isinstance(generator, np.random.RandomState):
        return generator.set_state, generator.get_state(legacy=False)
    return generator.set_state, generator.get_state()


class Loan:
    """The caller's states, from `borrow` until the end of `during`; those of `others` too."""

    __slots__ = ("_bits", "_normal", "_others", "_restores", "frameworks")

    def __init__(self, others: Sequence[object] = ()) -> None:
        self._others = others
        self._restores: list[Restore] | None = None

    def during(self, work: Callable[[], _T]) -> _T:
        """The result of `work`, which may call `borrow`. Not even Ctrl-C leaves them borrowed."""
        try:
            result = work()
            self.put_back()
        except BaseException:  # not `finally`, whose own lines may be interrupted
            self.put_back()
            raise
        return result

    def borrow(self) -> None:
        """Save the states, unless that is done. Until they are put back, anything may be drawn."""
        if self._restores is not None:
            return
        numpys, tiny = numpys_and_tiny()
        self._bits, self._normal = numpys._bit_generator, None
        self.frameworks = framework_generators().values()
        self._restores = [
            *(save_python(), save_bits(self._bits)),
            *[functools.partial(each.set_state, each.get_state()) for each in self.frameworks],
            *[functools.partial(put, state) for put, state in map(saved_state, self._others)],
        ]
        numpys._bit_generator = tiny
        self._normal = numpys.get_state(legacy=False)
        numpys._bit_generator = self._bits

    def put_back(self) -> None:
        """Undo `borrow`, wherever that or an earlier call of this one was interrupted."""
        if self._restores is None:
            return
        numpys, tiny = numpys_and_tiny()
        for restore in self._restores:
            restore()
        if self._normal is not None:
            np.random.set_bit_generator(self._bits)  # type: ignore[attr-defined]
            if self._normal["has_gauss"]:
                numpys._bit_generator = tiny
                numpys.set_state(self._normal)
        numpys._bit_generator, self._restores = self._bits, None
