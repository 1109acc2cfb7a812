"""The frameworks' tensors and dtypes, known and read without importing any framework."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from unisample.errors import InvalidTypeError
from unisample.protocols import Array

# Each framework's module, and the name of its tensors' class there.
FRAMEWORKS = {"torch": "Tensor", "paddle": "Tensor", "jittor": "Var"}


def tensor_types(but: str | None = None) -> tuple[type, ...]:
    """The tensor classes of the frameworks that are imported, `but` for that one."""
    found = (getattr(sys.modules.get(m), n, None) for m, n in FRAMEWORKS.items() if m != but)
    return tuple(kind for kind in found if isinstance(kind, type))


def tensor_as_array(tensor: Any) -> Array:
    """The values of a tensor on any device. Floats that NumPy lacks fit exactly in float32."""
    if "bfloat16" in (dtype := str(getattr(tensor, "dtype", ""))) or "float8" in dtype:
        tensor = tensor.astype("float32") if hasattr(tensor, "astype") else tensor.float()
    # Only torch refuses a tensor that has a gradient, or is not on the CPU.
    return np.asarray(tensor.numpy(force=True) if dtype.startswith("torch.") else tensor.numpy())


def memory_of(field: Any) -> Array | None:
    """An array, or a tensor's own memory as one. None where that would take a copy."""
    if isinstance(field, np.ndarray):
        return np.asarray(field)
    framework = type(field).__module__.partition(".")[0]
    try:
        if framework == "torch":
            return np.asarray(field.numpy())
        if framework == "paddle" and field.place.is_cpu_place():  # its `numpy` copies
            return np.from_dlpack(field)
    except (TypeError, RuntimeError, BufferError, AttributeError):  # such as one with a gradient
        return None
    is_var = framework == "jittor" and str(field.dtype) != "bfloat16"
    return np.asarray(field.data) if is_var else None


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
