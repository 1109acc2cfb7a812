"""Reading one stream, pass after pass, and finding a place in it again."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from unisample import checks
from unisample.data.shallow import shallow_copy
from unisample.errors import InvalidTypeError, InvalidValueError, StateError
from unisample.order import hashing

_NOTHING, _END = object(), object()
# A look ahead spoils a source's own state, so one is taken first if the last is this old.
_STALE = 64


class Shard(NamedTuple):
    """What a callable source is asked to produce.

    Attributes:
        number: which part of the source, from 0.
        total: how many parts there are: ranks times workers.
        epoch: the epoch; always 0 for a source that carries on from epoch to epoch.
        pass_number: how many passes came before in that epoch, or in the run if it carries on.
        seed: for shuffling. It differs from pass to pass, and is the same for all parts.
    """

    number: int
    total: int
    epoch: int
    pass_number: int
    seed: int


class SourceState(NamedTuple):
    """`taken` items into a pass, with the source's own state after `saved_at` of them."""

    pass_number: int = 0
    taken: int = 0
    saved_at: int = 0
    saved: Any = None


def is_factory(data: object) -> bool:
    """Whether a source's data is called for each shard and pass, rather than iterated."""
    return callable(data) and not isinstance(data, Iterable)


class Stream:
    """A source's data. It remembers whether a one-shot iterator has been started."""

    def __init__(self, data: Any, label: str, key: int) -> None:
        self.data, self.label, self.key = data, label, key
        self.one_shot = _is_one_shot(data)
        self._started = False
        if is_factory(data):
            self._check_signature(data)
        else:
            self._check_iterable(data, "is")

    def open(self, shard: Shard) -> Any:
        """Something to iterate for one pass."""
        if self.one_shot and self._started:
            raise InvalidValueError(
                f"StreamMix {self.label} is a one-shot iterator, and would have to start again. "
                "Pass something that can be iterated again, or a callable that makes it."
            )
        self._started = True
        data = self.data
        if is_factory(data):
            data = self._check_iterable(data(shard), "returned")
        # Iterating or loading a stateful source changes it, and the caller's must stay as it is.
        changes = _is_stateful(data) or isinstance(data, Iterator)
        return shallow_copy(data) if changes and not _is_one_shot(data) else data

    def _check_signature(self, factory: Any) -> None:
        import inspect

        try:
            inspect.signature(factory).bind(None)
        except ValueError:  # some built-in functions have no signature
            pass
        except TypeError as error:
            raise InvalidTypeError(
                f"StreamMix {self.label} can't be called with one argument ({error}). Pass a "
                "callable that takes a Shard and returns that part of the source."
            ) from error

    def _check_iterable(self, data: Any, verb: str) -> Any:
        iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
        if not iterable or isinstance(data, (str, bytes)) or checks.is_integer(data):
            raise InvalidTypeError(
                f"StreamMix {self.label} {verb} {checks.show(data)}, which is not a stream. "
                "Pass an iterable of samples, or a callable that takes a Shard and returns one."
            )
        return data


class Reader:
    """Takes the items of part `number` of `total` of a stream."""

    def __init__(self, stream: Stream, number: int, total: int) -> None:
        self._stream, self._number, self._total = stream, number, total
        self._strided = total > 1 and not is_factory(stream.data)
        self._epoch = -1
        self.seek(0, SourceState())

    def seek(self, epoch: int, state: SourceState) -> None:
        """Go to a place. Nothing is read until an item is needed."""
        if epoch != self._epoch or (self.pass_number, self.taken) != state[:2]:
            self._epoch = epoch
            self.pass_number: int = state.pass_number
            self.taken: int = state.taken
            self._saved_at, self._saved = state[2:]
            self._source: Any = None
            self._items: Iterator[Any] | None = None
            self._ahead = _NOTHING

    def state(self) -> SourceState:
        """Where the reader is."""
        self._save()
        return SourceState(self.pass_number, self.taken, self._saved_at, self._saved)

    def has_next(self) -> bool:
        """Whether this pass has another item."""
        if self._ahead is _NOTHING:
            try:
                if self._items is None:
                    self._items = self._open()
                self._ahead = self._pull(self._items, self.taken)
            except BaseException:
                # A generator that has raised would look as if its pass had ended.
                self._items = self._source = None
                raise
        return self._ahead is not _END

    def is_seen_whole(self) -> bool:
        """Whether a pass is complete. It may have to look at an item that is not yet due."""
        if self.taken - self._saved_at >= _STALE:
            self._save()
        return self.pass_number > 0 or not self.has_next()

    def take(self) -> Any:
        """The item that `has_next` found."""
        item, self._ahead = self._ahead, _NOTHING
        self.taken += 1
        return item

    def restart(self) -> None:
        """Begin the next pass."""
        self.seek(self._epoch, SourceState(self.pass_number + 1))
        if not self.has_next():
            raise self.empty()

    def empty(self) -> InvalidValueError:
        """The error for a pass without an item."""
        part = f" (part {self._number} of {self._total})" if self._total > 1 else ""
        when = " after starting again" if self.pass_number else ""
        return InvalidValueError(
            f"StreamMix {self._stream.label}{part} is empty{when}. Make every pass give at least "
            'one item, give it weight 0, or use until="each_once".'
        )

    def _open(self) -> Iterator[Any]:
        seed = hashing.key(self._stream.key, self._epoch, self.pass_number) >> 33
        shard = Shard(self._number, self._total, self._epoch, self.pass_number, seed)
        source, start = self._stream.open(shard), 0
        if self._saved_at and _is_stateful(source):
            source.load_state_dict(copy.deepcopy(self._saved))
            start = self._saved_at
        items: Iterator[Any] = iter(source)
        for pulled in range(start, self.taken):
            if self._pull(items, pulled) is _END:
                raise StateError(
                    f"StreamMix {self._stream.label} ended after {pulled} items, but {self.taken} "
                    "were taken from it before. It must give the same items each time it is read."
                )
        self._source = source if _is_stateful(source) else None
        return items

    def _pull(self, items: Iterator[Any], pulled: int) -> Any:
        if self._strided:
            items = itertools.islice(items, self._total - 1 if pulled else self._number, None)
        return next(items, _END)

    def _save(self) -> None:
        if self._source is not None and self._ahead is _NOTHING and self._saved_at != self.taken:
            self._saved_at, self._saved = self.taken, copy.deepcopy(self._source.state_dict())


def _is_one_shot(data: object) -> bool:
    """Whether it is an iterator whose `__iter__` touches nothing, and so can't rewind it."""
    if not isinstance(data, Iterator):
        return False
    code = getattr(type(data).__iter__, "__code__", None)
    return code is None or not code.co_names


def _is_stateful(source: object) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
