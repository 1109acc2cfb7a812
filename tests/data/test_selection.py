"""A state names its split."""

import json

import numpy as np
import pytest

import unisample as us

DATA = list(range(40))


def train(seed):
    return us.split_dataset(DATA, (3, 1), seed)[0]


def saved(loader):
    next(iter(loader))
    return json.loads(json.dumps(loader.state_dict()))


def of_mix(data, **options):
    plan = us.Mix([us.Source(DATA, 1, name="all"), us.Source(data, 1, name="part")], 4, until=40)
    return us.loader(plan.dataset, plan, backend="numpy", **options)


WAYS = {
    "a plan of the subset": lambda data: us.batch_sampler(us.Batches(data, 4), backend="numpy"),
    "a plan of its size": lambda data: us.loader(data, us.Batches(30, 4), backend="numpy"),
    "labels": lambda data: us.loader(data, us.PK(np.arange(30) % 3, 2, 2), backend="numpy"),
    "a subset of it": lambda data: us.loader(
        us.Subset(data, range(8)), us.Batches(8, 4), backend="numpy"
    ),
    "someone else's sampler": lambda data: us.loader(
        data, range(30), batch_size=4, backend="numpy"
    ),
    "a mix": of_mix,
    "a mix that may change": lambda data: of_mix(data, allow_changes=True),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_state_over_one_split_is_refused_by_another(way):
    make = WAYS[way]
    state, same, other = saved(make(train(1))), make(train(1)), make(train(2))
    fresh = other.state_dict()
    same.load_state_dict(state)
    with pytest.raises(us.StateError, match="another split"):
        other.load_state_dict(state)
    assert (same.state_dict(), other.state_dict()) == (state, fresh)


def test_a_state_keeps_the_keys_that_it_had():
    make = WAYS["a plan of its size"]
    assert saved(make(train(1)))["plan"].keys() == saved(make(DATA[:30]))["plan"].keys()


@pytest.mark.parametrize("way", WAYS.keys() - {"a subset of it"})
def test_where_either_side_names_no_split_the_state_loads(way):
    make = WAYS[way]
    for before, now in ((DATA[:30], train(1)), (train(1), DATA[:30])):
        (resumed := make(now)).load_state_dict(saved(first := make(before)))
        assert resumed.state_dict()["position"] == first.state_dict()["position"]


def test_the_same_indices_in_another_form_are_the_same_split():
    make = WAYS["a plan of the subset"]
    state = saved(make(us.Subset(DATA, range(4, 40, 2))))
    (resumed := make(us.Subset(DATA, list(range(4, 40, 2))))).load_state_dict(state)
    assert resumed.state_dict() == state


def test_under_allow_changes_a_subset_may_grow_at_its_end():
    order, make = train(1).indices, WAYS["a mix that may change"]
    state = saved(make(us.Subset(DATA, order[:20])))
    make(us.Subset(DATA, order)).load_state_dict(state)
    with pytest.raises(us.StateError, match='split of source "part"'):
        make(us.Subset(DATA, order[::-1])).load_state_dict(state)


@pytest.mark.needs("torch")
def test_torchs_own_split_is_named_too():
    import torch

    def make(seed):
        generator = torch.Generator().manual_seed(seed)
        part = torch.utils.data.random_split(DATA, [30, 10], generator)[0]
        return us.loader(part, us.Batches(30, 4), backend="torch")

    make(1).load_state_dict(saved(make(1)))
    with pytest.raises(us.StateError, match="another split"):
        make(2).load_state_dict(saved(make(1)))


def test_a_part_inside_the_callers_own_wrapper_is_named_too():
    class Transformed:
        def __init__(self, subset):
            self.subset = subset

        def __len__(self):
            return len(self.subset)

        def __getitem__(self, index):
            return -self.subset[index]

    def load(seed):
        part = Transformed(us.split_dataset(range(20), [15, 5], seed)[0])
        return us.loader(part, us.Batches(part, 4), backend="numpy")

    load(0).load_state_dict(load(0).state_dict())
    with pytest.raises(us.StateError, match="another split"):
        load(1).load_state_dict(load(0).state_dict())
