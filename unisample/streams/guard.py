"""What is refused or warned of in a mix of streams, before and after a loop."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

from unisample.data.global_generators import can_swap
from unisample.errors import InvalidValueError, warn
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.sampling.steps import Steps, Tail
from unisample.streams import libraries, pass_generators
from unisample.streams.comparison import Comparison, Warnings
from unisample.streams.setup import Setup
from unisample.streams.state import RankState
from unisample.streams.stream import Stream
from unisample.streams.trace import HEAD, Milestone, OrderTrace, PassId, Report
from unisample.streams.worker import check_last_step
from unisample.world import World


class Guard:
    """One sampler's checks.

    Args:
        workers: how many workers the caller has asked for.
        threads: whether those are threads.
        is_tail_named: whether the caller has named the `tail`.

    Attributes:
        waits_for_last_step: whether only that can tell if the ranks' steps are equal.
    """

    def __init__(
        self, setup: Setup, tail: Tail, workers: int, *, threads: bool, is_tail_named: bool
    ) -> None:
        self._setup, self._tail, self._workers = setup, tail, workers
        self._threads_read = threads and setup.sharded
        self._loop_reads = not workers or (threads and not setup.sharded)
        self._readers = 1 if self._loop_reads else workers
        self._evaluates = tail == "exact" and (is_tail_named or setup.spec.until == "each_once")
        self._warnings = Warnings()
        self._epochs_of_sources: dict[str, str] = {}
        self._checked_world: World | None = None
        self._has_checked_draws = self._has_seen_an_end = False
        self.waits_for_last_step = False

    def check_start(self, world: World) -> None:
        """At construction, with the world so far."""
        self._check_tail(world)
        self._check_workers()
        self._check_ranks(world)

    def check_place(self, world: World, position: RankState, left: Steps | None) -> None:
        """Before a loop with `parts`, which may begin where other ranks have stopped."""
        setup, circle = self._setup, position.circle
        if setup.parts is None or circle is None:
            return
        if left is not None and self._tail == "exact" and not self._evaluates:
            samples = max(0, left.plan.size - left.position_after(0))
            check_last_step(samples % (setup.batch_size * world.size), world)
        is_shared = setup.parts % world.size or circle.start % world.size
        if left is None and is_shared and position.cut_short and any(setup.spec.carries):
            raise InvalidValueError(
                f"An epoch was left early, and {world.size} ranks that share parts={setup.parts} "
                'can not tell where all sources carry on under until="main". Pass a number of '
                "samples as until, or finish each epoch."
            )

    def check_loop(self, world: World) -> Comparison:
        """Before a loop. It gives what compares that loop's reports."""
        self._check_ranks(world)
        self.warn_of_reading(world)
        if not self._has_checked_draws:
            self._check_draws(world)
        setup = self._setup
        comparison = Comparison(
            setup, world, max(self._readers * world.size, setup.parts or 1), self._warnings
        )
        for stream, source in zip(setup.streams, setup.spec.sources, strict=True):
            self._check_callers_epoch(stream)
            # Only once, since a `collate_fn` may change a list's items, and on each rank others.
            is_first = world.size > 1 and not stream.has_been_looped
            if is_first and stream.is_listed and source.check_order:
                comparison.add([_report_of_list(stream)])
        return comparison

    def check_end(self, end: RankState) -> None:
        """After a whole epoch. The first shows whether a source is never drawn."""
        spec = self._setup.spec
        if spec.until in ("main", "shortest") and not self._has_seen_an_end and any(end.latest):
            self._has_seen_an_end = True
            by_source = zip(*(state.sources for state in end.latest if state), strict=True)
            counts = [sum(at.pass_number + at.taken for at in places) for places in by_source]
            spec.warn_if_idle(spec.weights, counts)

    def warn_of_reading(self, world: World) -> None:
        """Say what `parts` cost, where items are read more than once."""
        if (parts := self._setup.parts) is None:
            return
        readers = world.size * self._readers
        if parts % readers:
            self._warnings.once(
                ("readers", readers),
                f"{world.size} rank(s) times {self._readers} worker(s) do not divide "
                f"parts={parts}, so each file is read {readers // math.gcd(readers, parts)} times. "
                "The batches are right. To read each once, use a product that divides it.",
            )
        for stream in self._setup.streams if parts > 1 else ():
            if not (stream.is_factory or stream.is_listed):
                why = libraries.why_not_by_files(stream.data, parts) or 'has resume="quick"'
                self._warnings.once(
                    (stream.label, "whole"),
                    f"StreamMix {stream.label} {why}, so each of the {parts} parts reads all of it "
                    "and keeps its share. The batches are right. To read each item once, pass a "
                    "callable that returns shard.split(files, read).",
                )

    def _check_tail(self, world: World) -> None:
        """Refuse a rule for the last step that can't work."""
        setup = self._setup
        steps = setup.steps(world, self._tail)
        if steps is not None and not steps.overall:
            raise no_step_error(f"until={setup.spec.until}", setup, world)
        if steps is None and setup.sharded and self._tail == "pad":
            raise InvalidValueError(
                "tail=\"pad\" can't work with callable sources: no rank knows how long the others' "
                "parts are. Pass a number of samples as until."
            )

    def _check_workers(self) -> None:
        """Refuse a source that these workers can't each read."""
        for stream in self._setup.streams:
            if stream.is_one_shot and (self._setup.parts or 1) > 1:
                raise InvalidValueError(
                    f"StreamMix {stream.label} is a one-shot iterator, and each part has to read "
                    "it again. Pass a callable that makes it, or leave parts out."
                )
            if stream.is_one_shot and self._workers:
                raise InvalidValueError(
                    f"StreamMix {stream.label} is a one-shot iterator, and workers have to read it "
                    "again. Pass a callable that makes it, or num_workers=0."
                )
            is_shareable = stream.is_factory or isinstance(stream.data, Sequence)
            if self._threads_read and self._workers > 1 and not is_shareable:
                raise InvalidValueError(
                    f"StreamMix {stream.label} is an iterable beside a callable, so with "
                    "threads=True all threads would read that one object at once, and could lose "
                    "items. Pass a callable that makes each part of it, or leave threads out."
                )

    def _check_ranks(self, world: World) -> None:
        """Once for each world, since a process group may start after the constructor."""
        if world == self._checked_world or world.size == 1:
            return
        for stream in self._setup.streams:
            if stream.is_traced and (fault := libraries.fault_on_ranks(stream.data)):
                raise InvalidValueError(
                    f"StreamMix {stream.label} {fault.what}, so each rank would read other items, "
                    f"and keep only its share of those. {fault.fix}"
                )
        if not self._evaluates:
            self._check_equal_steps(world)
        self._checked_world = world

    def _check_equal_steps(self, world: World) -> None:
        setup, step = self._setup, self._setup.batch_size * world.size
        self.waits_for_last_step = False
        if setup.sharded and not isinstance(setup.spec.until, int):
            problem = (
                f"Under until={setup.spec.until!r} the ranks of this StreamMix take unequal steps, "
                "since each part of a callable source ends by itself. For training, pass a number "
                f'of samples as until, a multiple of {step}. For evaluation, pass tail="exact" '
                "and no drop_last. If this process loops alone, pass world_size=1."
            )
            if self._tail == "exact":
                raise InvalidValueError(problem)
            warn(problem)
        elif self._tail == "exact":
            if (length := _epoch_length(setup)) is None:
                self.waits_for_last_step = True
            else:
                check_last_step(length % step, world)

    def _check_draws(self, world: World) -> None:
        """Refuse a source that draws from the global generators where they can't be its own."""
        setup = self._setup
        # An iterable's order is compared, but nothing shows that parts of a callable overlap.
        parts = setup.parts or world.size * self._readers
        loop_reads_a_part = self._loop_reads and setup.sharded and parts > 1
        if self._threads_read:
            way_out = "leave threads out"
        elif loop_reads_a_part and not can_swap():
            way_out = "run the loop in the main thread or with workers"
        else:
            return
        for number in setup.spec.drawn:
            stream = setup.streams[number]
            if stream.seeds and _draws(stream, parts):
                raise InvalidValueError(
                    f"StreamMix {stream.label} draws from the global generators, which threads "
                    "share, so its order could not repeat. Make it draw from "
                    f"random.Random(shard.seed), or {way_out}."
                )
        self._has_checked_draws = True

    def _check_callers_epoch(self, stream: Stream) -> None:
        """Warn a caller who sets a source's epoch, which the mix overrules."""
        # Only a source that starts once in each epoch is told what its caller would tell it.
        if stream.is_told and (stream.carries or self._setup.spec.until == "longest"):
            epoch = repr(getattr(stream.data, "epoch", None))
            if self._epochs_of_sources.setdefault(stream.label, epoch) != epoch:
                self._warnings.once(
                    (stream.label, "epoch"),
                    f"The epoch of StreamMix {stream.label} has changed since the last loop. The "
                    "mix calls set_epoch itself, on a copy and with the number of the pass, so "
                    "yours has no effect. Leave your call out, or pass set_epoch=False to its "
                    "Source.",
                )


def no_step_error(what: str, setup: Setup, world: World) -> InvalidValueError:
    """The error for an epoch of which dropping leaves nothing."""
    return InvalidValueError(
        f"{what} does not fill one step of batch_size={setup.batch_size} on {world.size} rank(s), "
        "so dropping the last step leaves none. Lower batch_size, or pass drop_last=False."
    )


def _draws(stream: Stream, parts: int) -> bool:
    """Whether a trial of the source's first items draws from the global generators."""
    shard = stream.shard(0, parts, 0, 0)
    if stream.is_iterator:  # which a trial might use up
        return False
    if can_swap():
        return stream.read_head(shard).drew
    # Another thread may be the one that draws, so the items must differ as well.
    before = pass_generators.snapshot()
    repeats = stream.read_head(shard).trace == stream.read_head(shard).trace
    return not repeats and pass_generators.snapshot() != before


def _report_of_list(stream: Stream) -> Report:
    """What ranks compare of a list: its length, and items from all over it."""
    trace, size = OrderTrace(), len(stream.data)
    for position, item in enumerate(stream.data[:: 1 + size // HEAD]):
        trace = trace.after(item, position, stream.field)
    return Report(PassId(stream.label, 0, 0, None), Milestone(size, trace, is_end=True))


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
