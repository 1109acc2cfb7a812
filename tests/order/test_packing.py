import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import seeds
from unisample.order.packing import cut, pack

ROW = 2048
RANDOM = np.random.default_rng(0)
LOG_NORMAL = RANDOM.lognormal(5.7, 0.8, 30_000).clip(1, ROW).astype(np.int64)
UNIFORM = RANDOM.integers(1, ROW + 1, 30_000)


def rows_of(packing):
    firsts = np.searchsorted(packing.sample_bounds, packing.row_bounds)
    assert packing.sample_bounds[firsts].tolist() == packing.row_bounds.tolist()
    return np.split(packing.order, firsts[1:])[:-1]


def whole(lengths, row_length=ROW):
    return rows_of(pack(lengths, row_length, np.array([len(lengths)]), key=1))


@st.composite
def blocks_of_lengths(draw):
    row_length = draw(st.integers(1, 20))
    blocks = draw(st.lists(st.lists(st.integers(1, row_length), max_size=30), max_size=4))
    lengths = np.array([length for block in blocks for length in block], dtype=np.int64)
    return lengths, row_length, np.array(list(map(len, blocks)), dtype=np.int64)


@given(blocks_of_lengths(), seeds)
def test_each_sample_is_whole_in_one_row_of_its_block(case, key):
    lengths, row_length, sizes = case
    packing = pack(*case, key)
    assert sorted(packing.order) == list(range(len(lengths)))
    assert np.diff(packing.sample_bounds).tolist() == lengths[packing.order].tolist()
    block_of = np.repeat(np.arange(len(sizes)), sizes)
    blocks = np.repeat(np.arange(len(sizes)), packing.block_rows)
    for row, block in zip(rows_of(packing), blocks, strict=True):
        assert 0 < lengths[row].sum() <= row_length
        assert set(block_of[row]) == {block}


@given(blocks_of_lengths(), st.integers(1, 7), seeds)
def test_a_cut_pads_only_the_last_row_of_a_block(case, row_length, key):
    lengths, _, sizes = case
    packing, expected = cut(lengths, row_length, sizes, key), []
    for start, size, count in zip(sizes.cumsum() - sizes, sizes, packing.block_rows, strict=True):
        assert sorted(packing.order[start : start + size]) == list(range(start, start + size))
        full, rest = divmod(lengths[start : start + size].sum(), row_length)
        expected += [row_length] * full + [rest] * bool(rest)
        assert count == full + bool(rest)
    assert np.diff(packing.row_bounds).tolist() == expected


@pytest.mark.parametrize(
    ("lengths", "fill"),
    [
        (LOG_NORMAL, 0.998),
        (UNIFORM, 0.99),
        (np.full(1000, 400), 2000 / ROW),
        (np.repeat([1025, 1], [10, 10 * 1023]), 1),
    ],
)
def test_rows_are_full(lengths, fill):
    assert lengths.sum() / (len(whole(lengths)) * ROW) >= fill


def test_a_row_is_a_near_random_draw():
    rows = whole(LOG_NORMAL)
    pairs = np.array([row[:2] for row in rows if len(row) > 1])
    sizes = np.log(LOG_NORMAL)
    assert abs(np.corrcoef(sizes[pairs].T)[0, 1]) < 0.08  # best fit, longest first, gives 0.45
    assert np.mean(abs(np.diff(sizes[pairs])) < 0.05) < 0.05  # by chance, 0.035
    assert abs(np.corrcoef(pairs.T)[0, 1]) < 0.05
    assert abs(np.corrcoef(range(len(rows)), list(map(len, rows)))[0, 1]) < 0.05
    assert abs(np.diff(sizes[pairs]).mean()) < 0.05
