"""PaddlePaddle."""

from __future__ import annotations

from types import MappingProxyType

import paddle

from unisample.backends.options import PaddleOptions, names_of
from unisample.backends.paddle.loader import Loader
from unisample.backends.paddle.sampler import BatchSampler
from unisample.backends.paddle.worker import Hooks
from unisample.loading.collate import collate
from unisample.loading.collation import Tensors
from unisample.world.groups import paddle_group


class PaddleBackend:
    """See `Backend`."""

    options = names_of(PaddleOptions)
    collate, seed = staticmethod(collate), staticmethod(Hooks.seed)
    tensors = Tensors("paddle")
    batch_sampler, loader = BatchSampler, Loader
    sampler_types = MappingProxyType({"Sampler": paddle.io.Sampler})
    process_group = staticmethod(paddle_group)


backend = PaddleBackend()
