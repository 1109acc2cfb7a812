"""Arrays as `Var`s, with no integer wrapped, and no copy where the array is ours."""

from __future__ import annotations

from typing import Any

import jittor as jt
import numpy as np

from unisample.errors import InvalidTypeError
from unisample.loading.dtypes import with_plain_bools
from unisample.loading.structure import Array

# Jittor reads any other byte order or float as one of these, without a word.
_EXACT = frozenset(map(np.dtype, ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4"]))


def to_var(array: Array, *, is_ours: bool = False, stop_grad: bool = True) -> Any:
    """A `Var` of the array's dtype, but float32 for wider floats.

    `is_ours` says that nothing else uses the array, so the `Var` may take its memory over.
    """
    if array.dtype not in _EXACT:
        if array.dtype.kind == "c":
            raise InvalidTypeError(
                f"A batch holds an array of {array.dtype}, and Jittor has no complex Var. "
                "Return the real and imaginary parts as floats."
            )
        is_wide = array.dtype.kind == "f" and array.itemsize > 4
        array = array.astype(np.float32 if is_wide else array.dtype.newbyteorder("="), order="C")
        is_ours = True
    return _make_var(with_plain_bools(array), is_ours, stop_grad)


def reduce_var(var: Any) -> tuple[Any, ...]:
    """Pickle a `Var` as it is. Its own `__reduce__` wraps int64 into int32."""
    return _rebuild_var, (var.numpy(), str(var.dtype), var.is_stop_grad())


def _rebuild_var(array: Array, dtype: str, stop_grad: bool) -> Any:
    var = _make_var(array, True, stop_grad)
    return var if str(var.dtype) == dtype else var.cast(dtype)  # NumPy has no bfloat16


def _make_var(array: Array, is_ours: bool, stop_grad: bool) -> Any:
    if not (is_ours and type(array) is np.ndarray and array.flags.carray):
        array = np.array(array, order="C")
    if jt.flags.use_cuda or jt.flags.amp_reg:
        # `jt.array` stages the copy to the device in pinned memory, and applies mixed precision.
        with jt.flag_scope(auto_convert_64_to_32=0):
            var = jt.array(array)
    else:
        var = jt.reuse_np_array(array)
    return var.stop_grad() if stop_grad else var
