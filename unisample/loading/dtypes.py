"""The same numbers in a dtype that a framework has."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from unisample.errors import InvalidTypeError
from unisample.protocols import Array

# Those that every version of torch and Paddle takes as they are. They are named by their widths,
# since that of C's `long` differs between systems.
COMMON_DTYPES = frozenset(
    map(np.dtype, ["?", "i1", "u1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
)


def in_one_of(dtypes: Collection[np.dtype[np.generic]], array: Array, framework: str) -> Array:
    """The array in this machine's byte order, and signed and wider if that is what it takes."""
    if array.dtype in dtypes:
        return with_plain_bools(array)
    if (native := array.dtype.newbyteorder("=")) in dtypes:
        return array.astype(native)
    if array.dtype.kind == "u" and int(array.max(initial=0)) < 2**63:
        return array.astype(np.int32 if array.itemsize == 2 else np.int64)
    raise InvalidTypeError(
        f"A batch holds an array of {array.dtype}, whose values fit no tensor of {framework}'s. "
        "Return int64 or float64 from the dataset."
    )


def with_plain_bools(array: Array) -> Array:
    """Pillow's True is the byte 255, which Paddle and Jittor would count as that number."""
    is_odd = array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1
    return np.asarray(array.view(np.uint8) != 0) if is_odd else array
