"""A plan, a rank and a cursor."""

from __future__ import annotations

import functools
from abc import ABC
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, StateError, warn
from unisample.plans.plan import Plan
from unisample.sampling.cursor import Cursor, EpochPosition
from unisample.sampling.resumable import BatchSampler, FixedSettings
from unisample.sampling.state import check_same_plan, read_state, whole_number, write_state
from unisample.sampling.steps import Steps, Tail, choose_tail, epoch_length
from unisample.world import ALONE, Locator, World, find_world

_T = TypeVar("_T")


@BatchSampler.register
class Sampler(FixedSettings, ABC):
    """Yields one rank's batches of a plan, as lists of indices. Each loop is one epoch.

    `process_group` is asked at each use, so a sampler made before the group starts is right.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail | None = None,
        process_group: Callable[[], World | None] | None = None,
    ) -> None:
        if not isinstance(plan, Plan):
            raise InvalidTypeError(
                f"plan={checks.show(plan)} is not a plan. Pass one such as Batches(...) or "
                "Mix(...); a StreamMix has no indices, and goes to us.loader."
            )
        self.plan = plan
        self.tail = choose_tail(tail, plan.drop_last, plan.each_once)
        self._locator = Locator(rank, world_size, process_group)
        self._checked: World | None = None
        self._own_cursor = Cursor(self._is_spent, self._confirm)
        # Epoch 0 is where it starts anyway, and to name it would change what a state resumes.
        self._heard = {link: link.latest() for link in plan._links if not link.latest()[1]}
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
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        return self._cursor.epoch()

    def steps(self, rank: int | None = None) -> Steps:
        """This rank's steps, or another's, in the whole of the current or coming epoch."""
        world = self.world if rank is None else find_world(rank, self.world.size)
        return Steps(self.plan, world, self.tail, self.epoch)

    def __len__(self) -> int:
        return self.steps().count

    def __iter__(self) -> Iterator[list[Any]]:
        return self.deliver(iter, is_bare=True)

    def deliver(
        self, load: Callable[[Steps], Iterable[_T]], *, is_bare: bool = False
    ) -> Generator[_T, None, None]:
        """One loop, in which `load` turns the steps into batches, one for each, however early."""
        place = self._cursor.coming()
        steps = self._steps(place)
        position = functools.partial(_position, steps)  # a closure would not pickle
        yield from self._cursor.follow(place, load(steps), position, is_bare=is_bare)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start or from a position just loaded in it."""
        self._cursor.set_epoch(epoch)

    def remaining(self) -> int:
        """This rank's steps between the place of a saved state and the end of its epoch."""
        return self._steps(self._cursor.place(is_saved=False)).count

    def is_resumed(self) -> bool:
        """Whether the next loop goes on from a loaded position past an epoch's start."""
        return self._cursor.is_resumed()

    def coming(self) -> Steps:
        """This rank's steps in the next loop."""
        return self._steps(self._cursor.coming())

    def start_at(self, epoch: int, position: int) -> None:
        """Make the next loop start there, even if nothing is left of that epoch."""
        self._cursor.load(EpochPosition(epoch, position))
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A small JSON object, the same on every rank, that says how far the run has come."""
        epoch, position = self._cursor.place()
        return write_state(self.plan.fingerprint(epoch, position or 0), epoch, position or 0)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state, on any backend and world size. A refused state changes nothing."""
        fingerprint, (epoch, saved) = read_state(state)
        plan = self.plan
        saved = saved.item() if getattr(saved, "ndim", None) == 0 else saved
        reached = int(saved) if checks.is_integer(saved) else 0
        check_same_plan(fingerprint, plan.fingerprint(epoch, reached))
        position, end = whole_number("position", saved), epoch_length(plan, epoch)
        if position > end:
            raise StateError(
                f"The state is damaged: its position {position} is past the epoch's end at {end}."
            )
        if not plan.has_whole_batches and position < end and position % (plan.batch_size or 1):
            raise StateError(
                f"The state is {position} samples into its epoch, which is not a whole number of "
                f"batches of batch_size={plan.batch_size}. Keep batch_size times world size as it "
                "was, or change it at the end of an epoch."
            )
        self._cursor.load(EpochPosition(epoch, position))

    def warn_if_inexact(self, consumer: str, advice: str = "") -> None:
        """Warn if something that promises each sample once will not get that."""
        if self.tail == "exact":
            return
        whole = self.plan.stream_length or Steps(self.plan, ALONE, "exact", self.epoch).samples()
        if count := sum(self.steps(rank).samples() for rank in range(self.world.size)) - whole:
            does = "repeats" if count > 0 else "leaves out"
            warn(
                f'{consumer} should see each sample once, but tail="{self.tail}" {does} '
                f'{abs(count)} in the last step. Pass tail="exact" and no drop_last{advice}.'
            )

    def __repr__(self) -> str:
        rank, size = self._locator.guess()
        return f"<rank {rank} of {size}, tail={self.tail!r}, epoch {self.epoch} of {self.plan!r}>"

    @property
    def _cursor(self) -> Cursor:
        """It has first caught up with `set_epoch` on the samplers that the plan was made from."""
        for link in self._links:
            if (latest := link.latest()) != self._heard.get(link):
                self._heard[link] = latest
                self._own_cursor.set_epoch(latest[1])
        return self._own_cursor

    def _setting(self, name: str, default: Any) -> Any:
        return getattr(self.plan, name, None)

    def _steps(self, place: EpochPosition) -> Steps:
        return Steps(self.plan, self.world, self.tail, place.epoch, place.position or 0)

    def _confirm(self) -> None:
        self._locator.confirm()

    def _is_spent(self, place: EpochPosition) -> bool:
        world = self._locator.guess()
        return not Steps(self.plan, world, self.tail, place.epoch, place.position or 0).overall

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
        advice = plan.advice(world.size)
        self._checked = world
        if advice:
            warn(advice)


def _position(steps: Steps, delivered: int | None) -> int:
    return steps.position_after(steps.overall if delivered is None else delivered)
