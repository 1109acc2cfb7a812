"""A sampler whose mix may change, while it runs and at a restart."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any, cast

from unisample import checks
from unisample.errors import InvalidValueError, StateError, suggest
from unisample.order.weights import as_typed
from unisample.plans.changed_mix import ChangedMix, Origin, next_epoch
from unisample.plans.mix import Mix
from unisample.sampling import changing_state
from unisample.sampling.cursor import EpochPosition
from unisample.sampling.matching import match, whole_runs
from unisample.sampling.resumable import Weights
from unisample.sampling.route import Route
from unisample.sampling.sampler import Sampler
from unisample.sampling.state import damaged, format_of
from unisample.sampling.steps import Steps
from unisample.tensors import tensor_as_array, tensor_types

_log = logging.getLogger(__name__)


class ChangingSampler(Sampler):
    """What `allow_changes=True` makes of a `Mix`.

    Attributes:
        changes: in words, what differed from the state that was loaded last.
        removed: the sources that it remembers, and that its mix does not have.
    """

    allows_changes = True
    plan: Mix
    _changed: ChangedMix

    def __init__(self, plan: Mix, **where: Any) -> None:
        self._names = _names_of(plan)
        super().__init__(plan, **where)
        self._changed = ChangedMix(plan, Origin.first(plan))
        self.changes: list[str] = []
        self.removed: list[changing_state.SavedSource] = []
        self._is_extended = False

    def set_epoch(self, epoch: int) -> None:
        origin = self._changed.origin
        is_unstarted = self._cursor.latest() is None and self._cursor.coming() == origin[:2]
        if self._is_extended and is_unstarted and checks.integer("epoch", epoch) > origin.epoch:
            # The caller takes the saved epoch for finished, as it was under the old `until`.
            self._changed = ChangedMix(self.plan, next_epoch(origin, self.plan))
        super().set_epoch(epoch)

    def set_weights(self, weights: Weights) -> None:
        """Give the sources new weights from the next batch on."""
        (epoch, position), route = self._here()
        mix, changed = self.plan, self._changed
        if type(mix.until) is not int and position:
            is_left = route is None and self._cursor.coming().epoch > epoch
            if position < changed.length(epoch) and not is_left:
                raise InvalidValueError(
                    f"set_weights in the middle of an epoch would change its length under "
                    f"until={mix.until!r}. Call it between epochs, or pass an int as until."
                )
            epoch, position, route = epoch + 1, 0, None
        now = changed.moment(epoch, position)
        was = now.weights or mix._spec.given[mix._spec.point_before(now.samples)]
        new = ChangedMix(mix, now._replace(weights=self._merged(weights, was)))
        if new.origin.weights == tuple(map(_as_float, was)):
            return
        self._check_step(new)
        self._changed, self._is_extended = new, False
        if route is not None:
            route.turn(self._steps(EpochPosition(epoch, position)))
            self._cursor.move(EpochPosition(epoch, position))
        elif self._cursor.latest() is None and (saved := self._reached().epoch) < epoch:
            self._cursor.move(EpochPosition(saved, new.length(saved)))  # it stays finished
        elif (peek := self._cursor.latest()) and (peek.epoch, peek.delivered) == (epoch, 1):
            self._cursor.move(EpochPosition(epoch, position))  # its state is no longer the peek's
        self._watch_blocks(epoch, position)

    def state_dict(self) -> dict[str, Any]:
        """A JSON object of format 2, the same on every rank."""
        changed, (epoch, position) = self._changed, self._reached()
        if (loop := self._cursor.latest()) is not None and loop.is_stale:
            changed = cast(ChangedMix, cast(Route, loop.position).steps.plan)
        now = _moment(changed, epoch, position or 0)
        return changing_state.write(self.plan, changed.origin, now, self.removed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state, of this mix or of another. A refused state changes nothing."""
        mix, is_extended = self.plan, False
        changes: list[str] = []
        removed: list[changing_state.SavedSource] = []
        if format_of(state) == 1:
            place, read = self._read(state)
            changed = read if isinstance(read, ChangedMix) else ChangedMix(mix, Origin.first(mix))
        else:
            saved = changing_state.read(state)
            origin, removed, changes = match(saved, mix)
            changed = self._from(origin or saved.origin)
            place = EpochPosition(*(origin or saved.now)[:2])
            if origin is None and _moment(changed, *place) != saved.now:
                raise damaged("position", place.position)
            if place.epoch > saved.now.epoch:
                place = EpochPosition(saved.now.epoch, changed.length(saved.now.epoch))
            is_extended = saved.now.position == saved.now.end
        self._changed, self.changes, self.removed = changed, changes, removed
        self._is_extended = is_extended and 0 < changed.origin.position < changed.origin.end
        self._cursor.load(place)
        self._line_up(self._locator.guess().size)
        if changes:
            _log.info("The mix has changed: %s.", "; ".join(changes))

    def _reached(self, *, is_saved: bool = True) -> EpochPosition:
        """A change between two loops ends the epoch before it, even one that was left early."""
        place, changed = super()._reached(is_saved=is_saved), self._changed
        origin = changed.origin
        if place.epoch < origin.epoch and not origin.position and self._cursor.latest():
            return EpochPosition(origin.epoch - 1, changed.length(origin.epoch - 1))
        return place

    def _begin(self) -> None:
        self._line_up(self.world.size)  # the process group may have started since the load
        super()._begin()

    def _line_up(self, ranks: int) -> None:
        """On more ranks than before, runs start anew so that each step has one source again."""
        epoch, position = self._cursor.coming()
        if type(self.plan.until) is int and self._straddles(epoch, position or 0, ranks):
            now = self._changed.moment(epoch, position)
            self._changed = ChangedMix(self.plan, whole_runs(now, self.plan))
            self.changes.append(f"a new run of batches starts, for {ranks} ranks")

    def _from(self, origin: Origin) -> ChangedMix:
        try:
            return ChangedMix(self.plan, origin)
        except InvalidValueError as error:
            raise StateError(
                f"The weights that set_weights gave do not suit this plan: {error} Or change the "
                "plan's own weights, which then replace them."
            ) from error

    def _merged(self, weights: Any, was: Any) -> tuple[float, ...]:
        if isinstance(weights, Mapping):
            for name in weights:
                if name not in self._names:
                    raise InvalidValueError(
                        f"set_weights got the unknown source {checks.show(name)}. "
                        + suggest(name, self._names)
                    )
            listed = [weights.get(name, old) for name, old in zip(self._names, was, strict=True)]
        elif len(listed := checks.items("weights", _as_array(weights))) != len(self._names):
            raise InvalidValueError(
                f"set_weights got {len(listed)} weights for {len(self._names)} sources. "
                "Give one for each, in order, or a mapping by name."
            )
        pairs = zip(self._names, map(_unwrapped, listed), strict=True)
        return tuple(_as_float(checks.weight(f"weights[{name!r}]", w)) for name, w in pairs)

    def _check_step(self, changed: ChangedMix) -> None:
        if not Steps(changed, self._locator.guess(), self.tail, changed.origin.epoch + 1).overall:
            raise InvalidValueError(
                f"With these weights an epoch under until={self.plan.until!r} would not fill one "
                "step. Give the source that ends it a smaller weight."
            )


def _moment(changed: ChangedMix, epoch: int, position: int) -> Origin:
    """`changed.moment`, also at the end of the epoch before an origin, and before a first loop."""
    origin = changed.origin
    if (epoch, position) < origin[:2]:
        if (epoch + 1, 0) == origin[:2] and position == changed.length(epoch):
            return origin._replace(epoch=epoch, position=position, end=position)
        return changed.moment(epoch, position)  # which refuses
    now = changed.moment(epoch, position)
    if type(changed.mix.until) is not int and 0 < position == now.end:
        after = changed.moment(epoch + 1, 0)  # sources that start anew have left their pass
        return after._replace(epoch=epoch, position=position, end=position)
    return now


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


def _as_array(value: Any) -> Any:
    return tensor_as_array(value) if isinstance(value, tensor_types()) else value


def _unwrapped(value: Any) -> Any:
    """An array or a tensor of a single number, as that."""
    array = _as_array(value)
    return array.reshape(())[()] if getattr(array, "shape", None) in ((), (1,)) else array


def _as_float(weight: Any) -> float:
    return float(as_typed(weight))
