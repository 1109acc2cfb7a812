import numpy as np
import pytest

import unisample as us
from tests.strategies import batches_of, flat


def test_in_order():
    assert batches_of(us.Batches(["abcde"] * 5, 2)) == [[0, 1], [2, 3], [4]]
    assert batches_of(us.Batches(5, 2, drop_last=True)) == [[0, 1], [2, 3]]
    assert batches_of(us.Batches(0, 2)) == []


def test_each_seed_and_epoch_has_an_order_of_its_own():
    plans = [us.Batches(50, 8, shuffle=True, seed=seed) for seed in range(3)]
    orders = [flat(batches_of(plan, epoch)) for plan in plans for epoch in range(3)]
    assert len(set(map(tuple, orders))) == 9
    assert all(sorted(order) == list(range(50)) for order in orders)


def test_indices_are_copied():
    indices = np.array([7, 3, 3, 9])
    plan = us.Batches(indices=indices, batch_size=3, shuffle=True)
    assert sorted(flat(batches_of(plan))) == [3, 3, 7, 9]
    assert indices.tolist() == [7, 3, 3, 9]
    indices[:] = 0
    assert sorted(flat(batches_of(plan))) == [3, 3, 7, 9]


def test_numpy_integers_are_integers():
    plan = us.Batches(np.int32(200), np.uint8(100), shuffle=np.True_, seed=np.uint64(3))
    assert batches_of(plan, np.int8(1)) == batches_of(us.Batches(200, 100, shuffle=True, seed=3), 1)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"data": 9, "batch_size": 0}, ValueError, "batch_size=0 .* at least 1"),
        ({"data": 9, "batch_size": True}, TypeError, "batch_size=True is a bool"),
        ({"data": 9, "batch_size": 2.5}, TypeError, "batch_size=2.5 is a float"),
        ({"data": 9, "batch_size": None}, TypeError, "batch_size=None"),
        ({"data": -1}, ValueError, "data=-1"),
        ({"data": iter([])}, TypeError, "has no size"),
        ({"data": 9, "shuffle": "no"}, TypeError, "shuffle='no'"),
        ({"data": 9, "seed": -1}, ValueError, "seed=-1"),
        ({}, ValueError, "neither"),
        ({"data": 9, "indices": [1]}, ValueError, "both"),
        ({"indices": [1, -2]}, ValueError, r"indices\[1\]=-2"),
        ({"indices": [1.5]}, TypeError, "list of integers"),
        ({"indices": [True, False]}, TypeError, "list of integers"),
        ({"indices": [[1], [2, 3]]}, TypeError, "list of integers"),
    ],
)
def test_bad_input(arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        us.Batches(**arguments)
    assert isinstance(caught.value, us.UnisampleError)
