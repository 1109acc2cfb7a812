"""torch's own collation with a quicker way to stack, and tensors through the workers' transport."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from unisample.backends.torch import private
from unisample.loading.collate import LARGE_BATCH_BYTES, map_arrays, stack_alike
from unisample.loading.dtypes import COMMON_DTYPES, in_one_of
from unisample.loading.rows import StowedRow, take_rows
from unisample.loading.structure import Array

_DTYPES = COMMON_DTYPES | {np.dtype(f"uint{n}") for n in (16, 32, 64) if hasattr(torch, f"uint{n}")}
_ARRAYS = {np.ndarray, np.memmap}
_TAKEN_OVER = (torch.Tensor, *_ARRAYS, tuple, list, dict)


def collate(samples: list[Any]) -> Any:
    """What `default_collate` gives."""
    functions = {**private.collate.default_collate_fn_map, **quicker_functions()}
    try:
        return private.collate.collate(samples, collate_fn_map=functions)
    except (ValueError, TypeError):  # such as a flipped view, or another byte order
        samples = map_arrays(samples, lambda array: in_one_of(_DTYPES, array, "torch").copy())
    return private.collate.collate(samples, collate_fn_map=functions)


def quicker_functions() -> dict[Any, Any]:
    """Entries for `default_collate_fn_map`; none if the user's would miss what they take over."""
    for kind, function in private.collate.default_collate_fn_map.items():
        is_known = getattr(function, "__module__", None) in (private.collate.__name__, __name__)
        if not is_known and any(issubclass(k, kind) for k in _TAKEN_OVER):
            return {}
    return {torch.Tensor: _stack_tensors, np.ndarray: _stack_arrays, StowedRow: _stack_arrays}


def reduce_tensor(tensor: torch.Tensor) -> Any:
    """Pickle a tensor as the bytes that it spans, which the transport need not copy."""
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError("a tensor in it is part of a gradient graph, so detach() it")
    if not _is_plain(tensor) or tensor.is_quantized:
        return tensor.__reduce_ex__(5)  # type: ignore[no-untyped-call]
    own = tensor.detach().resolve_conj().resolve_neg()
    span = 1 + sum((size - 1) * step for size, step in zip(own.shape, own.stride(), strict=True))
    if span > own.numel() or not own.numel():  # such as a column of a larger tensor
        own, span = own.clone(), own.numel()
    data = own.as_strided([span], [1]).view(torch.uint8).numpy()
    return _rebuild, (data, own.dtype, own.shape, own.stride(), tensor.requires_grad, vars(tensor))


def _rebuild(data: Array, dtype: Any, shape: Any, strides: Any, grad: bool, more: Any) -> Any:
    flat = torch.from_numpy(data) if data.size else torch.empty(0, dtype=dtype, device="cpu")
    tensor = flat.view(dtype).as_strided(shape, strides).detach().requires_grad_(grad)
    vars(tensor).update(more)
    return tensor


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested


def _as_row(field: Any) -> Array | None:
    if type(field) not in (torch.Tensor, *_ARRAYS) or not quicker_functions():
        return None
    try:
        return field.numpy() if type(field) is torch.Tensor else np.asarray(field)
    except (TypeError, RuntimeError):  # such as bfloat16, or one that is sparse or on a GPU
        return None


def _stack_tensors(batch: Any, *, collate_fn_map: Any = None) -> Any:
    if not _is_plain(first := batch[0]):
        return private.collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    if first.numel() * first.element_size() * len(batch) >= LARGE_BATCH_BYTES:
        arrays = [_as_row(row) if type(row) is torch.Tensor else None for row in batch]
        if all(a is not None for a in arrays) and (whole := stack_alike(arrays)) is not None:
            return torch.from_numpy(whole)
    return torch.stack(batch)  # in a worker torch's own would take shared memory of its own


def _stack_arrays(batch: Any, *, collate_fn_map: Any = None) -> Any:
    kinds, first = set(map(type, batch)), batch[0]
    whole = stack_alike(batch) if kinds <= _ARRAYS else None
    if kinds == {StowedRow}:
        whole = first.batch
    if whole is None:
        rows = [row.numpy() if type(row) is StowedRow else row for row in batch]
        return private.collate.collate_numpy_array_fn(rows, collate_fn_map=collate_fn_map)
    # Only arrays go to torch's default device.
    is_tensor = getattr(first, "kind", None) is torch.Tensor
    return (torch.from_numpy if is_tensor else torch.as_tensor)(in_one_of(_DTYPES, whole, "torch"))


take_rows(collate, _as_row)
