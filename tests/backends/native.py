"""Tests of a loader that is torch's or Paddle's own kind. A subclass names the backend."""

import collections
import gc
import importlib
import os
import random
import signal
import threading
import time

import numpy as np
import pytest

import unisample as us
from tests.workers import processes
from unisample.errors import WorkerError
from unisample.workers import signals

Pair = collections.namedtuple("Pair", "image name")
PERSISTENT = {"persistent_workers": True}
PLAN = us.Batches(24, 2, shuffle=True, seed=1)


class Made:
    """A dataset whose samples come from a function."""

    def __init__(self, function, size=24):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Broken(Exception):
    def __init__(self, path, *, code):
        super().__init__(f"{path}: {code}")
        self.code = code


def expected(epoch, plan=PLAN):
    return [plan.batch(j, epoch).tolist() for j in range(plan.num_batches(epoch))]


def lists(batches):
    return [batch.tolist() for batch in batches]


def described(batch):
    """A batch's types and values, in a form that compares with ==."""
    if hasattr(batch, "dtype"):
        return type(batch), str(batch.dtype), tuple(batch.shape), np.array(batch).tobytes()
    if isinstance(batch, dict):
        return type(batch), [(key, described(value)) for key, value in batch.items()]
    if isinstance(batch, (list, tuple)):
        return type(batch), [described(item) for item in batch]
    return batch


def shared_files(pids):
    """The shared memory that these processes made and nobody freed."""
    starts = tuple(f"{framework}_{pid}_" for framework in ("torch", "paddle") for pid in pids)
    return [name for name in os.listdir("/dev/shm") if name.startswith(starts)]


def large(index):
    return np.full((100, 100), index, "float32")


SAMPLES = [
    Pair(large(1), "a"),
    {"z": np.ones(2, "uint8"), "a": (True, 2**40, 0.1, "_paddle_field_0", b"b")},
    collections.OrderedDict(b=large(2).T, a=np.zeros((0, 3)), c=large(1) > 0),
    "text",
    7,
]


class NativeLoaderTests:
    backend: str
    worker_module: str

    @pytest.fixture(autouse=True)
    def _nothing_is_left(self):
        importlib.import_module(self.backend)
        before = processes.workers()
        signals.guard(self)  # other tests import Jittor, which exits when any child is killed
        yield
        if processes.workers() - before:
            gc.collect()
        left = processes.workers() - before
        signals.release(self)
        assert not left

    def loader(self, dataset=range(24), plan=PLAN, **options):
        return us.loader(dataset, plan, backend=self.backend, **options)

    def worker_info(self):
        return importlib.import_module(self.worker_module).get_worker_info()

    def test_a_batch_has_the_same_structure_with_and_without_workers(self):
        def collate(indices):
            return us.backends.load_backend(self.backend).collate([SAMPLES[indices[0]]] * 2)

        dataset, plan = range(len(SAMPLES)), us.Batches(len(SAMPLES))
        here, there = (
            list(self.loader(dataset, plan, collate_fn=collate, num_workers=n)) for n in (0, 2)
        )
        assert described(here) == described(there)
        tensor = importlib.import_module(self.backend).Tensor
        assert (type(there[0]), type(there[0].image)) == (Pair, tensor)
        assert there[1]["a"][1].tolist() == [2**40] * 2
        assert list(there[3]) == ["text", "text"]

    @pytest.mark.parametrize("num_workers", [0, 1])
    def test_arrays_of_any_layout_keep_their_numbers(self, num_workers):
        sample = [np.arange(3)[::-1], np.arange(9000, dtype=">f4"), np.array([2**32 - 1], "uint32")]
        sample += [np.array([65_535], "uint16"), np.arange(9000, dtype="uint16")]
        (batch,) = self.loader([sample] * 2, us.Batches(2, 2), num_workers=num_workers)
        assert lists(batch) == [[array.tolist()] * 2 for array in sample]

    @pytest.mark.parametrize("num_workers", [0, 1])
    def test_bfloat16_tensors_keep_their_numbers(self, num_workers):
        framework = importlib.import_module(self.backend)
        data = Made(lambda index: framework.full([2], 1.5, dtype=framework.bfloat16))
        batch = next(iter(self.loader(data, num_workers=num_workers)))
        assert batch[0].tolist() == [1.5, 1.5]

    def test_a_source_that_gave_nothing_is_none(self):
        mix = us.Mix([us.Source(["a", "b"]), us.Source([1, 2])], 2, by="batch", shuffle=False)
        here, there = (
            list(self.loader(mix.dataset, mix, sources="parts", num_workers=n)) for n in (0, 2)
        )
        assert described(here) == described(there)
        assert sorted([part is None for part in b] for b in there) == [[False, True], [True, False]]

    def test_a_collate_fn_may_return_tensors_and_objects(self):
        framework = importlib.import_module(self.backend)

        def collate(indices):
            ones = framework.ones
            return {"a": ones([200, 100]).T * indices[0], "b": ones([0]), "c": (ones([]), {1, 2})}

        here, there = (list(self.loader(collate_fn=collate, num_workers=n)) for n in (0, 2))
        assert described(here) == described(there)

    def test_persistent_workers_survive_breaks_and_peeks(self):
        loader = self.loader(Made(lambda i: (i, os.getpid())), num_workers=2, **PERSISTENT)
        assert next(iter(loader))[0].tolist() == expected(0)[0]
        pids = set()
        for epoch, steps in enumerate((3, None, 2, None)):
            seen = []
            for indices, pid in loader:
                seen.append(indices.tolist())
                pids.update(pid.tolist())
                if len(seen) == steps:
                    break
            assert seen == expected(epoch)[:steps]
        assert len(pids) == 2
        loader.close()
        assert not pids & processes.workers()
        assert lists(indices for indices, _ in loader) == expected(4)

    @pytest.mark.parametrize("persistent", [False, True])
    def test_a_peek_inside_a_loop_does_not_disturb_it(self, persistent):
        loader, seen = self.loader(num_workers=2, persistent_workers=persistent), []
        for batch in loader:
            seen.append(batch.tolist())
            if len(seen) == 3:
                next(iter(loader))
                assert loader.state_dict()["position"] == 6
        assert [seen, lists(loader)] == [expected(0), expected(1)]

    def test_a_break_ends_the_workers_and_frees_their_memory(self):
        before = processes.workers()
        loader = self.loader(Made(large), num_workers=2)
        for step, _ in enumerate(loader):
            pids = processes.workers() - before
            if step == 2:
                break
        del _
        assert len(pids) == 2
        assert processes.workers() == before
        assert not shared_files(pids)

    def test_a_stream_on_persistent_workers_survives_a_break(self):
        def mix():
            return us.StreamMix([us.Source(range(20), 3), us.Source(range(50, 53), 1)], 4)

        runs = []
        for options in ({}, {"num_workers": 2, **PERSISTENT}):
            loader = self.loader(mix(), None, **options)
            first = lists(batch for _, batch in zip(range(3), loader, strict=False))
            runs.append([first, lists(loader), lists(loader)])
        assert runs[0] == runs[1]

    def test_worker_info_has_the_callers_dataset(self):
        def start(worker):
            self.worker_info().dataset.function = lambda _: (worker, self.worker_info().id)

        batches = list(self.loader(Made(None), num_workers=2, worker_init_fn=start))
        assert [lists(batch) for batch in batches[:2]] == [[[0, 0]] * 2, [[1, 1]] * 2]

    def test_worker_info_is_hidden_from_streams_after_worker_init_fn(self):
        started = []

        def source(shard):
            return [(self.worker_info() is None, started[0])] * 2

        def start(worker):
            started.append(isinstance(self.worker_info().dataset, us.StreamMix))

        mix = us.StreamMix([us.Source(source, 1)], 2)
        batches = list(self.loader(mix, None, num_workers=2, worker_init_fn=start))
        assert [lists(batch) for batch in batches] == [[[True, True]] * 2] * 2

    def test_workers_take_their_seeds_from_the_callers_generators_without_moving_them(self):
        def draws(index=None):
            return random.random(), np.random.random(), float(framework.rand([1])[0])

        def reseed(seed):
            random.seed(seed)
            np.random.seed(seed)
            us.backends.load_backend(self.backend).seed(seed)

        def epochs(seed, count, rank=0):
            reseed(seed)
            where = {"rank": rank, "world_size": 2, "num_workers": 2, "seed_workers": False}
            loader = self.loader(Made(draws, 4), us.Batches(4), **where)
            return [float(x[0]) for _ in range(count) for batch in loader for x in batch[1:]]

        framework = importlib.import_module(self.backend)
        first = epochs(5, 2)
        after = draws()
        reseed(5)
        assert after == draws()
        assert epochs(5, 1) == first[:4]
        assert len({*first, *epochs(6, 1), *epochs(5, 1, rank=1)}) == 16

    @pytest.mark.parametrize("num_workers", [0, 2])
    def test_an_exception_reaches_the_loop_as_itself(self, num_workers):
        def sample(index):
            if index == 5:
                raise Broken("a.png", code=3)
            return index

        seen = []
        with pytest.raises(Broken, match=r"a\.png: 3") as caught:
            seen.extend(self.loader(Made(sample), us.Batches(24, 2), num_workers=num_workers))
        assert (len(seen), caught.value.code) == (2, 3)

    def test_an_exception_in_worker_init_fn_reaches_the_loop(self):
        def start(worker):
            raise Broken("db", code=worker)

        with pytest.raises(Broken, match="db: 0"):
            list(self.loader(num_workers=2, worker_init_fn=start))

    def test_a_batch_that_can_not_be_sent_is_an_error(self):
        with pytest.raises(TypeError, match="pickle"):
            list(self.loader(num_workers=2, collate_fn=lambda _: threading.Lock()))

    @pytest.mark.parametrize("index", [6, 23])
    def test_a_killed_worker_is_an_error_and_the_next_loop_has_new_ones(self, index, tmp_path):
        def sample(at):
            if at == index and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return at

        loader = self.loader(Made(sample), us.Batches(24, 2), num_workers=2, **PERSISTENT)
        with pytest.raises(RuntimeError, match="worker"):
            list(loader)
        assert len(list(loader)) == 12

    def test_timeout(self):
        with pytest.raises(WorkerError, match="time"):
            list(self.loader(Made(lambda _: time.sleep(600)), num_workers=1, timeout=0.2))

    def test_prefetch_factor_bounds_the_reading_ahead(self, tmp_path):
        def sample(index):
            (tmp_path / str(index)).touch()
            return index

        batches = iter(self.loader(Made(sample), us.Batches(24), num_workers=1, prefetch_factor=7))
        next(batches)
        while len(os.listdir(tmp_path)) < 8:
            time.sleep(0.01)
        batches.close()
        assert len(os.listdir(tmp_path)) == 8

    @pytest.mark.parametrize(
        "option",
        [
            {"persistent_workers": "yes"},
            {"prefetch_factor": 0},
            {"prefetch_factor": 1.5},
            {"timeout": -1},
            {"timeout": float("nan")},
            {"worker_init_fn": 3},
        ],
        ids=str,
    )
    def test_a_bad_option_is_named(self, option):
        with pytest.raises(us.UnisampleError, match=next(iter(option))):
            self.loader(num_workers=1, **option)

    @pytest.mark.parametrize(
        "name", ["collate_fn", "num_workers", "dataset", "batch_sampler", "batch_size", "drop_last"]
    )
    def test_a_change_that_would_go_unnoticed_is_refused(self, name):
        with pytest.raises(us.UnisampleError, match=name):
            setattr(self.loader(), name, 1)

    def test_a_dataset_may_also_be_an_iterable_one(self):
        base = importlib.import_module(self.worker_module).IterableDataset
        dataset = type("Both", (Made, base), {"__iter__": lambda _: iter(())})(int)
        loader = self.loader(dataset)
        assert loader.dataset is dataset
        assert (len(loader), lists(loader)) == (12, expected(0))

    @pytest.mark.parametrize("num_workers", [0, 2])
    def test_a_bare_sampler_in_the_frameworks_own_loader(self, num_workers):
        def own():
            sampler = us.batch_sampler(PLAN, backend=self.backend)
            kind = importlib.import_module(self.worker_module).DataLoader
            return sampler, kind(Made(np.array), batch_sampler=sampler, num_workers=num_workers)

        sampler, loader = own()
        assert [len(loader), lists(loader), lists(loader)] == [12, expected(0), expected(1)]
        state = {**sampler.state_dict(), "position": 6}
        sampler, loader = own()
        sampler.load_state_dict(state)
        sampler.set_epoch(1)
        assert lists(loader) == expected(1)[3:]

    def test_a_program_may_end_in_the_middle_of_a_loop(self, tmp_path):
        source = f"""
            import numpy as np, psutil, unisample as us
            data = np.zeros((40, 100, 100), "float32")
            loaders = [
                us.loader(data, us.Batches(data, 2), backend={self.backend!r}, num_workers=2,
                          persistent_workers=True)
                for _ in range(2)
            ]
            list(loaders[0])
            batches = iter(loaders[1])
            next(batches)
            print("pids", *(child.pid for child in psutil.Process().children()), flush=True)
        """
        with processes.script(tmp_path, source) as process:
            pids = processes.announced_pids(process)
            assert (process.stdout.read(), process.wait()) == ("", 0)
            assert len(pids) == 4
            assert not processes.survivors(pids)
        assert not shared_files(pids)
