"""Where shuffles and workers get their seeds."""

from __future__ import annotations

import random
from typing import Any

import jittor as jt
import numpy as np

from unisample import checks
from unisample.backends.jittor.torch_api.error_types import raising_also
from unisample.checks import Ints
from unisample.data.torch_draws import TorchDraws, torch_seed
from unisample.errors import InvalidTypeError
from unisample.loading.seeding import unseeded_draw
from unisample.order import hashing


class Generator:
    """A stream of seeds, in the place of `torch.Generator`, which Jittor has no match for.

    >>> Generator().manual_seed(7).initial_seed()
    7
    """

    def __init__(self) -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of this seed."""
        with raising_also(RuntimeError):
            self._seed, self._drawn = torch_seed("seed", seed), 0
        return self

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def get_state(self) -> tuple[int, int]:
        """The seed, and how far its stream has come."""
        return self._seed, self._drawn

    def set_state(self, state: tuple[int, int]) -> Generator:
        """Go on from what `get_state` gave."""
        if not isinstance(state, (tuple, list)) or len(state) != 2:
            raise InvalidTypeError(
                f"state={checks.show(state)} is not a Generator's. Pass what get_state() gave."
            )
        seed, drawn = state
        self._seed, self._drawn = checks.seed(seed), checks.integer("state[1]", drawn)
        return self

    def draw(self) -> int:
        """The next seed."""
        self._drawn += 1
        return hashing.key("draw", self._seed, self._drawn)


def check_generator(generator: Any) -> Any:
    """A source that `draw_seed` can use. A seed or one of torch's starts a stream of our own."""
    kinds = (Generator, np.random.Generator, np.random.RandomState, random.Random)
    if generator is None or isinstance(generator, kinds):
        return generator
    if checks.is_integer(generator):
        return Generator().manual_seed(torch_seed("generator", generator))
    if hasattr(generator, "initial_seed"):
        return Generator().manual_seed(generator.initial_seed())
    raise InvalidTypeError(
        f"generator={checks.show(generator)} can't be used. Pass a seed, a Generator from "
        "unisample.backends.jittor, or a generator from numpy.random."
    )


def draw_seed(generator: Any) -> int:
    """The next seed."""
    if generator is None:
        return unseeded_draw(jt.get_seed())
    if isinstance(generator, Generator):
        return generator.draw()
    if isinstance(generator, random.Random):
        return generator.getrandbits(64)
    return int.from_bytes(generator.bytes(8), "little")


def torch_permutation(generator: Any, size: int) -> Ints:
    """`torch.randperm`. A `Generator` moves on as torch's does, so a second one agrees too."""
    if not isinstance(generator, Generator):
        return TorchDraws(draw_seed(generator)).permutation(size)
    seed, position = generator.get_state()
    draws = TorchDraws(seed)
    draws.seek(position)
    order = draws.permutation(size)
    generator.set_state((seed, draws.position))
    return order


class SharedSeeds:
    """A seed for each epoch that ranks agree on without talking.

    Jittor's own seed is of no use for that: it differs between ranks.
    """

    def __init__(self) -> None:
        self._base: int | None = None

    def seed(self, generator: Any, epoch: int) -> int:
        """The seed of an epoch. The generator is drawn from once."""
        if self._base is None:
            self._base = 0 if generator is None else draw_seed(generator)
        return hashing.key("shared", self._base, epoch)
