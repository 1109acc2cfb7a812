"""Several datasets in given proportions."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.selection import side_by_side
from unisample.data.views import Concat, packing_of
from unisample.errors import InvalidTypeError, InvalidValueError, OutOfRangeError, escaped
from unisample.plans.blocks import RUN, BlockOrder, Blocks
from unisample.plans.buckets import Buckets
from unisample.plans.chunk import Chunk
from unisample.plans.fingerprint import shorten
from unisample.plans.mixing.course import Course, Moment
from unisample.plans.mixing.passes import Batching, resolve_source
from unisample.plans.mixing.source import check_sources
from unisample.plans.mixing.spec import MixSpec, Rule, Schedule
from unisample.plans.mixing.token_shares import warn_of_uneven_fills
from unisample.plans.plan import Plan
from unisample.protocols import Array, State

_MOST_SHOWN = 12


class Mix(Plan):
    """Several sources in given proportions, each drawn without repeats until it is used up.

    Indices point into `dataset`, the sources laid end to end. It holds nothing of their size.
    Inside a batch the samples are grouped by source, in that order.

    Args:
        sources: a `Source` for each dataset. A bare dataset or size is a source without a weight.
        batch_size: samples in a batch, on each rank.
        until: when an epoch ends: "main", "shortest", "longest", "each_once", or after a number of
            samples over all ranks. The default is "main" if a source is main, else "longest". Under
            a named rule the shares start afresh each epoch, so a source whose share of an epoch is
            under one sample may never be drawn. A source that carries on skips what `drop_last` or
            `tail="drop"` left out.
        by: "sample" puts every source in every batch; "batch" makes each batch from one source, and
            the weights then count batches. A source that may not repeat then ends on a short batch,
            and each batch counts as `batch_size` samples towards `until` and `schedule`.
        run_length: under `by="batch"`, how many batches in a row share a source. A number as
            `until`, and the points of a schedule, are rounded up to whole runs. Under "each_once"
            the batches that don't fill a run come last.
        temperature: the weights are raised to `1 / temperature`, which evens them out as it grows.
        schedule: `{samples_so_far: weights}`, the weights from those points of the run on. A state
            still loads if points are added at or after its place, unless the mix is inside another.
        shuffle: whether each pass has a random order, for sources that don't say.
        drop_last: whether to leave out short batches.
        seed: picks the orders.

    Attributes:
        sizes: each source's size.
        weights: each source's weight at the start of a run, as the smallest whole numbers.
        schedule: the same from each point of a run on, point 0 included.

    >>> plan = Mix([us.Source(6, weight=3, main=True), us.Source(5, weight=1)], 4, shuffle=False)
    >>> plan.batch(1).tolist(), plan.source_of(plan.batch(1)).tolist()
    ([3, 4, 5, 7], [0, 0, 0, 1])
    """

    _stored_name = "Mix"

    def __init__(
        self,
        sources: Iterable[object],
        batch_size: int,
        *,
        until: Rule | float | None = None,
        by: Literal["sample", "batch"] = "sample",
        run_length: int = 1,
        temperature: float = 1.0,
        schedule: Schedule | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        self.sources = check_sources(sources)
        self.sizes = tuple(
            checks.size_of(f"sources[{number}].data", source.data)
            for number, source in enumerate(self.sources)
        )
        batch_size = checks.integer("batch_size", batch_size, 1)
        self.by: Literal["sample", "batch"] = checks.choice("by", by, ("sample", "batch"))
        self.run_length = checks.integer("run_length", run_length, 1)
        if isinstance(shuffle, Blocks):
            raise InvalidTypeError(
                f"shuffle={shuffle} describes one dataset, not a mix. Pass it to that Source."
            )
        self.shuffle = checks.flag("shuffle", shuffle)
        self.drop_last = checks.flag("drop_last", drop_last)
        if self.by == "sample" and self.run_length != 1:
            raise InvalidValueError(
                f'run_length={run_length} counts batches of one source. Pass by="batch" with it.'
            )
        spec = MixSpec(self.sources, until, self.sizes, temperature, schedule)
        self.until, self.weights, self.temperature = spec.until, spec.weights, temperature
        self.each_once = self.until == "each_once"
        batching = Batching(self.by, batch_size, self.run_length, self.drop_last)
        resolved = [
            resolve_source(spec, number, size, batching, self.shuffle)
            for number, size in enumerate(self.sizes)
        ]
        self.course = Course(spec, resolved, batching, checks.optional_seed(seed))
        super().__init__(sum(self.sizes), self.course.layout.batch_size, seed)
        self.stream_length = self.course.layout.stream_length
        self._ends = np.cumsum(self.sizes, dtype=np.int64)
        self._packing = [digest for source in self.sources for digest in packing_of(source.data)]
        self._selections = side_by_side((source.data for source in self.sources), self.sizes)
        self._check_epoch()
        warn_of_uneven_fills(spec)

    @property
    def schedule(self) -> dict[int, tuple[int, ...]]:
        """The whole weights from each point of a run on, point 0 included."""
        return dict(self.course.spec.schedule)

    @property
    def dataset(self) -> Concat:
        """The sources laid end to end, which is what the indices point into."""
        for number, source in enumerate(self.sources):
            if not hasattr(source.data, "__getitem__") or checks.is_integer(source.data):
                raise InvalidTypeError(
                    f"Mix {self.course.spec.label(number)} has a size and no samples. Pass "
                    "datasets to the Sources, or give the loader a Concat of them."
                )
        return self.cached("dataset", lambda: Concat(source.data for source in self.sources))

    def source_of(self, indices: int | Sequence[int] | Array) -> Ints:
        """The number of the source that each index points into."""
        array = np.asarray(indices)
        if array.size and array.dtype.kind not in "iu":
            raise InvalidTypeError(
                f"indices={checks.show(indices)} are not integers. Pass a list or an array of them."
            )
        if array.size and (array.min() < 0 or array.max() >= self.size):
            raise OutOfRangeError(
                f"indices={checks.show(indices)} point outside the mix's {self.size} samples."
            )
        return np.searchsorted(self._ends, array, side="right").astype(np.int64)

    def num_batches(self, epoch: int = 0) -> int:
        return self.course.num_batches(epoch)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        return self.course.batches(numbers, epoch)

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> Ints:
        return self.course.windows(starts, lengths, epoch).indices

    def arrange(self, indices: Ints) -> Ints:
        return indices[np.argsort(self.source_of(indices), kind="stable")]

    def spare_batches(self, count: int, epoch: int) -> Ints:
        spares = self.course.spare_batches(epoch)
        return spares.start + np.arange(count, dtype=np.int64) % len(spares)

    def advice(self, world_size: int) -> str | None:
        if self.by == "sample" or len(self.sources) == 1 or self.run_length % world_size == 0:
            return self._advice_on_buckets(world_size)
        return (
            f'A Mix with by="batch" and run_length={self.run_length} gives the {world_size} ranks '
            "different sources at the same step, and may keep a source on one rank for good. "
            f"Pass run_length={world_size}; to go on from a saved state, allow_changes=True too."
        )

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        number = int(self.source_of(index))
        source, start = self.course.sources[number], self._start_of(number)
        own: Iterable[int]
        if source.plan is not None:
            own = source.plan.substitutes(index - start, self._within(number, batch), epoch)
        elif source.blocks is not None:
            key, picks = self.key("substitutes", number), self._picks(source.size, index)
            own = source.blocks.substitutes(index - start, key, picks)
        else:
            own = self._picks(source.size, index).tolist()
        return (start + other for other in own)

    def settings(self) -> dict[str, object]:
        sources = self.course.sources
        by_batch = {"run_length": self.run_length, "batch_size": self.course.batching.size}
        plans = {
            # A stream's batch size matters only where it cuts or drops something.
            n: [s.plan.fingerprint(2**62, 1), (s.whole or s.plan.drop_last) and s.plan.batch_size]
            for n, s in enumerate(sources)
            if s.plan is not None
        }
        runs = [source.blocks.deciding_run for source in sources if source.blocks]
        return {
            "sizes": self.sizes,
            "weights": self.weights,
            "until": self.course.spec.ending(),
            "shuffle": [s.blocks.layout() if s.blocks else int(s.shuffle) for s in sources],
            "plans": plans or None,
            "drop_last": self.drop_last,
            **(by_batch if self.by == "batch" else {}),
            **({RUN: runs} if runs else {}),
        }

    def fingerprint(self, epoch: int, position: int) -> State:
        # Only the points already passed count, so that later ones can change at a restart.
        schedule, layout = self.course.spec.schedule, self.course.layout
        reached = epoch * self.course.full_length + position
        passed = [point for point in schedule if 0 < layout.position_of(point) < reached]
        summary = self.cached(
            "schedule", lambda: shorten({point: schedule[point] for point in passed}), len(passed)
        )
        return {**super().fingerprint(epoch, position), "schedule": shorten(summary)}

    def __repr__(self) -> str:
        runs = f", by='batch', run_length={self.run_length}" if self.by == "batch" else ""
        changes = f", schedule at {checks.show(list(self.schedule)[1:])}"
        lines = [
            f"Mix(batch_size={self.course.batching.size}, until={self.until!r}{runs}"
            f"{changes if len(self.schedule) > 1 else ''}, drop_last={self.drop_last}, "
            f"seed={self.seed}): {self.num_batches():,} batches an epoch"
        ]
        for number, source in enumerate(self.course.sources[:_MOST_SHOWN]):
            passes = self.course.layout.epoch_totals[number] / (source.pass_length or 1)
            order = type(source.plan).__name__ if source.plan else "shuffled" * source.shuffle
            order += " in blocks" * (source.blocks is not None)
            lines.append(
                f"  {source.label}{' (main)' * self.sources[number].main}: "
                f"{source.size:,} samples, {order or 'in order'}, "
                f"{100 * self.weights[number] / sum(self.weights):.3g} %, "
                f"{passes:.3g} pass{'es' * (passes != 1)}"
            )
        if len(self.sources) > _MOST_SHOWN:
            lines.append(f"  and {len(self.sources) - _MOST_SHOWN} more sources")
        return "\n".join(map(escaped, lines))

    def _with_seed(self, seed: int) -> Plan:
        other = super()._with_seed(seed)
        object.__setattr__(other, "course", self.course.with_seed(seed))
        return other

    def _is_shuffled(self) -> bool:
        return any(s.plan._is_shuffled() if s.plan else s.shuffle for s in self.course.sources)

    def _first_position(self, epoch: int) -> int:
        return self.course.first_position(epoch)

    def _passes_per_batch(self) -> float:
        return self.course.passes_per_batch

    def _notes(self, epoch: int, position: int) -> State:
        course = self.course
        notes = self.cached("names", lambda: course.spec.names(self.sizes))
        if course.origin.when > (0, 0):  # in format 1, only after `carrying_rounding_from`
            return {**notes, "rounding": list(course.origin.when)}
        reached = epoch * course.full_length + position
        is_corrected = len(course.spec.schedule) > 1 and course.layout.corrects_before(reached)
        return {**notes, "rounding": "carried"} if is_corrected else notes

    def _block_orders(self) -> tuple[BlockOrder | None, ...]:
        inner = (s.plan._block_orders() if s.plan else (s.blocks,) for s in self.course.sources)
        return tuple(orders[0] if len(orders) == 1 else None for orders in inner)

    def _clashes(self, index: int, others: Sequence[int]) -> bool:
        number = int(self.source_of(index))
        plan, start = self.course.sources[number].plan, self._start_of(number)
        return plan is not None and plan._clashes(index - start, self._within(number, others))

    def _start_of(self, number: int) -> int:
        return int(self._ends[number]) - self.sizes[number]

    def _within(self, number: int, indices: Sequence[int]) -> list[int]:
        """Those of the mix's indices that point into a source, as that source's own."""
        start = self._start_of(number)
        return [index - start for index in indices if 0 <= index - start < self.sizes[number]]

    def _check_epoch(self) -> None:
        layout = self.course.layout
        totals = layout.epoch_totals
        if self.each_once or (self.drop_last and not layout.num_batches):
            return  # an empty epoch is for the sampler to judge
        # A short source that ends the epoch can leave it without a batch of its own.
        ender = layout.draws.ended_by
        if ender is not None and not totals[ender]:
            raise InvalidValueError(
                f"Mix {self.course.spec.label(ender)} ends the epoch under until={self.until!r} "
                "before it has filled its part of one batch. Lower batch_size, or pass an int as "
                "until."
            )
        layout.draws.warn_of_idle_sources(totals)

    def _advice_on_buckets(self, world_size: int) -> str | None:
        """Why the runs of a source's `Buckets` would not line up with the steps."""
        for source in self.course.sources:
            if not isinstance(plan := source.plan, Buckets) or plan.run_length == 1:
                continue
            if advice := plan.advice(world_size):
                return f"Mix {source.label}: {advice}"
            if source.pass_length % world_size and not self.each_once:
                return (
                    f"Mix {source.label} has too few samples to fill its last run "
                    f"of run_length={plan.run_length}, so after one pass its runs straddle steps. "
                    f"Raise its batch_size or max_tokens, or give it a multiple of {world_size} "
                    "samples."
                )
            if source.carries and self.run_length % world_size and self.num_batches() % world_size:
                return (
                    f"Mix {source.label} carries on after an epoch of {self.num_batches()} "
                    f"batches, so on {world_size} ranks its runs then straddle steps. "
                    f'Pass by="batch" and run_length={world_size} to the Mix.'
                )
        return None


def starting_at(mix: Mix, origin: Moment) -> Mix:
    """A copy of a mix that goes on from `origin`. A run is changed by drawing from such a copy."""
    course, other = mix.course.starting_at(origin), copy.copy(mix)
    # Other weights can give other batch sizes, and under a named rule epochs of another length.
    object.__setattr__(other, "course", course)
    object.__setattr__(other, "batch_size", course.layout.batch_size)
    object.__setattr__(other, "stream_length", course.layout.stream_length)
    if course.has_named_rule and origin.weights is not None:
        other._check_epoch()
    return other


def carrying_rounding_from(mix: Mix, epoch: int, position: int) -> Mix:
    """The mix for a state of an earlier release, which let a schedule's rounding build up.

    The sources go on from where that left them, and rounding is carried from there on.
    """
    uncarried = mix.course.starting_at(mix.course.origin, tolerance=math.inf)
    moment = uncarried.moment(epoch, position)
    return starting_at(mix, moment._replace(errors=(0,) * len(mix.sources)))
