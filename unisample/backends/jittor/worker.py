"""Jittor's ranks and seeds, and what it takes for `Var`s to work inside a worker."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator

import jittor as jt
import jittor_utils

from unisample.backends.jittor.tensors import reduce_var
from unisample.order import hashing
from unisample.workers.job import Reducers, WorkerHooks, WorkerInfo
from unisample.world import ALONE, World

# Where it finds this variable, importing Jittor joins the MPI job.
_MPI_VARIABLE = "OMPI_COMM_WORLD_SIZE"
_draws: dict[int, itertools.count[int]] = {}


def process_group() -> World | None:
    """The MPI world, or None if `mpirun` did not start this process."""
    if jt.in_mpi:
        return World(jt.rank, jt.world_size)
    return ALONE if jt.world_size > 1 else None  # inside `jt.single_process_scope`


def unseeded_draw() -> int:
    """The next seed where there is no generator. It follows Jittor's, and leaves that alone."""
    if (seed := jt.get_seed()) not in _draws:
        _draws.clear()
        _draws[seed] = itertools.count()
    # One count for all loaders, or two over the same dataset would shuffle in step.
    return hashing.key("unseeded", seed % 2**32, next(_draws[seed]))


def seed_jittor(seed: int) -> None:
    """Seed Jittor's generator, which takes 31 bits."""
    jt.set_seed(hashing.key("jittor", seed) >> 33)


class JittorHooks(WorkerHooks):
    """Workers compute on the CPU, on one thread, and stay out of the MPI job."""

    def __init__(self) -> None:
        self._world = jt.rank, jt.world_size

    def reducers(self) -> Reducers:
        return {jt.Var: reduce_var}

    @contextlib.contextmanager
    def starting(self, method: str) -> Iterator[None]:
        if method == "fork":
            # Each worker would run the lazy operations again: `jt.rand` with another result,
            # and a collective with nobody to answer it.
            jt.sync_all(True)
        # A new interpreter would claim this process's rank, which aborts the job.
        hidden = None if method == "fork" else os.environ.pop(_MPI_VARIABLE, None)
        try:
            yield
        finally:
            if hidden is not None:
                os.environ[_MPI_VARIABLE] = hidden

    def prepare(self, info: WorkerInfo) -> None:
        jt.jt_init_subprocess()  # turns CUDA off without calling it, which a fork must not do
        jt.flags.use_cuda_host_allocator = 0
        # The threads behind both of Jittor's parallel compilers stayed in the parent.
        jt.flags.use_parallel_op_compiler = 0
        jittor_utils.pool_size = 0
        jt.rank, jt.world_size = self._world
        seed_jittor(info.seed)
