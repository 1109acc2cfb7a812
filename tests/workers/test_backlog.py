"""A late batch: the other workers go on, and every rule holds though they finish out of order."""

import multiprocessing
import os
import random
import signal
import time

import numpy as np
import pytest

import unisample as us
from tests.backends.native import Made
from tests.sampling.test_iterator import caught
from tests.workers.processes import holdings, linux_only
from tests.workers.test_faults import drain, firsts, large
from unisample.errors import WorkerError
from unisample.workers import backlog
from unisample.workers.job import get_worker_info

pytestmark = linux_only
FORK = multiprocessing.get_context("fork")
KINDS = {"processes": {"multiprocessing_context": "fork"}, "threads": {"threads": True}}


class Late(Made):
    """Sample `late` is finished only once `until` has begun, which takes reading far ahead."""

    def __init__(self, function=int, size=40, until=15, late=2):
        super().__init__(function, size)
        self.until, self.late, self.gate = until, late, FORK.Value("b", 0, lock=False)

    def __getitem__(self, index):
        if index == self.until:
            self.gate.value = 1
        deadline = time.monotonic() + 30
        while index == self.late and not self.gate.value:
            assert time.monotonic() < deadline
            time.sleep(0.002)
        return self.function(index)


def load(data, backend="numpy", plan=None, kind="processes", **options):
    options = {"num_workers": 2, **KINDS[kind], **options}
    return us.loader(data, plan or us.Batches(data), backend=backend, **options)


@pytest.fixture
def leaves_nothing(backend):
    drain(load(Made(large, 2), backend))  # the framework opens files of its own at first
    before = holdings()
    yield
    assert holdings() == before


def worker(_index):
    return get_worker_info().id


@pytest.mark.parametrize("kind", KINDS)
def test_the_other_workers_take_over_and_the_order_stays(backend, kind):
    assert list(firsts(load(Late(large), backend, kind=kind))) == list(range(40))
    assert set(list(firsts(load(Late(worker, until=16), backend, kind=kind)))[7:17]) == {1}


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_batch_may_be_the_late_one(kind):
    assert list(firsts(load(Late(late=0), kind=kind))) == list(range(40))


@pytest.mark.parametrize("kind", KINDS)
def test_a_worker_that_is_slow_to_start_is_not_late(kind):
    furthest = FORK.Value("i", 0, lock=False)

    def sample(index):
        furthest.value = max(furthest.value, index)
        return index

    def start(number):
        time.sleep(0.2 * (number == 0))
        furthest.value += 100 * (furthest.value > 3)

    drain(load(Made(sample, 40), kind=kind, worker_init_fn=start))
    assert furthest.value < 100


def test_augmentations_and_states_are_those_without_workers(backend):
    def draws(index):
        return np.array([index, random.randrange(10**6), np.random.randint(10**6)])

    def run(loader):
        return [(batch.tolist(), loader.state_dict(), loader.indices) for batch in loader]

    alone = us.loader(Made(draws, 40), us.Batches(40), backend=backend)
    assert run(load(Late(draws), backend)) == run(alone)


@pytest.mark.parametrize(
    "options",
    [
        {"seed_workers": False},
        {"worker_init_fn": abs},
        {"plan": us.Batches(40, shuffle=us.Blocks(20, readers=2))},
    ],
    ids=["unseeded", "worker_init_fn", "blocks"],
)
def test_workers_keep_their_turns_where_that_shows(options):
    calls = FORK.Array("i", 2, lock=False)

    def sample(_index):
        number = get_worker_info().id
        calls[number] += 1
        while (number, calls[0]) == (0, 2) and calls[1] < 9:
            time.sleep(0.002)
        return number

    assert list(firsts(load(Made(sample, 40), **options))) == [0, 1] * 20


def furthest_read(function, expected, kind, **options):
    """How far the workers get while sample 2 waits for as long as they get any further."""
    furthest = FORK.Value("i", 0, lock=False)

    def sample(index):
        furthest.value = max(furthest.value, index)
        if index == 2:
            deadline = time.monotonic() + 30
            while furthest.value < expected and time.monotonic() < deadline:
                time.sleep(0.002)
            time.sleep(0.15)
            return np.array([furthest.value])
        return function(index)

    loader = load(Made(sample, 1000), kind=kind, **options)
    return next(value for step, value in enumerate(firsts(loader)) if step == 2)


@pytest.mark.parametrize("kind", KINDS)
def test_reading_ahead_is_bounded_in_batches_and_in_bytes(monkeypatch, kind):
    last = 2 + 2 * (2 + backlog.MOST_EXTRA_RESULTS) - 1
    assert furthest_read(int, last, kind) == last
    monkeypatch.setattr(backlog, "MOST_EXTRA_BYTES", int(6.5 * large(0).nbytes))
    assert furthest_read(large, 2 + 2 * 2 + 6 - 1, kind) == 2 + 2 * 2 + 6 - 1


def test_a_prefetch_factor_that_is_given_is_never_exceeded(backend):
    assert furthest_read(int, 5, "processes", backend=backend, prefetch_factor=2) == 5


def test_so_is_one_that_is_set_later(backend):
    loader = load(Late(until=9), backend, timeout=0.3)
    loader.prefetch_factor = 2
    with pytest.raises(WorkerError, match="timed out"):
        drain(loader)


@pytest.mark.parametrize("kind", KINDS)
def test_an_exception_that_is_raised_early_comes_in_its_turn(backend, leaves_nothing, kind):
    loop = iter(load(Late(lambda index: index + 0 // (9 - index)), backend, kind=kind))
    found = [each if each is ZeroDivisionError else int(each[0]) for each in caught(loop)]
    assert found == [ZeroDivisionError if index == 9 else index for index in range(40)]


def test_failures_are_counted_in_the_order_of_their_batches(backend):
    data = Late(lambda index: index + 0 // ((2 - index) * (9 - index)))
    loader = load(data, backend, max_errors=1, tail="exact")
    with pytest.warns(us.UnisampleWarning, match="Sample 2"), pytest.raises(ZeroDivisionError):
        drain(loader)
    assert ([index for index, _ in loader.skipped], loader.indices) == ([2], [8])


def test_a_worker_that_dies_far_ahead(backend, leaves_nothing):
    def sample(index):
        return os.kill(os.getpid(), signal.SIGKILL) if index == 12 else large(index)

    loader = load(Late(sample), backend)
    with pytest.raises(WorkerError, match=r"Worker 1 .* SIGKILL"):
        drain(loader)
    assert loader.state_dict()["position"] == 2


def test_the_late_worker_times_out_while_the_others_answer(backend, leaves_nothing):
    with pytest.raises(WorkerError, match="Worker 0 timed out"):
        drain(load(Late(large, 1000, until=999), backend, timeout=1))


def test_a_batch_that_can_not_be_sent_far_ahead(backend, leaves_nothing):
    loader = load(Late(), backend, collate_fn=lambda keys: (lambda: 0) if keys == [9] else keys)
    found = caught(iter(loader))
    assert issubclass(found.pop(9), WorkerError)
    assert found == [[index] for index in range(40) if index != 9]


@pytest.mark.parametrize("kind", KINDS)
def test_a_break_leaves_nothing_for_the_next_loop(backend, leaves_nothing, kind):
    loader = load(Late(large), backend, kind=kind, persistent_workers=True)
    assert [value for value, _ in zip(firsts(loader), range(3), strict=False)] == [0, 1, 2]
    assert list(firsts(loader)) == list(range(40))
    loader.close()


def test_skip_and_set_weights_throw_away_what_was_read_ahead(backend):
    def run(first, **options):
        sources = [us.Source(first, name="a"), us.Source(range(100, 140), name="b")]
        mix, seen = us.Mix(sources, 1, until=60, shuffle=False), []
        loader = us.loader(mix.dataset, mix, backend=backend, allow_changes=True, **options)
        for value in firsts(loader):
            seen.append(value)
            if len(seen) == 6:
                loader.skip(3)
            if len(seen) == 9:
                loader.set_weights({"a": 3, "b": 1})
        return seen, loader.state_dict()

    assert run(Late(until=9), num_workers=2, **KINDS["processes"]) == run(range(40))
