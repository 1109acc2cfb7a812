"""What is refused or warned of in a mix of streams, on its ranks and workers."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from unisample.errors import InvalidValueError, warn
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.sampling.steps import Tail
from unisample.streams import libraries
from unisample.streams.agreement import Agreement, LoopAgreement
from unisample.streams.habits import numbers_of
from unisample.streams.probe import trace_of_list
from unisample.streams.state import RankState
from unisample.streams.stream import Stream
from unisample.streams.worker_stream import Setup, short_last_step, unequal_steps
from unisample.world import World


class Guard:
    """One sampler's checks, and what it has warned of.

    Args:
        workers: how many of this rank's read the sources.
        in_threads: whether those are threads.
        is_asked: whether the caller has named the `tail`.

    Attributes:
        waits_for_last_step: whether only that can tell if the ranks' steps are equal.
    """

    def __init__(
        self, setup: Setup, tail: Tail, workers: int, in_threads: bool, *, is_asked: bool
    ) -> None:
        self._setup, self._tail = setup, tail
        self._workers, self._in_threads = workers, in_threads
        self._evaluates = tail == "exact" and (is_asked or setup.spec.until == "each_once")
        self._agreement = Agreement(setup.meeting, workers)
        self._epochs: dict[str, object] = {}
        self._checked: World | None = None
        self.waits_for_last_step = self._has_seen_an_end = False

    def check_start(self, world: World, num_workers: int) -> None:
        """At construction, with the world so far."""
        _refuse_tail(self._setup, world, self._tail)
        _refuse_workers(self._setup, num_workers, self._in_threads)
        self._check_ranks(world)

    def check_loop(self, world: World, *, is_first: bool) -> LoopAgreement:
        """Before a loop. It gives what compares that loop's findings."""
        setup, agreement = self._setup, self._agreement.loop(world)
        self._check_ranks(world)
        if is_first and self._in_threads:
            _refuse_drawing_in_threads(setup, world.size * self._workers)
        for stream, source in zip(setup.streams, setup.spec.sources, strict=True):
            # Only a source that starts once in each epoch is told what its caller would tell it.
            if stream.is_told and (stream.carries or setup.spec.until == "longest"):
                epoch = _epoch_of(stream.data)
                if self._epochs.setdefault(stream.label, epoch) != epoch:
                    self._agreement.warn(stream.label, _own_epoch(stream))
            # Only once, since a `collate_fn` may change a list's items, and on each rank others.
            is_new = world.size > 1 and not setup.meeting.loops
            if is_new and stream.is_listed and source.check_order:
                agreement.hear([trace_of_list(stream)])
        return agreement

    def check_end(self, end: RankState) -> None:
        """After a whole epoch. The first shows whether a source is never drawn."""
        spec = self._setup.spec
        if spec.until in ("main", "shortest") and not self._has_seen_an_end and any(end.latest):
            self._has_seen_an_end = True
            by_source = zip(*(state.sources for state in end.latest if state), strict=True)
            counts = [sum(s.pass_number + s.taken for s in states) for states in by_source]
            spec.warn_if_idle(spec.weights, counts)

    def _check_ranks(self, world: World) -> None:
        """Once for each world, since a process group may start after the constructor."""
        if world != self._checked and world.size > 1:
            _refuse_own_sharding(self._setup)
            self._checked = world
            if not self._evaluates:
                self.waits_for_last_step = _warn_of_unequal_steps(self._setup, world, self._tail)


def no_step(what: str, setup: Setup, world: World) -> InvalidValueError:
    """The error for an epoch of which dropping leaves nothing."""
    return InvalidValueError(
        f"{what} does not fill one step of batch_size={setup.batch_size} on {world.size} rank(s), "
        "so dropping the last step leaves none. Lower batch_size, or pass drop_last=False."
    )


def _refuse_tail(setup: Setup, world: World, tail: Tail) -> None:
    """Refuse a rule for the last step that can't work."""
    steps = setup.steps(world, tail)
    if steps is not None and not steps.overall:
        raise no_step(f"until={setup.spec.until}", setup, world)
    if steps is None and setup.sharded and tail == "pad":
        raise InvalidValueError(
            "tail=\"pad\" can't work with callable sources: no rank knows how long the others' "
            "parts are. Pass a number of samples as until."
        )


def _refuse_workers(setup: Setup, num_workers: int, read_in_threads: bool) -> None:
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


def _refuse_own_sharding(setup: Setup) -> None:
    """Refuse an iterable that is known to give each rank other items."""
    for stream in setup.streams:
        if stream.is_traced and (fault := libraries.fault_on_ranks(stream.data)):
            raise InvalidValueError(
                f"StreamMix {stream.label} {fault.what}, so each rank would read other items, and "
                f"keep only its share of those. {fault.fix}"
            )


def _warn_of_unequal_steps(setup: Setup, world: World, tail: Tail) -> bool:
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


def _epoch_of(source: Any) -> object:
    """What a call of the source's `set_epoch` is likely to change."""
    return repr(getattr(source, "epoch", None)), numbers_of(source)


def _own_epoch(stream: Stream) -> str:
    """The warning for a caller who sets a source's epoch, which the mix overrules."""
    return (
        f"StreamMix {stream.label} has changed since the last loop, as by set_epoch. The mix calls "
        "set_epoch itself, on a copy and with the number of the pass, so yours has no effect. "
        "Leave your call out, or pass set_epoch=False to its Source."
    )


def _refuse_drawing_in_threads(setup: Setup, parts: int) -> None:
    """Refuse a source whose head, read here, draws from the global generators."""
    for stream in map(setup.streams.__getitem__, setup.spec.drawn):
        if stream.seeds and stream.sample(stream.shard(0, parts, 0, 0)).drew:
            raise InvalidValueError(
                f"StreamMix {stream.label} draws from the global generators, which threads share, "
                "so its order could not repeat. Make it draw from random.Random(shard.seed), or "
                "leave threads out."
            )
