"""A packing in a file, which every process maps.

Format 1 is little-endian: the 16 bytes of `_MAGIC`; the CRC-32 of all that follows it, as 8 bytes;
the file's name and the packing's digest, each as 64 hexadecimal digits; the lengths of the four
arrays of a `Packing`; and those arrays. Lengths and arrays are int64.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order.packing import Packing
from unisample.protocols import Array
from unisample.writing import written_whole

_MAGIC = b"unisample pack 1"
_FRONT, _HEAD = struct.Struct("<16sQ"), struct.Struct("<64s64s4q")
_AT_ONCE = 1 << 16
# A packing and its digest.
_Made = tuple[Packing, str]


def name_of(settings: Sequence[int], *arrays: Array) -> str:
    """A hash of the format and of all that a packing depends on. The arrays hold integers."""
    hashed = hashlib.sha256(_MAGIC + repr([*map(int, settings), *map(len, arrays)]).encode())
    for array in arrays:
        for start in range(0, len(array), _AT_ONCE):
            hashed.update(np.ascontiguousarray(array[start : start + _AT_ONCE], "<i8").data)
    return hashed.hexdigest()


def kept(folder: str | os.PathLike[str], name: str, make: Callable[[], _Made]) -> _Made:
    """The packing of that name in the folder. If it is missing or damaged, one process makes it."""
    if not isinstance(folder, (str, os.PathLike)):
        raise InvalidTypeError(f"cache={checks.show(folder)} is not a path. Pass a folder's name.")
    path = Path(folder).expanduser() / f"{name}.packing"
    if (found := _read(path, name)) is not None:
        return found
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _one_at_a_time(path):
            if (found := _read(path, name)) is None:
                made = make()
                _write(path, name, *made)
                found = _read(path, name) or made
    except OSError as error:
        raise InvalidValueError(
            f"cache={os.fspath(folder)!r} can't be written to: {error}. Pass a folder that can."
        ) from error
    return found


def _read(path: Path, name: str) -> _Made | None:
    try:
        content = np.asarray(np.memmap(path, mode="r"))
        magic, checksum = _FRONT.unpack_from(content.data)
        own_name, digest, *lengths = _HEAD.unpack_from(content.data, _FRONT.size)
    except (OSError, ValueError, struct.error):  # it is missing, empty or cut short
        return None
    if (magic, own_name) != (_MAGIC, name.encode()):
        return None
    if zlib.crc32(content.data[_FRONT.size :]) != checksum:
        return None
    numbers = content[_FRONT.size + _HEAD.size :].view("<i8")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return Packing(*(numbers[start:stop] for start, stop in bounds)), digest.decode()


def _write(path: Path, name: str, packing: Packing, digest: str) -> None:
    head = _HEAD.pack(name.encode(), digest.encode(), *map(len, packing))
    parts = [memoryview(head), *(np.ascontiguousarray(array, "<i8").data for array in packing)]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    with written_whole(path) as file:
        file.writelines([_FRONT.pack(_MAGIC, checksum), *parts])


@contextlib.contextmanager
def _one_at_a_time(path: Path) -> Iterator[None]:
    """The system frees this lock when its holder is killed.

    Where there are no locks, each process makes the packing, and writes the same bytes.
    """
    with open(f"{path}.lock", "ab") as lock:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
            for draft in path.parent.glob(f"{path.name}.*.part"):  # of a writer that was killed
                draft.unlink()
        yield
