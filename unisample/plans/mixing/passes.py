"""Which samples a source of a mix gives: one pass after another, each in an order of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.indexing import spans, starts_of
from unisample.order.permutation import permute
from unisample.plans.blocks import BlockOrder, Blocks
from unisample.plans.chunk import Chunk
from unisample.plans.distinct import Distinct
from unisample.plans.mixing.source import FOR_STREAMS
from unisample.plans.mixing.spec import MixSpec
from unisample.plans.plan import Plan, batches_from, count_batches, kept_samples

# A source with this many samples in a chunk is worth NumPy calls of its own.
_WORTH_A_CALL = 2048
# The most cells in a table of counts, which has a row for each source and a column for each batch.
_MOST_CELLS = 2**17


class Batching(NamedTuple):
    """The arguments of a `Mix` that say how it makes batches. `size` is its `batch_size`."""

    by: Literal["sample", "batch"]
    size: int
    run_length: int
    drop_last: bool


class ResolvedSource(NamedTuple):
    """How one source is drawn: sample by sample, or in its own plan's `whole` batches."""

    label: str
    size: int
    shuffle: bool
    plan: Plan | None
    whole: bool
    carries: bool
    blocks: BlockOrder | None = None

    @property
    def pass_length(self) -> int:
        """The samples, or whole batches, in one pass."""
        if self.plan is None:
            return self.size
        return self.plan.num_batches() if self.whole else kept_samples(self.plan)


def resolve_source(
    spec: MixSpec, number: int, size: int, batching: Batching, shuffle: bool
) -> ResolvedSource:
    """How a source is drawn, or an error if it can't be. `shuffle` is the mix's."""
    source, each_once = spec.sources[number], spec.until == "each_once"
    for name, default in FOR_STREAMS.items():
        if (given := getattr(source, name)) != default:
            raise InvalidValueError(
                f"Mix {spec.label(number)} has {name}={given!r}, which is for a StreamMix. A Mix "
                "reads by index, in an order of its own. Leave it out."
            )
    plan = source.plan
    resolved = ResolvedSource(
        spec.label(number),
        size,
        shuffle=plan is None and (shuffle if source.shuffle is None else bool(source.shuffle)),
        plan=plan,
        whole=plan is not None and (batching.by == "batch" or plan.has_whole_batches),
        carries=spec.carries[number],
        blocks=_block_order(spec, number, size, batching),
    )
    wanted = source.main or any(weights[number] for weights in spec.schedule.values())
    if wanted and not resolved.pass_length and not each_once:
        raise InvalidValueError(
            f"Mix {resolved.label} has nothing to draw, yet it is main or has a positive weight. "
            'Remove it, give it weight 0, or use until="each_once".'
        )
    if plan is not None:
        _check_plan(resolved, plan, each_once and batching.by == "sample", batching.drop_last)
    return resolved


def _block_order(spec: MixSpec, number: int, size: int, batching: Batching) -> BlockOrder | None:
    blocks = spec.sources[number].shuffle
    if not isinstance(blocks, Blocks):
        return None
    # The share is the first that the source has, and stays: a run can't change inside a pass.
    parts = (Fraction(w[number], spec.sums[at]) for at, w in spec.schedule.items() if w[number])
    share = batching.size * (next(parts, Fraction(1)) if batching.by == "sample" else Fraction(1))
    ends_epoch = batching.by == "sample" and number in spec.limiting
    return BlockOrder(blocks, size, share, f"Mix {spec.label(number)}", ends_epoch=ends_epoch)


def _check_plan(resolved: ResolvedSource, plan: Plan, must_be_cut: bool, drop_last: bool) -> None:
    label, kind = resolved.label, type(plan).__name__
    if not plan.fits(resolved.size):
        raise InvalidValueError(
            f"Mix {label} has {resolved.size} samples, but its {kind} plan is for {plan.size}. "
            "Build the plan from that source's own data."
        )
    if resolved.whole and must_be_cut:
        raise InvalidValueError(
            f'Mix {label} is a {kind} plan with whole batches, which until="each_once" would '
            'have to cut. Use by="batch", or another until.'
        )
    ends_short = kept_samples(plan) % (plan.batch_size or 1) or (
        isinstance(plan, Distinct) and plan.batch_size is None
    )
    if resolved.whole and drop_last and ends_short:
        raise InvalidValueError(
            f"Mix {label} gives its {kind} plan's own batches, and the last of those is short. "
            "Pass drop_last=True to that plan as well."
        )
    if resolved.pass_length and plan.batch(0).ndim != 1:
        raise InvalidValueError(
            f"Mix {label} is a {kind} plan, which gives tuples and not indices. "
            f"Use {kind} over a Concat instead."
        )


class PassProgress(NamedTuple):
    """Where a source stands in its passes, in terms that outlast a change of the mix.

    Attributes:
        key: what its orders are hashed from: its number in the first mix that had it.
        number: the pass under way, from 0.
        taken: how much of that pass has been drawn: samples, or its plan's whole batches.
        size: the source's size when that pass began.
    """

    key: int
    number: int
    taken: int
    size: int


class _Numbering:
    """The numbers of a source's draws from `start` on.

    They count as if the pass under way were as long as the later ones, and ended with them.

    Attributes:
        first: the number of the first draw.
        lead: what to add to a position in that pass, which is not 0 if the source has grown, or
            if its plan cuts the same samples into other batches.
    """

    def __init__(self, source: ResolvedSource, start: PassProgress) -> None:
        self.start, self._source, plan = start, source, source.plan
        self._unit, self.lead = 1, 0
        if plan is None:
            self.lead = start.size - source.size if start.taken else 0
            self.first = start.taken - self.lead
        elif source.whole and plan.stream_length is not None:
            self._unit = plan.batch_size or 1
            left = count_batches(plan.stream_length - start.taken, self._unit, plan.drop_last)
            self.first = source.pass_length - left
            self.lead = start.taken - self.first * self._unit
        else:
            self.first = min(start.taken, source.pass_length)

    def after(self, draws: int) -> PassProgress:
        """Where the source stands after this many draws."""
        if not draws:
            return self.start
        passes, within = divmod(self.first + draws, self._source.pass_length)
        if not passes and self.start.taken:
            return self.start._replace(taken=within * self._unit + self.lead)
        number = self.start.number + passes
        return PassProgress(self.start.key, number, within * self._unit, self._source.size)


class Passes:
    """Turns each source's count of draws into indices of the sources laid end to end.

    `per_epoch` is how many passes each source begins in an epoch. A source with a plan takes one
    of its epochs for each. The sources start at `starts`, in the epoch `since`.
    """

    def __init__(
        self,
        sources: Sequence[ResolvedSource],
        per_epoch: Sequence[int],
        seed: int,
        starts: Sequence[PassProgress],
        since: int = 0,
    ) -> None:
        self._sources, self._per_epoch, self._seed, self._since = sources, per_epoch, seed, since
        self._numberings = [_Numbering(*pair) for pair in zip(sources, starts, strict=True)]
        self._sizes = np.array([resolved.size for resolved in sources], dtype=np.int64)
        self._offsets = starts_of(self._sizes)
        self._carries = np.array([resolved.carries for resolved in sources])
        self._firsts, leads = np.array([(o.first, o.lead) for o in self._numberings], np.int64).T
        # The sources that `_shuffle_many` can draw.
        self._usual = np.array([s.shuffle and not s.blocks for s in sources]) & (leads == 0)
        self._keys, numbers = np.array([(s.key, s.number) for s in starts], dtype=np.int64).T
        self._numbers = numbers * self._carries  # the others' orders go by the epoch
        self._plans = {
            number: resolved.plan.reseeded(hashing.key(seed, "source", starts[number].key))
            for number, resolved in enumerate(sources)
            if resolved.plan is not None
        }

    def progress(self, source: int, epoch: int, draws: int) -> PassProgress:
        """Where a source stands after its count of draws in an epoch."""
        numbering = self._numberings[source]
        reached = numbering.after(draws)
        passes = reached.number - numbering.start.number
        return reached._replace(number=self._inner_epoch(source, epoch, passes))

    def draw_all(
        self, count: int, cells: Callable[[slice], tuple[Ints, Ints]], epoch: int
    ) -> Chunk:
        """`count` batches, of which `cells` gives any slice's arguments for `draw`."""
        step = max(1, _MOST_CELLS // len(self._sources))
        slices = (slice(at, at + step) for at in range(0, count, step))
        return Chunk.joined([self.draw(*cells(part), epoch) for part in slices])

    def draw(self, firsts: Ints, counts: Ints, epoch: int) -> Chunk:
        """A batch for each column: `counts` draws of each row's source, from its draw `firsts`."""
        firsts, totals = firsts + self._firsts[:, None], counts.sum(axis=1)
        together = self._usual & (totals > 0) & (totals < _WORTH_A_CALL)
        lengths, parts = counts.copy(), []
        if together.any():
            rows = np.flatnonzero(together)
            parts.append((rows, self._shuffle_many(rows, firsts[rows], counts[rows], epoch)))
        for source in np.flatnonzero((totals > 0) & ~together).tolist():
            if self._sources[source].whole:
                taken = counts[source] > 0
                indices, lengths[source, taken] = self._batches(
                    source, firsts[source, taken], epoch
                )
            elif source in self._plans:
                indices = self._windows(source, firsts[source], counts[source], epoch)
            else:
                indices = self._samples(source, spans(firsts[source], counts[source]), epoch)
            parts.append((np.array([source]), indices + self._offsets[source]))
        targets = starts_of(lengths.T.ravel()).reshape(lengths.T.shape).T
        result = np.empty(lengths.sum(), dtype=np.int64)
        for rows, indices in parts:
            result[spans(targets[rows].ravel(), lengths[rows].ravel())] = indices
        return Chunk(result, lengths.sum(axis=0))

    def sample_numbers(self, firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """The arguments of `draw` in samples, numbered as the readers of `Blocks` take turns.

        That goes on from pass to pass, but a source's own plan starts anew with each.
        """
        firsts, counts = firsts + self._firsts[:, None], counts.copy()
        for number, source in enumerate(self._sources):
            numbering = self._numberings[number]
            if source.plan is not None:
                unit = (source.whole and source.plan.batch_size) or 1
                firsts[number] = firsts[number] % (source.pass_length or 1) * unit
                counts[number] *= unit
                continue
            # In the pass that was under way when the source grew, all count by its old size.
            is_old = firsts[number] < source.size
            firsts[number] += self._numbers[number] * source.size
            firsts[number] += is_old * numbering.lead * (1 + self._numbers[number])
        return firsts, counts

    def plan_of(self, source: int, epoch: int, number: int) -> tuple[Plan, int]:
        """The plan of a source that has one, and which of its epochs pass `number` is."""
        return self._plans[source], self._inner_epoch(source, epoch, number)

    def order_of(self, source: int, epoch: int, number: int, positions: Ints) -> Ints:
        """What stands at `positions` of pass `number` of a source without a plan."""
        return self._samples(source, positions + number * self._sources[source].size, epoch)

    def _epoch_key(self, carries: bool, epoch: int) -> int:
        # A source that carries on counts its passes from the start of the run.
        return hashing.key(self._seed, "pass", 0 if carries else epoch)

    def _samples(self, source: int, draws: Ints, epoch: int) -> Ints:
        """These draws of a source without a plan."""
        resolved, lead = self._sources[source], self._numberings[source].lead
        size, before = resolved.size, int(self._numbers[source])
        first, last = int(draws.min()) // size, int(draws.max()) // size
        # Most chunks lie in one pass, and its number and size are then quicker as plain integers.
        passes: int | Ints = first if first == last else draws // size
        positions: Ints = draws - passes * size
        sizes: int | Ints = size
        if lead and not first:  # the pass that was under way when the source grew
            leads = lead * (passes == 0)
            positions, sizes = positions + leads, size + leads
        if not resolved.shuffle:
            return positions
        key = hashing.extend(self._epoch_key(resolved.carries, epoch), int(self._keys[source]))
        if (blocks := resolved.blocks) is not None:
            parts = []
            for number, at in (
                [(passes, slice(None))] if isinstance(passes, int) else _spans_of(passes)
            ):
                own_key = hashing.extend(key, before + number)
                own_size = size if number else size + lead
                parts.append(blocks.samples(positions[at], own_key, own_size, before + number))
            return np.concatenate(parts)
        if isinstance(passes, int):
            return permute(positions, sizes, hashing.extend(key, before + passes))
        return permute(positions, sizes, hashing.extend_all(key, before + passes))

    def _shuffle_many(self, sources: Ints, firsts: Ints, counts: Ints, epoch: int) -> Ints:
        """`_samples` for many shuffled sources in the same few calls."""
        epoch_keys = np.array([self._epoch_key(c, epoch) for c in (False, True)], dtype=np.uint64)
        own = epoch_keys[self._carries[sources].astype(np.intp)]
        keys = hashing.extend_all(own, self._keys[sources])
        totals, some = counts.sum(axis=1), np.flatnonzero(counts)
        sizes = np.repeat(self._sizes[sources], totals)
        passes, positions = np.divmod(spans(firsts.take(some), counts.take(some)), sizes)
        if self._numbers.any():
            passes += np.repeat(self._numbers[sources], totals)
        indices = permute(positions, sizes, hashing.extend_all(np.repeat(keys, totals), passes))
        indices += np.repeat(self._offsets[sources], totals)
        return indices

    def _inner_epoch(self, source: int, epoch: int, number: int) -> int:
        epochs = 0 if self._sources[source].carries else epoch - self._since
        return self._numberings[source].start.number + number + epochs * self._per_epoch[source]

    def _windows(self, source: int, firsts: Ints, counts: Ints, epoch: int) -> Ints:
        """Windows of a source's own stream, cut where they cross into its next pass."""
        plan, length = self._plans[source], self._sources[source].pass_length
        firsts, stops = firsts[counts > 0], (firsts + counts)[counts > 0]
        pieces = (stops - 1) // length - firsts // length + 1
        passes = spans(firsts // length, pieces)
        starts = np.maximum(np.repeat(firsts, pieces) - passes * length, 0)
        lengths = np.minimum(np.repeat(stops, pieces) - passes * length, length) - starts
        parts = [
            plan.windows(starts[at], lengths[at], self._inner_epoch(source, epoch, number))
            for number, at in _spans_of(passes)
        ]
        return np.concatenate(parts)

    def _batches(self, source: int, draws: Ints, epoch: int) -> Chunk:
        plan, resolved = self._plans[source], self._sources[source]
        length, chunks = resolved.pass_length, []
        passes, numbers = np.divmod(draws, length)
        for number, at in _spans_of(passes):
            inner = self._inner_epoch(source, epoch, number)
            if plan.num_batches(inner) != length:
                raise InvalidValueError(
                    f"The plan of Mix {resolved.label} has {plan.num_batches(inner)} batches in "
                    f"its epoch {inner} and {length} in its first. Make them all as long."
                )
            lead = 0 if number else self._numberings[source].lead
            chunks.append(batches_from(plan, numbers[at], inner, lead))
        return Chunk.joined(chunks)


def _spans_of(values: Ints) -> list[tuple[int, slice]]:
    """Each span of equal values: the value, and where the span lies."""
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    stops = [*starts[1:], len(values)]
    return [(int(values[a]), slice(a, b)) for a, b in zip(starts, stops, strict=True)]
