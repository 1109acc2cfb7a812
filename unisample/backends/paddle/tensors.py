"""Arrays as Paddle's tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from unisample.errors import InvalidTypeError
from unisample.loading.collate import Array

# Those that Paddle takes as they are. It would read the bits of a uint16 as a bfloat16.
DTYPES = frozenset(map(np.dtype, "?bBhilefdFD"))


def shared_tensor(array: Array) -> Any:
    """A tensor on the CPU that takes over the array's memory."""
    return paddle.Tensor(value=_acceptable(array), place=paddle.CPUPlace(), zero_copy=True)


def copied_tensor(place: Any, array: Array) -> Any:
    """A tensor with memory of its own."""
    return paddle.Tensor(value=_acceptable(array), place=place, zero_copy=False)


def _acceptable(array: Array) -> Array:
    """The same numbers in one of `DTYPES`."""
    if array.dtype in DTYPES:
        return array
    if array.dtype.kind == "u" and int(array.max(initial=0)) < 2**63:
        return array.astype(np.int32 if array.itemsize == 2 else np.int64)
    if (native := array.dtype.newbyteorder("=")) in DTYPES:
        return array.astype(native)
    raise InvalidTypeError(
        f"A batch holds an array of {array.dtype}, whose values fit no tensor of Paddle's. "
        "Return int64 or float64 from the dataset."
    )
