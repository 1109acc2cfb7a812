"""An error in a source does not pass for its end."""

import pytest

from tests.strategies import flat
from tests.streams.sources import (
    alone,
    load,
)

ALL = list(range(400))


def fields(line):
    return next(iter(line))


LINES = [[n] if n != 13 else [] for n in range(30)]


class Indexed:
    def __getitem__(self, index):
        return LINES[index][0]


class IndexedWithLength(Indexed):
    def __len__(self):
        return 14


class Mapped:
    def __iter__(self):
        return map(fields, LINES)


class Stepping:
    def __iter__(self):
        self.lines = iter(LINES)
        return self

    def __next__(self):
        return fields(next(self.lines))


class Generating:
    def __iter__(self):
        yield from (line[0] for line in LINES)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (Indexed(), IndexError),
        (IndexedWithLength(), IndexError),
        (Generating(), IndexError),
        (Mapped(), RuntimeError),
        (Stepping(), RuntimeError),
        (lambda shard: shard.split([LINES], lambda lines: map(fields, lines)), RuntimeError),
    ],
)
@pytest.mark.parametrize(
    "options", [None, {}, {"num_workers": 1}, {"num_workers": 1, "threads": True}]
)
def test_an_error_is_never_taken_for_the_end(data, error, options):
    mix, seen = alone(data, 4), []
    batches = iter(mix if options is None else load(mix, **options))
    with pytest.raises(error):
        seen.extend(batches)
    assert flat(seen) == ALL[:12]
    with pytest.raises(RuntimeError, match="can't go on"):
        next(batches)


class ResetsAtItsEnd:
    at = 0

    def __iter__(self):
        self.at = 0
        return self

    def __next__(self):
        self.at = (self.at + 1) % 4
        if not self.at:
            raise StopIteration
        return self.at


class EndsByIndexError:
    def __getitem__(self, index):
        return [1, 2, 3][index]


@pytest.mark.parametrize("data", [ResetsAtItsEnd(), EndsByIndexError()])
def test_and_an_end_is_not_taken_for_an_error(data):
    assert flat(alone(data, 2)) == [1, 2, 3]
