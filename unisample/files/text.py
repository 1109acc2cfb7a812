"""A file's text, whichever editor saved it."""

from __future__ import annotations

import contextlib
import json
import os

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest
from unisample.files.limits import MAX_BYTES


class FileError(InvalidValueError):
    """A file can't be read, or holds a mistake. The message begins with the file's name."""


def file_name(path: object) -> str:
    """A path as a string. Anything else is refused, since `open` takes a number too."""
    if not isinstance(path, (str, os.PathLike)):
        raise InvalidTypeError(f"path={checks.show(path)} is not a path. Pass a file's name.")
    return os.fsdecode(path)


def unreadable(name: str, error: OSError | ValueError) -> FileError:
    """The error for a file that can't be opened, with its nearest neighbour if it is missing."""
    if not isinstance(error, FileNotFoundError):
        return FileError(f"{name}: can't be read: {getattr(error, 'strerror', None) or error}.")
    folder, base = os.path.split(name)
    try:
        hint = suggest(base, os.listdir(folder or ".")).partition("Choose from:")[0]
    except OSError:
        hint = ""
    return FileError(f"{name}: there is no such file. {hint}".rstrip())


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with "\\n" for line ends.

    Raises:
        FileError: if it is missing, larger than `max_bytes`, or not text.
    """
    name = file_name(path)
    try:
        with open(name, "rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise unreadable(name, error) from error
    if len(data) > max_bytes:
        raise FileError(f"{name}: the file is larger than the limit of {max_bytes:,} bytes.")
    text = _decode(data)
    if text is None or "\0" in text:
        raise FileError(f"{name}: this is not a text file. Save it as plain text, in UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str | None:
    # Not a statistical detector: those take short lists of accented labels for another encoding.
    encoding = json.detect_encoding(data)
    with contextlib.suppress(UnicodeDecodeError):
        return data.decode(encoding)
    with contextlib.suppress(UnicodeDecodeError):
        return data.decode("cp1252") if encoding == "utf-8" else None
    return None
