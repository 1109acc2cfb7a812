import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import chi_square_is_usual, seeds
from unisample.order import hashing
from unisample.order.indexing import spans, stable_order


@given(seeds, st.lists(st.integers(0, 2**62), min_size=1))
def test_arrays_hash_as_integers_do(state, words):
    hashes = hashing.extend_all(state, np.array(words))
    assert hashes.tolist() == [hashing.extend(state, word) for word in words]


def test_words_stay_apart():
    keys = {hashing.key(a, b, c) for a in range(20) for b in range(20) for c in range(20)}
    assert len(keys) == 20**3
    assert hashing.key("first_shuffle") != hashing.key("second_shuffle")
    assert hashing.key(np.int64(3)) == hashing.key(3)


def test_uniform_is_uniform():
    values = hashing.uniform(hashing.key(1), np.arange(100_000))
    assert 0 < values.min() <= values.max() < 1
    assert chi_square_is_usual(np.bincount((values * 100).astype(int)), 1000)


def test_exponential_is_minus_the_logarithm():
    counters = np.arange(100_000)
    expected = -np.log(hashing.uniform(5, counters))
    np.testing.assert_allclose(hashing.exponential(5, counters), expected, rtol=1e-9)


@given(st.lists(st.integers(0, 5) | st.integers(0, 2**62)))
def test_stable_order_is_a_stable_argsort(keys):
    keys = np.array(keys, dtype=np.int64)
    assert stable_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3))))
def test_spans_are_ranges(pairs):
    starts, lengths = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    assert spans(starts, lengths).tolist() == [n for a, b in pairs for n in range(a, a + b)]


def test_a_chain_extends_by_zero_again_and_again():
    chain = hashing.chain(hashing.key(7))
    assert [next(chain) for _ in range(20)] == [hashing.key(7, *[0] * n) for n in range(1, 21)]
