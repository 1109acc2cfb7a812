"""Errors that are also of the type that torch raises in their place, for ported handlers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from unisample.errors import InvalidValueError, UnisampleError
from unisample.loading.collate import MissingKeyError
from unisample.protocols import Collate


def also(kind: type, error: UnisampleError) -> UnisampleError:
    """`error` itself, which from now on is a `kind` as well.

    >>> error = also(AssertionError, InvalidValueError("Too short."))
    >>> isinstance(error, AssertionError), isinstance(error, InvalidValueError)
    (True, True)
    """
    if not isinstance(error, kind):
        error.__class__ = _joined(*getattr(error, "_kinds", (type(error),)), kind)
    return error


@contextlib.contextmanager
def raising_also(kind: type[Exception]) -> Iterator[None]:
    """Any of unisample's errors that leaves this block is a `kind` as well."""
    try:
        yield
    except UnisampleError as error:
        also(kind, error)
        raise


class CollateAsTorch:
    """A backend's `collate`, whose errors are also those of torch's `default_collate`."""

    def __init__(self, collate: Collate) -> None:
        self._collate = collate

    def __call__(self, samples: Sequence[Any]) -> Any:
        try:
            return self._collate(samples)  # type: ignore[arg-type]
        except InvalidValueError as error:
            if len(samples) == 0:
                also(IndexError, error)
            else:  # a key that some samples lack, or else sizes that differ
                also(KeyError if isinstance(error, MissingKeyError) else RuntimeError, error)
            raise


@functools.cache
def _joined(*kinds: type) -> type[Any]:
    """A class of all these kinds, which shows in a traceback as the first."""
    members = {
        "_kinds": kinds,
        "__module__": kinds[0].__module__,
        "__str__": BaseException.__str__,  # KeyError's would put the message in quotes
        # Pickle could not find this class by its name.
        "__reduce__": lambda error: (_rebuild, (kinds, error.args), vars(error)),
    }
    return type(kinds[0].__name__, kinds, members)


def _rebuild(kinds: tuple[type, ...], arguments: tuple[object, ...]) -> Any:
    return _joined(*kinds)(*arguments)
