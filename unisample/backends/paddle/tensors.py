"""Arrays as Paddle's tensors."""

from __future__ import annotations

from typing import Any

import paddle

from unisample.loading.dtypes import COMMON_DTYPES, in_one_of
from unisample.loading.structure import Array, map_leaves


def to_tensor(array: Array, place: Any, is_ours: bool) -> Any:
    """`is_ours` says that nothing else uses the array, so the tensor may take its memory over."""
    array = in_one_of(COMMON_DTYPES, array, "Paddle")  # it would read a uint16 as a bfloat16
    return paddle.Tensor(value=array, place=place, zero_copy=is_ours and place.is_cpu_place())


def move_tensors(batch: Any, place: Any) -> Any:
    """The batch with each tensor at that place."""

    def move(value: Any) -> Any:
        return value if str(value.place) == str(place) else paddle.to_tensor(value, place=place)

    return map_leaves(batch, paddle.Tensor, move)


def reduce_tensor(tensor: Any) -> tuple[Any, ...]:
    """Pickle a tensor as an array, which the transport takes in shared memory."""
    return paddle.to_tensor, (tensor.numpy(),)
