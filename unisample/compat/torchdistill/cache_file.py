"""A sample's cache file: an `.npz` archive of arrays, with JSON that says how they nest."""

from __future__ import annotations

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from unisample import checks
from unisample.compat.torchdistill.torch_file import is_torch_file, read_torch_file
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.tensors import tensor_as_array

_STRUCTURE = "unisample_cache_1"
_PLAIN = (type(None), bool, int, float, str)


def save_cache(path: str | os.PathLike[str], data: Any) -> None:
    """Write a cache file, whole or not at all, and make its folder if need be.

    `data` is arrays, any framework's tensors, numbers, strings, None, and tuples, lists or dicts
    of those. Tensors come back as arrays, which a loader collates into its own backend's.
    """
    _check_path(path)
    arrays: dict[str, Any] = {}
    structure = json.dumps(_pack(data, "data", arrays))
    arrays[_STRUCTURE] = np.frombuffer(structure.encode(), np.uint8)
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    # Two ranks may write the same sample at once, so each has a draft of its own.
    draft = f"{os.fspath(path)}.{os.urandom(8).hex()}.part"
    try:
        with open(draft, "xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)


def load_cache(path: str | os.PathLike[str]) -> Any:
    """What `save_cache` wrote, or the tensors that `torch.save` did. It never runs code."""
    _check_path(path)
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            if is_torch_file(archive):
                return read_torch_file(archive)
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


def _pack(value: Any, name: str, arrays: dict[str, Any]) -> Any:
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
    array = value
    if hasattr(value, "numpy"):
        array = tensor_as_array(value)
    if not isinstance(array, (np.ndarray, np.generic)) or array.dtype.hasobject:
        raise InvalidTypeError(
            f"{name}={checks.show(value)} can't be cached. Pass arrays, tensors, numbers, strings, "
            "and tuples, lists or dicts of those."
        )
    key = str(len(arrays))
    arrays[key] = array
    return {"array" if isinstance(array, np.ndarray) else "scalar": key}


def _unpack(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, _PLAIN):
        return value
    [(kind, content)] = value.items()
    if kind == "dict":
        return {_unpack(key, archive): _unpack(item, archive) for key, item in content}
    if kind in ("array", "scalar"):
        array = _array(archive, content)
        return array if kind == "array" else array[()]
    return {"list": list, "tuple": tuple}[kind](_unpack(item, archive) for item in content)


def _array(archive: zipfile.ZipFile, key: str) -> Any:
    # Reading the member to its end is what checks its CRC.
    return np.load(io.BytesIO(archive.read(f"{key}.npy")), allow_pickle=False)
