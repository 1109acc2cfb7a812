"""The torch loader beside a CUDA device."""

import threading

import numpy as np
import pytest

import unisample as us
from tests.backends.native import PLAN, Made, expected, large
from tests.backends.torch.test_loader import Pinnable

pytestmark = pytest.mark.needs("torch", "gpu")
any_workers = pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "threads": True}], ids=str
)


@pytest.fixture(autouse=True)
def torch():
    import torch

    assert torch.cuda.is_available(), "this torch finds no GPU"
    torch.zeros(1, device="cuda")  # as a model would have, before any worker starts
    return torch


def load(dataset=range(24), **options):
    return us.loader(dataset, PLAN, backend="torch", **options)


def on_the_gpu(index):
    import torch

    return torch.full([3], index, device="cuda")


@any_workers
def test_batches_are_pinned_and_survive_a_copy_that_does_not_block(options):
    loader, moved = load(Made(lambda i: {"x": large(i), "y": i}), pin_memory=True, **options), []
    for batch in loader:
        assert (batch["x"].is_pinned(), batch["y"].is_pinned()) == (True, True)
        moved.append(batch["x"].cuda(non_blocking=True))
    assert [x[:, -1, -1].tolist() for x in moved] == expected(0)


@any_workers
def test_a_batchs_own_pin_memory_is_called_and_with_workers_in_the_background(options):
    indices, threads = zip(*load(collate_fn=Pinnable, pin_memory=True, **options), strict=True)
    assert list(indices) == expected(0)
    assert (set(threads) == {threading.current_thread()}) == (not options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "threads": True},
        {"num_workers": 1, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_samples_on_the_gpu_give_batches_there(options):
    batches = list(load(Made(on_the_gpu), **options))
    assert all(batch.is_cuda for batch in batches)
    assert [batch[:, 0].tolist() for batch in batches] == expected(0)


def test_with_cuda_as_the_default_device_arrays_go_there(torch):
    with torch.device("cuda"):
        batches = list(load(Made(large)))
    assert all(batch.is_cuda for batch in batches)
    assert [batch[:, 0, 0].tolist() for batch in batches] == expected(0)


def test_a_generator_on_the_device_seeds_the_workers(torch):
    def draw(seed):
        options = {"generator": torch.Generator("cuda").manual_seed(seed), "seed_workers": False}
        return next(iter(load(Made(lambda _: np.random.rand()), num_workers=1, **options))).tolist()

    assert draw(1) == draw(1) != draw(2)


@any_workers
def test_the_devices_generator_is_left_alone(torch, options):
    before = torch.cuda.get_rng_state()
    assert len(list(load(pin_memory=True, **options))) == 12
    assert torch.equal(torch.cuda.get_rng_state(), before)
