"""Several streams as one stream of samples, with a mix's shares and `until` rules."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample.checks import LARGEST
from unisample.order.shares import Shares
from unisample.plans.mixing.recipe import Recipe
from unisample.streams.reader import Bookmark, Reader, Stream

_TURNS_AT_ONCE = 256


class Mark(NamedTuple):
    """A place in a blend.

    Attributes:
        epoch: its epoch.
        taken: the samples so far in that epoch.
        drawn: the samples since the shares last started afresh.
        dropped: the sources that are used up, under "each_once".
        bookmarks: the place in each source.
    """

    epoch: int
    taken: int
    drawn: int
    dropped: tuple[int, ...]
    bookmarks: tuple[Bookmark, ...]


class Blend:
    """Reads part `number` of `total` of each stream.

    Under an int `until`, `length` gives an epoch's samples, and `step` is those in a whole step.
    """

    def __init__(
        self,
        recipe: Recipe,
        streams: Sequence[Stream],
        number: int,
        total: int,
        length: Callable[[int], int] | None,
        step: int,
    ) -> None:
        self._recipe, self._length, self._step, self._sharded = recipe, length, step, total > 1
        self._readers = [Reader(stream, number, total) for stream in streams]
        self._limiting = set(recipe.limiting)
        self._origin = Mark(0, 0, 0, (), (Bookmark(),) * len(streams))
        self._epoch = self.taken = self._drawn = 0
        self._dropped: tuple[int, ...] = ()
        self._turns: Iterator[int] = self._order()
        self._due: int | None = None

    def mark(self) -> Mark:
        """Where the blend is."""
        bookmarks = tuple(reader.bookmark() for reader in self._readers)
        return Mark(self._epoch, self.taken, self._drawn, self._dropped, bookmarks)

    def seek(self, epoch: int, mark: Mark | None) -> None:
        """Go to a mark in `epoch`, or to the epoch's start after a mark in the one before.

        Without a mark, sources that carry on are read through all earlier epochs.
        """
        if mark is None:
            mark = self._origin
            carries = any(self._recipe.carries[source] for source in self._recipe.drawn)
            for earlier in range(epoch if carries else 0):
                self.seek(earlier, mark)
                while self.take(_TURNS_AT_ONCE):
                    pass
                mark = self.mark()
        if mark.epoch != epoch and 0 < self._left(mark.epoch, mark.taken) < self._step:
            # A loop of exactly len() steps never reads a last step that this rank has no part in.
            self.seek(mark.epoch, mark)
            self.take(self._step)
            mark = self.mark()
        if mark.epoch != epoch:
            pairs = zip(mark.bookmarks, self._recipe.carries, strict=True)
            bookmarks = tuple(bookmark if carries else Bookmark() for bookmark, carries in pairs)
            mark = Mark(epoch, 0, 0 if self._length is None else mark.drawn, (), bookmarks)
        self._epoch, self.taken = epoch, mark.taken
        if (self._drawn, self._dropped) != (mark.drawn, mark.dropped):
            self._start_shares(mark.drawn, mark.dropped)
        for at, reader in enumerate(self._readers):
            reader.seek(0 if self._recipe.carries[at] else epoch, mark.bookmarks[at])

    def take(self, count: int) -> list[tuple[int, Any]]:
        """The next samples, each with its source's number; fewer only at the epoch's end."""
        samples: list[tuple[int, Any]] = []
        count = min(count, self._left(self._epoch, self.taken))
        while len(samples) < count and (source := self._next_source()) is not None:
            samples.append((source, self._readers[source].take()))
            self.taken, self._drawn, self._due = self.taken + 1, self._drawn + 1, None
        return samples

    def _left(self, epoch: int, taken: int) -> int:
        return LARGEST if self._length is None else self._length(epoch) - taken

    def _next_source(self) -> int | None:
        """The source that is due, made ready to give an item; None at the epoch's end."""
        recipe = self._recipe
        while len(self._dropped) < len(recipe.drawn):
            source = self._due = next(self._turns) if self._due is None else self._due
            reader = self._readers[source]
            ready = reader.has_next()
            if not ready and recipe.until == "each_once":
                self._start_shares(0, (*self._dropped, source))
                continue
            if not (ready or reader.taken or (self._sharded and source in self._limiting)):
                raise reader.empty()
            if not ready and source in self._limiting:
                return None
            if recipe.until == "longest" and (reader.pass_number or not ready) and self._all_seen():
                return None
            if not ready:
                reader.restart()
            return source
        return None

    def _all_seen(self) -> bool:
        return all(self._readers[source].is_seen_whole() for source in self._recipe.drawn)

    def _start_shares(self, drawn: int, dropped: tuple[int, ...]) -> None:
        self._drawn, self._dropped, self._due = drawn, dropped, None
        self._turns = self._order()

    def _order(self) -> Iterator[int]:
        """The source of each sample from here on."""
        weights = enumerate(self._recipe.weights)
        shares = Shares([0 if source in self._dropped else weight for source, weight in weights])
        for start in itertools.count(self._drawn, _TURNS_AT_ONCE):
            counts = shares.counts(np.arange(start, start + _TURNS_AT_ONCE + 1, dtype=np.int64))
            yield from np.diff(counts, axis=1).argmax(axis=0).tolist()
