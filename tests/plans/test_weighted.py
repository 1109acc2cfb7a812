import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import chi_square_is_usual, flat, sampler, seeds
from unisample.order import hashing


def test_ranks_draw_by_the_weights_and_not_in_step():
    plan = us.Weighted([0.1, 0.3, 0.5, 0.7, 0.2], 2, num_samples=18_000)
    ranks = np.array([flat(sampler(plan, rank, 2)) for rank in (0, 1)])
    shares = np.array([1, 3, 5, 7, 2]) / 18
    assert chi_square_is_usual(np.bincount(ranks.ravel()), shares * 18_000)
    together = np.bincount(ranks[0] * 5 + ranks[1], minlength=25)
    assert chi_square_is_usual(together, np.outer(shares, shares).ravel() * 9000)


@given(st.lists(st.sampled_from([0, 0, 1e-9, 1e-3, 1, 50]), min_size=1).filter(any), seeds)
def test_draws_are_a_search_of_the_running_sum(weights, seed):
    plan = us.Weighted(weights, 3000, num_samples=3000, seed=seed)
    ends = np.cumsum(weights)
    points = hashing.uniform(plan.key("draws", 0), np.arange(3000)) * ends[-1]
    assert np.array_equal(plan.batch(0), np.searchsorted(ends, points))


def test_without_replacement_each_draw_follows_the_weights_that_are_left():
    weights = [1, 2, 5, 0]
    plan = us.Weighted(weights, 3, replacement=False)
    seen = Counter(tuple(plan.batch(0, epoch)) for epoch in range(1500))
    orders = list(itertools.permutations(range(3)))
    assert set(seen) == set(orders)
    odds = [weights[a] / 8 * weights[b] / (8 - weights[a]) for a, b, _ in orders]
    assert chi_square_is_usual([seen[order] for order in orders], np.array(odds) * 1500)


def test_balanced_evens_out_the_classes():
    labels = np.array(["common"] * 900 + ["rare"] * 90 + ["rarest"] * 10)
    seen = Counter(labels[flat(sampler(us.Weighted.balanced(labels, 100, num_samples=9000)))])
    assert chi_square_is_usual(list(seen.values()), 3000)
    plan = us.Weighted.balanced(labels, 50, label_weights={"common": 0, "rare": 0, "rarest": 1})
    assert set(labels[plan.batch(0)]) == {"rarest"}


def test_tens_of_millions_of_weights():
    weights = np.ones(20_000_000, dtype=np.float32)
    weights[-1000:] = 20_000  # half of the total; a float32 running sum would stop at 2**24
    batch = us.Weighted(weights, 4000).batch(77)
    assert 1850 < (batch >= len(weights) - 1000).sum() < 2150
    assert ((batch > 2**24) & (batch < len(weights) - 1000)).sum() > 250


def test_extreme_weights_neither_overflow_nor_change():
    weights = np.array([1e308, 1e308, 0, 1.0])
    assert set(us.Weighted(weights, 99, num_samples=99).batch(0)) == {0, 1}
    assert us.Weighted(weights, 3, replacement=False).batch(0)[2] == 3
    assert weights.tolist() == [1e308, 1e308, 0, 1.0]


def test_subnormal_weights_count_as_zero_as_they_do_beside_jittor():
    weights = np.array([0x3F800000, 1, 0x3F800000], dtype=np.uint32).view(np.float32)
    assert sorted(us.Weighted(weights, 3, replacement=False).batch(0)) == [0, 2]


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1, -2], {}, r"weights\[1\]=-2"),
        ([1, math.nan], {}, r"weights\[1\]=nan"),
        ([math.inf], {}, r"weights\[0\]=inf"),
        ([0, 0], {}, "none above 0"),
        ([], {}, "none above 0"),
        (["a"], {}, "list of numbers"),
        ([1, 0, 1], {"replacement": False, "num_samples": 3}, "num_samples=3 .* the 2 samples"),
    ],
)
def test_bad_input(weights, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.Weighted(weights, 2, **options)


def test_a_whole_epoch_without_replacement_cannot_balance():
    with pytest.raises(us.UnisampleError, match="balances nothing"):
        us.Weighted.balanced([0, 0, 1], 2, replacement=False)
