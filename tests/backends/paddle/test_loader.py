import os
import threading

import numpy as np
import pytest

import unisample as us
from tests.backends import native
from tests.backends.native import Made, NativeLoaderTests, described, expected, large, lists
from tests.workers import processes
from tests.workers.processes import output_of

pytestmark = pytest.mark.needs("paddle")


class TestLoader(NativeLoaderTests):
    backend, worker_module = "paddle", "paddle.io"

    def test_it_is_paddles_own_kind(self):
        import paddle

        loader = self.loader()
        assert isinstance(loader, paddle.io.DataLoader)
        assert loader.batch_sampler.dataset is loader.dataset
        assert lists(loader()) == expected(0)

    @pytest.mark.parametrize(
        "options",
        [
            {"places": "cpu", "return_list": True},
            {"places": ["cpu"], "collate_fn": np.stack},
            {"places": "cpu", "num_workers": 1, "use_shared_memory": False},
            {"num_workers": 1, "use_buffer_reader": False},
        ],
        ids=lambda options: "-".join(options),
    )
    def test_options(self, options):
        batches = list(self.loader(Made(large), **options))
        assert [batch.numpy()[:, 0, 0].tolist() for batch in batches] == expected(0)
        assert all(batch.place.is_cpu_place() for batch in batches)

    def test_the_buffered_reader_makes_tensors_ahead_of_the_loop(self):
        made = threading.Semaphore(0)

        class Watched(dict):
            def __setitem__(self, key, value):
                made.release()
                super().__setitem__(key, (value, threading.current_thread()))

        options = {"num_workers": 1, "threads": True, "reader_buffer_size": 3}
        loader = self.loader(collate_fn=lambda samples: Watched(x=np.array(samples)), **options)
        batches = iter(loader)
        tensor, thread = next(batches)["x"]
        assert (tensor.tolist(), loader.state_dict()["position"]) == (expected(0)[0], 2)
        assert thread is not threading.current_thread()
        assert all(made.acquire(timeout=60) for _ in range(4))
        assert [batch["x"][0].tolist() for batch in batches] == expected(0)[1:]
        assert not thread.is_alive()

    def test_a_fault_comes_through_the_buffered_reader_in_its_turn(self):
        seen, data = [], Made(lambda index: os._exit(3) if index == 9 else index)
        options = {"num_workers": 1, "use_buffer_reader": True}
        with pytest.raises(RuntimeError, match="exited with code 3"):
            seen.extend(self.loader(data, us.Batches(24, 2), **options))
        assert lists(seen) == [[0, 1], [2, 3], [4, 5], [6, 7]]

    @pytest.mark.parametrize("is_shared", [True, False])
    def test_use_shared_memory(self, is_shared):
        before = processes.segments()
        batch = next(iter(self.loader(Made(large), num_workers=1, use_shared_memory=is_shared)))
        assert batch.numpy()[:, 0, 0].tolist() == expected(0)[0]
        assert (processes.segments() > before) == is_shared

    def test_the_private_name_that_the_adapter_uses_is_still_there(self):
        from paddle.io.dataloader import worker

        assert worker._worker_info is None
        assert worker.WorkerInfo(id=1).id == 1

    def test_a_tensor_shares_no_memory_with_what_a_collate_fn_keeps(self):
        kept = np.zeros(2, "float32")
        batch = next(iter(self.loader(collate_fn=lambda _: kept)))
        kept += 1
        assert batch.tolist() == [0, 0]

    def test_every_dtype_comes_through_workers_as_it_does_without(self):
        dtypes = ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "complex64")
        dataset = Made(lambda i: [np.full(size, i, t) for t in dtypes for size in (1, 20_000)])
        here, there = (next(iter(self.loader(dataset, num_workers=n))) for n in (0, 1))
        assert described(here) == described(there)

    @pytest.mark.parametrize(
        "option",
        [
            {"places": "moon"},
            {"places": 3},
            {"places": ["cpu", "cpu"]},
            {"return_list": "no"},
            {"use_shared_memory": "no"},
            {"use_buffer_reader": "yes"},
            {"reader_buffer_size": 0},
        ],
        ids=str,
    )
    def test_a_bad_option_of_paddles_is_named(self, option):
        with pytest.raises(us.UnisampleError, match=next(iter(option))):
            self.loader(**option)

    def test_an_integer_that_no_tensor_holds_is_refused(self):
        with pytest.raises(us.UnisampleError, match="uint64"):
            list(self.loader(Made(lambda _: np.uint64(2**63))))

    def test_static_mode_is_refused(self):
        import paddle

        paddle.enable_static()
        try:
            with pytest.raises(us.UnisampleError, match=r"us\.batch_sampler"):
                list(self.loader())
        finally:
            paddle.disable_static()


def test_autotuning_is_no_matter(tmp_path):
    source = """
        import paddle, unisample as us
        paddle.incubate.autotune.set_config({"dataloader": {"enable": True}})
        loader = us.loader(range(4), us.Batches(4, 2), backend="paddle", places="cpu")
        print(loader.num_workers, [batch.tolist() for batch in loader])
    """
    assert output_of(tmp_path, source).endswith("0 [[0, 1], [2, 3]]\n")


def test_the_buffered_reader_without_workers():
    read = []
    dataset = native.Made(lambda index: read.append(index) or index, 8)
    options = {"backend": "paddle", "use_buffer_reader": True}
    loader = us.loader(dataset, us.Batches(8), reader_buffer_size=3, **options)
    batches = iter(loader)
    assert (next(batches).tolist(), read, loader.state_dict()["position"]) == ([0], [0, 1, 2, 3], 1)
    assert native.lists(batches) == [[n] for n in range(1, 8)]
    one_shot = us.loader(us.StreamMix([us.Source(iter(range(4)), 1)], 2), **options)
    assert native.lists(one_shot) == [[0, 1], [2, 3]]


def test_the_buffers_thread_sets_its_device(monkeypatch):
    import paddle

    calls = []
    monkeypatch.setattr(paddle, "set_device", lambda d: calls.append((d, threading.get_ident())))
    list(us.loader(range(4), us.Batches(4, 2), backend="paddle", use_buffer_reader=True))
    [(device, thread)] = calls
    assert (device, thread != threading.get_ident()) == (paddle.get_device(), True)
