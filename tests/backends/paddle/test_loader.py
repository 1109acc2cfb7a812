import numpy as np
import pytest

import unisample as us
from tests.backends.native import Made, NativeLoaderTests, described, expected, large, lists
from tests.workers import processes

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
            {"return_list": False},
            {"use_shared_memory": "no"},
            {"use_buffer_reader": True},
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

    def test_workers_end_with_a_killed_parent(self, tmp_path):
        source = """
            import psutil, time, unisample as us
            batches = iter(us.loader(range(99), us.Batches(99), backend="paddle", num_workers=2))
            next(batches), next(batches)
            print("pids", *(child.pid for child in psutil.Process().children()), flush=True)
            time.sleep(600)
        """
        with processes.script(tmp_path, source) as process:
            pids = processes.announced_pids(process)
            process.kill()
            assert not processes.survivors(pids)
