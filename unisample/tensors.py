"""The frameworks' tensors, known and read without importing any framework."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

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
