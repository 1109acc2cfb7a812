import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import chi_square_is_usual, seeds
from unisample.order import hashing
from unisample.order.permutation import permute, shuffled

EDGES = [2**n + d for n in (4, 5, 8, 10, 16) for d in (-1, 0, 1)]


def orders(size, count):
    """The permutations of the first `count` keys, one a row."""
    keys = np.repeat(hashing.extend_all(hashing.key(size), np.arange(count)), size)
    return permute(np.tile(np.arange(size), count), size, keys).reshape(count, size)


@given(st.integers(1, 300) | st.sampled_from(EDGES), seeds)
def test_it_is_a_permutation(size, key):
    assert np.array_equal(np.sort(shuffled(size, key)), np.arange(size))


@given(st.sampled_from([2**32 - 1, 2**32, 2**32 + 1, 10**12, 2**53 + 1, 2**62]), seeds)
def test_huge_sizes_stay_in_range_without_repeats(size, key):
    values = permute(np.r_[0:2000, size - 2000 : size], size, key)
    assert len(set(values.tolist())) == 4000
    assert 0 <= values.min() < size // 100 < size - size // 100 < values.max() < size


@given(
    st.lists(st.tuples(st.sampled_from([1, 3, *EDGES, 10**9, 10**12]), seeds), min_size=1), seeds
)
def test_a_position_does_not_depend_on_its_company(cases, place):
    sizes, keys = np.array([c[0] for c in cases]), np.array([c[1] for c in cases], dtype=np.uint64)
    positions = np.array([place % size for size, _ in cases])
    alone = [permute(np.array([place % size]), size, key)[0] for size, key in cases]
    assert permute(positions, sizes, keys).tolist() == alone


@given(st.sampled_from([1025, 70_001, 300_000]), seeds)
def test_a_long_call_gives_what_short_ones_do(size, key):
    some = np.arange(0, size, size // 7)
    assert np.array_equal(shuffled(size, key)[some], permute(some, size, key))


@pytest.mark.parametrize("size", [17, 1024, 1025, 2**16, 2**16 + 1, 1_281_167, 2**32, 2**32 + 1])
def test_tables_give_what_arithmetic_does_and_then_serve_short_calls(size):
    count, key = 10_000 + 32 * math.isqrt(size), hashing.key("tables", size)
    positions = np.linspace(0, size - 1, count).astype(np.int64)
    by_arithmetic = permute(positions, size, np.full(count, key, dtype=np.uint64))
    assert np.array_equal(permute(positions, size, key), by_arithmetic)
    assert np.array_equal(permute(positions[:3].astype(np.int32), size, key), by_arithmetic[:3])


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_all_orders_of_a_tiny_plan_are_equally_likely_over_seeds(size):
    count = math.factorial(size)
    plans = (us.Batches(size, size, shuffle=True, seed=seed) for seed in range(1200))
    seen = Counter(tuple(plan.batch(0)) for plan in plans)
    assert len(seen) == count
    assert chi_square_is_usual(list(seen.values()), 1200 / count)


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6, 7])
def test_all_orders_of_a_tiny_size_are_equally_likely_over_keys(size):
    _, seen = np.unique(orders(size, 100_000) @ size ** np.arange(size), return_counts=True)
    assert len(seen) == math.factorial(size)
    assert chi_square_is_usual(seen, 100_000 / len(seen))


def statistics(rows):
    """Several measures of position and of neighbours, for each permutation."""
    size = rows.shape[1]
    centred, gaps = rows - (size - 1) / 2, np.diff(rows, axis=1)
    half = 1 << ((size - 1).bit_length() // 2)  # the network's structure would show at this lag
    return {
        "fixed points": (rows == np.arange(size)).sum(axis=1),
        "rises": (gaps > 0).sum(axis=1),
        "neighbours kept": (np.abs(gaps) <= 2).sum(axis=1),
        "equal gaps": (np.diff(gaps, axis=1) % size == 0).sum(axis=1),
        "correlation with position": centred @ np.arange(size),
        "correlation of neighbours": (centred[:, 1:] * centred[:, :-1]).sum(axis=1),
        "correlation at a lag": (centred[:, half:] * centred[:, :-half]).sum(axis=1),
        "same low bits": (gaps % half == 0).sum(axis=1),
        "same high bits": (np.diff(rows // half, axis=1) == 0).sum(axis=1),
    }


@pytest.mark.parametrize("size", [*EDGES, 100, 5000])
def test_statistics_cannot_tell_it_from_numpys(size):
    count = min(4000, max(24, 500_000 // size))
    numpys = np.random.default_rng(size).permuted(np.tile(np.arange(size), (count, 1)), axis=1)
    theirs = statistics(numpys)
    for name, ours in statistics(orders(size, count)).items():
        error = math.sqrt((ours.var() + theirs[name].var()) / count)
        assert abs(ours.mean() - theirs[name].mean()) < 4.5 * error, name
        assert abs(math.log(ours.std() / theirs[name].std())) < 7 / math.sqrt(count), name


@pytest.mark.parametrize("size", [15, 16, 17, 31, 32, 33])
def test_positions_and_pairs_of_neighbours_are_uniform(size):
    rows = orders(size, 20_000)
    cells = np.bincount((rows + size * np.arange(size)).ravel())
    assert chi_square_is_usual(cells, 20_000 / size)
    pairs = np.bincount(rows[:, 0] * size + rows[:, 1], minlength=size**2)
    assert chi_square_is_usual(np.delete(pairs, np.s_[:: size + 1]), 20_000 / size / (size - 1))
