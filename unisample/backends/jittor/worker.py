"""What it takes for `Var`s to work inside a worker."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import jittor as jt
import jittor_utils

from unisample.backends.frameworks import FrameworkHooks
from unisample.backends.jittor.tensors import reduce_var
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.workers.job import Reducers, WorkerInfo

# Where it finds this variable, importing Jittor joins the MPI job.
_MPI_VARIABLE = "OMPI_COMM_WORLD_SIZE"


@functools.cache
def guard_gradients() -> None:
    """Jittor's flags are one for all threads, so `no_grad` in a worker would reach the loop."""
    enter = jt.flag_scope.__enter__

    def guarded(scope: Any) -> Any:
        if "no_grad" in scope.jt_flags and threading.current_thread().name.startswith("unisample"):
            raise InvalidValueError(
                "With threads=True, jt.no_grad or enable_grad in a dataset or collate_fn would "
                "also switch the training loop's gradients. Use stop_grad(), or leave threads out."
            )
        return enter(scope)

    jt.flag_scope.__enter__ = guarded


class Hooks(FrameworkHooks):
    """Workers compute on the CPU, on one thread, and stay out of the MPI job."""

    def __init__(self) -> None:
        self._world = jt.rank, jt.world_size

    @staticmethod
    def seed(seed: int) -> None:
        jt.set_seed(hashing.key("jittor", seed) >> 33)  # it takes 31 bits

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

    def confine(self) -> None:
        jt.jt_init_subprocess()  # turns CUDA off without calling it, which a fork must not do
        jt.flags.use_cuda_host_allocator = 0
        # The threads behind both of Jittor's parallel compilers stayed in the parent.
        jt.flags.use_parallel_op_compiler = 0
        jittor_utils.pool_size = 0

    def prepare(self, info: WorkerInfo) -> None:
        self.confine()
        jt.rank, jt.world_size = self._world
