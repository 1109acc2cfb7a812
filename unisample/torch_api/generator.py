"""Where shuffles and workers get their random numbers: the draws that torch would take."""

from __future__ import annotations

import os
import random
import sys
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.generators import is_generator
from unisample.data.torch_draws import TorchDraws, torch_seed
from unisample.errors import InvalidTypeError
from unisample.protocols import Array
from unisample.torch_api.error_types import raising_also
from unisample.torch_api.framework import Framework, OnFramework

_TORCHS_FIRST_SEED = 67280421310721


class Generator:
    """A `torch.Generator` without torch. For the same seed, the data API draws the same from it.

    >>> Generator().manual_seed(7).initial_seed()
    7
    """

    def __init__(self) -> None:
        self.manual_seed(_TORCHS_FIRST_SEED)

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of this seed."""
        with raising_also(RuntimeError):
            self._seed = torch_seed("seed", seed)
        self._draws = TorchDraws(self._seed)
        return self

    def seed(self) -> int:
        """Start the stream of a seed from the operating system, and give that."""
        return self.manual_seed(int.from_bytes(os.urandom(7), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def get_state(self) -> tuple[int, int]:
        """The seed, and how far its stream has come."""
        return self._seed, self._draws.position

    def set_state(self, state: tuple[int, int]) -> Generator:
        """Go on from what `get_state` gave."""
        if not isinstance(state, (tuple, list)) or len(state) != 2:
            raise InvalidTypeError(
                f"state={checks.show(state)} is not a Generator's. Pass what get_state() gave."
            )
        seed, position = checks.seed(state[0]), checks.integer("state[1]", state[1])
        (self if seed == self._seed else self.manual_seed(seed))._draws.seek(position)
        return self


class Drawing(OnFramework):
    """A sampler or a loader that draws from its `generator`, or else follows the script's seed."""

    generator: Any = None
    # What stands in for a generator of None, for as long as the script's seed is this one.
    _stand_in: tuple[int | None, Any] | None = None
    # What ranks that share an order draw from in place of either.
    _agreed: Any = None

    def _source(self) -> Any:
        if (given := self._agreed or self.generator) is not None:
            return given
        if self._stand_in is not None and self._stand_in[0] == self._framework.scripts_seed():
            return self._stand_in[1]
        source = default_generator(self._framework)
        self._stand_in_with(source if isinstance(source, Generator) else None)
        return source

    def _stand_in_with(self, source: object) -> None:
        # Past `__setattr__`, whose calls Lightning repeats on the copy that it makes of a loader.
        vars(self)["_stand_in"] = source and (self._framework.scripts_seed(), source)


def default_generator(framework: Framework) -> Any:
    """torch's global generator, or without torch a new one that follows the script's seed."""
    return framework.global_generator() or Generator().manual_seed(framework.draw_seed())


def check_generator(generator: Any, framework: Framework) -> Any:
    """A generator or None. A seed becomes a generator."""
    if checks.is_integer(generator):
        return framework.names["Generator"]().manual_seed(torch_seed("generator", generator))
    if generator is None or isinstance(generator, Generator) or is_generator(generator):
        return generator
    raise InvalidTypeError(
        f"generator={checks.show(generator)} can't be used. Pass a seed, a Generator of torch's or "
        "of this module, or a generator from numpy.random."
    )


def draws_of(generator: Any) -> TorchDraws | _DrawsByTorch:
    """What advances a generator. One of Python's or NumPy's gives a seed for a new stream."""
    if isinstance(generator, Generator):
        return generator._draws
    if isinstance(generator, random.Random):
        return TorchDraws(generator.getrandbits(64))
    if isinstance(generator, (np.random.Generator, np.random.RandomState)):
        return TorchDraws(int.from_bytes(generator.bytes(8), "little"))
    return _DrawsByTorch(generator)


class _DrawsByTorch:
    """`TorchDraws` from a `torch.Generator`, whose maker has imported torch."""

    def __init__(self, generator: Any) -> None:
        self._torch, self._generator = sys.modules["torch"], generator
        self._on = {"generator": generator, "device": generator.device}

    def permutation(self, size: int) -> Ints:
        return np.asarray(self._torch.randperm(size, **self._on).cpu().numpy())

    def below(self, bound: int, count: int) -> Ints:
        return np.asarray(self._torch.randint(bound, (count,), **self._on).cpu().numpy())

    def seed(self) -> int:
        empty = self._torch.empty((), dtype=self._torch.int64, device=self._generator.device)
        return int(empty.random_(generator=self._generator))

    def weighted(self, weights: Array, count: int, replacement: bool) -> Ints:
        tensor = self._torch.tensor(weights, device=self._generator.device)
        drawn = self._torch.multinomial(tensor, count, replacement, generator=self._generator)
        return np.asarray(drawn.cpu().numpy())
