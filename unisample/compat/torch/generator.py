"""A seed, from the argument of that name or from a `torch.Generator`."""

from __future__ import annotations

from typing import Any

import numpy as np

from unisample import checks
from unisample.data.torch_draws import torch_seed
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.links import EpochLink, NamedEpoch


def given_seed(seed: Any, generator: Any) -> int | None:
    """The seed that either argument states. A generator is read, and never drawn from."""
    if generator is None:
        return None if seed is None else torch_seed("seed", seed)
    if seed is not None:
        raise InvalidValueError(f"seed={checks.show(seed)} came with a generator. Pass only one.")
    if checks.is_integer(generator):
        return torch_seed("generator", generator)
    if not hasattr(generator, "initial_seed"):
        raise InvalidTypeError(
            f"generator={checks.show(generator)} can't be used. Pass a seed or a torch.Generator."
        )
    first = torch_seed("generator", generator.initial_seed())
    fresh = type(generator)().manual_seed(first)
    if not np.array_equal(generator.get_state(), fresh.get_state()):
        raise InvalidValueError(
            f"The generator has been drawn from since it got the seed {first}, or is not on the "
            f"CPU, so its order is not that seed's. Pass a new one, or seed={first}."
        )
    return first


class GeneratorLink(EpochLink):
    """It also notices a generator that is seeded again, which a loader's plan can't follow."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._seed = generator, generator.initial_seed()

    def latest(self) -> NamedEpoch:
        if self.is_followed and self._generator and self._generator.initial_seed() != self._seed:
            self._generator = None
            raise InvalidValueError(
                "The RandomSampler's generator was seeded again, which does not reach its loader. "
                "Call set_epoch in place of manual_seed, or pass us.loader torch's own sampler."
            )
        return super().latest()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_generator": None}
