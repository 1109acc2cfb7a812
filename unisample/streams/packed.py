"""A stream of samples of tokens, packed into rows as it is read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unisample import checks
from unisample.data import rows
from unisample.data.rows import Fields, Pad, Piece
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.packing import pack
from unisample.streams.ending import Readable, is_factory, items_of
from unisample.streams.passes import Bookmarked
from unisample.streams.shard import Shard, SplitItems

# A row with more than this share of padding waits for the next samples.
_MOST_PADDING = 0.005
# Under `split`, the rows from one bookmark to the next.
_ROWS_APART = 16


class PackedStream:
    """`Packed` for a source of a `StreamMix`, so that streams mix by tokens.

    Its items are rows as `Packed` makes them. Each pass is packed by itself, and resumes exactly.

    Args:
        source: an iterable of samples, or a callable that takes a `Shard`, as a `StreamMix` takes
            them. Samples are as for `Packed`; those without tokens are passed over.
        row_length: the places in a row.
        split: whether the samples are laid end to end in their order and cut, or kept whole.
        buffer: how many whole samples are packed at a time. More fill the rows better.
        pad: as for `Packed`.
        labels: as for `Packed`.

    >>> [row["input_ids"].tolist() for row in PackedStream([[7, 7, 7], [8, 8]], 4, split=True)]
    [[7, 7, 7, 8], [8, 0, 0, 0]]
    """

    def __init__(
        self,
        source: Iterable[object] | Callable[[Shard], Iterable[object]],
        row_length: int,
        *,
        split: bool = False,
        buffer: int = 1000,
        pad: float | Mapping[str, float] = 0,
        labels: bool = False,
    ) -> None:
        if not callable(source):
            checks.stream("source is", source)
        self.source = source
        self.row_length = checks.integer("row_length", row_length, 1, rows.LONGEST)
        self._split, self._buffer = checks.flag("split", split), checks.count("buffer", buffer, 1)
        self._pad, self._labels = rows.checked_pad(pad), checks.flag("labels", labels)

    def __iter__(self) -> Iterator[Fields]:
        """One pass over all of the source. A `StreamMix` makes its own passes."""
        source = self.source
        whole = source(Shard(0, 1, 0, 0, 0)) if callable(source) and is_factory(source) else source
        return iter(self._rows_of(whole))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"PackedStream({checks.show(self.source)}, {self.row_length})"

    def _rows_of(self, samples: Readable) -> Iterable[Fields]:
        settings = _Settings(self.row_length, self._buffer, self._pad, self._labels)
        return (_CutRows if self._split else _WholeRows)(samples, settings)

    def _fingerprint(self) -> list[int]:
        """What decides which tokens each row holds."""
        return [self.row_length, 0 if self._split else self._buffer]


class _Settings(NamedTuple):
    row_length: int
    buffer: int
    pad: Pad
    labels: bool


class _Sample(NamedTuple):
    """One that has been read: its number in the pass, and the source's place before it."""

    number: int
    place: Sequence[int]
    fields: Fields
    length: int


class _Rows(Bookmarked):
    """One pass. A bookmark is the source's place, a sample's number, and what a subclass adds.

    Only `shard.split` tells its place, so over any other source there are none.
    """

    def __init__(self, samples: Readable, settings: _Settings) -> None:
        self._samples, self._settings = samples, settings
        self._files = samples if isinstance(samples, SplitItems) else None
        self._first, self._own = 0, [0]

    def start_at(self, bookmark: Sequence[int]) -> bool:
        place, own = bookmark[: SplitItems.PLACE], bookmark[SplitItems.PLACE :]
        if self._files is None or len(own) < 2 or not self._files.start_at(place):
            return False
        self._first, *self._own = own
        return True

    def _read(self) -> Iterator[_Sample]:
        files = self._files
        place, items = files.place() if files else (), items_of(self._samples)
        for number, sample in enumerate(items, self._first):
            if length := rows.length_of(sample):
                piece = Piece(number, length, 0, length)
                fields = rows.fields_of(sample, piece, labels=self._settings.labels)
                yield _Sample(number, place, fields, length)
            place = files.place() if files else ()

    def _mark_from(self, sample: _Sample, *own: int) -> None:
        if self._files is not None:
            self.mark([*sample.place, sample.number, *own])

    def _join(self, spans: Sequence[tuple[_Sample, int, int]]) -> Fields:
        pieces = [Piece(sample.number, sample.length, start, stop) for sample, start, stop in spans]
        parts = [{n: v[start:stop] for n, v in each.fields.items()} for each, start, stop in spans]
        return rows.join(parts, pieces, self._settings.row_length, self._settings.pad)


class _CutRows(_Rows):
    """Its bookmark adds how many of that sample's tokens earlier rows have taken."""

    def __iter__(self) -> Iterator[Fields]:
        spans: list[tuple[_Sample, int, int]] = []
        start, room, made = self._own[0], self._settings.row_length, 0
        for sample in self._read():
            while start < sample.length:
                if not spans and not made % _ROWS_APART:
                    self._mark_from(sample, start)
                stop = min(sample.length, start + room)
                spans.append((sample, start, stop))
                start, room = stop, room - (stop - start)
                if not room:
                    yield self._join(spans)
                    spans, room, made = [], self._settings.row_length, made + 1
            start = 0
        if spans:
            yield self._join(spans)


class _WholeRows(_Rows):
    """It packs a buffer at a time. The samples of the emptiest rows wait, once, for the next.

    Its bookmark adds the number of the first new sample, and those of the ones that have waited.
    """

    def __iter__(self) -> Iterator[Fields]:
        (first_new, *waited), size = self._own, self._settings.buffer
        samples = (
            each for each in self._read() if each.number >= first_new or each.number in waited
        )
        waiting = list(itertools.islice(samples, len(waited)))
        while held := waiting + (new := list(itertools.islice(samples, size - len(waiting)))):
            if new:
                self._mark_from(held[0], new[0].number, *(each.number for each in waiting))
            members = self._pack(held)
            late = self._emptiest(members, new[0].number) if len(held) == size and new else set()
            waiting = sorted(sample for at in late for sample in members[at])
            for at, row in enumerate(members):
                if at not in late:
                    yield self._join([(sample, 0, sample.length) for sample in row])

    def _pack(self, held: list[_Sample]) -> list[list[_Sample]]:
        lengths, width = np.array([sample.length for sample in held]), self._settings.row_length
        if (longest := held[lengths.argmax()]).length > width:
            raise InvalidValueError(
                f"Sample {longest.number} of a PackedStream's pass has {longest.length} tokens, "
                f"which is more than row_length={width}. Pass split=True to cut samples across "
                "rows, or shorten them in the source."
            )
        packing = pack(lengths, width, np.array([len(held)]), hashing.key("rows", held[-1].number))
        edges = packing.sample_bounds.searchsorted(packing.row_bounds).tolist()
        ordered = [held[at] for at in packing.order.tolist()]
        return [ordered[start:stop] for start, stop in itertools.pairwise(edges)]

    def _emptiest(self, members: list[list[_Sample]], first_new: int) -> set[int]:
        """The rows whose samples wait. They take up at most half of the next buffer."""
        fills = [sum(sample.length for sample in row) for row in members]
        late, room = set(), self._settings.buffer // 2
        for at in sorted(range(len(members)), key=fills.__getitem__):
            is_new = all(sample.number >= first_new for sample in members[at])
            is_empty = fills[at] < (1 - _MOST_PADDING) * self._settings.row_length
            if is_new and is_empty and len(members[at]) <= room:
                late.add(at)
                room -= len(members[at])
        return late
