"""What a mix was asked for, checked: its sources, their weights, and when an epoch ends."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Mapping, Sequence
from typing import Literal, SupportsFloat, get_args

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.order.weights import whole_weights
from unisample.plans.fingerprint import shorten
from unisample.plans.mixing.source import Source

Rule = Literal["main", "shortest", "longest", "each_once"]
Schedule = Mapping[int, Sequence[float]] | Mapping[float, Sequence[float]]
RULES: tuple[Rule, ...] = get_args(Rule)


class MixSpec:
    """The rules that `Mix` and `StreamMix` share.

    Attributes:
        weights: whole weights, from the start of a run.
        schedule: whole weights from each point on, with those of point 0 among them.
        sums: the sum of those at each point.
        until: a rule's name, or a number of samples.
        drawn: the sources that have a positive weight at the start.
        limiting: the sources that may not repeat in an epoch.
        carries: for each source, whether it carries on into the next epoch.
        given: the weights at each point as they were typed, before the temperature.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        until: Rule | float | None,
        default_weights: Sequence[int] | None = None,
        temperature: float = 1.0,
        schedule: Schedule | None = None,
    ) -> None:
        self.sources = sources
        self.mains = [number for number, source in enumerate(sources) if source.main]
        self.until = self._check_until(until)
        self.temperature = float(checks.weight("temperature", temperature))
        if not self.temperature:
            raise InvalidValueError("temperature=0 can't be used. Pass a number above 0.")
        self.given = {0: self._given_weights(default_weights)}
        self.schedule = {0: self.whole("weights", self.given[0])}
        if schedule is not None:
            self._add_schedule(schedule)
        self._settle()

    def point_before(self, samples: int) -> int:
        """The point of the schedule whose weights hold after this many samples."""
        return self._points[bisect.bisect_right(self._points, samples) - 1]

    def weights_at(self, samples: int) -> tuple[int, ...]:
        """The whole weights that hold after this many samples."""
        return self.schedule[self.point_before(samples)]

    def since(self, samples: int, weights: tuple[int, ...]) -> MixSpec:
        """The rest of a run after this many samples, with these weights until the next point."""
        rest = copy.copy(self)
        later = self._points[bisect.bisect_right(self._points, samples) :]
        rest.schedule = {0: weights, **{point - samples: self.schedule[point] for point in later}}
        rest._settle()
        return rest

    def _settle(self) -> None:
        self._points, self.weights = list(self.schedule), self.schedule[0]
        self.sums = {point: sum(weights) for point, weights in self.schedule.items()}
        self.drawn = [number for number, weight in enumerate(self.weights) if weight]
        limits = {"main": self.mains, "shortest": self.drawn, "each_once": self.drawn}
        self.limiting = set(limits.get(str(self.until), []))
        self.carries = [
            isinstance(self.until, int) or (self.until == "main" and not source.main)
            for source in self.sources
        ]

    def label(self, number: int) -> str:
        """A source as it is called in messages."""
        name = self.sources[number].name
        return f"source {number}" if name is None else f'source "{name}"'

    def warn_if_idle(self, weights: Sequence[int], counts: Sequence[int], when: str = "") -> None:
        """Warn of sources that have a weight and no draw, by default in a whole epoch."""
        idle = [number for number, weight in enumerate(weights) if weight and not counts[number]]
        when = when or (
            f"under until={self.until!r}, where shares start afresh in each epoch. "
            "Pass an int as until, and they carry on"
        )
        if idle:
            more = f" (like {len(idle) - 1} more)" if len(idle) > 1 else ""
            warn(f"Mix {self.label(idle[0])}{more} is never drawn {when}.")

    def names(self, *alike: Sequence[object]) -> dict[str, object]:
        """For a state, where two sources could swap places unseen but for their names."""
        names = [source.name or "" for source in self.sources]
        traits = set(zip(self.weights, *alike, strict=True))
        if len(set(zip(names, self.weights, *alike, strict=True))) == len(traits):
            return {}
        return {"names": [shorten(sorted(names)), shorten(names)]}

    def ending(self) -> object:
        """All that decides where an epoch ends, for a fingerprint."""
        return ["main", *self.mains] if self.until == "main" else self.until

    def _check_until(self, until: Rule | float | None) -> Rule | int:
        if until is None:
            return "main" if self.mains else "longest"
        if not isinstance(until, str):
            return checks.count("until", until, 1)
        if until == "main" and not self.mains:
            raise InvalidValueError('until="main", but no source is. Give one Source main=True.')
        return checks.choice("until", until, RULES)

    def _given_weights(self, default: Sequence[int] | None) -> Sequence[SupportsFloat]:
        missing = [n for n, source in enumerate(self.sources) if source.weight is None]
        if not missing:
            return [source.weight for source in self.sources if source.weight is not None]
        if default is None or len(missing) < len(self.sources):
            fix = "" if default is None else ", or none, to draw them by their sizes"
            raise InvalidValueError(
                f"The weight of {self.label(missing[0])} is missing. Give every source one{fix}."
            )
        return default

    def whole(self, name: str, weights: Sequence[SupportsFloat]) -> tuple[int, ...]:
        """Weights as they are typed, as whole numbers under the temperature."""
        if not any(weights):
            raise InvalidValueError(
                f"All {name} are 0: {checks.show(list(weights))}. "
                "Give at least one source samples and a positive weight."
            )
        return whole_weights(weights, self.temperature)

    def _add_schedule(self, schedule: Schedule) -> None:
        if not isinstance(schedule, Mapping):
            raise InvalidTypeError(
                f"schedule={checks.show(schedule)} is not a mapping. "
                "Pass {samples_so_far: weights}."
            )
        if schedule and not isinstance(self.until, int):
            raise InvalidValueError(
                f"A schedule would change the length of an epoch under until={self.until!r}. "
                "Pass a number of samples as until."
            )
        for point, weights in schedule.items():
            name = f"schedule[{checks.count('a point in schedule', point)}]"
            listed = checks.items(name, weights)
            if len(listed) != len(self.sources):
                raise InvalidValueError(
                    f"{name} has {len(listed)} weights for {len(self.sources)} sources. "
                    "Give one for each source, in order."
                )
            checked = [checks.weight(f"{name}[{at}]", w) for at, w in enumerate(listed)]
            self.given[int(point)] = checked
            self.schedule[int(point)] = self.whole(f"weights of {name}", checked)
        self.schedule = dict(sorted(self.schedule.items()))
