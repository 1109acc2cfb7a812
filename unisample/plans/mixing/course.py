"""What a mix draws from its origin on.

The origin is the start of the run until something changes. A change is a new origin: where each
source stands at that moment, and the weights from there on. Batches are a function of the mix, its
origin and a position, so no history is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.chunk import Chunk
from unisample.plans.mixing.layouts import ByBatch, BySample, Rounding
from unisample.plans.mixing.passes import Batching, Passes, PassProgress, ResolvedSource
from unisample.plans.mixing.spec import MixSpec

# Earlier releases started the shares afresh at each point of a schedule. Their batches are kept
# until a source is this many draws off its share.
TOLERANCE = 4.0


class Moment(NamedTuple):
    """A moment of a run, with all that a mix needs to go on from it.

    Attributes:
        epoch: its epoch.
        position: its position there, as a sampler counts.
        end: the position at that epoch's end.
        samples: the samples since the run began, which a schedule counts.
        weights: weights as they were set, until the schedule's next point; None for the plan's.
        progress: where each source stands.
        errors: how far each source is behind its exact share. See `order.shares.CatchingUp`.
    """

    epoch: int
    position: int
    end: int
    samples: int
    weights: tuple[float, ...] | None
    progress: tuple[PassProgress, ...]
    errors: tuple[int, ...]

    @property
    def when(self) -> tuple[int, int]:
        """Its epoch and its position, by which moments are ordered."""
        return self.epoch, self.position


class Course:
    """A mix's batches from `origin` on, by default from the start of the run.

    Samplers and reports count with it. It is no part of the stable API.

    Under a named `until` an origin is always the start of an epoch.

    Attributes:
        spec: the mix's own rules, whatever the origin.
        sources: how each source is drawn.
        weights: the whole weights at the origin.
        layout: which draws make each batch. It counts positions and epochs from the origin.
        full_length: the position at the end of an epoch that has no change in it.
        unit: the samples that a position counts as, for `until` and the schedule.
        has_named_rule: whether `until` is a rule's name, so that each epoch's shares start afresh.
    """

    def __init__(
        self,
        spec: MixSpec,
        sources: Sequence[ResolvedSource],
        batching: Batching,
        seed: int,
        origin: Moment | None = None,
        tolerance: float = TOLERANCE,
    ) -> None:
        self.spec, self.sources, self.batching, self._seed = spec, sources, batching, seed
        self.has_named_rule = not isinstance(spec.until, int)
        errors = (0,) * len(sources) if origin is None else origin.errors
        self._rest = spec if origin is None else self._rest_of_spec(origin)
        self.weights = self._rest.weights
        kind = BySample if batching.by == "sample" else ByBatch
        layout = kind(self._rest, sources, batching, Rounding(errors, tolerance))
        self.layout: BySample | ByBatch = layout
        if layout.stream_length is None:
            self.full_length, self.unit = layout.num_batches, batching.size
        else:
            self.full_length, self.unit = layout.stream_length, 1
        if origin is None:
            starts = tuple(PassProgress(n, 0, 0, source.size) for n, source in enumerate(sources))
            origin = Moment(0, 0, self.full_length, 0, None, starts, errors)
        elif self.has_named_rule:
            starts = tuple(map(_at_epoch_start, origin.progress, sources))
            origin = origin._replace(end=self.full_length, progress=starts)
        self.origin: Moment = origin

    def starting_at(self, origin: Moment, tolerance: float = TOLERANCE) -> Course:
        """The same mix's course from another origin."""
        return Course(self.spec, self.sources, self.batching, self._seed, origin, tolerance)

    def with_seed(self, seed: int) -> Course:
        """The same course with other orders."""
        return Course(self.spec, self.sources, self.batching, seed, self.origin)

    @functools.cached_property
    def passes(self) -> Passes:
        """Which samples the layout's draws are."""
        origin = self.origin
        return Passes(
            self.sources, self._passes_per_epoch(), self._seed, origin.progress, origin.epoch
        )

    def first_position(self, epoch: int) -> int:
        """The earliest position that it can give in an epoch."""
        return self.origin.position if epoch == self.origin.epoch else 0

    def length(self, epoch: int) -> int:
        """The position at an epoch's end."""
        return self.origin.end if epoch == self.origin.epoch else self.full_length

    def num_batches(self, epoch: int) -> int:
        """The batches in an epoch, with those before the origin."""
        if self.layout.stream_length is None:
            return self.length(epoch)
        return self.layout.num_batches

    def moment(self, epoch: int, position: int) -> Moment:
        """The run as it stands at a position that is not before the origin."""
        if (course := self._of_epoch(epoch)) is not self:
            return course.moment(epoch, position)
        origin, gone = self.origin, self._epoch_start(epoch) + position
        offset, own_epoch = self._in_layout(epoch, position)
        draws = self.layout.draws_before(np.array([position + offset]), own_epoch)[:, 0].tolist()
        progress = tuple(self.passes.progress(n, epoch, count) for n, count in enumerate(draws))
        samples = origin.samples + gone * self.unit
        weights = origin.weights if self.spec.point_before(samples) <= origin.samples else None
        errors = tuple(self.layout.errors_at(gone))
        return Moment(epoch, position, self.length(epoch), samples, weights, progress, errors)

    def next_epoch(self, end: Moment) -> Moment:
        """The end of an epoch, as the start of the next."""
        return end._replace(epoch=end.epoch + 1, position=0, end=self.full_length)

    def with_whole_runs(self, moment: Moment) -> Moment:
        """The moment with the rest of its epoch rounded up to whole runs, as an int `until` is."""
        rest, run = max(0, self.full_length - moment.position), self.batching.run_length
        return moment._replace(end=moment.position + -(-rest // run) * run)

    def batches(self, numbers: Ints, epoch: int) -> Chunk:
        """Several batches of an epoch."""
        if (course := self._of_epoch(epoch)) is not self:
            return course.batches(numbers, epoch)
        if self.layout.stream_length is not None:
            starts = numbers * self.batching.size
            return self.windows(
                starts, np.minimum(self.batching.size, self.full_length - starts), epoch
            )
        offset, own_epoch = self._in_layout(epoch, int(numbers.min()))
        return self.passes.draw_all(
            len(numbers), lambda at: self.layout.batches(numbers[at] + offset, own_epoch), epoch
        )

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> Chunk:
        """Pieces of an epoch, for a mix that is one stream of samples."""
        layout = self.layout
        if not isinstance(layout, BySample) or layout.stream_length is None:
            raise InvalidTypeError("Mix has whole batches only. Use batch().")
        offset, own_epoch = self._in_layout(epoch, int(starts.min()))
        return self.passes.draw_all(
            len(starts),
            lambda at: layout.windows(starts[at] + offset, lengths[at], own_epoch),
            epoch,
        )

    def spare_batches(self, epoch: int) -> range:
        """The batches that top up a last step, in turn."""
        run = self.layout.spare_run() if isinstance(self.layout, ByBatch) else None
        return range(self.first_position(epoch), self.num_batches(epoch)) if run is None else run

    def sample_numbers(self, starts: Ints, epoch: int) -> tuple[Ints, Ints]:
        """For each source and full batch at a position in `starts`: see `Passes.sample_numbers`."""
        if (course := self._of_epoch(epoch)) is not self:
            return course.sample_numbers(starts, epoch)
        layout, (offset, own_epoch) = self.layout, self._in_layout(epoch, int(starts.min()))
        if isinstance(layout, BySample) and layout.stream_length is not None:
            lengths = np.full_like(starts, self.batching.size)
            return self.passes.sample_numbers(*layout.windows(starts + offset, lengths, own_epoch))
        return self.passes.sample_numbers(*layout.batches(starts + offset, own_epoch))

    @functools.cached_property
    def passes_per_batch(self) -> float:
        """The most passes over a source's own plan that one batch meets."""
        rates, rest = [0.0], self._rest
        for number, source in enumerate(self.sources):
            if (plan := source.plan) is None or not source.pass_length:
                continue
            share = max(weights[number] / rest.sums[at] for at, weights in rest.schedule.items())
            draws: float = share
            if self.batching.by == "sample":
                draws = 1 if source.whole else share * self.batching.size
            batches = draws if source.whole else draws / (plan.batch_size or 1)
            own = 0 if self.spec.until == "each_once" else draws / source.pass_length
            rates.append(own + batches * plan._passes_per_batch())
        return max(rates)

    def _rest_of_spec(self, origin: Moment) -> MixSpec:
        """The mix's rules from an origin on, with its weights checked."""
        spec = self.spec
        if origin.weights is None:
            return spec.since(origin.samples, spec.weights_at(origin.samples))
        weights = spec.whole("weights", origin.weights)
        for source, resolved, weight in zip(spec.sources, self.sources, weights, strict=True):
            if weight and not resolved.pass_length and spec.until != "each_once":
                raise InvalidValueError(
                    f"Mix {resolved.label} has nothing to draw. Give it weight 0."
                )
            if source.main and not weight and spec.until == "main":
                raise InvalidValueError(
                    f"Mix {resolved.label} is main, and ends the epoch. Give it a positive weight."
                )
        return spec.since(origin.samples, weights)

    def _passes_per_epoch(self) -> list[int]:
        """How many passes each source that does not carry on begins in an epoch."""
        layout, sources = self.layout, self.sources
        if all(source.carries for source in sources):
            return [0] * len(sources)
        # What is dropped counts too, or the passes would depend on the batch size.
        counts = layout.draws.totals if isinstance(layout, BySample) else layout.epoch_totals
        return [-(-n // (s.pass_length or 1)) for n, s in zip(counts, sources, strict=True)]

    def _epoch_start(self, epoch: int) -> int:
        """The positions from the origin to an epoch's start; at most 0 for its own epoch."""
        origin = self.origin
        if epoch <= origin.epoch:
            return -origin.position
        return origin.end - origin.position + (epoch - origin.epoch - 1) * self.full_length

    def _in_layout(self, epoch: int, position: int) -> tuple[int, int]:
        """What to add to the positions of an epoch, and the epoch, as the layout counts them."""
        origin = self.origin
        if (epoch, position) < origin.when:
            raise InvalidValueError(
                f"The mix was changed at position {origin.position} of epoch {origin.epoch}, and "
                f"can't give epoch {epoch} from position {position} again. Load a state that was "
                f"saved there, or go on with set_epoch({origin.epoch + bool(origin.position)})."
            )
        self.layout.draws.check_epoch(epoch)
        return (0, epoch - origin.epoch) if self.has_named_rule else (self._epoch_start(epoch), 0)

    def _of_epoch(self, epoch: int) -> Course:
        """Where the origin's epoch ends inside a run of batches, the next starts a whole one."""
        origin = self.origin
        ends_inside_run = (origin.end - origin.position) % self.batching.run_length
        is_cut_off = ends_inside_run and not self.has_named_rule and epoch > origin.epoch
        return self._later_epochs if is_cut_off else self

    @functools.cached_property
    def _later_epochs(self) -> Course:
        return self.starting_at(self.next_epoch(self.moment(self.origin.epoch, self.origin.end)))


def _at_epoch_start(progress: PassProgress, source: ResolvedSource) -> PassProgress:
    """A source that does not carry on starts a new pass with each epoch."""
    if source.carries or not progress.taken:
        return progress
    return progress._replace(number=progress.number + 1, taken=0)
