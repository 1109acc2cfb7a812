"""All that samplers and workers need to know of a `StreamMix`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from unisample.plans.batches import Batches
from unisample.plans.mixing.spec import MixSpec
from unisample.sampling.steps import Steps, Tail
from unisample.streams.stream import Stream
from unisample.world import World


class Setup(NamedTuple):
    """The mix's arguments, and the loader's `rotate`."""

    spec: MixSpec
    streams: Sequence[Stream]
    batch_size: int
    drop_last: bool
    seed: int
    parts: int | None
    rotate: bool = False

    @property
    def sharded(self) -> bool:
        """Whether it is mixed in parts, each from its own part of every source."""
        return self.parts is not None or any(stream.is_factory for stream in self.streams)

    @property
    def has_rounding(self) -> bool:
        """Whether some source's share of a batch is not whole, in a mix that keeps to shares."""
        weights = self.spec.weights
        is_whole = not any(weight * self.batch_size % sum(weights) for weight in weights)
        return not is_whole and self.spec.until != "each_once"

    def steps(self, world: World, tail: Tail) -> Steps | None:
        """A rank's steps, where an int `until` makes them known beforehand."""
        if not isinstance(self.spec.until, int):
            return None
        plan = Batches(self.spec.until, self.batch_size, drop_last=self.drop_last)
        return Steps(plan, world, tail, 0)
