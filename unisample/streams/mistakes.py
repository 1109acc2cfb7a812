"""What can be told of a mix of streams, on its ranks and workers, before it is read."""

from __future__ import annotations

import copy
import warnings

from unisample.errors import InvalidValueError, warn
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.sampling.steps import Tail
from unisample.streams import libraries
from unisample.streams.worker_stream import Setup, short_last_step, unequal_steps
from unisample.world import World


def refuse_own_sharding(setup: Setup) -> None:
    """Refuse an iterable that is known to give each rank other items."""
    for stream in setup.streams:
        if stream.is_traced and (fault := libraries.fault_on_ranks(stream.data)):
            raise InvalidValueError(
                f"StreamMix {stream.label} {fault.what}, so each rank would read other items, and "
                f"keep only its share of those. {fault.fix}"
            )


def warn_of_unequal_steps(setup: Setup, world: World, tail: Tail) -> bool:
    """Warn if a rank takes more steps than another. True if only the last step can tell."""
    until, step = setup.spec.until, setup.batch_size * world.size
    if setup.sharded and not isinstance(until, int):
        fix = f"Pass a number of samples as until, a multiple of {step}."
        warn(unequal_steps(setup, "each part of a callable source ends by itself", fix))
    elif tail == "exact":
        if (length := _epoch_length(setup)) is None:
            return True
        if 0 < length % step < world.size:
            warn(short_last_step(setup, length % step, world))
    return False


def _epoch_length(setup: Setup) -> int | None:
    """An epoch's samples, if that is known without reading."""
    spec = setup.spec
    if isinstance(spec.until, int):
        return spec.until
    if not all(stream.is_listed and stream.data for stream in setup.streams):
        return None
    sizes = [Source(len(source.data), source.weight, main=source.main) for source in spec.sources]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # what it would warn of, the streams do as they are read
        return Mix(sizes, 1, until=spec.until).stream_length


def for_threads(setup: Setup) -> Setup:
    """The setup for threads that read. They run beside training, and must leave its generators."""
    streams = list(map(copy.copy, setup.streams))
    for stream in streams:
        stream.seeds = False
    return setup._replace(streams=streams)


def refuse_drawing_in_threads(setup: Setup, parts: int) -> None:
    """Refuse a source whose head, read here, draws from the global generators."""
    for stream in map(setup.streams.__getitem__, setup.spec.drawn):
        if stream.is_traced and stream.seeds and stream.sample(stream.shard(0, parts, 0, 0)).drew:
            raise InvalidValueError(
                f"StreamMix {stream.label} draws from the global generators, which threads share, "
                "so its order could not repeat. Make it draw from random.Random(shard.seed), or "
                "leave threads out."
            )
