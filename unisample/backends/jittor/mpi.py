"""Which rank Jittor says this is."""

from __future__ import annotations

import jittor as jt

from unisample.world import ALONE, World


def process_group() -> World | None:
    """The MPI world, or None if `mpirun` did not start this process."""
    if jt.in_mpi:
        return World(jt.rank, jt.world_size)
    return ALONE if jt.world_size > 1 else None  # inside `jt.single_process_scope`
