"""The Paddle backend, and torch's data API on Paddle."""

from typing import ClassVar, TypeVar

import paddle

from unisample import torch_api
from unisample.backends.options import PaddleOptions, names_of
from unisample.backends.paddle import adapter
from unisample.backends.paddle.adapter import Hooks, collate_with_lists, present_place, to_tensor
from unisample.data.global_generators import framework_generators
from unisample.loading.collator import Tensors
from unisample.torch_api import *  # noqa: F403
from unisample.world.groups import paddle_group

__all__ = ["DataLoader", "backend"]
__all__ += torch_api.__all__
_T_co = TypeVar("_T_co", covariant=True)


class PaddleBackend:
    """See `Backend`."""

    options = names_of(PaddleOptions)
    collate, seed = staticmethod(collate_with_lists), staticmethod(Hooks.seed)
    tensors = Tensors("paddle")
    batch_sampler, loader = adapter.BatchSampler, adapter.Loader
    process_group = staticmethod(paddle_group)


class DataLoader(torch_api.DataLoader[_T_co], paddle.io.DataLoader):
    """A `paddle.io.DataLoader` with the arguments and the batches of torch's."""


class _Paddle(torch_api.Framework):
    # Not for `Sampler` itself, or for datasets: Paddle's have a `__len__` that `list()` fails on.
    bases: ClassVar = {n: paddle.io.Sampler for n in torch_api.__all__ if n[1:].endswith("Sampler")}
    own: ClassVar = {"DataLoader": DataLoader}
    hooks = Hooks

    def draw_seed(self) -> int:
        return int(paddle.base.core.default_cpu_generator().random())

    def scripts_seed(self) -> int:
        return framework_generators()["paddle"].initial_seed()


backend = PaddleBackend()
torch_api.export(globals(), _Paddle(backend, lambda array: to_tensor(array, present_place(), True)))
