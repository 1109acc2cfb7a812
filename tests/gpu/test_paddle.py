"""The Paddle loader beside a CUDA device."""

import numpy as np
import pytest

import unisample as us
from tests.backends.native import PLAN, Made, expected, large

pytestmark = pytest.mark.needs("paddle", "gpu")
any_workers = pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 2, "use_buffer_reader": False},
        {"num_workers": 2, "threads": True, "reader_buffer_size": 4},
    ],
    ids=str,
)


@pytest.fixture(autouse=True)
def paddle():
    import paddle

    assert paddle.device.cuda.device_count(), "this Paddle finds no GPU"
    paddle.set_device("gpu:0")
    paddle.zeros([1])  # as a model would have, before any worker starts
    return paddle


def check(batches, is_gpu):
    batches = list(batches)
    assert [batch.place.is_gpu_place() for batch in batches] == [is_gpu] * 12
    assert [batch.numpy()[:, 0, 0].tolist() for batch in batches] == expected(0)


@any_workers
@pytest.mark.parametrize("places", [None, "gpu:0", "cpu"])
@pytest.mark.parametrize("collate_fn", [None, np.stack])
def test_batches_are_at_their_place(options, places, collate_fn):
    options = {"places": places, "collate_fn": collate_fn, **options}
    check(us.loader(Made(large), PLAN, backend="paddle", **options), places != "cpu")


@any_workers
@pytest.mark.parametrize("places", ["gpu:0", "cpu"])
def test_tensors_made_while_loading_are_at_that_place_too(paddle, options, places):
    data = Made(lambda index: paddle.full([2, 2], index))
    loader = us.loader(
        data, PLAN, backend="paddle", places=places, collate_fn=paddle.stack, **options
    )
    check(loader, places != "cpu")


@any_workers
def test_the_devices_generator_is_left_alone(paddle, options):
    paddle.seed(3)
    first = paddle.rand([4]).tolist()
    paddle.seed(3)
    check(us.loader(Made(large), PLAN, backend="paddle", **options), True)
    assert paddle.rand([4]).tolist() == first
