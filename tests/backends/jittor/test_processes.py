"""Faults, spawn and MPI, in interpreters where Jittor's signal handlers are the only ones."""

import json
import os
import shutil
import signal

import pytest

from tests.workers.processes import (
    announced_pids,
    check_no_leak,
    linux_only,
    output_of,
    script,
    survivors,
)

pytestmark = [pytest.mark.needs("jittor"), linux_only]

PREAMBLE = """
    import json, os, signal, subprocess, sys, time
    os.environ["FIX_TORCH_ERROR"] = "0"  # or Jittor imports torch, where it finds it
    import jittor as jt
    import numpy as np
    import unisample as us
    from unisample.backends.jittor import *
    from unisample.errors import UnisampleError
"""


def test_a_killed_worker_is_an_error_and_jittors_handler_comes_back(tmp_path):
    source = """
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    class Dying(list):
        def __getitem__(self, index):
            os.kill(os.getpid(), self.signal) if index == 3 else None
            return index

    dataset = Dying(range(8))
    for dataset.signal in (signal.SIGKILL, signal.SIGSEGV):
        for loader in (
            DataLoader(dataset, num_workers=2),
            us.loader(dataset, us.Batches(8), backend="jittor", num_workers=2),
            us.loader(dataset, us.Batches(8), backend="numpy", num_workers=2),
        ):
            try:
                list(loader)
            except UnisampleError as error:
                print(error, flush=True)
    print("torch imported:", "torch" in sys.modules, flush=True)
    subprocess.run("kill -9 $$", shell=True)
    print("Jittor's own workers would go unwatched")
    """
    with script(tmp_path, PREAMBLE + source) as process:
        output = process.communicate(timeout=240)[0]
    assert output.count("killed by SIGKILL") == output.count("killed by SIGSEGV") == 3, output
    assert "torch imported: False" in output
    assert "unwatched" not in output


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_no_worker_outlives_the_training_process(tmp_path, how):
    source = """
    class Stuck(list):
        def __getitem__(self, index):
            time.sleep(1000 * (index > 1))
            return os.getpid(), np.zeros(1 << 16)

    batches = iter(DataLoader(Stuck(range(9)), None, num_workers=2))
    print("pids", next(batches)[0], next(batches)[0], flush=True)
    next(batches)
    """
    with script(tmp_path, PREAMBLE + source) as process:
        pids = announced_pids(process)
        if how == "ctrl-c":
            # Not the whole group, which has the pool that Jittor compiles with. That pool forks to
            # replace its processes, and Jittor's handler deadlocks if it interrupts the fork.
            for pid in (*pids, process.pid):
                os.kill(pid, signal.SIGINT)
        else:
            process.kill()
        assert survivors([process.pid, *pids]) == []


def test_many_epochs_leak_nothing(tmp_path):
    source = """
    dataset = [(np.full((256, 256), index, "float32"), index) for index in range(8)]
    loader = DataLoader(dataset, 2, shuffle=True, num_workers=2)

    def epoch():
        assert sum(int(images.data[:, 0, 0].sum()) for images, _ in loader) == 28
        assert jt.liveness_info()["lived_vars"] == 0
    """
    check_no_leak(tmp_path, PREAMBLE + source)


UNDER_MPI = """
    class Stream(IterableDataset):
        def __len__(self):
            return 11

        def __iter__(self):
            info = get_worker_info()
            return iter(range(info.id, 11, info.num_workers) if info else range(11))

    class WithVars(Dataset):
        def __init__(self):
            self.wide = jt.array([2**40], dtype="int64")

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return jt.array(self.wide.numpy() + 10 * jt.rank + index, dtype="int64")

    def first(samples):
        return samples[0]

    def run(loader):
        steps = len(loader)
        batches = [b.numpy().tolist() if jt.is_var(b) else b for b in loader]
        return {"len": steps, "batches": batches}

    if __name__ == "__main__":
        jt.set_global_seed(3)
        data = list(range(11))
        shuffled = DataLoader(data, 4, shuffle=True, num_workers=1)
        if jt.rank == 0:
            next(iter(shuffled))
        exact = DistributedSampler(data, shuffle=False)
        spawned = DataLoader(
            WithVars(), 2, num_workers=1, collate_fn=first, multiprocessing_context="spawn"
        )
        found = {
            "plain": run(DataLoader(data, 4)),
            "dropped": run(DataLoader(data, 4, drop_last=True, num_workers=2)),
            "unbatched": run(DataLoader(data[:3], None)),
            "shuffled": [run(shuffled), run(shuffled)],
            "subset": run(DataLoader(data, 2, sampler=SubsetRandomSampler(data[:10]))),
            "stream": run(DataLoader(Stream(), 4)),
            "stream in workers": run(DataLoader(Stream(), 4, num_workers=2)),
            "distributed": run(DataLoader(data, 3, sampler=exact)),
            "batch_sampler": run(DataLoader(data, batch_sampler=[[0, 1, 2], [3]])),
            "unsharded": run(DataLoader(data[:2], 2).set_attrs(shard=False)),
            "plan": run(
                us.loader(data, us.Batches(11, 2), backend="jittor", tail="pad", num_workers=1)
            ),
            "spawned": run(spawned),
        }
        try:
            DataLoader(data, 3)
        except UnisampleError as error:
            found["refused"] = str(error)
        alone = jt.single_process_scope(rank=jt.rank)(lambda: run(DataLoader(data[:3], 3)))
        found["alone"] = alone()
        with open(os.path.join(os.path.dirname(__file__), f"{jt.rank}.json"), "w") as file:
            json.dump(found, file)
"""


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of two ranks found."""
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    folder = tmp_path_factory.mktemp("mpi")
    launcher = "mpirun --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo -np 2"
    as_root = ["--allow-run-as-root"] * (os.geteuid() == 0)
    output_of(folder, PREAMBLE + UNDER_MPI, launcher=[*launcher.split(), *as_root])
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


SPLIT = [[0, 1], [4, 5], [8, 9]], [[2, 3], [6, 7], [10, 0]]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("plain", SPLIT),
        ("plan", SPLIT),
        ("stream", SPLIT),
        ("dropped", ([[0, 1], [4, 5]], [[2, 3], [6, 7]])),
        ("unbatched", ([0, 2], [1, 0])),
        ("distributed", ([[0, 2, 4], [6, 8, 10]], [[1, 3, 5], [7, 9, 0]])),
        ("batch_sampler", ([[0, 1, 2], [3]],) * 2),
        ("unsharded", ([[0, 1]],) * 2),
        ("alone", ([[0, 1, 2]],) * 2),
        ("spawned", ([[2**40], [2**40 + 2]], [[2**40 + 11], [2**40 + 13]])),
    ],
)
def test_batches_under_mpi(ranks, case, expected):
    assert [found[case] for found in ranks] == [{"len": len(b), "batches": b} for b in expected]


def test_a_stream_is_divided_among_ranks_and_workers(ranks):
    first, second = (found["stream in workers"]["batches"] for found in ranks)
    assert (first, second) == ([[0, 2], [1, 3], [8], [9]], [[4, 6], [5, 7], [10], [1]])


def test_ranks_with_different_seeds_shuffle_alike_even_after_a_peek_on_one(ranks):
    def order(runs):
        return [
            i for step in zip(*(r["batches"] for r in runs), strict=True) for b in step for i in b
        ]

    epochs = [order([found["shuffled"][epoch] for found in ranks]) for epoch in range(2)]
    assert [sorted(epoch[:11]) for epoch in epochs] == [list(range(11))] * 2
    assert epochs[0] != epochs[1]
    assert sorted(order([found["subset"] for found in ranks])) == list(range(10))


def test_a_batch_size_that_the_ranks_do_not_divide(ranks):
    assert all("batch_size=3" in f["refused"] and "2 ranks" in f["refused"] for f in ranks)
