"""Where a source stands in its passes, in terms that outlast a change of the mix."""

from __future__ import annotations

from typing import NamedTuple

from unisample.plans.mixing.resolved import ResolvedSource
from unisample.plans.plan import count_batches


class Place(NamedTuple):
    """Where a source stands.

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


class Onward:
    """A source's draws from a place on.

    They are numbered as if the pass under way were as long as the later ones, and ended with them.

    Attributes:
        first: the number of the first draw.
        lead: what to add to a position in that pass, which is not 0 if the source has grown, or
            if its plan cuts the same samples into other batches.
    """

    def __init__(self, source: ResolvedSource, place: Place) -> None:
        self.place, self._source, plan = place, source, source.plan
        self._unit, self.lead = 1, 0
        if plan is None:
            self.lead = place.size - source.size if place.taken else 0
            self.first = place.taken - self.lead
        elif source.whole and plan.stream_length is not None:
            self._unit = plan.batch_size or 1
            left = count_batches(plan.stream_length - place.taken, self._unit, plan.drop_last)
            self.first = source.pass_length - left
            self.lead = place.taken - self.first * self._unit
        else:
            self.first = min(place.taken, source.pass_length)

    def after(self, draws: int) -> Place:
        """Where the source stands after this many draws."""
        if not draws:
            return self.place
        passes, within = divmod(self.first + draws, self._source.pass_length)
        if not passes and self.place.taken:
            return self.place._replace(taken=within * self._unit + self.lead)
        number = self.place.number + passes
        return Place(self.place.key, number, within * self._unit, self._source.size)
