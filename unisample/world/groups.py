"""The frameworks' process groups, asked only where the program has imported the framework."""

from __future__ import annotations

import math
import sys

from unisample.world.ranks import ALONE, World


def any_group() -> World | None:
    """The rank in whichever framework's group runs."""
    return torch_group() or paddle_group() or jittor_group()


def torch_processes() -> World | None:
    """This process among all of `torch.distributed`'s."""
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        return World(group.get_rank(), group.get_world_size())
    return None


def torch_group() -> World | None:
    """The data-parallel rank in `torch.distributed`. Only accelerate's mesh can say otherwise."""
    if (world := torch_processes()) is None:
        return None
    sharing = _processes_with_the_same_batches()
    return World(world.rank // sharing, world.size // sharing)


def paddle_group() -> World | None:
    """The rank in `paddle.distributed`."""
    group = sys.modules.get("paddle.distributed")
    if group is not None and hasattr(group, "is_initialized") and group.is_initialized():
        return World(group.get_rank(), group.get_world_size())
    return None


def jittor_group() -> World | None:
    """The MPI world, or None if `mpirun` did not start this process."""
    jittor = sys.modules.get("jittor")
    if jittor is None or not hasattr(jittor, "in_mpi"):
        return None
    if jittor.in_mpi:
        return World(jittor.rank, jittor.world_size)
    return ALONE if jittor.world_size > 1 else None  # inside `jt.single_process_scope`


def _processes_with_the_same_batches() -> int:
    """Tensor and context parallelism are the innermost axes of accelerate's device mesh."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return 1
    state = module.AcceleratorState()
    mesh = getattr(state, "ds_device_mesh", None) or getattr(state, "device_mesh", None)
    if mesh is None:
        return 1
    axes = zip(mesh.mesh_dim_names or (), mesh.shape, strict=False)
    return int(math.prod(size for name, size in axes if name in ("tp", "cp")))
