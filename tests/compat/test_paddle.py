import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import epoch_of, flat, launch_as, plain
from unisample.compat.paddle import (
    BatchSampler,
    DistributedBatchSampler,
    MultiDataProvider,
    register_provider,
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
    ours, reference = (RandomSampler(range(9), 2, backend=backend) for _ in "ab")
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


def config(provider, ratio=1, main=False, **more):
    return {"provider": provider, "data_ratio": ratio, "is_main_data": main, **more}


def parts(provider):
    return [[plain(part.data) if part else [] for part in batch] for batch in provider]


class Counter:
    """A provider in the old style: it is its own iterator, and stays spent until it is reset."""

    def __init__(self, stop):
        self.stop, self.at, self.calls = stop, 0, []

    def __iter__(self):
        return self

    def __next__(self):
        if self.at == self.stop:
            raise StopIteration
        self.at += 1
        return self.at

    def reset(self):
        self.at = 0
        self.calls.append("reset")

    def shuffle(self):
        self.calls.append("shuffle")


def test_training_ends_with_the_main_provider(backend):
    configs = [config(range(10, 14), 2, True), config(Counter(3), 2)]
    provider = MultiDataProvider(configs, 4, backend=backend)
    assert parts(provider) == [[[10, 11], [1, 2]], [[12, 13], [3, 1]]]
    assert parts(provider)[0] == [[10, 11], [2, 3]]
    provider.reset()
    batch = next(iter(provider))
    assert [(part.data_id, len(part)) for part in batch] == [(0, 2), (1, 2)]
    assert plain(batch[1].data) == [1, 2]
    assert type(batch[0].data).__module__.startswith(backend)


def test_test_mode_reads_each_provider_once(backend):
    configs = [config([1], main=True), config([5, 6, 7])]
    provider = MultiDataProvider(configs, 2, for_test=True, backend=backend)
    assert parts(provider) == parts(provider) == [[[1], [5]], [[], [6, 7]]]


def test_shares_keep_the_batch_size_and_the_ratios():
    configs = [config(range(56), 7, True), config(range(3), 2), config(range(3), 1)]
    sizes = np.array([list(map(len, batch)) for batch in MultiDataProvider(configs, 8)])
    assert set(sizes.sum(axis=1)) == {8}
    assert sizes.sum(axis=0).tolist() == [56, 16, 8]


def test_reset_and_shuffle_reach_every_provider():
    samples, counter = list(range(30)), Counter(2)
    provider = MultiDataProvider([config(samples, main=True), config(counter)], 4)
    provider.shuffle()
    provider.reset()
    assert counter.calls == ["shuffle", "reset"]
    seen = flat(batch[0] for batch in parts(provider))
    assert seen != sorted(seen) == samples


def test_a_provider_whose_shuffle_returns_a_copy():
    class Frozen(tuple):
        def shuffle(self):
            return Frozen(self[::-1])

    provider = MultiDataProvider([config(Frozen([1, 2, 3]), main=True)], 3)
    provider.shuffle()
    assert parts(provider) == [[[3, 2, 1]]]


def test_registered_providers():
    register_provider(Counter)

    @register_provider("squares")
    def reader(stop):
        return (n * n for n in range(stop))

    configs = [config("squares", 1, True, args={"stop": 3}), config("Counter", args={"stop": 2})]
    before = copy.deepcopy(configs)
    for _ in range(2):
        assert parts(MultiDataProvider(configs, 2)) == [[[0], [1]], [[1], [2]], [[4], [1]]]
    assert configs == before


@pytest.mark.parametrize(
    ("other", "message"),
    [([], r"sub_data_configs\[1\].* is empty"), (iter([1]), r"\[1\].provider is a one-shot")],
)
def test_a_provider_that_cannot_go_on(other, message):
    with pytest.raises(us.UnisampleError, match=message):
        parts(MultiDataProvider([config(range(9), main=True), config(other)], 2))


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ([config([1])], "is_main_data=True"),
        ([], "is_main_data=True"),
        ([config([1], 0.5, True)], r"sub_data_configs\[0\].data_ratio=0.5"),
        ([config([1], 0, True)], r"sub_data_configs\[0\].data_ratio=0"),
        ([config([1], 1, True, data_ration=1)], "Did you mean 'data_ratio'"),
        ([config("nothing", 1, True)], r"\[0\].provider='nothing' is not registered"),
        ([config(5, 1, True)], "not a stream"),
        ([config(Counter, 1, True)], r"\[0\].args"),
    ],
)
def test_bad_provider_configs(configs, message):
    with pytest.raises(us.UnisampleError, match=message):
        MultiDataProvider(configs, 2)


def test_a_provider_that_came_used_up_is_reset():
    class Cards:
        def __init__(self, full):
            self.full, self.left = full, []

        def reset(self):
            self.left = list(self.full)

        def __iter__(self):
            while self.left:
                yield self.left.pop()

    main = config(range(2), main=True)
    assert parts(MultiDataProvider([main, config(Cards([7]))], 2)) == [[[0], [7]], [[1], [7]]]
    with pytest.raises(us.UnisampleError, match=r"\[1\].provider is empty"):
        parts(MultiDataProvider([main, config(Cards([]))], 2))


def test_a_provider_may_be_a_class_without_a_signature():
    with pytest.raises(us.UnisampleError, match=r"provider gives \{\}, which is not a stream"):
        MultiDataProvider([config(dict, main=True)], 2)


def test_a_seed_is_never_passed_over():
    with pytest.raises(us.UnisampleError, match="seed=3 came with a sampler"):
        BatchSampler(sampler=RandomSampler(range(4), backend="numpy"), seed=3, backend="numpy")
    with pytest.raises(us.UnisampleError, match="seed=''"):
        BatchSampler(range(4), seed="", backend="numpy")
