"""What a callable source is asked to produce, and how `shard.split` reads a part's files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from unisample import checks
from unisample.errors import InvalidValueError, add_note
from unisample.order import hashing
from unisample.order.permutation import shuffled
from unisample.sampling.iterator import still_searching
from unisample.streams.ending import items_of
from unisample.streams.pass_generators import PassGenerators
from unisample.streams.passes import EVERY_ITEM, Bookmarked, Pass, Turns, running_pass
from unisample.streams.state import Edition
from unisample.streams.trace import Milestone, OrderTrace, SharedFiles

_File = TypeVar("_File")
_Item = TypeVar("_Item")

# How many of a file's items are read at a time, to spread the cost of swapping the generators.
_AT_ONCE = 8
# A file that has drawn nothing for so many items is read on without that cost.
_WATCHED = 16


class Shard(NamedTuple):
    """What a callable source is asked to produce.

    Attributes:
        number: which part of the source, from 0.
        total: how many parts there are: the mix's `parts`, or else ranks times workers.
        epoch: the epoch; always 0 for a source that carries on from epoch to epoch.
        pass_number: how many passes came before in that epoch, or in the run if it carries on.
        seed: for shuffling. It differs from pass to pass, and is the same for all parts.
    """

    number: int
    total: int
    epoch: int
    pass_number: int
    seed: int

    def split(
        self,
        files: Iterable[_File],
        read: Callable[[_File], Iterable[_Item]],
        *,
        shuffle: int = 0,
    ) -> Iterator[_Item]:
        """This part's items of some files, which come in a new order on each pass.

        Every part gets the same number of files' worth. The files that are left over are each read
        by several parts, which take turns at their items. A callable that returns this as it is
        resumes at the file that it had open, and reads no earlier one again.

        Args:
            files: their names, or anything else that `read` takes. What can't be sorted must
                come in one order in all processes.
            read: gives a file's items, in an order that does not depend on the part or on the files
                before. Each file has random numbers of its own if this draws within its first 16
                items.
            shuffle: the items are shuffled in windows of so many, which may span files. Each part
                holds one window in memory, and a restart reads that window's files again.

        >>> files = ["ab", "cd", "ef"]
        >>> [len(list(Shard(number, 2, 0, 0, 7).split(files, iter))) for number in (0, 1)]
        [3, 3]
        """
        listed = checks.items("files", files)
        if not listed:
            raise InvalidValueError(
                "shard.split got no files. Check the path. A generator, such as Path.glob gives, "
                "is empty after its first use: make a list of it, or call glob inside the source."
            )
        # A folder or a set lists its names in another order in each process.
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            listed = sorted(listed)
        return SplitItems(self, listed, read, checks.count("shuffle", shuffle))


class SplitItems(Bookmarked, Iterator[_Item]):
    """What `Shard.split` returns.

    A place is four numbers: a file among the part's, the items of it that came before, the window
    that begins there, and the items of that window that came before.
    """

    PLACE = 4

    def __init__(
        self, shard: Shard, files: list[Any], read: Callable[[Any], Iterable[_Item]], window: int
    ) -> None:
        self._shard, self._files, self._read, self._window = shard, files, read, window
        self._own = _files_of(shard, len(files))
        self.start_at([0] * self.PLACE)

    def start_at(self, bookmark: Sequence[int]) -> bool:
        if len(bookmark) != self.PLACE:
            return False
        self._file, self._read_of_file, number, self._given = bookmark
        self._window_start = self._file, self._read_of_file, number
        self._items = self._in_windows() if self._window else self._in_order()
        return True

    def place(self) -> tuple[int, ...]:
        """Where its next item is."""
        if self._window:
            return *self._window_start, self._given
        return self._file, self._read_of_file, 0, 0

    def __iter__(self) -> Iterator[_Item]:
        return self._items

    def __next__(self) -> _Item:
        return next(self._items)

    def _in_order(self) -> Iterator[_Item]:
        shard, outer = self._shard, running_pass.get()
        if outer is not None and (left_over := len(self._files) % shard.total):
            readers = shard.total // math.gcd(left_over, shard.total)
            outer.facts.append(SharedFiles(len(self._files), left_over, readers))
        while self._file < len(self._own):
            if not self._window:
                self.mark(self.place())
            number, turns = self._own[self._file]
            open_file = functools.partial(self._read, self._files[number])
            try:
                items = _items_of_file(shard, open_file, number, turns)
                for _ in itertools.islice(items, self._read_of_file):
                    still_searching.get()()
                for item in items:
                    self._read_of_file += 1
                    yield item
            except Exception as error:
                add_note(error, f"Raised while reading the file {self._files[number]!r:.300}.")
                raise
            self._file, self._read_of_file = self._file + 1, 0

    def _in_windows(self) -> Iterator[_Item]:
        items, key = self._in_order(), hashing.key(self._shard.seed, "window", self._shard.number)
        for number in itertools.count(self._window_start[2]):
            self.mark(self.place())
            window = []
            for item in itertools.islice(items, self._window):
                window.append(item)
                still_searching.get()()
            order = shuffled(len(window), hashing.extend(key, number)) if window else ()
            for at in list(map(int, order[self._given :])):
                self._given += 1
                yield window[at]
            if len(window) < self._window:
                return
            self._window_start, self._given = (self._file, self._read_of_file, number + 1), 0


def _files_of(shard: Shard, count: int) -> list[tuple[int, Turns]]:
    """The number of each file that a part reads, in order, with the part's turns at it."""
    order = shuffled(count, hashing.key(shard.seed, "files")).tolist()
    left_over = count % shard.total
    files = [(number, EVERY_ITEM) for number in order[left_over + shard.number :: shard.total]]
    # The parts form equal groups, and each group shares as many of the files that are left over.
    groups = math.gcd(left_over, shard.total)
    turn, group = divmod(shard.number, groups)
    sharing = shard.total // groups
    for at, number in enumerate(order[group:left_over:groups]):
        # The first turn moves on from file to file, or one part would get every odd item out.
        files.append((number, Turns((turn + at) % sharing, sharing)))
    own_order = shuffled(len(files), hashing.key(shard.seed, "part", shard.number)).tolist()
    return [files[at] for at in own_order]


def _items_of_file(
    shard: Shard, open_file: Callable[[], Iterable[_Item]], number: int, turns: Turns
) -> Iterator[_Item]:
    """All parts draw the same numbers, so where there are several, each file has its own."""
    outer = running_pass.get()
    if outer is None or outer.generators is None or shard.total == 1:
        generators = None
    else:
        generators = PassGenerators(hashing.key(shard.seed, "file", number))
    if turns != EVERY_ITEM:
        return _shared_file(open_file, generators, number, turns)
    if outer is not None and generators is not None and outer.edition is Edition.CURRENT:
        return _whole_file(open_file, generators)
    return items_of(open_file())


def _whole_file(
    open_file: Callable[[], Iterable[_Item]], generators: PassGenerators
) -> Iterator[_Item]:
    """Nothing is read ahead unless the file draws, since an item may need the file as it is."""
    file = Pass(open_file, generators)
    while not file.has_ended and (file.drew or file.position < _WATCHED):
        yield from _next_items(file, _AT_ONCE if file.drew else 1)
    yield from file.unread


def _shared_file(
    open_file: Callable[[], Iterable[_Item]],
    generators: PassGenerators | None,
    number: int,
    turns: Turns,
) -> Iterator[_Item]:
    """The parts come to it at different times, so it has a trace of its own."""
    outer = running_pass.get()
    trace = OrderTrace() if outer and outer.trace is not None else None
    file = Pass(open_file, generators, trace, field=outer.field if outer else None, turns=turns)
    while not file.has_ended:
        yield from _next_items(file, _AT_ONCE, number)


def _next_items(file: Pass[_Item], count: int, number: int | None = None) -> Iterator[_Item]:
    """Read on in a file, and tell the pass around it what that has shown."""
    file.read(count)
    if (outer := running_pass.get()) is not None:
        milestones = (fact for fact in file.facts if isinstance(fact, Milestone))
        outer.facts += [milestone._replace(file=number) for milestone in milestones]
        if outer.generators is not None:
            outer.generators.drew |= file.drew
    file.facts.clear()
    while file.ahead:
        yield file.ahead.popleft()[0]
    file.raise_if_failed()
