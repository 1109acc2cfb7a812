"""Finding a place again: what is read for it, counted and not timed, and what is refused."""

import itertools
import multiprocessing
import os

import psutil
import pytest

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import (
    Forgetful,
    Parts,
    Seekable,
    alone,
    load,
    through_json,
)

S = us.Source
ALL = list(range(400))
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
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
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
    loader = load(
        alone(data, 50, until=10**6), num_workers=2, persistent_workers=True, collate_fn=collate
    )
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


def resumed_after(steps, make):
    first, second = load(make()), load(make())
    seen = flat(itertools.islice(first, steps))
    second.load_state_dict(through_json(first.state_dict()))
    return seen, second


def test_quick_reads_nothing_again_and_loses_what_the_state_forgets():
    reads = []
    source = sources.Forgetful(range(400), reads.append)
    seen, resumed = resumed_after(20, lambda: alone(source, resume="quick"))
    seen += flat(resumed)
    assert reads == list(range(1, 401))
    assert len(seen) == len(set(seen)) == 400 - 19


class Truncating:
    length = 4

    def __call__(self, items):
        return os.getpid(), len(items[: self.length])


def test_each_epoch_has_new_workers_which_see_a_change():
    collate, seen = Truncating(), []
    loader = load(alone(Endless(int), 10, until=10), num_workers=1, collate_fn=collate)
    for collate.length in (4, 6, 8):
        seen += loader
    assert [length for _, length in seen] == [4, 6, 8]
    assert not any(psutil.pid_exists(process) for process, _ in seen)


@pytest.mark.parametrize("kind", ["iterable", "callable", "with a forgetful state"])
@pytest.mark.parametrize("threads", [False, True])
def test_new_workers_that_read_much_again_name_persistent_workers(kind, threads):
    beside = [S(Parts(range(10**6)), 0)] * threads  # or threads would not read for themselves
    mix = us.StreamMix([S(KINDS[kind](int), 1), *beside], 100, until=1200)
    loader = load(mix, num_workers=1, threads=threads)
    seen = flat(loader)
    with pytest.warns(us.UnisampleWarning, match="read it again.*persistent_workers=True"):
        seen += flat(loader)
    assert len(set(seen + flat(loader))) == 3600  # and no second warning


def test_a_restart_and_a_state_that_holds_the_place_get_no_warning():
    first, second = (load(alone(Endless(int), 100, until=1200), num_workers=1) for _ in "ab")
    list(first)
    second.load_state_dict(first.state_dict())
    assert flat(second) == list(range(1200, 2400))
    reads = Counter()
    loader = load(alone(Seekable(range(10**6), reads.add), 50, until=5000), num_workers=1)
    assert flat(flat(loader for _ in range(3))) == list(range(15000))
    assert int(reads) < 1.2 * 15000


def in_any_order(shard):
    return sources.ByClock(Parts(range(800))(shard))


@pytest.mark.parametrize("writes", [False, True])
def test_new_workers_that_would_lose_items_are_refused_and_the_way_out_works(writes, monkeypatch):
    def two_epochs(**options):
        loader = load(alone(in_any_order, 10, until=400), num_workers=2, **options)
        seen = flat(loader)
        if writes:
            monkeypatch.setenv("ANY_NAME", str(options))
        return sorted(seen + flat(loader))

    with pytest.raises(us.StateError, match=r"some would be lost.*persistent_workers=True"):
        two_epochs()
    assert two_epochs(persistent_workers=True) == list(range(800))


def test_a_callable_in_any_order_goes_on_from_epoch_to_epoch():
    loader = load(alone(in_any_order, 10, until=400), num_workers=2, persistent_workers=True)
    assert [sorted(flat(loader) + flat(loader)) for _ in range(2)] == [list(range(800))] * 2


def test_new_workers_that_can_not_check_their_place_warn():
    loader = load(alone(in_any_order, 10, until=400, check_order=False), num_workers=2)
    list(loader)
    with pytest.warns(us.UnisampleWarning, match="lose items unless.*persistent_workers=True"):
        list(loader)


def test_quick_with_new_workers_is_refused_and_the_way_out_works():
    def two_epochs(**options):
        loader = load(alone(Forgetful(ALL), until=200, resume="quick"), num_workers=1, **options)
        return sorted(flat(loader) + flat(loader))

    with pytest.raises(us.UnisampleError, match=r'resume="quick".*persistent_workers=True'):
        two_epochs()
    assert two_epochs(persistent_workers=True) == ALL
