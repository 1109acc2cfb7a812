"""What Paddle needs in a worker process."""

from __future__ import annotations

import paddle

# The one private name: its `_worker_info` is the only way to make `get_worker_info` work.
from paddle.io.dataloader import worker

from unisample.backends.frameworks import FrameworkHooks
from unisample.backends.paddle.tensors import reduce_tensor
from unisample.loading.seeding import seed_numpy_as_frameworks_do
from unisample.workers.job import Reducers, WorkerInfo


class Hooks(FrameworkHooks):
    @staticmethod
    def seed(seed: int) -> None:
        paddle.seed(seed)

    def confine(self) -> None:
        paddle.set_device("cpu")

    def reducers(self) -> Reducers:
        return {paddle.Tensor: reduce_tensor}

    def prepare(self, info: WorkerInfo) -> None:
        self.confine()
        seed_numpy_as_frameworks_do(info.seed - info.id, info.id)

    def show(self, info: WorkerInfo | None) -> None:
        # Paddle shows every worker the seed of the first.
        fields = info and info._replace(seed=info.seed - info.id)._asdict()
        worker._worker_info = fields and worker.WorkerInfo(**fields)
