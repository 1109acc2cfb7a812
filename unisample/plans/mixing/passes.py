"""Which samples a source gives: one pass after another, each in an order of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.permutation import permute
from unisample.order.spans import spans, starts_of
from unisample.plans.chunk import Chunk
from unisample.plans.mixing.place import Onward, Place
from unisample.plans.mixing.resolved import ResolvedSource
from unisample.plans.plan import Plan, batches_from

# A source with this many samples in a chunk is worth NumPy calls of its own.
_WORTH_A_CALL = 2048
# The most cells in a table of counts, which has a row for each source and a column for each batch.
_MOST_CELLS = 2**17


class Passes:
    """Turns each source's count of draws into indices of the sources laid end to end.

    `per_epoch` is how many passes each source begins in an epoch. A source with a plan takes one
    of its epochs for each. The sources start at `places`, in the epoch `since`.
    """

    def __init__(
        self,
        sources: Sequence[ResolvedSource],
        per_epoch: Sequence[int],
        seed: int,
        places: Sequence[Place],
        since: int = 0,
    ) -> None:
        self._sources, self._per_epoch, self._seed, self._since = sources, per_epoch, seed, since
        self._onward = [Onward(*pair) for pair in zip(sources, places, strict=True)]
        self._sizes = np.array([resolved.size for resolved in sources], dtype=np.int64)
        self._offsets = starts_of(self._sizes)
        self._carries = np.array([resolved.carries for resolved in sources])
        self._usual = np.array([s.shuffle and s.plan is None and not s.blocks for s in sources])
        self._firsts, leads = np.array([(o.first, o.lead) for o in self._onward], np.int64).T
        self._usual &= leads == 0
        self._keys, numbers = np.array([place[:2] for place in places], dtype=np.int64).T
        self._numbers = numbers * self._carries  # the others' orders go by the epoch
        self._plans = {
            number: resolved.plan.reseeded(hashing.key(seed, "source", places[number].key))
            for number, resolved in enumerate(sources)
            if resolved.plan is not None
        }

    def place(self, source: int, epoch: int, draws: int) -> Place:
        """Where a source stands after its count of draws in an epoch."""
        place = self._onward[source].after(draws)
        number = self._inner_epoch(source, epoch, place.number - self._onward[source].place.number)
        return place._replace(number=number)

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
        places = starts_of(lengths.T.ravel()).reshape(lengths.T.shape).T
        result = np.empty(lengths.sum(), dtype=np.int64)
        for rows, indices in parts:
            result[spans(places[rows].ravel(), lengths[rows].ravel())] = indices
        return Chunk(result, lengths.sum(axis=0))

    def sample_numbers(self, firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """The arguments of `draw` in samples, numbered as the readers of `Blocks` take turns.

        That goes on from pass to pass, but a source's own plan starts anew with each.
        """
        firsts, counts = firsts + self._firsts[:, None], counts.copy()
        for number, source in enumerate(self._sources):
            onward = self._onward[number]
            if source.plan is not None:
                unit = (source.whole and source.plan.batch_size) or 1
                firsts[number] = firsts[number] % (source.pass_length or 1) * unit
                counts[number] *= unit
                continue
            # In the pass that was under way when the source grew, all count by its old size.
            is_old = firsts[number] < source.size
            firsts[number] += self._numbers[number] * source.size
            firsts[number] += is_old * onward.lead * (1 + self._numbers[number])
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
        resolved, lead = self._sources[source], self._onward[source].lead
        first, size = int(draws.min()) // resolved.size, resolved.size
        is_one_pass = first == int(draws.max()) // size
        passes: Any = first if is_one_pass else draws // size
        positions: Ints = draws - passes * size
        sizes = size
        if lead and not first:  # the pass that was under way when the source grew
            positions, sizes = positions + lead * (passes == 0), size + lead * (passes == 0)
        if not resolved.shuffle:
            return positions
        key = hashing.extend(self._epoch_key(resolved.carries, epoch), int(self._keys[source]))
        passes += int(self._numbers[source])
        if (blocks := resolved.blocks) is not None:
            runs = [(passes, slice(None))] if is_one_pass else _runs(passes)
            sizes_at = np.broadcast_to(sizes, positions.shape)
            parts = [
                blocks.samples(positions[at], hashing.extend(key, n), int(sizes_at[at][0]), n)
                for n, at in runs
            ]
            return np.concatenate(parts)
        extend = hashing.extend if is_one_pass else hashing.extend_all
        return permute(positions, sizes, extend(key, passes))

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
        return self._onward[source].place.number + number + epochs * self._per_epoch[source]

    def _windows(self, source: int, firsts: Ints, counts: Ints, epoch: int) -> Ints:
        """Windows of a source's own stream, cut where they cross into its next pass."""
        plan, length = self._plans[source], self._sources[source].pass_length
        firsts, stops = firsts[counts > 0], (firsts + counts)[counts > 0]
        pieces = (stops - 1) // length - firsts // length + 1
        passes = spans(firsts // length, pieces)
        starts = np.maximum(np.repeat(firsts, pieces) - passes * length, 0)
        lengths = np.minimum(np.repeat(stops, pieces) - passes * length, length) - starts
        parts = [
            plan.windows(starts[run], lengths[run], self._inner_epoch(source, epoch, number))
            for number, run in _runs(passes)
        ]
        return np.concatenate(parts)

    def _batches(self, source: int, draws: Ints, epoch: int) -> Chunk:
        plan, resolved = self._plans[source], self._sources[source]
        length, chunks = resolved.pass_length, []
        passes, numbers = np.divmod(draws, length)
        for number, run in _runs(passes):
            inner = self._inner_epoch(source, epoch, number)
            if plan.num_batches(inner) != length:
                raise InvalidValueError(
                    f"The plan of Mix {resolved.label} has {plan.num_batches(inner)} batches in "
                    f"its epoch {inner} and {length} in its first. Make them all as long."
                )
            lead = 0 if number else self._onward[source].lead
            chunks.append(batches_from(plan, numbers[run], inner, lead))
        return Chunk.joined(chunks)


def _runs(values: Ints) -> list[tuple[int, slice]]:
    """Each run of equal values: the value, and where the run lies."""
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    stops = [*starts[1:], len(values)]
    return [(int(values[a]), slice(a, b)) for a, b in zip(starts, stops, strict=True)]
