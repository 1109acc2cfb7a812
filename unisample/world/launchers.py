"""What the variables of a launcher say."""

from __future__ import annotations

import os
import sys

from unisample.errors import InvalidValueError
from unisample.world.ranks import World

_TORCHRUN, _PADDLE = ("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")
_MPI = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
)
_PMI = ("PMI_RANK", "PMI_SIZE")
_OWN = {"torch": [_TORCHRUN], "paddle": [_PADDLE], "jittor": list(_MPI)}
# A cluster may set either pair for a whole pod. These show that the launcher itself has run.
_PROOFS = {_TORCHRUN: "TORCHELASTIC_RUN_ID", _PADDLE: "PADDLE_RANK_IN_NODE"}
# Slurm numbers its batch, interactive and extern steps from here up.
_SLURM_OWN_STEPS = 0xFFFFFFF0


def launcher_world(framework: str | None = None) -> World | None:
    """What a launcher's variables say, or None if no launcher started this process."""
    proven = [pair for pair, proof in _PROOFS.items() if proof in os.environ]
    own = _OWN.get(framework or "", [])
    for rank_name, size_name in (*(p for p in own if p in proven), *proven, *own, *_launchers()):
        if os.environ.get(rank_name) and os.environ.get(size_name):
            rank, size = _number(rank_name), _number(size_name)
            if rank >= size:
                raise InvalidValueError(
                    f"The environment has {rank_name}={rank} and {size_name}={size}, a rank "
                    "outside the world. Correct them, or pass rank and world_size."
                )
            return World(rank, size)
    return None


def sign_of_others() -> str | None:
    """A variable that speaks of other processes, for where `launcher_world` has found no rank."""
    least = {"LOCAL_RANK": 1, "PJRT_LOCAL_PROCESS_COUNT": 2}  # the second is torch_xla's
    for rank_name, size_name in _launchers():
        least |= {rank_name: 1, size_name: 2}
    for name, bound in least.items():
        if (text := os.environ.get(name, "").strip()).isdecimal() and int(text) >= bound:
            return f"{name}={text}"
    return None


def awaits_lightning() -> bool:
    """Whether Lightning has started this process, and will tell it its rank only at `fit`."""
    is_imported = "lightning" in sys.modules or "lightning_fabric" in sys.modules
    return is_imported and {"LOCAL_RANK", "NODE_RANK", "WORLD_SIZE"} <= os.environ.keys()


def _launchers() -> list[tuple[str, str]]:
    """Innermost first: torchrun started by srun sets both, and means its own."""
    # `srun --pty` sets PMI's for a shell. MPICH's mpirun in that shell sets them anew, and more.
    is_shell = "SLURM_PTY_PORT" in os.environ and "MPI_LOCALNRANKS" not in os.environ
    return [_TORCHRUN, _PADDLE, *_MPI, *([] if is_shell else [_PMI]), *_srun_variables()]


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
