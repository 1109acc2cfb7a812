"""Telling a source's end from an error that looks like one.

Python ends a loop at any `StopIteration`, and a loop over `__getitem__` at any `IndexError`,
wherever in the source they were raised.
"""

from __future__ import annotations

import contextlib
import itertools
import opcode
from collections.abc import Generator, Iterable, Iterator, Sized
from types import TracebackType
from typing import Protocol, TypeVar

_Item = TypeVar("_Item")
_Item_co = TypeVar("_Item_co", covariant=True)
_NOTHING = object()


class Indexed(Protocol[_Item_co]):
    """What Python iterates by counting, until an `IndexError`."""

    def __getitem__(self, index: int, /) -> _Item_co: ...


# What a pass reads: a source's data, a copy of that, or what a callable source has returned.
Readable = Iterable[object] | Indexed[object]


def is_factory(data: object) -> bool:
    """Whether a source's data is called for each shard and pass, rather than iterated."""
    return callable(data) and not isinstance(data, Iterable)


def items_of(source: Iterable[_Item] | Indexed[_Item]) -> Iterator[_Item]:
    """The source's items, as an iterator that ends only where the source does."""
    if not isinstance(source, Iterable):
        return _by_index(source)
    items = iter(source)
    # A generator turns a stray StopIteration into a RuntimeError by itself.
    return items if isinstance(items, Generator) else _to_the_end(items)


def _by_index(source: Indexed[_Item]) -> Iterator[_Item]:
    for index in itertools.count():
        try:
            item = source[index]
        except IndexError:
            has_more = index < len(source) if isinstance(source, Sized) else _has(source, index + 1)
            if has_more:
                raise
            return
        yield item


def _has(source: Indexed[object], index: int) -> bool:
    with contextlib.suppress(IndexError):
        source[index]
        return True
    return False


def _to_the_end(items: Iterator[_Item]) -> Iterator[_Item]:
    while True:
        try:
            item = next(items)
        except StopIteration as stop:
            inside = stop.__traceback__ and stop.__traceback__.tb_next
            if inside is not None and _is_stray(inside, items):
                raise RuntimeError(
                    f"{_innermost(inside).tb_frame.f_code.co_name} raised StopIteration in the "
                    "middle of a stream, which would have passed for its end. Catch it there, or "
                    "give that next() a default."
                ) from stop
            return
        yield item


def _is_stray(inside: TracebackType, items: Iterator[object]) -> bool:
    """Whether a StopIteration that passed through these frames left items unread."""
    if inside.tb_frame.f_code.co_name not in ("__next__", "next"):
        return True  # from the function of a map or a filter
    last = _innermost(inside)
    if opcode.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return False
    # An iterator that catches its end has seen it, and may have rewound itself.
    if "StopIteration" in inside.tb_frame.f_code.co_names:
        return False
    with contextlib.suppress(Exception):  # such as from a file that was closed at the end
        return next(items, _NOTHING) is not _NOTHING
    return False


def _innermost(traceback: TracebackType) -> TracebackType:
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    return traceback
