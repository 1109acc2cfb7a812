"""Carrying an exception from a worker to the training process, as itself."""

from __future__ import annotations

import pickle
import traceback
from typing import Any

from unisample.errors import WorkerError


class WorkerTraceback(Exception):
    """The traceback from a worker, shown as the cause of the exception that it raised."""


class PickledError:
    """An exception in a form that always survives pickling, and keeps no frame alive."""

    def __init__(self, error: BaseException) -> None:
        lines = traceback.format_exception(error)
        # Python 3.10 prints no notes.
        lines += [f"{n}\n" for n in getattr(error, "__notes__", ()) if f"{n}\n" not in lines]
        self._traceback = "".join(lines)
        self._message = _message(error)
        self._whole = _dumps(error)
        self._class = _dumps(type(error))
        self._local_class: type[BaseException] | None = type(error)
        self._arguments = _dumps(error.args) or _dumps((self._message,))
        self._attributes = {name: _dumps(value) for name, value in vars(error).items()}

    def error(self) -> BaseException:
        """The exception, or a `WorkerError` if its class can't be had in this process."""
        error = self._rebuild()
        if error is None:
            return WorkerError(f"A worker raised an exception:\n{self._traceback}")
        BaseException.__setattr__(error, "__cause__", WorkerTraceback(f"\n{self._traceback}"))
        return error

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_local_class": None}

    def _rebuild(self) -> BaseException | None:
        error = _loads(self._whole)
        if not isinstance(error, BaseException) or _message(error) != self._message:
            # Unpickling calls the class with `args`, which suits few custom constructors.
            kind = self._local_class or _loads(self._class)
            if kind is None:
                return None
            error = kind.__new__(kind)
            error.args = _loads(self._arguments) or ()
        rebuilt: BaseException = error
        vars(rebuilt).update({name: _loads(value) for name, value in self._attributes.items()})
        return rebuilt


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def _dumps(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _loads(data: bytes | None) -> Any:
    try:
        return None if data is None else pickle.loads(data)
    except Exception:
        return None
