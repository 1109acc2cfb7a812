import collections
import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.torch_api.helpers import lists, seed_script, tensor_maker
from unisample.errors import UnisampleError
from unisample.torch_api import Generator


@given(st.integers(1, 40), st.integers(1, 100), st.integers(0, 2**64 - 1))
def test_without_replacement_each_pass_is_a_permutation(api, size, count, seed):
    sampler = api.RandomSampler(range(size), num_samples=count, generator=seed)
    order = list(sampler)
    assert len(order) == len(sampler) == count
    for start in range(0, count, size):
        part = order[start : start + size]
        assert len(set(part) & set(range(size))) == len(part)


def test_with_replacement_is_uniform(api):
    counts = collections.Counter(api.RandomSampler(range(5), True, 50_000, generator=0))
    assert sorted(counts) == list(range(5))
    assert all(9_600 < count < 10_400 for count in counts.values())


def test_a_shuffle_that_is_too_large_names_the_plan_for_it(api):
    with pytest.raises(UnisampleError, match="Use Batches"):
        next(iter(api.RandomSampler(range(10**12), generator=Generator())))


@pytest.mark.parametrize(
    "make",
    [
        lambda api, seed: seed,
        lambda api, seed: api.Generator().manual_seed(seed),
        lambda api, seed: np.random.default_rng(seed),
        lambda api, seed: np.random.RandomState(seed),
        lambda api, seed: random.Random(seed),
    ],
)
def test_a_generator_decides_the_orders(api, make):
    def epochs(seed, workers):
        loader = api.DataLoader(range(30), 30, True, num_workers=workers, generator=make(api, seed))
        return [tuple(batch.tolist()) for _ in range(2) for batch in loader]

    assert epochs(1, 0) == epochs(1, 1)
    assert len({*epochs(1, 0), *epochs(2, 0)}) == 4


def test_a_generators_state_brings_an_order_back(api):
    generator = api.Generator()
    sampler = api.RandomSampler(range(30), generator=generator)
    first, state, second = list(sampler), generator.get_state(), list(sampler)
    generator.set_state(state)
    assert list(sampler) == second != first


def test_without_a_generator_orders_follow_the_scripts_seed(api):
    def orders(seed):
        seed_script(api, seed)
        loader = api.DataLoader(range(30), 30, True)
        again = api.DataLoader(range(30), 30, True)
        return [tuple(*lists(each)) for each in (loader, loader, again)]

    first, other, again = orders(1), orders(2), orders(1)
    assert first == again
    assert len({*first, *other}) == 6


def test_with_a_generator_or_in_order_pythons_and_numpys_generators_are_left_alone(api):
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state()))

    before = states()
    lists(api.DataLoader(range(4), 2)), lists(api.DataLoader(range(4), 2, True, generator=1))
    assert states() == before


def test_subset_random_sampler(api):
    indices = list(range(100, 130))
    for given_as in (indices, np.array(indices), tensor_maker(api)(indices)):
        sampler = api.SubsetRandomSampler(given_as, generator=3)
        assert sorted(sampler) == indices != list(sampler)
    assert indices == list(range(100, 130))


def test_distributed_ranks_share_an_order_that_set_epoch_changes(api):
    samplers = [api.DistributedSampler(range(30), 4, rank, seed=5) for rank in range(4)]
    order = [index for step in zip(*samplers, strict=True) for index in step]
    assert (sorted(order[:30]), order[30:]) == (list(range(30)), order[:2])
    assert list(samplers[0]) == order[::4]
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != order[::4]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda api: api.RandomSampler([]), "is empty"),
        (lambda api: api.RandomSampler([1], num_samples=0), "num_samples=0"),
        (lambda api: api.RandomSampler([1], replacement="no"), "replacement='no'"),
        (lambda api: api.RandomSampler([1], generator="x"), "generator='x'"),
        (lambda api: api.SequentialSampler(3), "data_source=3"),
        (lambda api: api.DataLoader([1], 0), "batch_size=0"),
        (lambda api: api.DataLoader([1], sampler=3), "sampler=3"),
        (lambda api: api.DistributedSampler([1], 2, 2), "rank=2"),
        (lambda api: Generator().set_state(5), "state=5"),
        (lambda api: api.DataLoader([1], prefetch_factor=np.arange(2)), "prefetch_factor=array"),
        (lambda api: list(api.DataLoader([1], batch_sampler=[0])), "from batch_sampler=0"),
        (lambda api: api.TensorDataset(np.zeros(2), np.zeros(3)), r"\[2, 3\] rows"),
        (lambda api: api.TensorDataset(), "one or more"),
    ],
)
def test_bad_arguments(api, make, message):
    with pytest.raises(UnisampleError, match=message):
        make(api)


def test_a_negative_seed_is_the_unsigned_one_as_on_torch(api):
    assert api.Generator().manual_seed(-1).initial_seed() == 2**64 - 1
    for make in (
        lambda seed: api.RandomSampler(range(30), generator=seed),
        lambda seed: api.DistributedSampler(range(30), 2, 1, seed=seed),
    ):
        assert list(make(-1)) == list(make(2**64 - 1)) != list(make(1))


def test_each_loop_reads_the_weights_anew(api):
    for weights in ([0, 2.5, 0], np.array([0, 2.5, 0]), tensor_maker(api)([0, 2.5, 0])):
        sampler = api.WeightedRandomSampler(weights, 2)
        assert list(sampler) == [1, 1]
        sampler.weights[0], sampler.weights[1], sampler.num_samples = 1, 0, 3
        assert (list(sampler), float(weights[1])) == ([0, 0, 0], 2.5)


def test_a_weight_of_0_is_never_drawn(api):
    with pytest.raises(RuntimeError, match="1 samples of positive weight"):
        list(api.WeightedRandomSampler([1, 0], 2, replacement=False))


def test_torchs_submodules_are_attributes(api):
    assert api.distributed.DistributedSampler is api.DistributedSampler
    assert (api.sampler.Sampler, api.dataset.Subset) == (api.Sampler, api.Subset)
    assert api.dataloader.default_collate is api.default_collate
