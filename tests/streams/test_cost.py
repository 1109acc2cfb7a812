"""Items are read about once, counted and not timed, over any number of epochs."""

import contextlib
import itertools
import math
import multiprocessing
import os

import numpy as np
import psutil
import pytest

import unisample as us
from tests.strategies import flat
from tests.streams.sources import Forgetful, InOrder, Seekable, alone, load

EPOCHS, EPOCH = 20, 1000


class Counter:
    """Counts for all workers. It is a function's, so that a copy of a source keeps it."""

    def __init__(self):
        self._count = multiprocessing.Value("q", 0)

    def add(self, _item=None):
        with self._count.get_lock():
            self._count.value += 1

    def __int__(self):
        return self._count.value


class Endless:
    def __init__(self, add, first=0, step=1):
        self.add, self.first, self.step = add, first, step

    def __iter__(self):
        for item in itertools.count(self.first, self.step):
            self.add()
            yield item


KINDS = {
    "iterable": Endless,
    "callable": lambda add: lambda shard: Endless(add, shard.number, shard.total),
    "with a state": lambda add: Seekable(range(10**6), add),
    "with a forgetful state": lambda add: Forgetful(range(10**6), add),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}],
)
def test_a_source_that_carries_on(kind, options):
    reads = Counter()
    loader = load(alone(KINDS[kind](reads.add), 50, until=EPOCH), **options)
    assert len({*flat(flat(loader for _ in range(EPOCHS)))}) == EPOCHS * EPOCH
    assert int(reads) < 1.2 * EPOCHS * EPOCH


@pytest.mark.parametrize(("kind", "readers"), [("iterable", 2), ("callable", 1)])
@pytest.mark.parametrize("is_peeked_at", [False, True])
def test_loops_that_are_left_early(kind, readers, is_peeked_at):
    def collate(items):
        return [item.pop() for item in items]  # which spoils them for a second time

    reads = Counter()
    numbers = KINDS[kind](reads.add)
    data = (lambda shard: ([n] for n in numbers(shard))) if kind == "callable" else Boxed(numbers)
    loader = load(alone(data, 50, until=10**6), num_workers=2, collate_fn=collate)
    seen = []
    for _ in range(EPOCHS):
        if is_peeked_at:
            next(iter(loader))
        seen += flat(itertools.islice(loader, EPOCH // 50))
    assert sorted(seen) == list(range(EPOCHS * EPOCH))
    assert int(reads) < 1.3 * readers * EPOCHS * EPOCH


class Boxed:
    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        return ([number] for number in self.numbers)


def test_a_padded_last_step():
    reads = Counter()
    loader = load(alone(Endless(reads.add), 50, until=EPOCH + 1), 1, 2, tail="pad")
    assert [list(loader)[-1] for _ in range(EPOCHS)] == [[n * (EPOCH + 1)] for n in range(EPOCHS)]
    assert int(reads) < 1.1 * EPOCHS * EPOCH


SCALE, TABLE = 1, np.ones(50_000, int)


class Settings:
    scale = 1


class Scaled:
    scale = 1

    def __call__(self, items):
        scales = self.scale, Settings.scale, TABLE[49_999], int(os.environ.get("SCALE", "1"))
        return os.getpid(), items[0] * math.prod(scales)


class Numbers:
    def __iter__(self):
        return (number * SCALE for number in itertools.count(1))


@pytest.mark.parametrize("what", ["attribute", "class", "global", "array", "environment"])
def test_workers_that_have_stayed_are_replaced_after_a_change(what, monkeypatch):
    collate = Scaled()
    monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
    loader = load(alone(Numbers(), 10, until=10), num_workers=1, collate_fn=collate)
    (first, _), (second, _) = *loader, *loader
    {
        "attribute": lambda: setattr(collate, "scale", -1),
        "class": lambda: monkeypatch.setattr(Settings, "scale", -1),
        "global": lambda: monkeypatch.setitem(globals(), "SCALE", -1),
        "array": lambda: TABLE.put(49_999, -1),
        "environment": lambda: monkeypatch.setenv("SCALE", "-1"),
    }[what]()
    is_source = what == "global"
    with pytest.warns(match="changed between epochs") if is_source else contextlib.nullcontext():
        ((third, value),) = loader
    assert (first == second != third, value) == (True, -21)
    loader.close()
    assert not psutil.pid_exists(third)


def test_a_change_in_every_epoch_gets_a_warning():
    collate = Scaled()
    loader = load(alone(Numbers(), 10, until=10), num_workers=1, collate_fn=collate)
    with pytest.warns(us.UnisampleWarning, match="keeps changing.*batch_info"):
        firsts = [(setattr(collate, "scale", epoch), *loader)[1][1] for epoch in range(5)]
    assert firsts == [0, 11, 42, 93, 164]


@pytest.mark.parametrize("side", [range(10**6), InOrder(range(30))])
def test_workers_stay_only_where_that_spares_reading(side):
    mix = us.StreamMix([us.Source(range(1, 999), 9, main=True), us.Source(side, 1)], 100)
    loader = load(mix, num_workers=1, collate_fn=Scaled())
    assert not psutil.pid_exists(list(loader)[-1][0])
