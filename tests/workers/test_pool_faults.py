import faulthandler
import itertools
import os
import signal
import subprocess
import threading
import time
import traceback

import psutil
import pytest

from tests.workers.processes import (
    announced_pids,
    check_200_epochs,
    holdings,
    linux_only,
    output_of,
    script,
    segments,
    survivors,
)
from tests.workers.test_pool import forked, is_intact, large, pid
from unisample.errors import UnisampleError, WorkerError
from unisample.workers.pool import WorkerPool

pytestmark = linux_only


@pytest.fixture
def leaves_nothing():
    before = holdings()
    yield
    assert holdings() == before


def at_task_three(fault):
    return lambda task: fault() if task == 3 else large(task)


def drain(pool, count=8):
    for _ in pool.map(range(count)):
        pass


@pytest.mark.parametrize("persistent", [False, True])
def test_an_exception_comes_in_its_turn_with_its_traceback(leaves_nothing, persistent):
    def divide(task):
        return 6 // (3 - task)

    seen, pool = [], forked(divide, persistent_workers=persistent)
    with pytest.raises(ZeroDivisionError) as info:
        seen.extend(pool.map(range(8)))
    assert seen == [2, 3, 6]
    assert "6 // (3 - task)" in "".join(traceback.format_exception(info.value))


def test_an_exception_among_the_tasks_comes_in_its_turn(leaves_nothing):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(forked(abs).map(6 // k for k in (3, 2, 0, 1)))
    assert seen == [2, 3]


def test_an_exception_in_worker_init_fn(leaves_nothing):
    with pytest.raises(KeyError) as info:
        drain(forked(abs, worker_init_fn={0: None}.__getitem__))
    assert "worker 1 was starting" in str(info.value.__cause__)


def test_a_result_that_cannot_be_pickled(leaves_nothing):
    with pytest.raises(WorkerError, match=r"can't be sent.*lock"):
        drain(forked(lambda task: (large(task), threading.Lock())))


def test_work_that_cannot_be_pickled_for_spawn():
    with pytest.raises(UnisampleError, match="top level of a module"):
        drain(WorkerPool(lambda task: task, 2, multiprocessing_context="spawn"))


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGSEGV"])
def test_a_worker_that_is_killed(leaves_nothing, name):
    def die():
        faulthandler.disable()
        psutil.Process().rlimit(psutil.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.Signals[name])

    with pytest.raises(WorkerError, match=f"Worker 1 .* killed by {name}"):
        drain(forked(at_task_three(die)))


def test_a_death_is_noticed_while_another_worker_is_awaited(leaves_nothing):
    with pytest.raises(WorkerError, match=r"Worker 1 .* exited with code 7"):
        drain(forked(lambda task: os._exit(7) if task else time.sleep(1000)))


def test_a_death_is_noticed_while_the_workers_child_holds_its_socket():
    read, write = os.pipe()

    def die_and_leave_a_child(task):
        if os.fork() == 0:
            os.close(write)
            os.read(read, 1)
        os._exit(7)

    try:
        with pytest.raises(WorkerError, match="exited with code 7"):
            drain(forked(die_and_leave_a_child, 1))
    finally:
        os.close(read)
        os.close(write)


def test_a_persistent_worker_killed_between_loops_fails_one_loop(leaves_nothing):
    pool = forked(pid, persistent_workers=True)
    victim, _ = pool.map(range(2))
    os.kill(victim, signal.SIGKILL)
    with pytest.raises(WorkerError, match=f"pid {victim}"):
        drain(pool)
    assert len(set(pool.map(range(4)))) == 2
    pool.close()


def test_a_timeout_ends_even_a_worker_that_ignores_sigterm(leaves_nothing):
    def stick(task):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(1000)

    with pytest.raises(WorkerError, match=r"timeout=0\.2 "):
        drain(forked(stick, timeout=0.2))


def test_a_break_and_an_exception_in_the_loop_leave_nothing():
    before, pool = holdings(), forked(large)
    for _ in pool.map(itertools.count()):
        break
    del _
    assert holdings() == before
    with pytest.raises(AttributeError):
        [batch.missing for batch in pool.map(itertools.count())]
    assert holdings() == before


@pytest.mark.parametrize("persistent", [False, True])
def test_200_epochs_leak_nothing(tmp_path, persistent):
    source = f"""
    import numpy as np
    from unisample.loading.collate import collate
    from unisample.workers.pool import WorkerPool

    work = lambda task: (collate([np.full(1 << 15, task)] * 2), np.full(1 << 15, task))
    pool = WorkerPool(work, 2, multiprocessing_context="fork", persistent_workers={persistent})

    def epoch():
        assert sum(batch[0][0, 0] for batch in pool.map(range(8))) == 28
    """
    check_200_epochs(tmp_path, source)


def test_segments_of_sizes_that_no_longer_come_are_given_up():
    before, pool = segments(), forked(lambda n: large(n) if n else 0, 1, persistent_workers=True)
    assert all(map(is_intact, list(pool.map(range(1, 20))), range(1, 20)))
    assert segments() > before
    assert sum(pool.map([0] * 20)) == 0
    assert segments() == before
    pool.close()


STUCK = """
    import multiprocessing, os, sys, time
    import numpy as np
    from unisample.workers.pool import WorkerPool

    def work(task):
        if task > 1:
            time.sleep(1000)
        return os.getpid(), np.zeros(1 << 16)

    if __name__ == "__main__":
        loop = WorkerPool(work, 2, multiprocessing_context=sys.argv[1]).map(range(9))
        try:
            print("pids", next(loop)[0], next(loop)[0], flush=True)
            next(loop)
        except KeyboardInterrupt:
            loop.close()
            print("interrupted, with", len(multiprocessing.active_children()), "workers")
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_killed_parent_leaves_nothing(tmp_path, method):
    with script(tmp_path, STUCK, method) as process:
        pids = announced_pids(process)
        process.kill()
        assert survivors(pids) == []


def test_ctrl_c_reaches_only_the_training_process(tmp_path):
    with script(tmp_path, STUCK, "fork") as process:
        pids = announced_pids(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "interrupted, with 0 workers\n"
        assert survivors(pids) == []


def test_spawn_without_a_main_guard_is_an_error(tmp_path):
    source = """
        from unisample.workers.pool import WorkerPool
        list(WorkerPool(abs, 1, dataset=bytes(10**6), multiprocessing_context="spawn").map([1]))
    """
    with script(tmp_path, source) as process:
        assert "WorkerError: Worker 0" in process.communicate(timeout=60)[0]


SCARCE = """
    import resource, sys
    import numpy as np
    from unisample.loading.collate import collate
    from unisample.workers.pool import WorkerPool

    if sys.argv[1:]:
        sys.dont_write_bytecode = True  # the limit would cut a .pyc short
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    work = lambda task: (collate([np.full(1 << 17, task)] * 2), "x" * 100_000)
    results = list(WorkerPool(work, 2, multiprocessing_context="fork").map(range(6)))
    print([int(array.mean()) + len(text) - 100_000 for array, text in results])
    print("memfd:unisample" in open("/proc/self/maps").read())
"""


def test_without_shared_memory_batches_go_through_the_socket(tmp_path):
    assert output_of(tmp_path, SCARCE, "limit") == "[0, 1, 2, 3, 4, 5]\nFalse\n"


def test_a_tiny_dev_shm_does_not_matter(tmp_path):
    mount = 'mount -t tmpfs -o size=64k tmpfs /dev/shm && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run(["env", *launcher, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    assert output_of(tmp_path, SCARCE, launcher=launcher) == "[0, 1, 2, 3, 4, 5]\nTrue\n"
