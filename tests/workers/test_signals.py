"""A framework's own signal handlers neither hide how a worker died, nor make its end noisy."""

import pytest

from tests.workers.processes import announced_pids, linux_only, output_of, script, survivors

pytestmark = linux_only

with_handlers = pytest.mark.parametrize(
    "framework", [pytest.param(n, marks=pytest.mark.needs(n)) for n in ("paddle", "jittor")]
)

# The framework is not the loader's backend, and arrives in the worker at the stated moment.
CRASHING = """
    import ctypes, faulthandler, importlib, resource, sys
    from concurrent.futures import ThreadPoolExecutor
    import unisample as us

    framework, method, moment, debugging = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if moment == "start":
        importlib.import_module(framework)
    if debugging:
        faulthandler.enable()

    class Crashing(list):
        def __setstate__(self, state):
            if moment == "unpickling":
                self[0]

        def __getstate__(self):
            return True

        def __getitem__(self, index):
            if moment == "thread":
                ThreadPoolExecutor().submit(importlib.import_module, framework).result()
            importlib.import_module(framework)
            return ctypes.string_at(0)

    if __name__ == "__main__":
        options = dict(backend="numpy", num_workers=1, multiprocessing_context=method)
        try:
            list(us.loader(Crashing([0]), us.Batches(1), **options))
        except us.UnisampleError as error:
            print(error)
"""


@with_handlers
@pytest.mark.parametrize(
    ("method", "moment", "debugging"),
    [
        ("fork", "start", ""),
        ("fork", "reading", "yes"),
        ("spawn", "start", "yes"),
        ("spawn", "unpickling", ""),
    ],
)
def test_a_segfault_is_named(tmp_path, framework, method, moment, debugging):
    output = output_of(tmp_path, CRASHING, framework, method, moment, debugging)
    assert "was killed by SIGSEGV" in output
    assert ("Fatal Python error: Segmentation fault" in output) == bool(debugging)
    assert "C++ Traceback" not in output


@pytest.mark.needs("paddle")
def test_a_segfault_is_named_after_an_import_in_a_thread(tmp_path):
    output = output_of(tmp_path, CRASHING, "paddle", "fork", "thread", "")
    assert "was killed by SIGSEGV" in output
    assert "C++ Traceback" not in output


@pytest.mark.needs("paddle")
def test_a_handler_that_is_not_a_frameworks_stays(tmp_path):
    source = """
        import signal, paddle, unisample as us

        class Signalling(list):
            def __getitem__(self, index):
                signal.raise_signal(signal.SIGBUS)
                return len(seen)

        seen = []
        signal.signal(signal.SIGBUS, lambda number, _: seen.append(number))
        options = dict(backend="numpy", num_workers=1, multiprocessing_context="fork")
        print(list(us.loader(Signalling([0]), us.Batches(1), **options)))
    """
    assert output_of(tmp_path, source).endswith("[array([1])]\n")


# The script ends in mid-loop. Its second worker is stuck: as it starts, or in its second task.
LEAVING = """
    import multiprocessing, sys, time, weakref
    import paddle, unisample as us

    method, moment = sys.argv[1:]
    weakref.finalize(sys, int)  # which makes multiprocessing's clean-up at exit come first

    class Stuck(list):
        def __getitem__(self, index):
            time.sleep(1000 * (index == 3))
            return index

    if __name__ == "__main__":
        options = dict(backend="paddle", num_workers=2, multiprocessing_context=method)
        loop = iter(us.loader(Stuck(range(9)), us.Batches(9), **options))
        for _ in range(1 if moment == "starting" else 2):
            next(loop)
        print("pids", *(child.pid for child in multiprocessing.active_children()), flush=True)
    elif moment == "starting" and multiprocessing.current_process().name.endswith("1"):
        time.sleep(1000)
"""


@pytest.mark.needs("paddle")
@pytest.mark.parametrize(
    ("method", "moment"), [("fork", "reading"), ("spawn", "reading"), ("spawn", "starting")]
)
def test_a_worker_that_is_ended_at_exit_is_quiet(tmp_path, method, moment):
    with script(tmp_path, LEAVING, method, moment) as process:
        pids = announced_pids(process)
        output = process.stdout.read()
        assert (process.wait(120), len(pids), survivors(pids)) == (0, 2, [])
    assert "Traceback" not in output
    assert "SIGTERM" not in output


def test_a_worker_may_finish_its_task_at_exit(tmp_path):
    source = """
        import select, socket, sys, weakref
        import psutil
        from unisample.workers.pool import WorkerPool

        weakref.finalize(sys, int)  # which makes multiprocessing's clean-up at exit come first
        ours, theirs = socket.socketpair()

        def work(task):
            if task:
                theirs.send(b"!")
                known = {ours.fileno(), theirs.fileno()}
                (channel,) = {c.fd for c in psutil.Process().net_connections("unix")} - known
                select.select([channel], [], [])  # until the training process hangs up
                print("finished", flush=True)

        loop = WorkerPool(work, 1, multiprocessing_context="fork").map(range(2))
        next(loop)
        ours.recv(1)
    """
    assert output_of(tmp_path, source) == "finished\n"
