"""A file's text, whichever editor saved it."""

from __future__ import annotations

import codecs
import os

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest
from unisample.files.limits import MAX_BYTES

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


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
    for encoding in _encodings(data):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None


def _encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return (encoding,)
    if data.startswith(codecs.BOM_UTF8):
        return ("utf-8",)
    # Without a mark, UTF-16 shows in the zero byte of a first character that is ASCII.
    if data[:2].count(0) == 1:
        return ("utf-16-le" if data[0] else "utf-16-be",)
    return ("utf-8", "cp1252")
