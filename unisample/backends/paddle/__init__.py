"""PaddlePaddle."""

from __future__ import annotations

import paddle

from unisample.backends.options import PaddleOptions, names_of
from unisample.backends.paddle.loader import Loader
from unisample.backends.paddle.sampler import BatchSampler
from unisample.backends.paddle.worker import Hooks
from unisample.loading.collate import collate
from unisample.loading.collation import Tensors
from unisample.world import World


class PaddleBackend:
    """See `Backend`."""

    options = names_of(PaddleOptions)
    collate, seed = staticmethod(collate), staticmethod(Hooks.seed)
    tensors = Tensors("paddle")
    batch_sampler, loader = BatchSampler, Loader

    def process_group(self) -> World | None:
        if paddle.distributed.is_initialized():
            return World(paddle.distributed.get_rank(), paddle.distributed.get_world_size())
        return None


backend = PaddleBackend()
