"""Several datasets in given proportions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.concat import Concat
from unisample.data.view import packing_of
from unisample.errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from unisample.plans.blocks import RUN, BlockOrder, Blocks
from unisample.plans.chunk import Chunk
from unisample.plans.fingerprint import shorten
from unisample.plans.mixing.inner_plans import advice_on_buckets, passes_per_batch
from unisample.plans.mixing.layouts import ByBatch, BySample, passes_per_epoch
from unisample.plans.mixing.passes import Passes
from unisample.plans.mixing.place import Place
from unisample.plans.mixing.resolved import ResolvedSource, resolve_source
from unisample.plans.mixing.source import Source
from unisample.plans.mixing.spec import MixSpec, Rule, Schedule, check_sources
from unisample.plans.mixing.token_shares import warn_of_uneven_fills
from unisample.plans.plan import Plan

_MOST_SHOWN = 12


class Workings(NamedTuple):
    """The parts of a mix that a report counts with. They are no part of the stable API."""

    layout: BySample | ByBatch
    passes: Passes
    sources: Sequence[ResolvedSource]


class Mix(Plan):
    """Several sources in given proportions, each drawn without repeats until it is used up.

    Indices point into `dataset`, the sources laid end to end. It holds nothing of their size.

    Args:
        sources: a `Source` for each dataset. A bare dataset or size is a source without a weight.
        batch_size: samples in a batch, on each rank.
        until: when an epoch ends: "main", "shortest", "longest", "each_once", or after a number
            of samples over all ranks. The default is "main" if a source is main, else "longest".
        by: "sample" puts every source in every batch; "batch" makes each batch from one source,
            and the weights then count batches.
        run_length: under `by="batch"`, how many batches in a row share a source.
        temperature: the weights are raised to `1 / temperature`.
        schedule: `{samples_so_far: weights}`, the weights from those points of the run on.
        shuffle: whether each pass has a random order, for sources that don't say.
        drop_last: whether to leave out short batches.
        seed: picks the orders.

    Attributes:
        sizes: each source's size.
        weights: each source's weight at the start of a run, as the smallest whole numbers.
        schedule: the same from each point of a run on, point 0 included.

    >>> plan = Mix([Source(6, weight=3, main=True), Source(5, weight=1)], 4, shuffle=False)
    >>> plan.batch(1).tolist(), plan.source_of(plan.batch(1)).tolist()
    ([3, 4, 5, 7], [0, 0, 0, 1])
    """

    _stored_name = "Mix"

    def __init__(
        self,
        sources: Iterable[Source | Any],
        batch_size: int,
        *,
        until: Rule | float | None = None,
        by: Literal["sample", "batch"] = "sample",
        run_length: int = 1,
        temperature: float = 1.0,
        schedule: Schedule | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
    ) -> None:
        self.sources = check_sources(sources)
        self.sizes = tuple(
            checks.size_of(f"sources[{number}].data", source.data)
            for number, source in enumerate(self.sources)
        )
        self._batch_size = checks.integer("batch_size", batch_size, 1)
        self.by = checks.choice("by", by, ("sample", "batch"))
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
        self._spec = spec = MixSpec(self.sources, until, self.sizes, temperature, schedule)
        self.until, self.weights, self.temperature = spec.until, spec.weights, temperature
        self.each_once = self.until == "each_once"
        self._sources = [
            resolve_source(
                spec,
                number,
                size,
                batch_size=self._batch_size,
                by=by,
                shuffle=self.shuffle,
                drop_last=self.drop_last,
            )
            for number, size in enumerate(self.sizes)
        ]
        self._layout = self._laid_out(spec)
        super().__init__(sum(self.sizes), self._layout.batch_size, seed)
        self.stream_length = self._layout.stream_length
        self._ends = np.cumsum(self.sizes, dtype=np.int64)
        self._packing = [digest for source in self.sources for digest in packing_of(source.data)]
        self._check_epoch(self._layout)
        warn_of_uneven_fills(spec)

    @property
    def schedule(self) -> dict[int, tuple[int, ...]]:
        """The whole weights from each point of a run on, point 0 included."""
        return dict(self._spec.schedule)

    @property
    def dataset(self) -> Concat:
        """The sources laid end to end, which is what the indices point into."""
        for number, source in enumerate(self.sources):
            if not hasattr(source.data, "__getitem__") or checks.is_integer(source.data):
                raise InvalidTypeError(
                    f"Mix {self._spec.label(number)} has a size and no samples. Pass datasets "
                    "to the Sources, or give the loader a Concat of them."
                )
        return self.cached("dataset", lambda: Concat(source.data for source in self.sources))

    def source_of(self, indices: Any) -> Ints:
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
        return self._layout.num_batches

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        return self._draw(len(numbers), lambda at: self._layout.batches(numbers[at], epoch), epoch)

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> Ints:
        layout = self._layout
        if not isinstance(layout, BySample) or self.stream_length is None:
            return super().windows(starts, lengths, epoch)
        chunk = self._draw(
            len(starts), lambda at: layout.windows(starts[at], lengths[at], epoch), epoch
        )
        return chunk.indices

    def arrange(self, indices: Ints) -> Ints:
        return indices[np.argsort(self.source_of(indices), kind="stable")]

    def spare_batches(self, count: int, epoch: int) -> Ints:
        if isinstance(self._layout, BySample):
            return super().spare_batches(count, epoch)
        run = self._layout.spare_run()
        return run.start + np.arange(count, dtype=np.int64) % len(run)

    def advice(self, world_size: int) -> str | None:
        if self.by == "sample" or len(self.sources) == 1 or self.run_length % world_size == 0:
            return advice_on_buckets(self, world_size)
        return (
            f'A Mix with by="batch" and run_length={self.run_length} gives the {world_size} ranks '
            "different sources at the same step, and may keep a source on one rank for good. "
            f"Pass run_length={world_size}; to go on from a saved state, allow_changes=True too."
        )

    def workings(self) -> Workings:
        return Workings(self._layout, self.cached("passes", self._passes), self._sources)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        number = int(self.source_of(index))
        size, plan = self.sizes[number], self._sources[number].plan
        start = int(self._ends[number]) - size
        if (blocks := self._sources[number].blocks) is not None:
            key, picks = self.key("substitutes", number), self._picks(size, index)
            return (start + other for other in blocks.substitutes(index - start, key, picks))
        if plan is None:
            return map(int, start + self._picks(size, index))
        own = [other - start for other in batch if start <= other < start + size]
        return (start + other for other in plan.substitutes(index - start, own, epoch))

    def settings(self) -> dict[str, Any]:
        by_batch = {"run_length": self.run_length, "batch_size": self._batch_size}
        plans = {
            # A stream's batch size matters only where it cuts or drops something.
            n: [s.plan.fingerprint(2**62, 1), (s.whole or s.plan.drop_last) and s.plan.batch_size]
            for n, s in enumerate(self._sources)
            if s.plan is not None
        }
        runs = [source.blocks.deciding_run for source in self._sources if source.blocks]
        return {
            "sizes": self.sizes,
            "weights": self.weights,
            "until": self._spec.ending(),
            "shuffle": [s.blocks.layout() if s.blocks else int(s.shuffle) for s in self._sources],
            "plans": plans or None,
            "drop_last": self.drop_last,
            **(by_batch if self.by == "batch" else {}),
            **({RUN: runs} if runs else {}),
        }

    def fingerprint(self, epoch: int, position: int) -> dict[str, Any]:
        # Only the points already passed count, so that later ones can change at a restart.
        reached = epoch * (self.stream_length or self.num_batches()) + position
        passed = [
            point for point in self._spec.schedule if 0 < self._layout.position_of(point) < reached
        ]
        schedule = self.cached(
            "schedule", lambda: shorten({p: self._spec.schedule[p] for p in passed}), len(passed)
        )
        return {**super().fingerprint(epoch, position), "schedule": shorten(schedule)}

    def __repr__(self) -> str:
        runs = f", by='batch', run_length={self.run_length}" if self.by == "batch" else ""
        changes = f", schedule at {checks.show(list(self.schedule)[1:])}"
        lines = [
            f"Mix(batch_size={self._batch_size}, until={self.until!r}{runs}"
            f"{changes if len(self.schedule) > 1 else ''}, drop_last={self.drop_last}, "
            f"seed={self.seed}): {self.num_batches():,} batches an epoch"
        ]
        for number, source in enumerate(self._sources[:_MOST_SHOWN]):
            passes = self._layout.epoch_totals[number] / (source.pass_length or 1)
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
        return "\n".join(lines)

    def _clashes(self, index: int, others: Sequence[int]) -> bool:
        number = int(self.source_of(index))
        size, plan = self.sizes[number], self._sources[number].plan
        start = int(self._ends[number]) - size
        own = [other - start for other in others if start <= other < start + size]
        return plan is not None and plan._clashes(index - start, own)

    def _check_epoch(self, layout: BySample | ByBatch) -> None:
        totals = layout.epoch_totals
        if self.each_once or (self.drop_last and not layout.num_batches):
            return  # an empty epoch is for the sampler to judge
        # A short source that ends the epoch can leave it without a batch of its own.
        ender = layout.draws.ended_by
        if ender is not None and not totals[ender]:
            raise InvalidValueError(
                f"Mix {self._spec.label(ender)} ends the epoch under until={self.until!r} before "
                "it has filled its part of one batch. Lower batch_size, or pass an int as until."
            )
        layout.draws.warn_of_idle_sources(totals)

    def _notes(self, epoch: int, position: int) -> dict[str, Any]:
        notes = self.cached("names", lambda: self._spec.names(self.sizes))
        reached = epoch * (self.stream_length or self.num_batches()) + position
        is_corrected = len(self._spec.schedule) > 1 and self._layout.corrects_before(reached)
        return {**notes, "rounding": "carried"} if is_corrected else notes

    def _block_orders(self) -> tuple[BlockOrder | None, ...]:
        inner = (s.plan._block_orders() if s.plan else (s.blocks,) for s in self._sources)
        return tuple(orders[0] if len(orders) == 1 else None for orders in inner)

    def _passes_per_batch(self) -> float:
        return self.cached("passes per batch", lambda: passes_per_batch(self, self._spec))

    def _laid_out(self, spec: MixSpec) -> BySample | ByBatch:
        basics = (spec, self._sources, self._batch_size, self.drop_last)
        return BySample(*basics) if self.by == "sample" else ByBatch(*basics, self.run_length)

    def _draw(self, count: int, cells: Callable[[slice], tuple[Ints, Ints]], epoch: int) -> Chunk:
        return self.cached("passes", self._passes).draw_all(count, cells, epoch)

    def _passes(self) -> Passes:
        places = [Place(number, 0, 0, size) for number, size in enumerate(self.sizes)]
        return Passes(
            self._sources, passes_per_epoch(self._layout, self._sources), self.seed, places
        )
