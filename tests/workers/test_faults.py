"""Faults of workers, as the loader of each backend meets them."""

import faulthandler
import os
import signal
import subprocess
import threading
import time
import traceback

import numpy as np
import psutil
import pytest

import unisample as us
from tests.backends.native import Made
from tests.workers.processes import (
    announced_pids,
    check_no_leak,
    holdings,
    linux_only,
    output_of,
    script,
    segments,
    survivors,
)
from tests.workers.test_pool import LARGE
from unisample.errors import UnisampleError, WorkerError
from unisample.testing.subject import array

pytestmark = linux_only


@pytest.fixture
def load(backend):
    """Makes a loader whose batch `k` holds what a function gives for `k`."""

    def make(function, size=8, num_workers=2, **options):
        options = {"multiprocessing_context": "fork", "num_workers": num_workers, **options}
        return us.loader(Made(function, size), us.Batches(size), backend=backend, **options)

    list(make(large, 2))  # the framework opens files of its own at first
    return make


@pytest.fixture
def leaves_nothing(load):
    before = holdings()
    yield
    assert holdings() == before


def large(index):
    return np.full(LARGE, index, "int32")


def at_three(fault):
    return lambda index: fault() if index == 3 else large(index)


def firsts(batches):
    return (int(array(batch).ravel()[0]) for batch in batches)


def drain(loader):
    for batch in loader:
        del batch  # or the traceback would hold it


@pytest.mark.parametrize("persistent", [False, True])
def test_an_exception_comes_in_its_turn_with_its_traceback(load, leaves_nothing, persistent):
    def divide(index):
        return 6 // (3 - index)

    seen, loader = [], load(divide, persistent_workers=persistent)
    with pytest.raises(ZeroDivisionError) as info:
        seen.extend(firsts(loader))
    assert seen == [2, 3, 6]
    assert "6 // (3 - index)" in "".join(traceback.format_exception(info.value))
    if persistent:
        loader.close()


def test_an_exception_among_the_tasks_comes_in_its_turn(backend, leaves_nothing):
    class Faulty(us.Plan):
        def num_batches(self, epoch=0):
            return 8

        def batch(self, j, epoch=0):
            return [6 // (1 - j)]

        def settings(self):
            return {}

    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(firsts(us.loader(range(8), Faulty(8, 1), backend=backend, num_workers=2)))
    assert seen == [6]


def test_an_exception_in_worker_init_fn(load, leaves_nothing):
    with pytest.raises(KeyError) as info:
        drain(load(abs, worker_init_fn={0: None}.__getitem__))
    assert "worker 1 was starting" in str(info.value.__cause__)


def test_a_batch_that_cannot_be_pickled(load, leaves_nothing):
    with pytest.raises(WorkerError, match=r"can't be sent.*lock") as info:
        drain(load(large, collate_fn=lambda samples: (samples, threading.Lock())))
    assert isinstance(info.value, TypeError)


def test_a_dataset_that_cannot_be_pickled_for_spawn(load):
    with pytest.raises(UnisampleError, match="top level of a module"):
        drain(load(lambda index: index, multiprocessing_context="spawn"))


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGSEGV"])
def test_a_worker_that_is_killed(load, leaves_nothing, name):
    def die():
        faulthandler.disable()
        psutil.Process().rlimit(psutil.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.Signals[name])

    with pytest.raises(WorkerError, match=f"Worker 1 .* killed by {name}"):
        drain(load(at_three(die)))


def test_a_segfault_is_named_while_faulthandler_is_on(backend, tmp_path):
    source = f"""
        import ctypes, faulthandler, resource, unisample as us
        from unisample.backends import load_backend

        class Crashing(list):
            def __getitem__(self, index):
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                return ctypes.string_at(0)

        load_backend({backend!r})
        faulthandler.enable()
        options = dict(backend={backend!r}, num_workers=1, multiprocessing_context="fork")
        list(us.loader(Crashing([0]), us.Batches(1), **options))
    """
    with script(tmp_path, source) as process:
        output = process.communicate(timeout=120)[0]
    assert "Fatal Python error: Segmentation fault" in output
    assert "was killed by SIGSEGV" in output


def test_a_death_is_noticed_while_another_worker_is_awaited(load, leaves_nothing):
    with pytest.raises(WorkerError, match=r"Worker 1 .* exited with code 7"):
        drain(load(lambda index: os._exit(7) if index else time.sleep(1000)))


def test_a_death_is_noticed_while_the_workers_child_holds_its_socket(load):
    read, write = os.pipe()

    def die_and_leave_a_child(index):
        if os.fork() == 0:
            os.close(write)
            os.read(read, 1)
        os._exit(7)

    try:
        with pytest.raises(WorkerError, match="exited with code 7"):
            drain(load(die_and_leave_a_child, num_workers=1))
    finally:
        os.close(read)
        os.close(write)


def test_a_persistent_worker_killed_between_loops_fails_one_loop(load, leaves_nothing):
    loader = load(lambda _: os.getpid(), persistent_workers=True)
    victim, *_ = firsts(loader)
    os.kill(victim, signal.SIGKILL)
    with pytest.raises(WorkerError, match=f"pid {victim}"):
        drain(loader)
    assert len(set(firsts(loader))) == 2
    loader.close()


def test_a_timeout_ends_even_a_worker_that_ignores_sigterm(load, leaves_nothing):
    def stick(index):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(1000)

    with pytest.raises(WorkerError, match=r"timeout=0\.2 "):
        drain(load(stick, timeout=0.2))


@pytest.mark.filterwarnings("ignore:Two loops in a row")
def test_a_break_and_an_exception_in_the_loop_leave_nothing(load):
    before, loader = holdings(), load(large, 10**6)
    for _ in loader:
        break
    del _
    assert holdings() == before
    with pytest.raises(AttributeError):
        [batch.missing for batch in loader]
    assert holdings() == before


@pytest.mark.parametrize("persistent", [False, True])
def test_many_epochs_leak_nothing(backend, tmp_path, persistent):
    source = f"""
    import numpy as np, unisample as us
    from unisample.testing.subject import array

    data = [np.full(1 << 15, index) for index in range(8)]
    loader = us.loader(
        data, us.Batches(8), backend={backend!r}, num_workers=2, multiprocessing_context="fork",
        persistent_workers={persistent},
    )

    def epoch():
        assert sum(array(batch)[0, 0] for batch in loader) == 28
    """
    check_no_leak(tmp_path, source, 200 if backend == "numpy" else 60)


def test_segments_of_sizes_that_no_longer_come_are_given_up(load):
    before = segments()
    loader = load(lambda n: large(n) if n < 20 else 0, 50, 1)
    batches = iter(loader)
    assert list(firsts([next(batches) for _ in range(20)])) == list(range(20))
    assert segments() > before
    assert sum(firsts(next(batches) for _ in range(25))) == 0
    assert segments() == before


STUCK = """
    import os, psutil, sys, time
    import numpy as np, unisample as us
    from unisample.testing.subject import array

    class Stuck(list):
        def __getitem__(self, index):
            time.sleep(1000 * (index > 1))
            return os.getpid(), np.zeros(1 << 16)

    if __name__ == "__main__":
        options = {"backend": sys.argv[1], "multiprocessing_context": sys.argv[2]}
        loop = iter(us.loader(Stuck(range(9)), us.Batches(9), num_workers=2, **options))
        try:
            pids = [int(array(next(loop)[0])[0]) for _ in range(2)]
            print("pids", *pids, flush=True)
            next(loop)
        except KeyboardInterrupt:
            loop.close()
            print("interrupted, with", sum(map(psutil.pid_exists, pids)), "workers")
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_killed_parent_leaves_nothing(backend, tmp_path, method):
    files = set(os.listdir("/dev/shm"))
    with script(tmp_path, STUCK, backend, method) as process:
        pids = announced_pids(process)
        process.kill()
        assert survivors(pids) == []
    ours = tuple(f"{name}_{pid}_" for name in ("torch", "paddle") for pid in pids)
    assert not [name for name in set(os.listdir("/dev/shm")) - files if name.startswith(ours)]


def test_ctrl_c_reaches_only_the_training_process(backend, tmp_path):
    with script(tmp_path, STUCK, backend, "fork") as process:
        pids = announced_pids(process)
        os.killpg(process.pid, signal.SIGINT)
        # Beside Jittor the process ends at once, as it does without workers.
        if backend == "jittor":
            assert process.wait(60) == -signal.SIGINT
        else:
            assert process.stdout.read() == "interrupted, with 0 workers\n"
        assert survivors([process.pid, *pids]) == []


def test_spawn_without_a_main_guard_is_an_error(backend, tmp_path):
    source = f"""
        import unisample as us
        options = dict(backend={backend!r}, num_workers=1, multiprocessing_context="spawn")
        list(us.loader(bytes(10**6), us.Batches(10**6), **options))
    """
    with script(tmp_path, source) as process:
        output = process.communicate(timeout=120)[0]
    assert "WorkerError: Worker 0" in output
    assert '__name__ == "__main__"' in output


SCARCE = """
    import resource, sys
    import numpy as np, unisample as us
    from unisample.testing.subject import array

    def forbid(worker):
        if sys.argv[2:]:
            sys.dont_write_bytecode = True  # the limit would cut a .pyc short
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    data = [(np.full(1 << 17, index), "x" * 100_000) for index in range(6)]
    options = dict(num_workers=2, multiprocessing_context="fork", worker_init_fn=forbid)
    batches = list(us.loader(data, us.Batches(6), backend=sys.argv[1], **options))
    print([int(array(values).mean()) + len(text) - 100_000 for values, (text,) in batches])
    print("memfd:unisample" in open("/proc/self/maps").read())
"""


def test_without_shared_memory_batches_go_through_the_socket(backend, tmp_path):
    assert output_of(tmp_path, SCARCE, backend, "limit").endswith("[0, 1, 2, 3, 4, 5]\nFalse\n")


def test_a_tiny_dev_shm_does_not_matter(backend, tmp_path):
    mount = 'mount -t tmpfs -o size=64k tmpfs /dev/shm && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run(["env", *launcher, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    output = output_of(tmp_path, SCARCE, backend, launcher=launcher)
    assert output.endswith("[0, 1, 2, 3, 4, 5]\nTrue\n")
