"""Which of how many processes this is."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from unisample import checks
from unisample.errors import InvalidValueError


class World(NamedTuple):
    """This process's rank, and the number of ranks."""

    rank: int
    size: int


ALONE = World(0, 1)

# Innermost launcher first: torchrun started by srun sets both, and means its own.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
# Slurm numbers its batch, interactive and extern steps from here up.
_SLURM_OWN_STEPS = 0xFFFFFFF0


def find_world(
    rank: int | None = None,
    world_size: int | None = None,
    process_group: Callable[[], World | None] | None = None,
) -> World:
    """The arguments, else the process group, else the launcher's environment, else 0 of 1."""
    if world_size is not None:
        world_size = checks.integer("world_size", world_size, 1)
    if rank is not None:
        rank = checks.integer("rank", rank)
    elif world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        found = (process_group and process_group()) or launcher_world() or ALONE
        if rank is None and world_size not in (None, found.size):
            raise InvalidValueError(
                f"world_size={world_size} came without a rank, and this process is one of "
                f"{found.size}. Pass rank as well."
            )
        rank, world_size = found.rank if rank is None else rank, found.size
    if rank >= world_size:
        raise InvalidValueError(
            f"rank={rank} is outside a world of size {world_size}. "
            f"Pass a rank from 0 to {world_size - 1}, or a larger world_size."
        )
    return World(rank, world_size)


def launcher_world() -> World | None:
    """What a launcher's variables say, or None if no launcher started this process."""
    for rank_name, size_name in (*_LAUNCHERS, *_srun_variables()):
        if os.environ.get(rank_name) and os.environ.get(size_name):
            rank, size = _number(rank_name), _number(size_name)
            if rank >= size:
                raise InvalidValueError(
                    f"The environment has {rank_name}={rank} and {size_name}={size}, a rank "
                    "outside the world. Correct them, or pass rank and world_size."
                )
            return World(rank, size)
    return None


def _srun_variables() -> list[tuple[str, str]]:
    # A batch script or a shell in an allocation also has SLURM_PROCID and SLURM_NTASKS, yet it
    # runs alone: only the tasks of a step that srun started, without a terminal, are ranks.
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID"))
    if "SLURM_PTY_PORT" in os.environ:
        return []
    if step is None:
        return [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
    if not step.isdecimal() or int(step) >= _SLURM_OWN_STEPS:
        return []
    return [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("SLURM_PROCID", "SLURM_NTASKS")]


def _number(variable: str) -> int:
    text = os.environ[variable].strip()
    if not text.isdecimal():
        raise InvalidValueError(
            f"The environment variable {variable}={text!r} is not a whole number. "
            "Correct or unset it, or pass rank and world_size."
        )
    return int(text)
