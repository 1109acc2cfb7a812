"""What `iter(loader)` gives: a loop that goes on after an exception.

An exception ends every generator that it passes through. So a batch's exception travels through
those of a loop as a value, a `NoBatch`, and only the iterator at the very outside raises it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from unisample.errors import WorkerError

if TYPE_CHECKING:
    from unisample.sampling.cursor import Cursor

_T = TypeVar("_T")
_U = TypeVar("_U")


# What a long search for a place keeps calling. In a worker, that starts `timeout` anew.
still_searching: ContextVar[Callable[[], object]] = ContextVar("still_searching", default=int)


class NoBatch:
    """Stands in a batch's place. Without an error, the step has nothing to deliver."""

    def __init__(self, error: BaseException | None = None) -> None:
        if isinstance(error, StopIteration):  # which the loop would take for its end
            cause, error = error, RuntimeError("The dataset or collate_fn raised StopIteration.")
            error.__cause__ = cause
        self.is_empty = error is None
        self._errors = [] if error is None else [error]

    def raise_once(self) -> None:
        """Raise the error and let go of it, so that it and the loop can't keep each other alive."""
        if self._errors:
            raise self._errors.pop()


def attempt(function: Callable[[_T], _U], value: _T | NoBatch) -> _U | NoBatch:
    """`function(value)`, or a `NoBatch` if that raises or the value is one."""
    if isinstance(value, NoBatch):
        return value
    try:
        return function(value)
    except Exception as error:
        return NoBatch(error)


class LoopIterator(Iterator[Any]):
    """One loop's batches. `len()` is the loader's, and `close()` ends the loop and its workers.

    `cursor` is the one that counts them, if any does.
    """

    def __init__(
        self,
        results: Generator[Any, None, None],
        length: Callable[[], int],
        cursor: Cursor | None = None,
    ) -> None:
        self.results, self._length, self._cursor = results, length, cursor
        self._ended_by: str | None = None
        if cursor is not None:
            cursor.overtake_peek()

    def __next__(self) -> Any:
        while True:
            mark = self._cursor and self._cursor.mark()
            try:
                result = next(self.results)
                if type(result) is not NoBatch:
                    return result
            except StopIteration:
                self._refuse_if_cut_short()
                raise
            except BaseException as error:
                self._ended_by = self._ended_by or type(error).__name__
                if self._cursor and mark and not isinstance(error, Exception):
                    self.results.close()  # Ctrl-C may have come after the batch was counted
                    self._cursor.take_back(mark)
                raise
            try:
                result.raise_once()
            except BaseException:
                del self, mark  # the traceback keeps this frame, and must not keep the workers
                raise

    def __len__(self) -> int:
        return self._length()

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """End the loop now, as dropping the iterator does."""
        self._ended_by = None
        self.results.close()

    def _refuse_if_cut_short(self) -> None:
        if self._ended_by is not None:
            name, self._ended_by = self._ended_by, None
            raise WorkerError(
                f"This loop can't go on after the {name}, and has not delivered the rest of its "
                "epoch. Start a new loop; on us.loader, loader.load_state_dict("
                "loader.state_dict()) makes that go on from here."
            ) from None
