"""A sampler whose mix may change, while it runs and at a restart."""

from __future__ import annotations

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import SupportsFloat

import numpy as np

from unisample import checks
from unisample.errors import InvalidValueError, StateError, escaped, suggest
from unisample.order.weights import as_typed
from unisample.plans.mix import Mix, starting_at
from unisample.plans.mixing.course import Course, Moment
from unisample.protocols import SavedState, State
from unisample.sampling import changing_state
from unisample.sampling.base import Weights
from unisample.sampling.changing_state import SavedSource
from unisample.sampling.cursor import EpochPosition
from unisample.sampling.route import Route
from unisample.sampling.sampler import Sampler
from unisample.sampling.state import check_same_split, damaged, format_of
from unisample.sampling.steps import Steps, Tail
from unisample.tensors import tensor_as_array, tensor_types
from unisample.world import World

_log = logging.getLogger(__name__)


class ChangingSampler(Sampler):
    """What `allow_changes=True` makes of a `Mix`.

    Each change makes a copy of the mix with a new origin, which is drawn in the plan's place.

    Attributes:
        changes: in words, what differed from the state that was loaded last.
        removed: the sources that it remembers, and that its mix does not have.
    """

    allows_changes = True
    plan: Mix
    _changed: Mix

    def __init__(
        self,
        plan: Mix,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail | None = None,
        process_group: Callable[[], World | None] | None = None,
        rotate: bool = False,
    ) -> None:
        self._names = _names_of(plan)
        super().__init__(
            plan,
            rank=rank,
            world_size=world_size,
            tail=tail,
            process_group=process_group,
            rotate=rotate,
        )
        self._changed = plan
        self.changes: list[str] = []
        self.removed: list[SavedSource] = []
        # Whether the loaded epoch was finished, and a larger `until` makes it go on.
        self._is_extended = False

    def set_epoch(self, epoch: int) -> None:
        course = self._changed.course
        origin = course.origin
        is_unstarted = self._cursor.latest() is None and self._cursor.coming() == origin.when
        if self._is_extended and is_unstarted and checks.integer("epoch", epoch) > origin.epoch:
            # The caller takes the saved epoch for finished, as it was under the old `until`.
            self._changed = starting_at(self.plan, course.next_epoch(origin))
        super().set_epoch(epoch)

    def set_weights(self, weights: Weights) -> None:
        """Give the sources new weights from the next batch on."""
        start, route = self._next_change()
        now, spec = self._changed.course.moment(*start), self.plan.course.spec
        old = now.weights or tuple(map(_as_float, spec.given[spec.point_before(now.samples)]))
        new = self._merged(weights, old)
        changed = starting_at(self.plan, now._replace(weights=new))
        if new == old:
            return
        self._check_step(changed)
        self._changed, self._is_extended = changed, False
        loop = self._cursor.latest()
        if route is not None:
            route.turn(self._steps(start))
            self._cursor.move(start)
        elif loop is None and (saved := self._reached().epoch) < start.epoch:
            # The loaded epoch stays finished, whatever its length under the new weights.
            self._cursor.move(EpochPosition(saved, changed.course.length(saved)))
        elif loop is not None and (loop.epoch, loop.delivered) == (start.epoch, 1):
            # The latest loop was a peek, and a state has to point before its batch.
            self._cursor.move(start)
        self._watch_blocks(*start)

    def state_dict(self) -> State:
        """A JSON object of format 2, the same on every rank."""
        course, (epoch, position) = self._changed.course, self._reached()
        now = _saved_moment(course, epoch, position or 0)
        splits = [self._split(start, start + size) for start, size in self._extents().values()]
        return changing_state.write(self.plan, course.origin, now, self.removed, splits)

    def load_state_dict(self, state: SavedState) -> None:
        """Go on from a state, of this mix or of another. A refused state changes nothing."""
        if format_of(state) == 1:
            place, drawn = self._read(state)
            self._changed = drawn if isinstance(drawn, Mix) else self.plan
            self.changes, self.removed, self._is_extended = [], [], False
        else:
            place = self._take_over(changing_state.read(state))
        self._cursor.load(place)
        self._line_up(self._locator.guess().size)
        if self.changes:
            _log.info("The mix has changed: %s.", escaped("; ".join(self.changes)))

    def _take_over(self, saved: changing_state.Saved) -> EpochPosition:
        """Draw what follows a state of format 2, and say from where."""
        origin, removed, changes = changing_state.match(saved, self.plan)
        extents = self._extents()
        for source in saved.sources:
            if source.name in extents:  # what it has grown by is new to the state
                start = extents[source.name][0]
                own = self._split(start, start + source.size)
                check_same_split(source.split, own, f'source "{source.name}"')
        try:
            changed = starting_at(self.plan, origin or saved.origin)
        except InvalidValueError as error:
            raise StateError(
                f"The weights that set_weights gave do not suit this plan: {error} Or change the "
                "plan's own weights, which then replace them."
            ) from error
        course, now = changed.course, saved.now
        if origin is None and _saved_moment(course, *now.when) != now:
            raise damaged("position", now.position)
        self._changed, self.changes, self.removed = changed, changes, removed
        was_finished = now.position == now.end
        self._is_extended = was_finished and 0 < course.origin.position < course.origin.end
        if origin is not None and origin.epoch > now.epoch:
            return EpochPosition(now.epoch, course.length(now.epoch))
        return EpochPosition(*(origin or now).when)

    def _extents(self) -> dict[str, tuple[int, int]]:
        """Each source's first index and size."""
        starts = itertools.accumulate(self.plan.sizes, initial=0)
        return dict(zip(self._names, zip(starts, self.plan.sizes, strict=False), strict=True))

    def _next_change(self) -> tuple[EpochPosition, Route | None]:
        """Where new weights would start, and the route of the loop that they would turn."""
        here, route = self._here()
        course = self._changed.course
        if not (course.has_named_rule and here.position):
            return here, route
        is_left = route is None and self._cursor.coming().epoch > here.epoch
        if here.position < course.length(here.epoch) and not is_left:
            raise InvalidValueError(
                f"set_weights in the middle of an epoch would change its length under "
                f"until={self.plan.until!r}. Call it between epochs, or pass an int as until."
            )
        return EpochPosition(here.epoch + 1, 0), None

    def _reached(self, *, is_saved: bool = True) -> EpochPosition:
        """A change between two loops ends the epoch before it, even one that was left early."""
        place, course = super()._reached(is_saved=is_saved), self._changed.course
        origin = course.origin
        if place.epoch < origin.epoch and not origin.position and self._cursor.latest():
            return EpochPosition(origin.epoch - 1, course.length(origin.epoch - 1))
        return place

    def _begin(self) -> None:
        self._line_up(self.world.size)  # the process group may have started since the load
        super()._begin()

    def _line_up(self, ranks: int) -> None:
        """On more ranks than before, runs start anew so that each step has one source again."""
        course, (epoch, position) = self._changed.course, self._cursor.coming()
        if not course.has_named_rule and self._straddles(epoch, position or 0, ranks):
            origin = course.with_whole_runs(course.moment(epoch, position))
            self._changed = starting_at(self.plan, origin)
            self.changes.append(f"a new run of batches starts, for {ranks} ranks")

    def _merged(self, weights: Weights, old: tuple[float, ...]) -> tuple[float, ...]:
        """The argument of `set_weights` as a weight for each source, checked."""
        if isinstance(weights, Mapping):
            known = set(self._names)
            for name in weights:
                if name not in known:
                    raise InvalidValueError(
                        f"set_weights got the unknown source {checks.show(name)}. "
                        + suggest(name, self._names)
                    )
            listed = [weights.get(name, was) for name, was in zip(self._names, old, strict=True)]
        elif len(listed := checks.items("weights", _as_array(weights))) != len(self._names):
            raise InvalidValueError(
                f"set_weights got {len(listed)} weights for {len(self._names)} sources. "
                "Give one for each, in order, or a mapping by name."
            )
        pairs = zip(self._names, map(_unwrapped, listed), strict=True)
        return tuple(_as_float(checks.weight(f"weights[{name!r}]", w)) for name, w in pairs)

    def _check_step(self, changed: Mix) -> None:
        whole_epoch = changed.course.origin.epoch + 1
        if not Steps(changed, self._locator.guess(), self.tail, whole_epoch).overall:
            raise InvalidValueError(
                f"With these weights an epoch under until={self.plan.until!r} would not fill one "
                "step. Give the source that ends it a smaller weight."
            )


def _saved_moment(course: Course, epoch: int, position: int) -> Moment:
    """The moment that a state holds for a position.

    At an epoch's end the sources stand as they will start the next, if that is the origin or the
    rule is a named one: those that do not carry on have then left their pass.
    """
    is_next_origin = (epoch + 1, 0) == course.origin.when
    if position == course.length(epoch) and (
        is_next_origin or (course.has_named_rule and position)
    ):
        start = course.origin if is_next_origin else course.moment(epoch + 1, 0)
        return start._replace(epoch=epoch, position=position, end=position)
    return course.moment(epoch, position)


def _names_of(mix: Mix) -> list[str]:
    names = [source.name for source in mix.sources]
    if None in names:
        raise InvalidValueError(
            f"allow_changes=True matches sources by name, and source {names.index(None)} has none. "
            'Give each Source one, such as name="web".'
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InvalidValueError(
            f'allow_changes=True matches sources by name, and {count} are called "{name}". '
            "Give each a name of its own."
        )
    return list(map(str, names))


def _as_array(value: object) -> object:
    return tensor_as_array(value) if isinstance(value, tensor_types()) else value


def _unwrapped(value: object) -> object:
    """An array or a tensor of a single number, as that."""
    array = _as_array(value)
    if isinstance(array, np.ndarray) and array.shape in ((), (1,)):
        return array.reshape(())[()]
    return array


def _as_float(weight: SupportsFloat) -> float:
    return float(as_typed(weight))
