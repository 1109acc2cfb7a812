"""A plan, a rank and a cursor."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar, cast

from unisample import checks
from unisample.data.selection import describe, selections_of
from unisample.errors import InvalidTypeError, InvalidValueError, StateError, warn
from unisample.plans.fingerprint import digest_of
from unisample.plans.mix import Mix, carrying_rounding_from
from unisample.plans.plan import Plan
from unisample.protocols import SavedState, State
from unisample.sampling import block_state
from unisample.sampling.base import BaseSampler, Weights
from unisample.sampling.block_advice import BlockWatch
from unisample.sampling.cursor import Cursor, EpochPosition, Loop
from unisample.sampling.resumable import BatchSampler, FixedSettings
from unisample.sampling.route import Route
from unisample.sampling.state import (
    check_same_plan,
    check_same_split,
    damaged,
    read_state,
    whole_number,
    write_state,
)
from unisample.sampling.steps import WHICH_TAIL, Steps, Tail, choose_tail, epoch_length
from unisample.world import ALONE, Locator, World, find_world, has_other_ranks

_T = TypeVar("_T")


@BatchSampler.register
class Sampler(FixedSettings, BaseSampler):
    """Yields one rank's batches of a plan, as lists of indices. Each loop is one epoch.

    `process_group` is asked at each use, so a sampler made before the group starts is right.
    """

    _has_ported_tail = False

    def __init__(
        self,
        plan: Plan,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail | None = None,
        process_group: Callable[[], World | None] | None = None,
        rotate: bool = False,
    ) -> None:
        self.rotate = checks.flag("rotate", rotate)
        if not isinstance(plan, Plan):
            raise InvalidTypeError(
                f"plan={checks.show(plan)} is not a plan. Pass one such as Batches(...) or "
                "Mix(...); a StreamMix has no indices, and goes to us.loader."
            )
        self.plan = plan
        # What is drawn in the plan's place, once the run has left the plan's own course.
        self._changed: Plan | None = None
        self.tail = choose_tail(tail, plan.drop_last, plan.each_once)
        says_nothing = tail is None and self.tail == "pad" and not self._has_ported_tail
        self._asks_for_tail = says_nothing and plan._may_evaluate()
        self._locator = Locator(rank, world_size, process_group)
        self._checked: World | None = None
        self._block_watch = BlockWatch()
        self._selections = plan._selections
        self._splits: dict[tuple[int, int], str | None] = {}
        self._own_cursor = Cursor(self._is_spent, self._confirm, peeks_move_on=plan._is_shuffled())
        # Epoch 0 is where it starts anyway, and to name it would change what a state resumes.
        self._heard = {link: link.latest() for link in plan._links if not link.latest().epoch}
        self._links = plan._links
        for link in plan._links:
            link.is_followed = True
        self._check(self._locator.guess())

    @property
    def world(self) -> World:
        """This process's rank and the world size, as they are now."""
        world = self._locator.find()
        if world != self._checked:
            self._check(world)
        return world

    @property
    def batch_size(self) -> int | None:
        return self.plan.batch_size

    def steps(self, rank: int | None = None) -> Steps:
        """This rank's steps, or another's, in the whole of the current or coming epoch."""
        world = self.world if rank is None else find_world(rank, self.world.size)
        return Steps(self._drawn, world, self.tail, self.epoch, rotate=self.rotate)

    def __len__(self) -> int:
        return self.steps().count

    def __iter__(self) -> Generator[list[Any], None, None]:
        return self.deliver(iter, is_bare=True)

    def deliver(
        self, load: Callable[[Steps], Iterable[_T]], *, is_bare: bool = False
    ) -> Generator[_T, None, None]:
        """One loop, in which `load` turns the steps into batches, one for each, however early."""
        self._cursor.overtake_peek()
        return self.deliver_route(lambda route: route.until_turn(load), is_bare=is_bare)

    def deliver_route(
        self, load: Callable[[Route], Iterable[_T]], *, is_bare: bool = False
    ) -> Generator[_T, None, None]:
        """The same, for a `load` that can follow a skip or a change without starting anew."""
        if not self._cursor.begin():
            return
        self._begin()
        place = self._cursor.coming()
        route = Route(self._steps(place))
        self._check_last_step(route.steps)
        yield from self._cursor.follow(place, route.batches(load), route, is_bare=is_bare)

    def skip(self, steps: int) -> None:
        """Pass over the next `steps` steps without reading them, into later epochs if need be."""
        left, (place, route) = checks.integer("steps", steps), self._here()
        if not left:
            return
        epoch, ahead = place.epoch, self._steps(place)
        while left > ahead.overall:
            left, epoch = left - ahead.overall, epoch + 1
            ahead = self._steps(EpochPosition(epoch))
            if not ahead.overall:
                raise InvalidValueError(f"skip({steps}) passes the end: epoch {epoch} is empty.")
            if not ahead.plan.has_whole_batches:  # so all epochs are as long
                whole, left = divmod(left - 1, ahead.overall)
                epoch, left = epoch + whole, left + 1
        target = EpochPosition(epoch, ahead.position_after(left))
        if route is not None:
            end = EpochPosition(place.epoch, epoch_length(route.steps.plan, place.epoch))
            route.turn(self._steps(target if epoch == place.epoch else end))
        self._cursor.move(target)

    def set_weights(self, weights: Weights) -> None:
        """Refused: this needs `allow_changes`."""
        raise InvalidValueError(
            "set_weights needs a Mix with named sources. Pass allow_changes=True with it to "
            "us.loader or us.batch_sampler."
        )

    def remaining(self) -> int:
        """This rank's steps between the place of a saved state and the end of its epoch."""
        return self._steps(self._reached(is_saved=False)).count

    def coming(self) -> Steps:
        """This rank's steps in the next loop."""
        return self._steps(self._cursor.coming())

    def start_at(self, epoch: int, position: int) -> None:
        """Make the next loop start there, even if nothing is left of that epoch."""
        self._cursor.load(EpochPosition(epoch, position))
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> State:
        """A small JSON object, the same on every rank, that says how far the run has come."""
        epoch, position = self._reached()
        plan, position = self._drawn, position or 0
        fingerprint = plan.fingerprint(epoch, position) | plan._notes(epoch, position)
        blocks = block_state.note(plan)
        if (split := self._split()) is not None:
            fingerprint["split"] = split
        return write_state(fingerprint | blocks, epoch, position, plan.fingerprint(0, 0) | blocks)

    def load_state_dict(self, state: SavedState) -> None:
        """Go on from a state, on any backend and world size. A refused state changes nothing."""
        place, self._changed = self._read(state)
        self._cursor.load(place)
        for link in self._links:
            if self._cursor.coming().epoch > place.epoch:
                link.note_finished(place.epoch)

    def note_loader(self, dataset: object, processes: int) -> None:
        """A loader says what it reads, and in how many processes, which `Blocks` must suit."""
        self._selections, self._splits = selections_of(dataset) or self.plan._selections, {}
        self._block_watch.workers = processes

    def latest_bare_loop(self) -> Loop | None:
        """The loop that a state would tell of, if someone else's loader may have read it."""
        loop = self._cursor.latest()
        return loop if loop is not None and loop.is_bare else None

    def surplus(self) -> int:
        """The samples that all ranks' last step repeats, or if negative leaves out."""
        if self.tail == "exact":
            return 0
        whole = (
            self._drawn.stream_length or Steps(self._drawn, ALONE, "exact", self.epoch).samples()
        )
        return sum(self.steps(rank).samples() for rank in range(self.world.size)) - whole

    def __repr__(self) -> str:
        rank, size = self._locator.guess()
        return f"<rank {rank} of {size}, tail={self.tail!r}, epoch {self.epoch} of {self.plan!r}>"

    @property
    def _cursor(self) -> Cursor:  # type: ignore[override]
        """It has first caught up with `set_epoch` on the samplers that the plan was made from."""
        for link in self._links:
            if (latest := link.latest()) != self._heard.get(link):
                self._heard[link], counted = latest, self._own_cursor.counted
                self._own_cursor.set_epoch(latest.epoch)
                link.check_not_behind(counted)
        return self._own_cursor

    @property
    def _drawn(self) -> Plan:
        if self._changed is None and self.plan._has_scripts_seed and self._may_be_shared():
            self._changed = self.plan._with_seed(0)
        return self.plan if self._changed is None else self._changed

    def _may_be_shared(self) -> bool:
        """Whether ranks share its order out, which a trainer may do without its knowing."""
        return self.plan._is_one_order and (self._locator.guess().size > 1 or has_other_ranks())

    def _split(self, start: int = 0, stop: int = checks.LARGEST) -> str | None:
        """A digest of what subsets have picked between two indices, if any have."""
        if (start, stop) not in self._splits:
            # They lie in order, and a mix asks once for each of its sources.
            first, last = (
                bisect.bisect_left(self._selections, bound, key=lambda selection: selection.start)
                for bound in (start, stop)
            )
            picked = list(describe(self._selections[first:last], start, stop))
            self._splits[start, stop] = digest_of(picked) if picked else None
        return self._splits[start, stop]

    def _reached(self, *, is_saved: bool = True) -> EpochPosition:
        return self._cursor.place(is_saved=is_saved)

    def _here(self) -> tuple[EpochPosition, Route | None]:
        """Where the next batch would be, and the route of the loop that would give it."""
        if (loop := self._cursor.running()) is None:
            left = self._cursor.latest()
            was_left = left is not None and not left.finished and left.delivered > 1
            epoch, position = self._reached(is_saved=False) if was_left else self._cursor.coming()
            return EpochPosition(epoch, position or 0), None
        route = cast(Route, loop.position_after)
        return EpochPosition(loop.epoch, route.steps.position_after(route.taken)), route

    def _begin(self) -> None:
        """A loop is about to start."""
        if self._cursor.has_peeked_on() and self.world.size > 1:
            raise InvalidValueError(
                "Two loops in a row were left after one batch. Each would use up an epoch, on this "
                "rank alone if the others don't do the same. To go on from batch to batch, keep "
                "one iterator: batches = iter(loader); next(batches). Or call set_epoch first."
            )
        epoch, position = self._cursor.coming()
        if self._straddles(epoch, position or 0, self.world.size):
            size, run = self.world.size, getattr(self.plan, "run_length", 1)
            is_endless_mix = isinstance(self.plan, Mix) and type(self.plan.until) is int
            way_out = "Name the sources and pass allow_changes=True, which starts a new run here"
            warn(
                f"The state is {position} batches into its epoch, so on {size} ranks some steps "
                f"fall into two runs of run_length={run}, until that epoch ends. "
                + (way_out if is_endless_mix else f"Resume on {math.gcd(position, size)} rank(s)")
                + "."
            )
        self._watch_blocks(epoch, position or 0)

    def _watch_blocks(self, epoch: int, position: int) -> None:
        ranks = self._locator.guess().size
        self._block_watch.check(self._drawn, ranks, self.rotate, epoch, position)

    def _straddles(self, epoch: int, position: int, size: int) -> bool:
        """Whether runs that would each fill whole steps no longer do."""
        plan = self._drawn
        if not position or getattr(plan, "run_length", 1) % size:
            return False
        is_off = (position - plan._first_position(epoch)) % size
        return bool(is_off) and position < epoch_length(plan, epoch)

    def _read(self, state: SavedState) -> tuple[EpochPosition, Plan | None]:
        """The place in a state of format 1, and what is to be drawn from there if not the plan."""
        fingerprint, (epoch, saved) = read_state(state)
        saved = saved.item() if getattr(saved, "ndim", None) == 0 else saved
        reached = int(saved) if checks.is_integer(saved) else 0
        plan = self.plan._as_saved(fingerprint, epoch, reached)
        own, notes = plan.fingerprint(epoch, reached), plan._notes(epoch, max(reached, 0))
        check_same_plan(fingerprint, own | notes, block_state.ways_out(fingerprint, plan))
        check_same_split(fingerprint.get("split"), self._split())
        position, end = whole_number("position", saved), epoch_length(plan, epoch)
        if position > end:
            raise StateError(
                f"The state is damaged: its position {position} is past the epoch's end at {end}."
            )
        place, rounding = EpochPosition(epoch, position), fingerprint.get("rounding")
        if rounding == "carried" or not (
            isinstance(plan, Mix) and (rounding or "rounding" in notes)
        ):
            return place, None if plan is self.plan else plan
        return place, carrying_rounding_from(plan, *_rounding_place(rounding or place))

    def _setting(self, name: str, default: object) -> object:
        return getattr(self.plan, name, None)

    def _steps(self, place: EpochPosition) -> Steps:
        epoch, position = place
        return Steps(self._drawn, self.world, self.tail, epoch, position or 0, rotate=self.rotate)

    def _confirm(self) -> None:
        self._locator.confirm()

    def _is_spent(self, place: EpochPosition) -> bool:
        world = self._locator.guess()
        return not Steps(self._drawn, world, self.tail, place.epoch, place.position or 0).overall

    def _check_last_step(self, steps: Steps) -> None:
        if self._asks_for_tail and steps.ending()[1]:
            raise InvalidValueError(
                f"The last step does not divide among the {steps.world.size} ranks, and a plan "
                f"with shuffle=False may be for evaluation or for training. {WHICH_TAIL}"
            )

    def _check(self, world: World) -> None:
        plan = self.plan
        drops = plan.drop_last or self.tail == "drop"
        if drops and not Steps(plan, world, self.tail, 0).overall:
            has = f"{plan.num_batches()} batches"
            if not plan.has_whole_batches:
                has = f"{plan.stream_length} samples"
            raise InvalidValueError(
                f"An epoch of {has} does not fill one step of batch_size={plan.batch_size} on "
                f"{world.size} rank(s), so dropping the last step leaves none. Lower batch_size, "
                'or pass drop_last=False and tail="pad".'
            )
        if self._asks_for_tail:
            self._check_last_step(Steps(plan, world, self.tail, 0))
        advice = plan.advice(world.size)
        self._checked = world
        if advice:
            warn(advice)


def _rounding_place(saved: object) -> tuple[int, int]:
    """The epoch and the position up to which a release let a schedule's rounding build up."""
    if not isinstance(saved, Sequence) or len(saved) != 2:
        raise damaged("rounding", saved)
    return whole_number("rounding", saved[0]), whole_number("rounding", saved[1])
