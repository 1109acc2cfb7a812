"""The frameworks' process groups, asked only where the program has imported the framework."""

from __future__ import annotations

import math
import sys
from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError
from unisample.world.ranks import ALONE, World

# This process among all, and among those that get different batches, if a trainer has said so.
_declared: tuple[World, World] | None = None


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
    """The data-parallel rank in `torch.distributed`. Only a trainer's mesh can say otherwise."""
    if (world := torch_processes()) is None:
        return None
    if _declared is not None and _declared[0] == world:
        return _declared[1]
    sharing = _processes_with_the_same_batches()
    return World(world.rank // sharing, world.size // sharing)


def declare(data_parallel: World | None) -> None:
    """A trainer says which ranks of `torch.distributed` share a model; None is none."""
    global _declared
    processes = torch_processes()
    _declared = None if processes is None or data_parallel is None else (processes, data_parallel)


def paddle_group() -> World | None:
    """The data-parallel rank in `paddle.distributed`, which under fleet counts its shards too."""
    group = sys.modules.get("paddle.distributed")
    if group is None or not hasattr(group, "is_initialized") or not group.is_initialized():
        return None
    try:
        hybrid = group.fleet.get_hybrid_communicate_group()
    except (AttributeError, AssertionError):  # fleet has not been set up
        return World(group.get_rank(), group.get_world_size())
    shards = hybrid.get_sharding_parallel_world_size()
    rank = hybrid.get_data_parallel_rank() * shards + hybrid.get_sharding_parallel_rank()
    return World(rank, hybrid.get_data_parallel_world_size() * shards)


def world_of(group: Any) -> World:
    """This process in torch's `ProcessGroup` or `DeviceMesh`, or in Paddle's `Group`."""
    world = None
    if hasattr(group, "get_local_rank") and getattr(group, "ndim", None) == 1:
        world = None if group.get_coordinate() is None else (group.get_local_rank(), group.size())
    elif callable(getattr(group, "rank", None)) and callable(getattr(group, "size", None)):
        world = group.rank(), group.size()
    elif hasattr(group, "rank") and hasattr(group, "nranks"):
        world = group.rank, group.nranks
    if world is None or world[0] < 0:
        raise InvalidTypeError(
            f"group={checks.show(group)} is not one process group that this process is in. Pass "
            'its data-parallel group; of a DeviceMesh, that one axis, such as mesh["dp"].'
        )
    return World(*world)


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
