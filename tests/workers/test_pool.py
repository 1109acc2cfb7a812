import copy
import itertools
import multiprocessing
import os
import pickle
import random
import threading
import time
import tracemalloc

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sampling.test_iterator import caught
from tests.workers.processes import holdings, linux_only, segments, workers
from unisample.errors import UnisampleError
from unisample.loading.collate import collate
from unisample.sampling.iterator import LoopIterator
from unisample.workers import transport
from unisample.workers.job import get_worker_info
from unisample.workers.pool import LARGEST_BUNDLE, Bundled, WorkerPool, map_bundled

LARGE = 1 << 17


def forked(work, num_workers=2, **options):
    return WorkerPool(work, num_workers, multiprocessing_context="fork", **options)


def pid(task):
    return os.getpid()


def large(task):
    """One array stacked in shared memory, and one that has to be copied there."""
    return collate([np.full(LARGE, task, "int32")] * 2), np.full(LARGE, -task, "int32")


def is_intact(batch, task):
    return (batch[0] == task).all() and (batch[1] == -task).all()


class Counter:
    def __init__(self, dataset, shared):
        self.dataset, self.shared, self.calls = dataset, shared, 0

    def __call__(self, task):
        self.calls += 1
        with self.shared.get_lock():
            self.shared.value += 1
        info = get_worker_info()
        assert info.dataset is self.dataset
        return info.id, info.num_workers, self.calls, list(self.dataset), large(task)


def append_id(number):
    get_worker_info().dataset.append(number)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_take_turns_and_keep_their_state(method):
    context, dataset = multiprocessing.get_context(method), []
    work = Counter(dataset, context.Value("i", 0))
    pool = WorkerPool(
        work, 2, dataset=dataset, worker_init_fn=append_id, multiprocessing_context=context
    )
    results = list(pool.map(range(5)))
    assert [result[:4] for result in results] == [(k % 2, 2, k // 2 + 1, [k % 2]) for k in range(5)]
    assert all(is_intact(result[4], k) for k, result in enumerate(results))
    assert (work.shared.value, dataset, get_worker_info()) == (5, [], None)


def shaped(task):
    size, form = task
    array = np.arange(2 * size, dtype="int32").reshape(2, size) + size
    if form == "stacked":
        return [collate(list(array)) for _ in range(6)]
    return [{"plain": array, "fortran": array.T, "strided": array[:, ::2]}[form], "x" * size]


@pytest.fixture(scope="module")
def shaping_pool():
    pool = forked(shaped, persistent_workers=True)
    yield pool
    pool.close()


@settings(max_examples=25)
@given(
    tasks=st.lists(
        st.tuples(
            st.sampled_from([0, 3, 5_000, 40_000, 70_000, 300_000]),
            st.sampled_from(["plain", "fortran", "strided", "stacked"]),
        ),
        max_size=12,
    ),
    keeps=st.lists(st.booleans(), min_size=1, max_size=12),
)
def test_results_of_any_size_arrive_in_order_and_stay_intact(shaping_pool, tasks, keeps):
    kept = []
    for task, result, keep in zip(tasks, shaping_pool.map(tasks), keeps, strict=False):
        assert all(map(np.array_equal, result, shaped(task)))
        assert result[0].flags.writeable
        if keep:
            kept.append((task, result))
    for task, result in kept:
        assert all(map(np.array_equal, result, shaped(task)))


def test_nothing_starts_early_and_prefetch_is_bounded():
    before, tasks = workers(), itertools.count()
    loop = forked(abs, prefetch_factor=3).map(tasks)
    assert list(forked(abs).map([])) == []
    assert workers() == before
    assert list(itertools.islice(loop, 4)) == [0, 1, 2, 3]
    assert next(tasks) == 4 + 3 * 2
    loop.close()
    assert workers() == before


def test_tasks_and_results_larger_than_the_socket_do_not_deadlock():
    tasks = [bytes([k]) * 3_000_000 for k in range(6)]
    assert list(forked(bytes.upper).map(tasks)) == tasks


def test_persistent_workers_serve_the_next_loop_without_the_last_ones_results():
    before = workers()
    pool = forked(lambda task: (task, os.getpid(), large(task)), persistent_workers=True)
    first = next(pool.map(range(100, 200)))
    results = list(pool.map(range(6)))
    assert [task for task, _, _ in results] == list(range(6))
    assert results[0][1] == first[1]
    assert is_intact(first[2], 100)
    pool.close()
    assert workers() == before
    assert next(pool.map([7]))[0] == 7
    del pool
    assert workers() == before


@pytest.mark.parametrize("persistent", [False, True])
def test_two_loops_at_once(persistent):
    before, pool = workers(), forked(abs, persistent_workers=persistent)
    seen = [(k, next(pool.map(range(50, 60)))) for k in pool.map(range(4))]
    assert seen == [(k, 50) for k in range(4)]
    assert len(workers() - before) == 2 * persistent
    pool.close()


def test_closing_the_pool_under_a_loop_is_an_error_in_that_loop():
    pool = forked(abs)
    loop = pool.map(range(9))
    next(loop)
    pool.close()
    with pytest.raises(UnisampleError, match="stopped while this loop ran"):
        next(loop)


def test_a_copy_has_workers_of_its_own():
    pool = forked(pid, 1, persistent_workers=True)
    assert list(pool.map([0])) != list(copy.deepcopy(pool).map([0]))
    pool.close()


def test_workers_outlive_the_thread_that_started_them():
    pool, first = forked(pid, 1, persistent_workers=True), []
    thread = threading.Thread(target=lambda: first.extend(pool.map([0])))
    thread.start()
    thread.join()
    assert list(pool.map([0])) == first
    pool.close()


def test_each_worker_has_a_seed_of_its_own():
    pool = forked(lambda task: (random.random(), np.random.rand()))
    seeded, again = list(pool.map("ab", seed=lambda: 5)), list(pool.map("ab", seed=lambda: 5))
    assert seeded == again
    draws = np.ravel([*seeded, *pool.map("ab"), *pool.map("ab")])
    assert len(set(draws)) == 12


@linux_only
def test_large_arrays_come_in_shared_memory_that_is_used_again():
    before, seen = segments(), set()
    for task, batch in enumerate(forked(large).map(range(60))):
        assert is_intact(batch, task)
        seen.add(segments() - before)
    assert 0 < min(seen) <= max(seen) <= 16


@linux_only
def test_kept_batches_are_never_overwritten_and_hold_few_files():
    before = holdings()
    kept = list(forked(large).map(range(120)))
    assert all(is_intact(batch, task) for task, batch in enumerate(kept))
    assert psutil.Process().num_fds() - before["files"] <= 70
    del kept
    assert holdings() == before


@linux_only
def test_a_loop_that_waits_for_its_batches_needs_two_segments_a_worker(monkeypatch):
    monkeypatch.setattr(transport, "_WAIT_A_BYTE", 1e-4)  # whatever the load on the machine
    before, pool = segments(), forked(lambda task: large(task)[0])
    assert max(segments() - before for _ in pool.map(range(40))) == 4


def test_a_lone_worker_makes_the_next_batches_while_the_loop_is_busy_with_one():
    made = multiprocessing.get_context("fork").Semaphore(0)
    loop = forked(lambda task: (large(task)[0], made.release()), 1).map(range(30))
    held = next(loop)
    assert all(made.acquire(timeout=60) for _ in range(3))
    for _ in range(20):
        held = next(loop)
        assert made.acquire(timeout=60)
    assert held[0][0, 0] == 20
    loop.close()


@linux_only
def test_a_small_array_that_is_kept_does_not_keep_the_large_one_beside_it():
    def mapped():
        maps = psutil.Process().memory_maps()
        return sum(each.size for each in maps if "memfd:unisample" in each.path)

    before, pool = mapped(), forked(lambda task: (np.zeros(1 << 19), np.full(1 << 13, task)))
    targets = [small for _, small in pool.map(range(20))]
    assert [small[0] for small in targets] == list(range(20))
    assert mapped() - before < 2 * sum(small.nbytes for small in targets)


def test_a_dataset_is_held_once_however_many_workers_it_is_sent_to():
    dataset = [np.ones(1 << 20), *(str(number) * 999 for number in range(2000))]
    pool = WorkerPool(dataset.__getitem__, 4, multiprocessing_context="spawn")
    tracemalloc.start()
    try:
        assert list(pool.map(range(1, 5))) == dataset[1:5]
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(pickle.dumps(dataset))
    finally:
        tracemalloc.stop()


def test_a_view_keeps_its_batch():
    views = [batch[0][1, 5:9] for batch in forked(large, 1).map(range(20))]
    assert [view.tolist() for view in views] == [[task] * 4 for task in range(20)]


def test_a_worker_that_keeps_its_batch_cannot_change_the_one_it_sent():
    cache = []

    def work(task):
        if not cache:
            cache.append(collate([np.zeros(LARGE)] * 2))
        cache[0] += 1
        return cache[0]

    assert [batch.mean() for batch in list(forked(work, 1).map(range(5)))] == [1, 2, 3, 4, 5]


def test_a_batch_that_a_forked_process_reads_is_not_overwritten():
    loop = forked(large, 1).map(range(1, 30))
    held = [next(loop)]
    reader = forked(lambda task: bool(is_intact(held[0], 1)), 1, persistent_workers=True)
    assert list(reader.map([0])) == [True]
    held.clear()
    assert sum(1 for _ in loop) == 28
    assert list(reader.map([0])) == [True]
    reader.close()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_workers", 0),
        ("num_workers", 1.5),
        ("prefetch_factor", 0),
        ("timeout", -1),
        ("timeout", "1"),
        ("multiprocessing_context", "frok"),
        ("multiprocessing_context", 3),
        ("worker_init_fn", 3),
        ("persistent_workers", "yes"),
    ],
)
def test_bad_arguments(name, value):
    with pytest.raises(UnisampleError, match=f"{name}={value!r}"):
        WorkerPool(**{"work": abs, "num_workers": 1, name: value})


@pytest.fixture
def always_quick(monkeypatch):
    """Bundles grow whatever the load on the machine."""
    monkeypatch.setattr("unisample.workers.pool._ROUND_SECONDS", 1e6)


@pytest.mark.parametrize("count", [0, 1, 2, 500, 1001])
def test_bundles_order_and_turns_are_those_of_single_tasks(always_quick, count):
    pool = forked(Bundled(lambda task: (task, get_worker_info().id)), 3)
    next(results := map_bundled(pool, range(count), int), None)  # its pause
    assert list(results) == [(k, k % 3) for k in range(count)]


def read_ahead(steps, pause):
    tasks = itertools.count()
    loop = map_bundled(forked(Bundled(abs)), tasks, int)
    for _ in itertools.islice(loop, 1, steps + 1):
        time.sleep(pause)
    loop.close()
    return next(tasks) - steps


def test_a_quick_loop_reads_further_ahead_but_not_without_bound(always_quick):
    assert read_ahead(20, 0) == 2 * 2
    assert 2 * 2 < read_ahead(1000, 0) <= 3 * 2 * LARGEST_BUNDLE


def test_a_loop_that_does_work_reads_no_further_ahead():
    assert read_ahead(80, 0.002) == 2 * 2


@pytest.mark.parametrize("bad", [0, 700, 701, 703])
def test_an_exception_in_a_bundle_comes_in_its_turn(always_quick, bad):
    pool = forked(Bundled(lambda task: task + 0 // (bad - task)))
    batches = LoopIterator(map_bundled(pool, range(1000), int), int)
    assert caught(batches) == [ZeroDivisionError if n == bad else n for n in range(1000)]
