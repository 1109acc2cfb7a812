"""A backend for JAX: unisample's own loader, with batches of `jax.Array`."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from unisample import torch_api
from unisample.backends import numpy as plain
from unisample.errors import InvalidValueError
from unisample.loading.collate import collate, map_arrays
from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler as Core
from unisample.world import World


class JaxBackend:
    """See `unisample.backends.Backend`."""

    options = (*plain.backend.options, "device")
    # Workers run these two. Neither is defined in this module, so a worker never imports JAX,
    # which has no global generator to seed.
    collate = staticmethod(collate)
    seed = staticmethod(plain.backend.seed)

    def process_group(self) -> World | None:
        if jax.distributed.is_initialized():
            return World(jax.process_index(), jax.process_count())
        return None

    def batch_sampler(self, sampler: Core) -> Core:
        return sampler

    def loader(self, feed: Feed, device: Any = None, **options: Any) -> plain.Loader:
        def convert(batch: Any) -> Any:
            return map_arrays(batch, lambda array: _put(array, device))

        # JAX runs threads, so a forked worker could inherit a lock that is never released.
        options["multiprocessing_context"] = options.get("multiprocessing_context") or "spawn"
        return plain.Loader(feed, convert, **options)


def _put(array: np.ndarray, device: Any = None) -> jax.Array:
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind in "iu" and narrow is not array and (narrow != array).any():
        raise InvalidValueError(
            f"A batch holds {array[narrow != array][0]}, which does not fit JAX's {narrow.dtype}. "
            'Call jax.config.update("jax_enable_x64", True).'
        )
    return jax.device_put(narrow, device)


backend = JaxBackend()
torch_api.export(globals(), torch_api.Framework(backend, _put, start_method="spawn"))
