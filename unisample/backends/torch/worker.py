"""What torch needs in a worker process."""

from __future__ import annotations

import torch

from unisample.backends.frameworks import FrameworkHooks
from unisample.backends.torch import private
from unisample.backends.torch.collate import quicker_functions
from unisample.backends.torch.tensors import reduce_tensor
from unisample.loading.seeding import seed_numpy_as_frameworks_do
from unisample.workers.job import Reducers, WorkerInfo


class Hooks(FrameworkHooks):
    @staticmethod
    def seed(seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def confine(self) -> None:
        torch.set_num_threads(1)

    def reducers(self) -> Reducers:
        return {torch.Tensor: reduce_tensor}

    def prepare(self, info: WorkerInfo) -> None:
        self.confine()
        torch.manual_seed(info.seed)
        seed_numpy_as_frameworks_do(info.seed - info.id, info.id)
        # So that a collate_fn which calls `default_collate` stacks into shared memory too.
        if quicker := quicker_functions():
            private.collate.default_collate_fn_map[torch.Tensor] = quicker[torch.Tensor]

    def show(self, info: WorkerInfo | None) -> None:
        private.worker._worker_info = info and private.worker.WorkerInfo(**info._asdict())
