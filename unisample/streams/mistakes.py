"""What can be told of a mix of streams, on its ranks and workers, before it is read."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from unisample.errors import InvalidValueError, warn
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.sampling.steps import Tail
from unisample.streams import libraries
from unisample.streams.habits import numbers_of
from unisample.streams.stream import Stream
from unisample.streams.worker_stream import Setup, short_last_step, unequal_steps
from unisample.world import World


def no_step(what: str, setup: Setup, world: World) -> InvalidValueError:
    """The error for an epoch of which dropping leaves nothing."""
    return InvalidValueError(
        f"{what} does not fill one step of batch_size={setup.batch_size} on {world.size} rank(s), "
        "so dropping the last step leaves none. Lower batch_size, or pass drop_last=False."
    )


def refuse_tail(setup: Setup, world: World, tail: Tail) -> None:
    """Refuse a rule for the last step that can't work."""
    steps = setup.steps(world, tail)
    if steps is not None and not steps.overall:
        raise no_step(f"until={setup.spec.until}", setup, world)
    if steps is None and setup.sharded and tail == "pad":
        raise InvalidValueError(
            "tail=\"pad\" can't work with callable sources: no rank knows how long the others' "
            "parts are. Pass a number of samples as until."
        )


def refuse_workers(setup: Setup, num_workers: int, read_in_threads: bool) -> None:
    """Refuse a source that these workers can't each read."""
    for stream in setup.streams:
        if stream.one_shot and num_workers:
            raise InvalidValueError(
                f"StreamMix {stream.label} is a one-shot iterator, and workers have to read it "
                "again. Pass a callable that makes it, or num_workers=0."
            )
        is_shareable = stream.is_factory or isinstance(stream.data, Sequence)
        if read_in_threads and num_workers > 1 and not is_shareable:
            raise InvalidValueError(
                f"StreamMix {stream.label} is an iterable beside a callable, so with threads=True "
                "all threads would read that one object at once, and could lose items. Pass a "
                "callable that makes each part of it, or leave threads out."
            )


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


def epoch_of(source: Any) -> object:
    """What a call of the source's `set_epoch` is likely to change."""
    return repr(getattr(source, "epoch", None)), numbers_of(source)


def own_epoch(stream: Stream) -> str:
    """The warning for a caller who sets a source's epoch, which the mix overrules."""
    return (
        f"StreamMix {stream.label} has changed since the last loop, as by set_epoch. The mix calls "
        "set_epoch itself, on a copy and with the number of the pass, so yours has no effect. "
        "Leave your call out, or pass set_epoch=False to its Source."
    )


def for_threads(setup: Setup) -> Setup:
    """The setup for threads that read. They run beside training, and must leave its generators."""
    streams = list(map(copy.copy, setup.streams))
    for stream in streams:
        stream.seeds = False
    return setup._replace(streams=streams)


def refuse_drawing_in_threads(setup: Setup, parts: int) -> None:
    """Refuse a source whose head, read here, draws from the global generators."""
    for stream in map(setup.streams.__getitem__, setup.spec.drawn):
        if stream.seeds and stream.sample(stream.shard(0, parts, 0, 0)).drew:
            raise InvalidValueError(
                f"StreamMix {stream.label} draws from the global generators, which threads share, "
                "so its order could not repeat. Make it draw from random.Random(shard.seed), or "
                "leave threads out."
            )
