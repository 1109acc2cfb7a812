"""Which draws make each batch of a mix: some of every source, or all of one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.shares import ReservedShares
from unisample.order.timeline import Scheduled
from unisample.plans.mixing.draw_counts import DrawCounts
from unisample.plans.mixing.resolved import ResolvedSource
from unisample.plans.mixing.spec import MixSpec
from unisample.plans.plan import count_batches


class BySample:
    """One stream of samples from all sources, cut into batches.

    A source whose plan has whole batches, such as `PK`, gets a reserved part of every batch. The
    mix then has whole batches too.
    """

    def __init__(
        self, spec: MixSpec, sources: Sequence[ResolvedSource], batch_size: int, drop_last: bool
    ) -> None:
        self.batch_size: int | None = batch_size
        self._size, self._spec, self._sources = batch_size, spec, sources
        self._reserved = [number for number, source in enumerate(sources) if source.whole]
        lengths = [source.pass_length for source in sources]
        self.draws = DrawCounts(spec, lengths, self._draws, self._shares)
        self.stream_length = None if self._reserved else self.draws.length
        self.num_batches = count_batches(self.draws.length, batch_size, drop_last)

    @functools.cached_property
    def epoch_totals(self) -> list[int]:
        """Each source's draws in the batches of the first epoch."""
        return self.draws.timeline.count(min(self.draws.length, self.num_batches * self._size))

    def batches(self, numbers: Ints, epoch: int) -> tuple[Ints, Ints]:
        """For each source and batch, the first draw and the number of draws."""
        starts = numbers * self._size
        return self.windows(starts, np.minimum(self._size, self.draws.length - starts), epoch)

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> tuple[Ints, Ints]:
        """The same for any windows of the stream."""
        stops = starts + lengths
        if (starts[1:] == stops[:-1]).all():
            counts = self.draws.before(np.append(starts, stops[-1]), epoch)
            return counts[:, :-1], np.diff(counts, axis=1)
        counts = self.draws.before(np.concatenate([starts, stops]), epoch)
        firsts = counts[:, : len(starts)]
        return firsts, counts[:, len(starts) :] - firsts

    def draws_before(self, positions: Ints, epoch: int) -> Ints:
        """Each source's draws before a sampler's `positions`, with those that it carried in."""
        return self.draws.before(positions * (self._size if self._reserved else 1), epoch)

    def position_of(self, samples: int) -> int:
        """Where a point of the schedule lies, in the unit of a sampler's position."""
        return self._draws(samples) // (self._size if self._reserved else 1)

    def _draws(self, samples: int) -> int:
        return -(-samples // self._size) * self._size if self._reserved else samples

    def errors_at(self, position: int) -> list[int]:
        """Under an int `until`, each source's error at a position counted from the run's start."""
        return _scheduled(self.draws).errors(position * (self._size if self._reserved else 1))

    def corrects_before(self, position: int) -> bool:
        """Whether carried rounding has changed a draw before such a position."""
        draws = position * (self._size if self._reserved else 1)
        return _scheduled(self.draws).corrects_before(draws)

    def _shares(self, weights: Sequence[int], split: Callable[[Sequence[int]], Any]) -> Any:
        if not self._reserved:
            return split(weights)
        for number in self._reserved:
            self._check_share(self._sources[number], weights[number], sum(weights))
        return ReservedShares(weights, self._reserved, self._size, split)

    def _check_share(self, source: ResolvedSource, weight: int, total: int) -> None:
        own = source.plan.batch_size if source.plan is not None else None
        what = f"Mix {source.label} is a {type(source.plan).__name__} plan with batches of"
        if own is None:
            raise InvalidValueError(f'{what} varying sizes. Use by="batch".')
        if weight and weight * self._size != own * total:
            fix = f"Give it {own / self._size:.6g} of the weight ({own} in {self._size})"
            raise InvalidValueError(
                f"{what} {own}, but its share of batch_size={self._size} is "
                f"{weight * self._size / total:.15g}. "
                f'{fix if own <= self._size else "Raise batch_size"}, or use by="batch".'
            )


class ByBatch:
    """Runs of batches, each run from one source.

    A source that may not repeat ends on a short batch and a short run. Under "each_once" the short
    runs come last, so that all runs before them line up with the steps.
    """

    stream_length = None

    def __init__(
        self,
        spec: MixSpec,
        sources: Sequence[ResolvedSource],
        batch_size: int,
        drop_last: bool,
        run_length: int,
    ) -> None:
        self._size, self._run = batch_size, run_length
        limiting = set(spec.limiting)
        batches = [
            source.pass_length
            if source.whole
            else count_batches(source.size, batch_size, drop_last and number in limiting)
            for number, source in enumerate(sources)
        ]
        runs = [count_batches(n, run_length, s in limiting) for s, n in enumerate(batches)]
        self.draws = DrawCounts(spec, runs, self._draws, draw_size=batch_size * run_length)
        enders = spec.drawn if spec.until == "each_once" else [self.draws.ended_by]
        # Each row is a source and one of its batches.
        self._short_runs = np.array(
            [
                (s, n)
                for s in enders
                if s is not None
                for n in range(runs[s] * run_length, batches[s])
            ],
            dtype=np.int64,
        ).reshape(-1, 2)
        self._in_whole_runs = self.draws.length * run_length
        self.num_batches = self._in_whole_runs + len(self._short_runs)
        self._steps = np.array([1 if s.whole else batch_size for s in sources], dtype=np.int64)
        self._ends = np.array(
            [s.pass_length if n in limiting else 2**63 - 1 for n, s in enumerate(sources)],
            dtype=np.int64,
        )
        sizes = {
            self._batch_size_of(source, number in limiting and not drop_last)
            for number, source in enumerate(sources)
            if any(weights[number] for weights in spec.schedule.values())
        }
        self.batch_size = sizes.pop() if len(sizes) == 1 else None

    @functools.cached_property
    def epoch_totals(self) -> list[int]:
        """Each source's draws in the batches of the first epoch."""
        drawn = np.array(self.draws.totals, dtype=np.int64) * self._run
        drawn += np.bincount(self._short_runs[:, 0], minlength=len(drawn))
        totals: list[int] = np.minimum(drawn * self._steps, self._ends).tolist()
        return totals

    def batches(self, numbers: Ints, epoch: int) -> tuple[Ints, Ints]:
        """For each source and batch, the first draw and the number of draws."""
        columns = np.arange(len(numbers))
        runs, within = np.divmod(numbers, self._run)
        before = self.draws.before(runs, epoch)
        sources = (self.draws.before(runs + 1, epoch) - before).argmax(axis=0)
        batches = before[sources, columns] * self._run + within
        late = numbers >= self._in_whole_runs
        sources[late], batches[late] = self._short_runs[numbers[late] - self._in_whole_runs].T
        firsts, counts = np.zeros_like(before), np.zeros_like(before)
        firsts[sources, columns] = first = batches * self._steps[sources]
        counts[sources, columns] = np.minimum(self._steps[sources], self._ends[sources] - first)
        return firsts, counts

    def draws_before(self, positions: Ints, epoch: int) -> Ints:
        """Each source's draws before a sampler's `positions`, with those that it carried in."""
        runs, within = np.divmod(np.minimum(positions, self._in_whole_runs), self._run)
        before = self.draws.before(runs, epoch)
        batches = before * self._run + (self.draws.before(runs + 1, epoch) - before) * within
        for at in np.flatnonzero(positions > self._in_whole_runs):
            late = self._short_runs[: positions[at] - self._in_whole_runs, 0]
            batches[:, at] += np.bincount(late, minlength=len(batches))
        draws: Ints = np.minimum(batches * self._steps[:, None], self._ends[:, None])
        return draws

    def errors_at(self, position: int) -> list[int]:
        """As for `BySample`, in runs. A run that has begun counts by its batches so far."""
        runs, within = divmod(position, self._run)
        errors = _scheduled(self.draws).errors(runs)
        after = _scheduled(self.draws).errors(runs + 1) if within else errors
        return [e + (a - e) * within // self._run for e, a in zip(errors, after, strict=True)]

    def corrects_before(self, position: int) -> bool:
        """As for `BySample`."""
        return _scheduled(self.draws).corrects_before(-(-position // self._run))

    def spare_run(self) -> range:
        """The first batches of the source whose short run ends the epoch; else the whole epoch."""
        if self.draws.ended_by is None or not len(self._short_runs):
            return range(self.num_batches)
        start = self.draws.timeline.phases[0].most_within({self.draws.ended_by: 0})[0] * self._run
        return range(start, min(start + self._run, self.num_batches))

    def position_of(self, samples: int) -> int:
        """Where a point of the schedule lies, in the unit of a sampler's position."""
        return self._draws(samples) * self._run

    def _draws(self, samples: int) -> int:
        return -(-samples // (self._size * self._run))

    def _batch_size_of(self, source: ResolvedSource, may_end_short: bool) -> int | None:
        plan = source.plan
        if plan is None:
            return None if may_end_short and source.size % self._size else self._size
        ends_short = not plan.drop_last and (plan.stream_length or 0) % (plan.batch_size or 1)
        return None if ends_short else plan.batch_size


def passes_per_epoch(layout: BySample | ByBatch, sources: Sequence[ResolvedSource]) -> list[int]:
    """How many passes each source that does not carry on begins in an epoch."""
    if all(source.carries for source in sources):
        return [0] * len(sources)
    # What is dropped counts too, or the passes would depend on the batch size.
    counts = layout.draws.totals if isinstance(layout, BySample) else layout.epoch_totals
    return [-(-n // (s.pass_length or 1)) for n, s in zip(counts, sources, strict=True)]


def _scheduled(draws: DrawCounts) -> Scheduled:
    return cast(Scheduled, draws.timeline)
