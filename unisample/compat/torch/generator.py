"""A ported sampler's `seed` beside its `generator`."""

from __future__ import annotations

from typing import Any

from unisample import checks
from unisample.data.torch_draws import torch_seed
from unisample.errors import InvalidValueError
from unisample.plans.links import EpochLink, NamedEpoch


def one_of(seed: object, generator: object) -> Any:
    """The seed that either argument states, or else the generator, or None."""
    if seed is None:
        return torch_seed("generator", generator) if checks.is_integer(generator) else generator
    if generator is not None:
        raise InvalidValueError(f"seed={checks.show(seed)} came with a generator. Pass only one.")
    return torch_seed("seed", seed)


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
