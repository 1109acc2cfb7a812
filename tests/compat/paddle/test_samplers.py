import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import epoch_of, flat, launch_as
from unisample.compat.paddle import (
    BatchSampler,
    DistributedBatchSampler,
)
from unisample.compat.torch import RandomSampler


@pytest.mark.needs("paddle")
@given(
    st.integers(2, 70),  # Paddle 2 fails where it would pad with more than the dataset
    st.integers(1, 9),
    st.integers(1, 4),
    st.integers(0, 1000),
    st.booleans(),
    st.booleans(),
)
def test_distributed_batch_sampler_is_paddles(size, batch_size, ranks, epoch, shuffle, drop_last):
    import paddle

    for rank in range(ranks):
        arguments = (range(size), batch_size, ranks, rank, shuffle, drop_last)
        theirs = paddle.io.DistributedBatchSampler(*arguments)
        ours = DistributedBatchSampler(*arguments)
        assert isinstance(ours, paddle.io.DistributedBatchSampler)
        assert (len(ours), list(ours), list(ours)) == (len(theirs), list(theirs), list(theirs))
        ours.set_epoch(epoch)
        theirs.set_epoch(epoch)
        assert list(ours) == list(theirs)


def test_paddles_order_on_every_backend_and_through_the_loader(backend):
    sampler = DistributedBatchSampler(range(10), 3, 2, 1, shuffle=True, backend=backend)
    assert list(sampler) == [[9, 1, 6], [0, 5]]
    assert (sampler.nranks, sampler.local_rank, sampler.batch_size) == (2, 1, 3)
    loader = us.loader(range(10), sampler.plan, backend=backend, rank=1, world_size=2)
    loader.load_state_dict(sampler.state_dict())
    assert epoch_of(loader) == list(sampler)


def test_more_ranks_than_samples():
    ranks = [list(DistributedBatchSampler(range(2), 3, 5, r, backend="numpy")) for r in range(5)]
    assert ranks == [[[0]], [[1]], [[0]], [[1]], [[0]]]


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_batch_sampler_leaves_the_indices_alone(backend, kind):
    indices = kind(range(10, 20))
    sampler = BatchSampler(None, indices, True, 4, backend=backend)
    first, second = flat(sampler), flat(sampler)
    assert sorted(first) == sorted(second) == list(indices) == list(range(10, 20))
    assert first != second


@given(st.integers(0, 30), st.integers(1, 9), st.booleans())
def test_batch_samplers_length(size, batch_size, drop_last):
    sampler = BatchSampler(range(size), batch_size=batch_size, drop_last=drop_last, backend="numpy")
    expected = size // batch_size if drop_last else -(-size // batch_size)
    assert len(sampler) == len(list(sampler)) == expected


def test_batch_sampler_does_not_shard(monkeypatch):
    samplers = []
    for rank in range(2):
        launch_as(monkeypatch, rank, 2)
        samplers.append(BatchSampler(range(20), shuffle=True, batch_size=4, backend="numpy"))
    zero, one = map(flat, samplers)
    assert zero != one
    assert sorted(zero) == sorted(one) == list(range(20))
    assert samplers[0].state_dict() == samplers[1].state_dict()


class Shuffler:
    def __init__(self, seed):
        self.random = np.random.RandomState(seed)

    def __len__(self):
        return 12

    def __iter__(self):
        return iter(self.random.permutation(12))


def test_a_sampler_is_read_in_each_epoch(backend):
    sampler, reference = (
        BatchSampler(sampler=Shuffler(0), batch_size=5, backend=backend),
        Shuffler(0),
    )
    assert [flat(sampler), flat(sampler)] == [list(reference), list(reference)]
    ours, reference = (RandomSampler(range(9), seed=2, backend=backend) for _ in "ab")
    sampler = BatchSampler(sampler=ours, batch_size=5, backend=backend)
    assert [flat(sampler), flat(sampler)] == [list(reference), list(reference)]


def test_a_samplers_state_loads_only_into_the_same_order():
    first, same, other = (
        BatchSampler(sampler=Shuffler(seed), batch_size=4, backend="numpy") for seed in (0, 0, 1)
    )
    batches = iter(first)
    next(batches)
    same.load_state_dict(first.state_dict())
    with pytest.raises(us.StateError, match="order"):
        other.load_state_dict(first.state_dict())
    assert list(same) == list(batches)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "neither dataset nor indices"),
        ({"dataset": [1], "indices": [0]}, "dataset and indices"),
        ({"indices": [0], "sampler": [0]}, "indices and sampler"),
        ({"indices": {0, 1}}, "indices="),
        ({"indices": iter([0])}, "no length"),
        ({"indices": [0.5]}, "integers"),
        ({"dataset": [1], "batch_size": 0}, "batch_size=0"),
        ({"dataset": [1], "batch_size": True}, "batch_size=True"),
        ({"dataset": [1], "shuffle": 1}, "shuffle=1"),
        ({"dataset": [1], "drop_last": "no"}, "drop_last='no'"),
        ({"sampler": Shuffler(0), "shuffle": True}, "own order"),
    ],
)
def test_bad_batch_sampler(arguments, message):
    with pytest.raises(us.UnisampleError, match=message):
        BatchSampler(**arguments, backend="numpy")


def test_a_seed_is_never_passed_over():
    with pytest.raises(us.UnisampleError, match="seed=3 came with a sampler"):
        BatchSampler(sampler=RandomSampler(range(4), backend="numpy"), seed=3, backend="numpy")
    with pytest.raises(us.UnisampleError, match="seed=''"):
        BatchSampler(range(4), seed="", backend="numpy")
