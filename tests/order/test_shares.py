import tracemalloc
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unisample.order.shares import ONE, CatchingUp, Shares
from unisample.order.weights import whole_weights

FIBONACCI = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377]  # the deepest tree
weight_lists = st.one_of(
    st.lists(st.integers(0, 50), min_size=1, max_size=40),
    st.lists(st.floats(0, 1e6, allow_subnormal=False), min_size=1, max_size=10),
    st.just(FIBONACCI),
    st.just(list(range(1, 301))),
).filter(any)
starts = st.sampled_from([0, 10**6, 10**12, 2**50 - 100, 2**55])


@given(weight_lists, starts)
def test_counts_sum_never_fall_and_stay_near_their_shares(weights, start):
    whole = whole_weights(weights)
    points = np.arange(start, start + 60)
    counts = Shares(whole).counts(points)
    assert counts.sum(axis=0).tolist() == points.tolist()
    assert (np.diff(counts, axis=1) >= 0).all()
    total = sum(whole)
    for weight, row in zip(whole, counts.tolist(), strict=True):
        assert all(abs(c * total - n * weight) < 2 * total for n, c in enumerate(row, start))
    assert counts[:, -1].tolist() == Shares(whole).count(start + 59)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9).filter(any), st.integers(0, 10**12))
def test_whole_shares_are_exact_in_any_window(weights, start):
    counts = Shares(weights).counts(np.array([start, start + sum(weights)]))
    assert np.diff(counts, axis=1).ravel().tolist() == weights


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 10**9)), min_size=1, max_size=8))
def test_limits_and_needs_are_met_exactly(sources):
    shares, sizes = Shares([weight for weight, _ in sources]), [size for _, size in sources]
    n, source = shares.most_within(dict(enumerate(sizes)))
    assert (np.array(shares.count(n)) <= sizes).all()
    assert shares.count(n + 1)[source] == sizes[source] + 1
    n = shares.least_covering(dict(enumerate(sizes)))
    assert (np.array(shares.count(n)) >= sizes).all()
    assert n == 0 or (np.array(shares.count(n - 1)) < sizes).any()


@pytest.mark.parametrize(
    ("weights", "temperature", "whole"),
    [
        ([0.7, 0.2, 0.1], 1, (7, 2, 1)),
        (np.array([0.7, 0.2, 0.1], dtype=np.float32), 1, (7, 2, 1)),
        ([Fraction(1, 3), Decimal("0.5"), np.int8(2), 0], 1, (2, 3, 12, 0)),
        ([1 / 6, 5 / 6], 1, (1, 5)),
        ([1 / 3, 1 - 1 / 3], 1, (1, 2)),
        ([1, 9], 2, (1, 3)),
        ([10**12, 10**12 + 1], 1, (10**12, 10**12 + 1)),
        ([1, 0.001], 1, (1000, 1)),
        ([100, 400, 0], 2, (1, 2, 0)),
        ([1, 2], 0.5, (1, 4)),
    ],
)
def test_weights_are_read_as_typed(weights, temperature, whole):
    assert whole_weights(list(weights), temperature) == whole


@pytest.mark.parametrize("temperature", [1, 1e-9, 3])
def test_no_positive_weight_becomes_zero(temperature):
    assert min(whole_weights([1e300, 1e-300, 1], temperature)) > 0


def test_the_callers_decimal_context_does_not_matter():
    expected = whole_weights([3, 5, 11], 1.7)
    with localcontext() as context:
        context.prec = 3
        assert whole_weights([3, 5, 11], 1.7) == expected


def test_catching_up_holds_no_table_of_all_sources_by_all_draws_handed_over():
    sources = 2_000
    shares = CatchingUp([1] * sources, [ONE, -ONE] * (sources // 2))
    tracemalloc.start()
    try:
        counts = shares.count(sources)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == [2, 0] * (sources // 2)
    assert peak < 1_000 * sources
