"""The keywords that each built-in backend's loader takes, with their types."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

    import torch


class NumpyOptions(TypedDict, total=False):
    multiprocessing_context: str | BaseContext | None
    persistent_workers: bool
    prefetch_factor: int | None
    timeout: float
    worker_init_fn: Callable[[int], object] | None


class TorchOptions(NumpyOptions, total=False):
    generator: torch.Generator | None
    in_order: Literal[True]
    pin_memory: bool


class PaddleOptions(NumpyOptions, total=False):
    places: object
    reader_buffer_size: int
    return_list: Literal[True]
    use_buffer_reader: bool
    use_shared_memory: bool


class JittorOptions(NumpyOptions, total=False):
    endless: bool
    keep_numpy_array: bool
    pin_memory: bool
    pin_memory_device: str
    stop_grad: bool


def names_of(options: type) -> tuple[str, ...]:
    """The keywords of one of the classes above, for a backend's `options`."""
    return tuple(sorted([*options.__annotations__, "threads"]))
