"""A sample's cache file: an `.npz` archive of arrays, with JSON that says how they nest.

torchdistill's own cache files are from `torch.save`. Their tensors are read here too, as arrays,
without torch and without running code.
"""

from __future__ import annotations

import io
import json
import os
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.protocols import Array
from unisample.tensors import tensor_as_array
from unisample.writing import written_whole

_STRUCTURE = "unisample_cache_1"
_PLAIN = (type(None), bool, int, float, str)
_TORCH_PICKLE = "/data.pkl"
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


def save_cache(path: str | os.PathLike[str], data: object) -> None:
    """Write a cache file, whole or not at all, and make its folder if need be.

    `data` is arrays, any framework's tensors, numbers, strings, None, and tuples, lists or dicts
    of those. Tensors come back as arrays, which a loader collates into its own backend's.
    """
    _check_path(path)
    arrays: dict[str, Any] = {}
    structure = json.dumps(_pack(data, "data", arrays))
    arrays[_STRUCTURE] = np.frombuffer(structure.encode(), np.uint8)
    with written_whole(path) as file:
        np.savez(file, **arrays)


def load_cache(path: str | os.PathLike[str]) -> Any:
    """What `save_cache` wrote, or the tensors that `torch.save` did. It never runs code."""
    _check_path(path)
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if name.endswith(_TORCH_PICKLE):
                    return _TorchUnpickler(archive, name.removesuffix(_TORCH_PICKLE)).load()
            return _unpack(json.loads(_array(archive, _STRUCTURE).tobytes()), archive)
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # damage shows as almost any kind of exception
        raise InvalidValueError(
            f"The cache file {os.fspath(path)} is damaged, or holds more than plain data "
            f"({type(error).__name__}: {error}). Delete it, and write it again with save_cache."
        ) from error


def _check_path(path: object) -> None:
    if not isinstance(path, (str, os.PathLike)):
        raise InvalidTypeError(
            f"path={checks.show(path)} is not a path. Pass one sample's cache_file_path."
        )


def _pack(value: object, name: str, arrays: dict[str, Any]) -> object:
    """`value` as JSON, in which each array is its key in `arrays`."""
    if isinstance(value, _PLAIN) and not isinstance(value, np.generic):
        return value
    if isinstance(value, Mapping):
        pairs = [
            [_pack(key, f"a key of {name}", arrays), _pack(item, f"{name}[{key!r}]", arrays)]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, (list, tuple)):
        items = [_pack(item, f"{name}[{at}]", arrays) for at, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    array = tensor_as_array(value) if hasattr(value, "numpy") else value
    if not isinstance(array, (np.ndarray, np.generic)) or array.dtype.hasobject:
        raise InvalidTypeError(
            f"{name}={checks.show(value)} can't be cached. Pass arrays, tensors, numbers, strings, "
            "and tuples, lists or dicts of those."
        )
    key = str(len(arrays))
    arrays[key] = array
    return {"array" if isinstance(array, np.ndarray) else "scalar": key}


def _unpack(value: object, archive: zipfile.ZipFile) -> object:
    if isinstance(value, _PLAIN):
        return value
    if not isinstance(value, dict):
        raise ValueError(f"{checks.show(value)} is no part of a cache file")
    [(kind, content)] = value.items()
    if kind == "dict":
        return {_unpack(key, archive): _unpack(item, archive) for key, item in content}
    if kind in ("array", "scalar"):
        array = _array(archive, content)
        return array if kind == "array" else array[()]
    items = [_unpack(item, archive) for item in content]
    return {"list": items, "tuple": tuple(items)}[kind]


def _array(archive: zipfile.ZipFile, key: str) -> Array:
    # Only reading a member to its end checks its CRC, which `np.load` of the archive may not do.
    array: Array = np.load(io.BytesIO(archive.read(f"{key}.npy")), allow_pickle=False)
    return array


class _TorchUnpickler(pickle.Unpickler):
    """Reads tensors, numbers and strings in dicts, lists and tuples. Anything else raises.

    A pickle can call only what `find_class` gives it, which here is never what it names.
    """

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(io.BytesIO(archive.read(f"{folder}{_TORCH_PICKLE}")))
        self._archive, self._folder = archive, folder
        stated = f"{folder}/byteorder" in archive.namelist()
        self._order = ">" if stated and archive.read(f"{folder}/byteorder") == b"big" else "<"

    def find_class(self, module: str, name: str) -> object:
        # New functions each time, since a pickle may set attributes on what it is given.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, start, shape, steps, *_: _view(storage, start, shape, steps)
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: {}
        if module == "torch" and name in _DTYPES:
            return _DTYPES[name]
        raise pickle.UnpicklingError(f"reading it would call {module}.{name}")

    def persistent_load(self, pid: tuple[str, ...]) -> Array:
        _, dtype, key, *_ = pid
        if dtype not in _DTYPES.values():
            raise pickle.UnpicklingError(f"{dtype!r} is not a type of tensor")
        data = self._archive.read(f"{self._folder}/data/{key}")
        storage: Array
        if dtype == "bfloat16":  # the upper half of a float32
            storage = (np.frombuffer(data, f"{self._order}u2").astype("u4") << 16).view("f4")
        else:
            storage = np.frombuffer(data, self._order + dtype).astype(dtype)
        return storage


def _view(storage: Array, start: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    if storage.dtype.kind not in "biuf":
        raise pickle.UnpicklingError("a tensor's storage is not numbers")
    width = storage.itemsize
    # This constructor refuses a view that reaches outside its buffer.
    view: Array = np.ndarray(
        shape, storage.dtype, storage, start * width, [n * width for n in steps]
    )
    return view.copy()
