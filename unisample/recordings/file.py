"""A recording's file: JSON lines. They are a header, a line for each step, and a checksum."""

from __future__ import annotations

import itertools
import json
import os
import zlib
from collections.abc import Iterable

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.files.text import FileError, file_name, read_text
from unisample.recordings.summary import Field, fields_of
from unisample.writing import written_whole

FORMAT = 1
_NAME = "unisample recording"
_MOST_BYTES = 2**30
# Each step's fields by their paths.
Steps = list[dict[str, Field]]


def record(
    batches: Iterable[object], path: str | os.PathLike[str], steps: int | None = None
) -> int:
    """Write a few numbers for each sample of each batch, for `compare`. It gives the steps written.

    Args:
        batches: a loader of any framework's, or any other iterable of batches.
        path: the file, which is written whole or not at all.
        steps: the most batches to take. None is all, so an endless loader needs a number.
    """
    name, count, check = file_name(path), 0, 0
    most = None if steps is None else checks.integer("steps", steps, 1)
    if not isinstance(batches, Iterable) or isinstance(batches, (str, os.PathLike)):
        raise InvalidTypeError(
            f"batches={checks.show(batches)} is not a loader. Write us.record(loader, path)."
        )
    with written_whole(name) as file:
        file.write(_line({"format": _NAME, "version": FORMAT}))
        file.flush()  # or each worker that the loader forks would have it in its buffer too
        for batch in itertools.islice(batches, most):
            file.write(line := _line([field._asdict() for field in fields_of(batch)]))
            file.flush()
            count, check = count + 1, zlib.crc32(line, check)
        if not count:
            raise InvalidValueError(
                "batches gave no batch, so there is nothing to record. Pass the loader itself, and "
                "not an iterator that is used up."
            )
        file.write(_line({"steps": count, "crc32": check}))
    return count


def read_recording(path: str | os.PathLike[str]) -> Steps:
    """What `record` has written."""
    name = file_name(path)
    header, *lines = read_text(name, _MOST_BYTES).strip().split("\n")
    try:
        first = json.loads(header)
        version = first["version"] if first["format"] == _NAME else None
    except (ValueError, TypeError, KeyError, RecursionError):
        version = None
    if not checks.is_integer(version):
        raise FileError(f"{name}: this is not a recording. Pass a file that us.record has written.")
    if version > FORMAT:
        raise FileError(
            f"{name}: the recording has format {version}, and this unisample reads up to format "
            f"{FORMAT}. Upgrade unisample."
        )
    try:
        *steps, end = (json.loads(line) for line in lines if line.strip())
        if end == {"steps": len(steps), "crc32": zlib.crc32(b"".join(map(_line, steps)))}:
            return [{field["path"]: Field(**field) for field in step} for step in steps]
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise FileError(f"{name}: the recording is damaged or cut short. Copy or record it again.")


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode() + b"\n"
