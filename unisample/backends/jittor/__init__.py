"""The Jittor backend, and torch's data API on Jittor."""

from collections.abc import Iterator
from typing import Any, ClassVar

import jittor as jt
import numpy as np

from unisample import torch_api
from unisample.backends.jittor import adapter
from unisample.backends.jittor.adapter import Hooks, to_var
from unisample.backends.jittor.data_loader import DataLoader
from unisample.backends.jittor.released_orders import released_orders
from unisample.backends.options import JittorOptions, names_of
from unisample.data.split import refuse_scripts_seed
from unisample.loading.collate import collate
from unisample.loading.collator import Tensors
from unisample.loading.seeding import unseeded_draw
from unisample.torch_api import *  # noqa: F403
from unisample.world.groups import jittor_group

__all__ = ["DataLoader", "backend"]
__all__ += torch_api.__all__


class JittorBackend:
    """See `Backend`."""

    options = names_of(JittorOptions)
    process_group, seed = staticmethod(jittor_group), staticmethod(Hooks.seed)
    # Arrays cross from a worker without a copy, and become Vars in the training process.
    collate, tensors = staticmethod(collate), Tensors("jittor")
    batch_sampler, loader = adapter.BatchSampler, adapter.Loader


class _Jittor(torch_api.Framework):
    own: ClassVar = {"DataLoader": DataLoader}
    hooks = Hooks

    def draw_seed(self) -> int:
        return unseeded_draw(jt.get_seed())

    def scripts_seed(self) -> int:
        return int(jt.get_seed())

    def check_unseeded_split(self) -> None:
        refuse_scripts_seed("generator", jittor_group)

    def released_orders(self, sampler: object, epoch: int) -> Iterator[list[Any]] | None:
        return released_orders(sampler, epoch)

    def rows(self, tensor: Any) -> object:
        return np.asarray(tensor.data) if isinstance(tensor, jt.Var) else tensor

    def row(self, tensor: Any, index: Any) -> object:
        """Jittor has no `Var` without axes, so that is a NumPy scalar, and labels stay flat."""
        if not isinstance(tensor, jt.Var):
            return tensor[index]
        row = np.asarray(tensor.data)[index]
        return to_var(row) if row.ndim else row


backend = JittorBackend()
torch_api.export(globals(), _Jittor(backend, lambda array: to_var(array, is_ours=True)))
