"""Finding the rank: from the arguments, a process group or a launcher."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.world import groups, launchers
from unisample.world.ranks import ALONE, World

ProcessGroup = Callable[[], World | None]


class Locator(NamedTuple):
    """What a caller has said of its rank. The rest is looked up anew at each use."""

    rank: int | None = None
    world_size: int | None = None
    process_group: ProcessGroup | None = None

    def find(self) -> World:
        """The world. Signs of other processes without a rank are an error.

        Before its `fit`, though, Lightning's first process looks alone, and a `len()` or a peek
        must give the same in the others. There only `confirm` refuses.
        """
        return self._look(refuse=not launchers.awaits_lightning())

    def guess(self) -> World:
        """The world so far, for a constructor, since a process group may yet start."""
        return self._look(refuse=False)

    def confirm(self) -> None:
        """Refuse any sign of other processes without a rank, since an epoch is being used up."""
        self._look(refuse=True)

    def remembering(self) -> Locator:
        """One that keeps a rank among several that it finds now, until a process group runs.

        Ported samplers do: their originals read the launcher's variables only when they are made.
        """
        if (world := self.guess()).size == 1 or None not in (self.rank, self.world_size):
            return self
        return self._replace(process_group=functools.partial(_group_or, world))

    def _look(self, *, refuse: bool) -> World:
        rank, size = self.rank, self.world_size
        if size is not None:
            size = checks.integer("world_size", size, 1)
        if rank is not None:
            rank = checks.integer("rank", rank)
        elif size == 1:
            rank = 0
        if rank is None or size is None:
            found = self._found(refuse)
            if rank is None and size not in (None, found.size):
                raise InvalidValueError(
                    f"world_size={size} came without a rank, and this process is one of "
                    f"{found.size}. Pass rank as well."
                )
            rank, size = found.rank if rank is None else rank, found.size
        if rank >= size:
            raise InvalidValueError(
                f"rank={rank} is outside a world of size {size}. "
                f"Pass a rank from 0 to {size - 1}, or a larger world_size."
            )
        return World(rank, size)

    def _found(self, refuse: bool) -> World:
        found = (self.process_group and self.process_group()) or look_around()
        if found is None and refuse and (sign := launchers.sign_of_others()):
            raise InvalidValueError(
                f"The environment has {sign}, so there are several processes, but no process group "
                "runs and no launcher gives a rank. Start the group before the loop, or pass rank "
                "and world_size; world_size=1 gives this process all the data."
            )
        return found or ALONE


def find_world(
    rank: int | None = None,
    world_size: int | None = None,
    process_group: ProcessGroup | None = None,
) -> World:
    """The arguments, else a process group, else a launcher's environment, else 0 of 1."""
    return Locator(rank, world_size, process_group).find()


def look_around(own: ProcessGroup | None = None, framework: str | None = None) -> World | None:
    """A backend's `own` group, any other that runs, its framework's launcher, then the others."""
    return (own and own()) or groups.any_group() or launchers.launcher_world(framework)


def has_other_ranks() -> bool:
    """Whether anything speaks of several processes."""
    world = groups.torch_processes() or look_around()
    return bool(launchers.sign_of_others()) if world is None else world.size > 1


def _group_or(world: World) -> World:
    return groups.any_group() or world


class Located:
    """The `rank` and `num_replicas` of torch's `DistributedSampler`, looked up at each use."""

    _locator: Locator

    def _locate(self, locator: Locator) -> None:
        self._locator = locator.remembering()

    @property
    def rank(self) -> int:
        return self._locator.find().rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._locator = self._locator._replace(rank=rank)

    @property
    def num_replicas(self) -> int:
        return self._locator.find().size

    @num_replicas.setter
    def num_replicas(self, count: int) -> None:
        self._locator = self._locator._replace(rank=self.rank, world_size=count)
