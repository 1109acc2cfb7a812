"""A file's text, and the limits on what a file may hold.

All text is read as UTF-8. A byte of another encoding stays in the text as a lone surrogate, so
labels in any encoding still differ where their bytes do, and comments do no harm. Whoever needs to
know the letters of a text, as for a source's name, asks `is_utf8` first.
"""

from __future__ import annotations

import os
import re

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 100_000
TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH}"
TOO_MANY = f"the file passes the limit of {MAX_VALUES:,} values"
SAVE_AS_UTF8 = "Save the file as UTF-8"

_UTF16_MARKS = ("\udcff\udcfe", "\udcfe\udcff")
_UNDECODED = re.compile("[\udc80-\udcff]")


class FileError(InvalidValueError):
    """A file can't be read, or holds a mistake. The message begins with the file's name."""


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES) -> str:
    """The text of a file, without a byte-order mark and with "\\n" for line ends.

    Raises:
        FileError: if it is missing, larger than `max_bytes`, or not text.
    """
    name = file_name(path)
    try:
        with open(name, encoding="utf-8-sig", errors="surrogateescape") as file:
            # A pipe or a device has no size, so the reading is limited too.
            size, text = os.fstat(file.fileno()).st_size, file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise unreadable(name, error) from error
    if max(size, len(text)) > max_bytes:
        raise FileError(f"{name}: the file is larger than the limit of {max_bytes:,} bytes.")
    if "\0" in text or text.startswith(_UTF16_MARKS):
        raise FileError(
            f"{name}: this is not a text file, or it is in UTF-16 or UTF-32. {SAVE_AS_UTF8}."
        )
    return text.lstrip("\ufeff")  # a tool may have put its own mark before another's


def is_utf8(text: str) -> bool:
    """Whether this part of a file's text was UTF-8, so that its letters are known."""
    return _UNDECODED.search(text) is None


def printable(text: str) -> str:
    """Text for a message, with each byte that was not UTF-8 as the replacement character."""
    return _UNDECODED.sub("\ufffd", text)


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
