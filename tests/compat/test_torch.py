import copy
import importlib
import pickle
import subprocess
import sys
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import epoch_of, launch_as
from unisample import torch_api
from unisample.compat import torch as on_torch
from unisample.compat.torch import DistributedSampler, RandomSampler, random_split
from unisample.testing.subject import loop

seeds = st.integers(-(2**63), 2**63)
sizes = st.integers(1, 70)


def generator(seed):
    import torch

    return torch.Generator().manual_seed(seed)


@pytest.mark.needs("torch")
@given(sizes, seeds, st.booleans(), st.none() | st.integers(1, 150))
def test_random_sampler_is_torchs(size, seed, replacement, num_samples):
    import torch

    options = {"replacement": replacement, "num_samples": num_samples}
    theirs = torch.utils.data.RandomSampler(range(size), generator=generator(seed), **options)
    ours = RandomSampler(range(size), seed=seed, **options)
    epochs = [list(theirs) for _ in range(3)]
    assert [list(ours) for _ in range(3)] == epochs
    assert len(ours) == len(theirs)
    ours.set_epoch(1)
    assert list(ours) == epochs[1]
    assert ours.batches(1000).batch(0, epoch=2).tolist() == epochs[2]


@pytest.mark.needs("torch")
def test_random_sampler_is_torchs_after_a_peek_and_at_a_large_size():
    import torch

    theirs = torch.utils.data.RandomSampler(range(200_000), generator=generator(3))
    ours = RandomSampler(range(200_000), generator=generator(3))
    assert next(iter(ours)) == next(iter(theirs))
    assert list(ours) == list(theirs)


@pytest.mark.needs("torch")
@given(sizes, seeds, st.integers(1, 9), st.booleans())
def test_in_loader_is_a_shuffling_data_loaders_order(size, seed, batch_size, drop_last):
    import torch

    theirs = torch.utils.data.DataLoader(
        range(size), batch_size, shuffle=True, drop_last=drop_last, generator=generator(seed)
    )
    plan = RandomSampler(range(size), seed=seed, in_loader=True).batches(batch_size, drop_last)
    ours = us.batch_sampler(plan, backend="torch")
    assert [list(ours) for _ in range(3)] == [epoch_of(theirs) for _ in range(3)]


@pytest.mark.needs("torch")
@given(
    st.integers(0, 70),
    st.integers(1, 5),
    seeds,
    st.integers(0, 1000),
    st.integers(1, 9),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_distributed_sampler_is_torchs(size, ranks, seed, epoch, batch_size, flags):
    import torch

    shuffle, drop_last, drop_batch = flags
    for rank in range(ranks):
        arguments = (range(size), ranks, rank, shuffle, seed, drop_last)
        theirs, ours = (
            torch.utils.data.DistributedSampler(*arguments),
            DistributedSampler(*arguments),
        )
        plan = ours.batches(batch_size, drop_batch)
        batches = us.batch_sampler(plan, backend="numpy", rank=rank, world_size=ranks)
        for sampler in (theirs, ours, batches):
            sampler.set_epoch(epoch)
        assert (list(ours), list(ours), len(ours)) == (list(theirs), list(theirs), len(theirs))
        expected = torch.utils.data.BatchSampler(theirs, batch_size, drop_batch)
        assert (len(batches), list(batches)) == (len(expected), list(expected))


@pytest.mark.needs("torch")
@given(st.lists(st.integers(0, 40), min_size=1, max_size=4).filter(any), sizes, seeds)
def test_splits_are_torchs(counts, size, seed):
    import torch

    def indices(split, size, lengths, source):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of empty parts
            return [list(part) for part in split(range(size), lengths, source)]

    theirs, total = torch.utils.data.random_split, sum(counts)
    expected = indices(theirs, total, counts, generator(seed))
    assert indices(random_split, total, counts, generator(seed)) == expected
    assert indices(us.split_dataset, total, counts, seed) == expected
    fractions = [count / total for count in counts]
    if sum(fractions) <= 1:
        expected = indices(theirs, size, fractions, generator(seed))
        assert indices(random_split, size, fractions, seed) == expected


@pytest.mark.needs("torch")
def test_a_generator_is_drawn_from_as_torch_does_and_a_plan_reads_only_its_seed():
    import torch

    def orders(api, used):
        parts = api.random_split(range(9), [4, 5], used)
        return [*map(list, parts), list(api.RandomSampler(range(9), True, 40, used))]

    used = generator(5)
    assert orders(on_torch, used) == orders(torch.utils.data, generator(5))
    plan = RandomSampler(range(9), generator=used).batches(9)
    assert plan.batch(0).tolist() == list(RandomSampler(range(9), seed=5))


def test_the_second_argument_is_replacement(backend):
    assert len(set(RandomSampler(range(30), True, seed=1, backend=backend))) < 30
    with pytest.raises(TypeError, match="Pass a seed by name, as generator=7"):
        RandomSampler(range(30), 7, backend=backend)
    assert list(RandomSampler(range(5), generator=0, backend=backend)) == [4, 0, 1, 3, 2]


def test_it_has_the_classes_of_each_backends_module(backend):
    data = importlib.import_module(f"unisample.backends.{backend}")
    assert set(on_torch.__all__) == {*torch_api.__all__, "DataLoader"}
    for name, arguments in {
        "DistributedSampler": (range(9), 2, 1),
        "RandomSampler": (range(9), False, 12, 3),
        "SequentialSampler": (range(9),),
        "SubsetRandomSampler": (range(3, 9), 3),
        "WeightedRandomSampler": (range(9), 12, True, 3),
        "DataLoader": (range(9), 9, True, *[None] * 2, 0, None, *[0] * 3, None, None, 3),
    }.items():
        made = getattr(on_torch, name)(*arguments, backend=backend)
        assert isinstance(made, getattr(data, name))
        assert loop(copy.copy(made)) == loop(getattr(data, name)(*arguments))
    assert type(on_torch.default_collate([1], backend=backend)) is type(data.default_collate([1]))


@pytest.mark.needs("torch")
def test_trainers_know_it_for_a_distributed_sampler():
    import torch

    sampler = DistributedSampler(range(6), 2, 1, shuffle=False)
    assert isinstance(sampler, torch.utils.data.DistributedSampler)
    assert epoch_of(torch.utils.data.DataLoader(range(6), 2, sampler=sampler)) == [[1, 3], [5]]


def test_orders_resume_through_the_loader(backend):
    data = list(range(23))
    sampler = DistributedSampler(data, 2, 1, seed=4, backend=backend)
    first, second = (
        us.loader(data, sampler.batches(3), backend=backend, rank=1, world_size=2) for _ in "ab"
    )
    first.set_epoch(2)
    batches = iter(first)
    head = epoch_of([next(batches), next(batches)])
    second.load_state_dict(first.state_dict())
    sampler.set_epoch(2)
    assert [i for batch in head + epoch_of(second) for i in batch] == list(sampler)


def test_samplers_pickle_with_their_place(backend):
    sampler = RandomSampler(range(5), seed=0, backend=backend)
    assert list(sampler) == [4, 0, 1, 3, 2]
    copy = pickle.loads(pickle.dumps(sampler))
    assert type(copy) is type(sampler)
    assert isinstance(copy, RandomSampler)
    assert list(copy) == list(sampler) != [4, 0, 1, 3, 2]


def test_no_framework_is_imported():
    code = """
import sys
from unisample.compat import paddle, paddleclas, torch, torchdistill
list(torch.RandomSampler(range(5), backend="numpy"))
list(paddle.DistributedBatchSampler(range(5), 2, backend="numpy"))
sys.exit(any(name in sys.modules for name in ("torch", "paddle", "jittor", "yaml")))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_rank_comes_from_the_launcher(monkeypatch):
    launch_as(monkeypatch, 1, 3)
    assert list(DistributedSampler(range(6), shuffle=False, backend="numpy")) == [1, 4]
    with pytest.raises(us.UnisampleError, match="same seed on every rank"):
        random_split(range(10), [5, 5])


def test_a_plan_on_other_ranks_than_its_own_warns():
    plan = DistributedSampler(range(8), 2, 0, backend="numpy").batches(2)
    with pytest.warns(us.UnisampleWarning, match="num_replicas=2"):
        us.batch_sampler(plan, backend="numpy")


def test_random_split_rounds_as_torch_does():
    assert [len(part) for part in random_split(range(385), [0.9, 0.1], seed=1)] == [347, 38]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RandomSampler(range(214_748_364), backend="numpy"), "below 214,748,364"),
        (lambda: RandomSampler([], backend="numpy"), "is empty"),
        (lambda: RandomSampler(range(3), seed=1.5, backend="numpy"), "seed=1.5"),
        (lambda: RandomSampler(range(3), seed=1, generator=2, backend="numpy"), "only one"),
        (lambda: RandomSampler(range(3), backend="troch"), "Did you mean 'torch'"),
        (lambda: DistributedSampler(range(3), 2, 2, backend="numpy"), "rank=2"),
        (lambda: DistributedSampler(range(3), 0, 0, backend="numpy"), "num_replicas=0"),
        (lambda: random_split(range(10), [7, 4], 0), "neither counts"),
        (lambda: random_split(range(10), [1.5, -0.5], 0), r"lengths\[1\]"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(us.UnisampleError, match=message):
        build()
