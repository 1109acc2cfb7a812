"""Arrays as Paddle's tensors."""

from __future__ import annotations

from typing import Any

import paddle

from unisample.loading.collate import Array
from unisample.loading.dtypes import COMMON_DTYPES, in_one_of


def shared_tensor(array: Array) -> Any:
    """A tensor on the CPU that takes over the array's memory."""
    return paddle.Tensor(value=_acceptable(array), place=paddle.CPUPlace(), zero_copy=True)


def copied_tensor(place: Any, array: Array) -> Any:
    """A tensor with memory of its own."""
    return paddle.Tensor(value=_acceptable(array), place=place, zero_copy=False)


def _acceptable(array: Array) -> Array:
    # Paddle would read the bits of a uint16 as a bfloat16.
    return in_one_of(COMMON_DTYPES, array, "Paddle")
