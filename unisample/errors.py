"""Everything that unisample raises or warns of."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable

# They would move the cursor, colour the screen or turn the rest of a line around.
_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_TURNING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class UnisampleError(Exception):
    """The base of every error that unisample raises."""

    def __str__(self) -> str:
        return "\n".join(map(escaped, super().__str__().split("\n")))


class InvalidValueError(UnisampleError, ValueError):
    """An argument has the right type and a value that can't work."""


class InvalidTypeError(UnisampleError, TypeError):
    """An argument has the wrong type."""


class OutOfRangeError(InvalidValueError, IndexError):
    """An index or a batch number lies outside what it points into."""


class StateError(InvalidValueError):
    """A saved state is damaged, too new, or from another plan."""


class MissingDependencyError(UnisampleError, ImportError):
    """A backend, its framework or an optional library can't be imported."""


class WorkerError(UnisampleError, RuntimeError):
    """A worker died, ran out of time, or raised something that can't be sent back."""


class UnsendableError(WorkerError, TypeError):
    """A worker made a batch that can't be pickled."""


class UnisampleWarning(UserWarning):
    """Something is allowed, and probably a mistake."""


def escaped(text: str) -> str:
    """Text with its control characters spelled out, for a name that may reach a terminal."""
    if text.isprintable():
        return text
    import unicodedata

    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in _UNSAFE or unicodedata.bidirectional(c) in _TURNING
        else c
        for c in text
    )


def warn(message: str) -> None:
    """Warn at the first line on the stack that is not unisample's own."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(escaped(message), UnisampleWarning, stacklevel=level)


def suggest(name: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, and all of them."""
    import difflib

    names = list(choices)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(names) or '(none)'}."


def add_note(error: BaseException, note: str) -> None:
    """Add a line to an exception's traceback, as `BaseException.add_note` does from Python 3.11."""
    with contextlib.suppress(AttributeError):  # a frozen dataclass takes no notes
        error.__dict__.setdefault("__notes__", []).append(note)
