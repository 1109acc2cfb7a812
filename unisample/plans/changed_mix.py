"""A mix from its latest change on.

A change is a new origin: each source's place at that moment, and the weights from there on. Batches
are a function of the mix, that origin and a position, so no history is kept.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.plans.chunk import Chunk
from unisample.plans.mix import Mix
from unisample.plans.mixing.inner_plans import passes_per_batch
from unisample.plans.mixing.layouts import BySample, passes_per_epoch
from unisample.plans.mixing.passes import Passes
from unisample.plans.mixing.place import Place
from unisample.plans.plan import Plan, count_batches


class Origin(NamedTuple):
    """A moment of a run. Under a named `until` a mix can start only at an epoch's start.

    Attributes:
        epoch: its epoch.
        position: its position there, as a sampler counts.
        end: the position at that epoch's end.
        samples: the samples since the run began, which a schedule counts.
        weights: weights as they were set, until the schedule's next point; None for the plan's.
        places: where each source stands.
        errors: how far each source is behind its exact share. See `order.catching_up`.
    """

    epoch: int
    position: int
    end: int
    samples: int
    weights: tuple[float, ...] | None
    places: tuple[Place, ...]
    errors: tuple[int, ...]

    @staticmethod
    def first(mix: Mix) -> Origin:
        """The start of a run, from which a mix gives its own batches."""
        places = tuple(Place(number, 0, 0, size) for number, size in enumerate(mix.sizes))
        return Origin(0, 0, full_length(mix), 0, None, places, (0,) * len(places))


def full_length(mix: Mix) -> int:
    """The position at the end of an epoch without a change."""
    return mix.num_batches() if mix.stream_length is None else mix.stream_length


def samples_a_position(mix: Mix) -> int:
    """What a position counts as, for `until` and the schedule."""
    return mix._batch_size if mix.has_whole_batches else 1


class ChangedMix(Plan):
    """`mix` from `origin` on. `tolerance` replaces that of its schedule.

    Attributes:
        origin: the origin, with its `end` worked out under a named rule.
        weights: the whole weights there.
    """

    def __init__(self, mix: Mix, origin: Origin, tolerance: float | None = None) -> None:
        spec, given = mix._spec, origin.weights
        self.weights = spec.whole("weights", given) if given else spec.weights_at(origin.samples)
        rest = spec.since(origin.samples, self.weights, origin.errors)
        rest.tolerance = tolerance or rest.tolerance
        self._check_drawn(mix, self.weights)
        self.mix, self._layout, self._is_endless = mix, mix._laid_out(rest), type(mix.until) is int
        super().__init__(mix.size, self._layout.batch_size, mix.seed)
        self.drop_last, self.each_once, self.run_length = (
            mix.drop_last,
            mix.each_once,
            mix.run_length,
        )
        self._length = full_length(mix)
        if not self._is_endless:
            layout = self._layout
            self._length = layout.num_batches if mix.has_whole_batches else layout.draws.length
            places = map(_for_named_rule, origin.places, rest.carries)
            origin = origin._replace(end=self._length, places=tuple(places))
            if given:
                mix._check_epoch(layout)
        self.origin, self.stream_length = origin, None if mix.has_whole_batches else self._length
        self._pass_rate = passes_per_batch(mix, rest)
        per_epoch = passes_per_epoch(self._layout, mix._sources)
        self._passes = Passes(mix._sources, per_epoch, mix.seed, origin.places, origin.epoch)

    def length(self, epoch: int) -> int:
        """The position at an epoch's end."""
        return self.origin.end if epoch == self.origin.epoch else self._length

    def moment(self, epoch: int, position: int) -> Origin:
        """The run as it stands at a place that is not before the origin."""
        if (plan := self._for(epoch)) is not self:
            return plan.moment(epoch, position)
        origin, spec = self.origin, self.mix._spec
        gone = self._gone(epoch) + position
        samples = origin.samples + gone * samples_a_position(self.mix)
        offset, inner = self._where(epoch, position)
        draws = self._layout.draws_before(np.array([position + offset]), inner)[:, 0].tolist()
        places = tuple(self._passes.place(n, epoch, count) for n, count in enumerate(draws))
        errors = tuple(self._layout.errors_at(gone)) if self._is_endless else origin.errors
        weights = origin.weights if spec.point_before(samples) <= origin.samples else None
        return Origin(epoch, position, self.length(epoch), samples, weights, places, errors)

    def num_batches(self, epoch: int = 0) -> int:
        if self.stream_length is None:
            return self.length(epoch)
        return count_batches(self.stream_length, self.mix._batch_size, self.drop_last)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        if self.stream_length is not None:
            starts = numbers * self.mix._batch_size
            lengths = np.minimum(self.mix._batch_size, self.stream_length - starts)
            return Chunk(self.windows(starts, lengths, epoch), lengths)
        if (plan := self._for(epoch)) is not self:
            return plan.chunk(numbers, epoch)
        offset, inner = self._where(epoch, int(numbers.min()))
        return self._passes.draw_all(
            len(numbers), lambda at: self._layout.batches(numbers[at] + offset, inner), epoch
        )

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> Ints:
        layout, (offset, inner) = self._layout, self._where(epoch, int(starts.min()))
        if not isinstance(layout, BySample):
            return super().windows(starts, lengths, epoch)
        return self._passes.draw_all(
            len(starts), lambda at: layout.windows(starts[at] + offset, lengths[at], inner), epoch
        ).indices

    def sample_numbers(self, starts: Ints, epoch: int) -> tuple[Ints, Ints]:
        """For each source and full batch at a position in `starts`: see `Passes.sample_numbers`."""
        if (plan := self._for(epoch)) is not self:
            return plan.sample_numbers(starts, epoch)
        layout, (offset, inner) = self._layout, self._where(epoch, int(starts.min()))
        if isinstance(layout, BySample) and self.stream_length is not None:
            cells = layout.windows(starts + offset, np.full_like(starts, self.batch_size), inner)
        else:
            cells = layout.batches(starts + offset, inner)
        return self._passes.sample_numbers(*cells)

    def arrange(self, indices: Ints) -> Ints:
        return self.mix.arrange(indices)

    def spare_batches(self, count: int, epoch: int) -> Ints:
        run = range(self._first_position(epoch), self.length(epoch))
        if not (self._is_endless or isinstance(self._layout, BySample)):
            run = self._layout.spare_run()
        return run.start + np.arange(count, dtype=np.int64) % len(run)

    def settings(self) -> Mapping[str, Any]:
        return self.mix.settings()

    def _first_position(self, epoch: int) -> int:
        return self.origin.position if epoch == self.origin.epoch else 0

    def _passes_per_batch(self) -> float:
        return self._pass_rate

    def _gone(self, epoch: int) -> int:
        """From the origin to an epoch's start."""
        origin = self.origin
        later = origin.end + (epoch - origin.epoch - 1) * self._length
        return (later if epoch > origin.epoch else 0) - origin.position

    def _where(self, epoch: int, position: int) -> tuple[int, int]:
        """What to add to the positions of an epoch, and the epoch, as the layout counts them."""
        origin = self.origin
        if (epoch, position) < origin[:2]:
            raise InvalidValueError(
                f"The mix was changed at position {origin.position} of epoch {origin.epoch}, and "
                f"can't give epoch {epoch} from position {position} again. Load a state that was "
                f"saved there, or go on with set_epoch({origin.epoch + bool(origin.position)})."
            )
        if (epoch + 1) * self._length * samples_a_position(self.mix) > checks.LARGEST:
            raise InvalidValueError(f"epoch={epoch} lies past 2**62 samples. Use an earlier one.")
        return (self._gone(epoch), 0) if self._is_endless else (0, epoch - origin.epoch)

    def _for(self, epoch: int) -> ChangedMix:
        """Where the origin's epoch ends inside a run, the next starts with a whole one."""
        origin = self.origin
        is_cut = self._is_endless and (origin.end - origin.position) % self.run_length
        if not is_cut or epoch <= origin.epoch:
            return self

        def later() -> ChangedMix:
            end = self.moment(origin.epoch, origin.end)
            return ChangedMix(self.mix, next_epoch(end, self.mix))

        return self.cached("later", later)

    @staticmethod
    def _check_drawn(mix: Mix, weights: Sequence[int]) -> None:
        for source, resolved, weight in zip(mix.sources, mix._sources, weights, strict=True):
            if weight and not resolved.pass_length and not mix.each_once:
                raise InvalidValueError(
                    f"Mix {resolved.label} has nothing to draw. Give it weight 0."
                )
            if source.main and not weight and mix.until == "main":
                raise InvalidValueError(
                    f"Mix {resolved.label} is main, and ends the epoch. Give it a positive weight."
                )


def next_epoch(end: Origin, mix: Mix) -> Origin:
    """The end of an epoch, as the start of the next."""
    return end._replace(epoch=end.epoch + 1, position=0, end=full_length(mix))


def _for_named_rule(place: Place, carries: bool) -> Place:
    """A source that does not carry on starts a new pass with each epoch."""
    return place if carries else place._replace(number=place.number + bool(place.taken), taken=0)
