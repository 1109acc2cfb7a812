"""Which draws make each batch of a mix: some of every source, or all of one.

A draw is one sample that the mix takes from a source, or one batch of a source's own plan. A layout
only counts draws; `passes` says which samples they are.

Under an int `until` all epochs are one sequence of draws, so a position may lie past the end of the
epoch that it is given with.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.shares import ReservedShares, Shares, shares_of
from unisample.order.timeline import Scheduled, Timeline, using_up
from unisample.plans.mixing.passes import Batching, ResolvedSource
from unisample.plans.mixing.spec import MixSpec
from unisample.plans.plan import count_batches


class Rounding(NamedTuple):
    """How shares are rounded under an int `until`. See `order.shares.CatchingUp`.

    Attributes:
        errors: how far each source starts behind its exact share.
        tolerance: shares start afresh at a point of the schedule while all errors are below this.
    """

    errors: tuple[int, ...]
    tolerance: float


class DrawCounts:
    """A spec's `until` rule, worked out in draws: samples, or runs of batches.

    Args:
        spec: the mix's rules.
        rounding: how its shares are rounded.
        capacities: the draws that make one pass of each source.
        draws: turns a number of samples, from `until` or the schedule, into draws.
        reserve: makes the shares, where some sources have a reserved part of every batch.
        draw_size: the samples in a draw.

    Attributes:
        length: the draws in an epoch.
        ended_by: under "main" and "shortest", the source that would repeat next.
    """

    def __init__(
        self,
        spec: MixSpec,
        rounding: Rounding,
        capacities: Sequence[int],
        draws: Callable[[int], int],
        reserve: Callable[[Sequence[int], Sequence[int]], ReservedShares] | None = None,
        draw_size: int = 1,
    ) -> None:
        self._spec, self._rounding, self._most = spec, rounding, checks.LARGEST // draw_size
        self.ended_by: int | None = None
        if spec.until == "each_once":
            self.timeline = using_up(spec.weights, capacities)
            self.length = sum(capacities[source] for source in spec.drawn)
        elif isinstance(spec.until, int):
            weights = {draws(point): w for point, w in spec.schedule.items()}
            self.timeline = Scheduled(weights, *rounding, reserve or shares_of)
            self.length = draws(spec.until)
        else:
            shares = reserve(spec.weights, ()) if reserve else Shares(spec.weights)
            self.timeline = Timeline({0: shares})
            if spec.until == "longest":
                self.length = shares.least_covering({s: capacities[s] for s in spec.drawn})
            else:
                limits = {source: capacities[source] for source in spec.limiting}
                self.length, self.ended_by = shares.most_within(limits)
        if self.length > self._most:
            raise InvalidValueError(
                f"An epoch under until={spec.until!r} would have over 2**62 samples. "
                "Raise the smallest weight, or pass a number of samples as until."
            )

    @functools.cached_property
    def totals(self) -> list[int]:
        """Each source's draws in the first epoch; under a named rule, in every epoch."""
        return self.timeline.count(self.length)

    def before(self, points: Ints, epoch: int) -> Ints:
        """Each source's draws before `points` of an epoch, with those it carried into the epoch."""
        self.check_epoch(epoch)
        if isinstance(self._spec.until, int):
            return self.timeline.counts(points + epoch * self.length)
        counts = self.timeline.counts(points)
        if epoch:
            counts = counts + epoch * np.c_[self.totals] * np.c_[self._spec.carries]
        return counts

    def errors(self, draws: int) -> list[int]:
        """Each source's error after this many draws. Only an int `until` adds to the errors."""
        if isinstance(self.timeline, Scheduled):
            return self.timeline.errors(draws)
        return list(self._rounding.errors)

    def corrects_before(self, draws: int) -> bool:
        """Whether carried rounding has changed any of this many draws."""
        return isinstance(self.timeline, Scheduled) and self.timeline.corrects_before(draws)

    def check_epoch(self, epoch: int) -> None:
        """Refuse an epoch whose positions would overflow."""
        if (epoch + 1) * self.length > self._most:
            raise InvalidValueError(f"epoch={epoch} lies past 2**62 samples. Use an earlier one.")

    def warn_of_idle_sources(self, given: Sequence[int]) -> None:
        """Shares that start afresh too soon never reach a source of small weight.

        `given` is each source's draws in the batches of an epoch.
        """
        spec, timeline = self._spec, self.timeline
        if isinstance(spec.until, int):
            ever = [any(weights) for weights in zip(*spec.schedule.values(), strict=True)]
            ended = [
                was and not w for was, w in zip(ever, spec.weights_at(checks.LARGEST), strict=True)
            ]
            spec.warn_if_idle(
                ended,
                timeline.count(timeline.starts[-1]),
                "before the schedule gives it the weight 0. Raise its weight, or move that point",
            )
        elif spec.until != "each_once":
            spec.warn_if_idle(spec.weights, given)


class BySample:
    """One stream of samples from all sources, cut into batches.

    A source whose plan has whole batches, such as `PK`, gets a reserved part of every batch. The
    mix then has whole batches too.
    """

    def __init__(
        self,
        spec: MixSpec,
        sources: Sequence[ResolvedSource],
        batching: Batching,
        rounding: Rounding,
    ) -> None:
        self.batch_size: int | None = batching.size
        self._size, self._sources = batching.size, sources
        self._reserved = [number for number, source in enumerate(sources) if source.whole]
        # A sampler's position counts samples, or batches where those must stay whole.
        self._unit = batching.size if self._reserved else 1
        lengths = [source.pass_length for source in sources]
        reserve = self._reserved_shares if self._reserved else None
        self.draws = DrawCounts(spec, rounding, lengths, self._draws, reserve)
        self.stream_length = None if self._reserved else self.draws.length
        self.num_batches = count_batches(self.draws.length, batching.size, batching.drop_last)

    @functools.cached_property
    def epoch_totals(self) -> list[int]:
        """Each source's draws in the batches of the first epoch."""
        return self.draws.timeline.count(min(self.draws.length, self.num_batches * self._size))

    def batches(self, numbers: Ints, epoch: int) -> tuple[Ints, Ints]:
        """For each source and full batch, the first draw and the number of draws."""
        return self.windows(numbers * self._size, np.full_like(numbers, self._size), epoch)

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
        return self.draws.before(positions * self._unit, epoch)

    def errors_at(self, position: int) -> list[int]:
        """Each source's error at a position."""
        return self.draws.errors(position * self._unit)

    def corrects_before(self, position: int) -> bool:
        """Whether carried rounding has changed a draw before a position."""
        return self.draws.corrects_before(position * self._unit)

    def position_of(self, samples: int) -> int:
        """Where a point of the schedule lies, in the unit of a sampler's position."""
        return -(-samples // self._unit)

    def _draws(self, samples: int) -> int:
        return self.position_of(samples) * self._unit

    def _reserved_shares(self, weights: Sequence[int], errors: Sequence[int]) -> ReservedShares:
        total = sum(weights)
        for number in self._reserved:
            self._check_share(self._sources[number], weights[number], total)
        return ReservedShares(weights, self._reserved, self._size, errors)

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
        batching: Batching,
        rounding: Rounding,
    ) -> None:
        batch_size, run_length, drop_last = batching.size, batching.run_length, batching.drop_last
        self._size, self._run, self._weights = batch_size, run_length, spec.weights
        limiting = spec.limiting
        batches = [
            source.pass_length
            if source.whole
            else count_batches(source.size, batch_size, drop_last and number in limiting)
            for number, source in enumerate(sources)
        ]
        runs = [count_batches(n, run_length, s in limiting) for s, n in enumerate(batches)]
        self.draws = DrawCounts(
            spec, rounding, runs, self._draws, draw_size=batch_size * run_length
        )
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
        in_whole_runs = self.draws.length * run_length
        self.num_batches = in_whole_runs + len(self._short_runs)
        self._short_runs_start = checks.LARGEST if isinstance(spec.until, int) else in_whole_runs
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
        late = numbers >= self._short_runs_start
        sources[late], batches[late] = self._short_runs[numbers[late] - self._short_runs_start].T
        firsts, counts = np.zeros_like(before), np.zeros_like(before)
        firsts[sources, columns] = first = batches * self._steps[sources]
        counts[sources, columns] = np.minimum(self._steps[sources], self._ends[sources] - first)
        return firsts, counts

    def draws_before(self, positions: Ints, epoch: int) -> Ints:
        """Each source's draws before a sampler's `positions`, with those that it carried in."""
        runs, within = np.divmod(np.minimum(positions, self._short_runs_start), self._run)
        before = self.draws.before(runs, epoch)
        batches = before * self._run + (self.draws.before(runs + 1, epoch) - before) * within
        for at in np.flatnonzero(positions > self._short_runs_start):
            late = self._short_runs[: positions[at] - self._short_runs_start, 0]
            batches[:, at] += np.bincount(late, minlength=len(batches))
        draws: Ints = np.minimum(batches * self._steps[:, None], self._ends[:, None])
        return draws

    def errors_at(self, position: int) -> list[int]:
        """As for `BySample`, in runs. A run that has begun counts by its batches so far."""
        runs, within = divmod(position, self._run)
        errors = self.draws.errors(runs)
        after = self.draws.errors(runs + 1) if within else errors
        return [e + (a - e) * within // self._run for e, a in zip(errors, after, strict=True)]

    def corrects_before(self, position: int) -> bool:
        """As for `BySample`."""
        return self.draws.corrects_before(-(-position // self._run))

    def spare_run(self) -> range | None:
        """The first batches of the source whose short run ends the epoch, if there is one."""
        if self.draws.ended_by is None or not len(self._short_runs):
            return None
        runs_before, _ = Shares(self._weights).most_within({self.draws.ended_by: 0})
        start = runs_before * self._run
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
