"""A bare sampler in a framework's own loader, which takes batches before its loop does."""

import copy
import itertools

import numpy as np
import pytest

import unisample as us

PLAN = us.Batches(40, 2, shuffle=True)


def in_torch(workers, **options):
    import torch

    sampler = us.batch_sampler(PLAN, backend="torch")
    options |= {"batch_sampler": sampler, "num_workers": workers}
    return sampler, torch.utils.data.DataLoader(range(40), **options)


def in_paddle(workers, **options):
    import paddle

    sampler = us.batch_sampler(PLAN, backend="paddle")
    options |= {"batch_sampler": sampler, "num_workers": workers}
    return sampler, paddle.io.DataLoader(np.arange(40)[:, None], **options)


def in_accelerate():
    from accelerate.data_loader import prepare_data_loader

    sampler, loader = in_torch(0)
    return sampler, prepare_data_loader(loader, num_processes=1, process_index=0)


def way(make, *needs, id):
    return pytest.param(make, marks=pytest.mark.needs(*needs), id=id)


WAYS = [
    way(lambda: in_torch(2), "torch", id="torch"),
    way(lambda: in_torch(2, persistent_workers=True), "torch", id="torch, persistent"),
    way(lambda: in_paddle(0), "paddle", id="paddle"),
    way(lambda: in_paddle(2), "paddle", id="paddle, workers"),
    way(in_accelerate, "torch", "trainers", id="accelerate"),
]


@pytest.mark.parametrize("make", WAYS)
@pytest.mark.parametrize("steps", [5, 19])
def test_a_state_that_would_lose_batches_is_refused(make, steps):
    sampler, loader = make()
    batches = iter(loader)
    list(itertools.islice(batches, steps))
    with pytest.raises(us.StateError, match=r"us\.loader"):
        sampler.state_dict()
    with pytest.raises(ValueError, match=r"us\.loader"):
        sampler.skip(1)
    for _ in batches:
        pass
    assert sampler.state_dict()["position"] == 40


@pytest.mark.parametrize("make", WAYS)
def test_between_epochs_a_state_is_right(make):
    sampler, loader = make()
    assert len(list(loader)) == 20
    assert sampler.state_dict()["position"] == 40
    list(itertools.islice(loader, 3))
    sampler.set_epoch(2)
    assert (sampler.state_dict()["epoch"], sampler.state_dict()["position"]) == (2, 0)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("steps", [5, 18])
def test_a_break_is_refused_too_when_the_iterator_is_gone(steps):
    sampler, loader = in_torch(2)
    list(itertools.islice(loader, steps))
    with pytest.raises(us.StateError, match=r"us\.loader"):
        sampler.state_dict()


@pytest.mark.needs("torch")
def test_torch_without_workers_does_not_read_ahead():
    sampler, loader = in_torch(0)
    list(itertools.islice(loader, 5))
    assert sampler.state_dict()["position"] == 10


@pytest.mark.needs("paddle")
def test_a_sampler_that_has_been_read_can_be_copied():
    sampler, loader = in_paddle(0)
    list(loader)
    assert copy.deepcopy(sampler).state_dict() == sampler.state_dict()
