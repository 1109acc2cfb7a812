import random

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat, sampler
from unisample.sampling.steps import rank_batches
from unisample.world import World


def on_ranks(plan, world, tail=None):
    return [list(sampler(plan, rank, world, tail)) for rank in range(world)]


def test_evaluation_counts_each_sample_once():
    assert on_ranks(us.Batches(10, 4), 3, "exact") == [[[0, 1, 2, 3]], [[4, 5, 6]], [[7, 8, 9]]]


def test_fewer_samples_than_ranks():
    assert on_ranks(us.Batches(2, 3), 5, "pad") == [[[0]], [[1]], [[0]], [[1]], [[0]]]
    assert on_ranks(us.Batches(2, 3), 3, "exact") == [[[0]], [[1]], []]


def test_padding_and_dropping():
    assert on_ranks(us.Batches(9, 4), 2, "pad") == [[[0, 1, 2, 3], [8]], [[4, 5, 6, 7], [0]]]
    assert on_ranks(us.Batches(9, 4, drop_last=True), 2) == [[[0, 1, 2, 3]], [[4, 5, 6, 7]]]
    padded = on_ranks(us.Batches(7, 2, drop_last=True), 2, "pad")
    assert padded == [[[0, 1], [4, 5]], [[2, 3], [0, 1]]]


IN_ORDER = [
    us.Batches(13, 4),
    us.Buckets([1] * 9, batch_size=3, shuffle=False),
    us.Mix([7, 6], 4, until=13, shuffle=False),
]


@pytest.mark.parametrize("plan", IN_ORDER, ids=lambda plan: type(plan).__name__)
def test_an_unshuffled_plan_is_not_padded_unasked(plan):
    with pytest.raises(ValueError, match=r'tail="exact".*tail="pad".*world_size=1'):
        on_ranks(plan, 2)
    alone, exact, padded = (flat(flat(on_ranks(plan, *a))) for a in ([1], [2, "exact"], [2, "pad"]))
    assert sorted(exact) == sorted(alone) != sorted(padded)


def test_a_last_step_that_divides_or_is_shuffled_needs_no_tail():
    assert len(flat(flat(on_ranks(us.Batches(14, 4), 2)))) == 14
    assert len(flat(flat(on_ranks(us.Batches(13, 4, shuffle=True), 2)))) == 14
    assert len(flat(flat(on_ranks(us.Weighted([1] * 13, 4), 2)))) == 14


def test_a_tail_is_asked_for_where_the_rank_or_the_position_comes_later(monkeypatch):
    early, resumed = (
        us.batch_sampler(us.Batches(13, 4), backend="numpy"),
        sampler(us.Batches(14, 4), 0, 2),
    )
    resumed.load_state_dict({**resumed.state_dict(), "position": 1})
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for made in (early, resumed):
        with pytest.raises(ValueError, match="tail="):
            list(made)


def test_each_once_is_exact_by_default():
    ranks = on_ranks(us.Mix([3, 4], 2, until="each_once"), 3)
    assert sorted(flat(flat(ranks))) == list(range(7))


def test_global_generators_neither_matter_nor_move():
    seen = []
    for rank in range(4):
        random.seed(rank)
        np.random.seed(rank)
        seen += flat(sampler(us.Batches(100, 5, shuffle=True), rank, 4))
        assert random.random() == random.Random(rank).random()
        assert np.random.rand() == np.random.RandomState(rank).rand()
    assert sorted(seen) == list(range(100))


def test_a_rank_sees_the_whole_dataset_over_epochs():
    rank = sampler(us.Batches(100, 5, shuffle=True), 1, 4)
    assert len({index for _ in range(30) for index in flat(rank)}) == 100


@pytest.mark.parametrize(
    "plan", [us.Batches(11, 2), us.Buckets(range(30), max_tokens=60)], ids=repr
)
def test_any_step_can_be_had_alone(plan):
    for rank, batches in enumerate(on_ranks(plan, 4, "pad")):
        steps = sampler(plan, rank, 4, "pad").steps()
        assert [steps.batch(step).tolist() for step in range(steps.count)] == batches
        assert steps.samples() == len(flat(batches))


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        (us.Batches(9, 4, drop_last=True), {"tail": "exact"}, "must not"),
        (us.Mix([9], 4, until="each_once", drop_last=True), {}, "must not"),
        (us.Batches(3, 4, drop_last=True), {}, "3 samples does not fill one step"),
        (us.Batches(7, 4), {"tail": "drop", "rank": 0, "world_size": 2}, "leaves none"),
        (us.Batches(9, 4), {"tail": "padd"}, "Did you mean 'pad'"),
        (us.Batches(9, 4), {"rank": 2, "world_size": 2}, "rank=2 is outside a world of size 2"),
        (us.Batches(9, 4), {"rank": -1, "world_size": 2}, "rank=-1"),
        (us.Batches(9, 4), {"world_size": 2}, "Pass rank"),
        (range(9), {}, "not a plan"),
    ],
)
def test_bad_input(plan, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.batch_sampler(plan, backend="numpy", **options)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_a_stream_is_cut_as_a_sampler_cuts_a_plan(size, batch_size, ranks, drop_last):
    assume(not drop_last or size >= batch_size * ranks)
    plan = us.Batches(size, batch_size, drop_last=drop_last)
    for rank in range(ranks):
        batches = rank_batches(iter(range(size)), batch_size, drop_last, World(rank, ranks))
        expected = us.batch_sampler(
            plan, backend="numpy", rank=rank, world_size=ranks, tail=None if drop_last else "pad"
        )
        assert list(batches) == list(expected)
