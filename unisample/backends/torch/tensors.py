"""torch's tensors: made of arrays, pinned, and sent through the workers' transport."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np
import torch

from unisample.backends.torch import private
from unisample.loading.collator import Tensors
from unisample.loading.structure import map_leaves
from unisample.protocols import Array
from unisample.tensors import COMMON_DTYPES, in_one_of
from unisample.workers.job import Reduced

DTYPES = COMMON_DTYPES | {np.dtype(f"uint{n}") for n in (16, 32, 64) if hasattr(torch, f"uint{n}")}
# The same, as torch names them.
NUMPYS = {torch.from_numpy(np.empty(0, dtype)).dtype for dtype in DTYPES}


def from_array(array: Array) -> torch.Tensor:
    """A copy of an array."""
    return torch.from_numpy(np.array(in_one_of(DTYPES, array, "torch"), order="C"))


TENSORS = Tensors("torch", from_array, torch.from_numpy)


def pin_memory(batch: object) -> object:
    """What torch's loader pins, and the tensors in dataclasses, which it passes over."""
    pin: Callable[[object], object] = private.pin_memory
    return pin(batch) if hasattr(batch, "pin_memory") else map_leaves(pin(batch), torch.Tensor, pin)


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    """Pickle a tensor as the bytes that it spans, which the transport need not copy."""
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError("a tensor in it is part of a gradient graph, so detach() it")
    if tensor.dtype in NUMPYS and is_plain(tensor) and tensor.is_contiguous() and not vars(tensor):
        with contextlib.suppress(RuntimeError):  # it has a gradient, or is a conjugate view
            # The usual batch, in a third of the time. An empty array has lost its strides.
            if (array := tensor.numpy()).size:
                return torch.from_numpy, (array,)
    if not is_plain(tensor) or tensor.is_quantized:
        reduced: Reduced = tensor.__reduce_ex__(5)  # type: ignore[no-untyped-call]
        return reduced
    own = tensor.detach().resolve_conj().resolve_neg()
    span = 1 + sum((size - 1) * step for size, step in zip(own.shape, own.stride(), strict=True))
    if span > own.numel() or not own.numel():  # such as a column of a larger tensor
        own, span = own.clone(), own.numel()
    data = own.as_strided([span], [1]).view(torch.uint8).numpy()
    return _rebuild, (data, own.dtype, own.shape, own.stride(), tensor.requires_grad, vars(tensor))


def _rebuild(
    data: Array,
    dtype: torch.dtype,
    shape: torch.Size,
    strides: tuple[int, ...],
    grad: bool,
    attributes: dict[str, object],
) -> torch.Tensor:
    flat = torch.from_numpy(data) if data.size else torch.empty(0, dtype=dtype, device="cpu")
    tensor = flat.view(dtype).as_strided(shape, strides).detach().requires_grad_(grad)
    vars(tensor).update(attributes)
    return tensor


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is dense, and on the CPU."""
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
