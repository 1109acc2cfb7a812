"""PaddlePaddle."""

from __future__ import annotations

from typing import Any

import paddle

from unisample.backends.paddle.loader import OPTIONS, Loader
from unisample.backends.paddle.sampler import BatchSampler
from unisample.loading.collate import collate
from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler
from unisample.world import World


class PaddleBackend:
    """See `Backend`."""

    options = OPTIONS

    def process_group(self) -> World | None:
        if paddle.distributed.is_initialized():
            return World(paddle.distributed.get_rank(), paddle.distributed.get_world_size())
        return None

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    collate = staticmethod(collate)

    def batch_sampler(self, sampler: Sampler) -> BatchSampler:
        return BatchSampler(sampler)

    def loader(self, feed: Feed, **options: Any) -> Loader:
        return Loader(feed, **options)


backend = PaddleBackend()
