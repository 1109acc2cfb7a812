import itertools
import time

import pytest

from tests.sampling.test_iterator import caught
from tests.workers.test_pool import forked
from unisample.sampling.iterator import LoopIterator
from unisample.workers.job import get_worker_info
from unisample.workers.pool import LARGEST_BUNDLE, Bundled, map_bundled


@pytest.fixture
def always_quick(monkeypatch):
    """Bundles grow whatever the load on the machine."""
    monkeypatch.setattr("unisample.workers.pool._ROUND_SECONDS", 1e6)


@pytest.mark.parametrize("count", [0, 1, 2, 500, 1001])
def test_order_and_turns_are_those_of_single_tasks(always_quick, count):
    pool = forked(Bundled(lambda task: (task, get_worker_info().id)), 3)
    assert list(map_bundled(pool, range(count), int)) == [(k, k % 3) for k in range(count)]


def read_ahead(steps, pause):
    tasks = itertools.count()
    loop = map_bundled(forked(Bundled(abs)), tasks, int)
    for _ in itertools.islice(loop, steps):
        time.sleep(pause)
    loop.close()
    return next(tasks) - steps


def test_a_quick_loop_reads_further_ahead_but_not_without_bound(always_quick):
    assert read_ahead(20, 0) == 2 * 2
    assert 2 * 2 < read_ahead(1000, 0) <= 3 * 2 * LARGEST_BUNDLE


def test_a_loop_that_does_work_reads_no_further_ahead():
    assert read_ahead(80, 0.002) == 2 * 2


@pytest.mark.parametrize("bad", [0, 700, 701, 703])
def test_an_exception_comes_in_its_turn(always_quick, bad):
    pool = forked(Bundled(lambda task: task + 0 // (bad - task)))
    batches = LoopIterator(map_bundled(pool, range(1000), int), int)
    assert caught(batches) == [ZeroDivisionError if n == bad else n for n in range(1000)]
