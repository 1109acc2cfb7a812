"""The kinds of thing that a stream's source can be, and what is refused as none of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError


def is_stateful(source: object) -> bool:
    """Whether it can save its place and load it."""
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


def is_factory(data: object) -> bool:
    """Whether a source's data is called for each shard and pass, rather than iterated."""
    return callable(data) and not isinstance(data, Iterable)


def is_one_shot(data: object) -> bool:
    """Whether it is an iterator whose `__iter__` touches nothing, and so can't rewind it."""
    if not isinstance(data, Iterator):
        return False
    code = getattr(type(data).__iter__, "__code__", None)
    return code is None or not code.co_names


def check_signature(factory: Any, label: str) -> None:
    """Refuse a callable that can't be given a shard."""
    import inspect

    try:
        inspect.signature(factory).bind(None)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError as error:
        raise InvalidTypeError(
            f"StreamMix {label} can't be called with one argument ({error}). Pass a "
            "callable that takes a Shard and returns that part of the source."
        ) from error


def check_source(data: Any, label: str, verb: str, *, is_quick: bool) -> Any:
    """The data, if it is a stream. `verb` says how the source has come by it."""
    iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if not iterable or isinstance(data, (str, bytes)) or checks.is_integer(data):
        raise InvalidTypeError(
            f"StreamMix {label} {verb} {checks.show(data)}, which is not a stream. "
            "Pass an iterable of samples, or a callable that takes a Shard and returns one."
        )
    if is_quick and not is_stateful(data):
        raise InvalidValueError(
            f'StreamMix {label} has resume="quick", and {verb} a {type(data).__name__}, '
            "which has no state_dict and load_state_dict to resume by. Leave resume out."
        )
    return data
