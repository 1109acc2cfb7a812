"""The tensors in a file from `torch.save`, as arrays, without torch and without running code."""

from __future__ import annotations

import io
import pickle
import zipfile
from typing import Any

import numpy as np

_DTYPES = {
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "?",
    "ByteStorage": "u1",
    "CharStorage": "i1",
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "IntStorage": "i4",
    "LongStorage": "i8",
    "ShortStorage": "i2",
}


def is_torch_file(archive: zipfile.ZipFile) -> bool:
    """Whether `torch.save` wrote this archive."""
    return any(name.endswith("/data.pkl") for name in archive.namelist())


def read_torch_file(archive: zipfile.ZipFile) -> Any:
    """Tensors, numbers and strings in dicts, lists and tuples. Anything else raises."""
    [name] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
    return _Reader(archive, name.removesuffix("data.pkl")).load()


class _Reader(pickle.Unpickler):
    """A pickle can call only what `find_class` gives it, which here is never what it names."""

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(io.BytesIO(archive.read(f"{folder}data.pkl")))
        self._archive, self._folder = archive, folder
        stated = f"{folder}byteorder" in archive.namelist()
        self._order = ">" if stated and archive.read(f"{folder}byteorder") == b"big" else "<"

    def find_class(self, module: str, name: str) -> Any:
        # New functions each time, since a pickle may set attributes on what it is given.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, start, shape, steps, *_: _view(storage, start, shape, steps)
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: {}
        if module == "torch" and name in _DTYPES:
            return _DTYPES[name]
        raise pickle.UnpicklingError(f"reading it would call {module}.{name}")

    def persistent_load(self, pid: Any) -> Any:
        _, dtype, key, *_ = pid
        if dtype not in _DTYPES.values():
            raise pickle.UnpicklingError(f"{dtype!r} is not a type of tensor")
        data = self._archive.read(f"{self._folder}data/{key}")
        if dtype == "bfloat16":  # the upper half of a float32
            return (np.frombuffer(data, f"{self._order}u2").astype("u4") << 16).view("f4")
        return np.frombuffer(data, self._order + dtype).astype(dtype)


def _view(storage: Any, start: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    if storage.dtype.kind not in "biuf":
        raise pickle.UnpicklingError("a tensor's storage is not numbers")
    width = storage.itemsize
    # This constructor refuses a view that reaches outside its buffer.
    view: Any = np.ndarray(shape, storage.dtype, storage, start * width, [n * width for n in steps])
    return view.copy()
