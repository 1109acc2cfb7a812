from collections import Counter

import pytest
from hypothesis import given

import unisample as us
from tests.strategies import chi_square_is_usual, flat, multi_scales, sampler


@given(multi_scales())
def test_each_sample_once_and_one_size_a_batch(plan):
    batches = list(sampler(plan))
    assert sorted(index for _, _, index in flat(batches)) == list(range(plan.size))
    for j, batch in enumerate(batches):
        (scale,) = {sample[:2] for sample in batch}
        full = plan.batch_sizes[plan.scales.index(scale)]
        assert len(batch) == full or (len(batch) < full and j >= len(batches) - plan.run_length)


@given(multi_scales())
def test_all_ranks_have_one_size_at_each_step(plan):
    ranks = [list(sampler(plan, rank, plan.run_length)) for rank in range(plan.run_length)]
    for step in zip(*ranks, strict=True):
        assert len({sample[:2] for sample in flat(step)}) == 1


def test_batch_sizes_follow_the_area():
    plan = us.MultiScale(999, [(256, 256), 160, (330, 200), 4096], 32)
    assert plan.scales == ((256, 256), (160, 160), (320, 192), (4096, 4096))
    assert plan.batch_sizes == (32, 81, 34, 1)


def test_sizes_come_equally_often_in_a_random_order():
    plan = us.MultiScale(21 * 30, [128, 64, 32], 1)
    assert Counter(batch[0][0] for batch in sampler(plan)) == {128: 30, 64: 30, 32: 30}
    firsts = Counter(plan.batch(0, epoch)[0, 0] for epoch in range(300))
    assert chi_square_is_usual([firsts[side] for side in (128, 64, 32)], 100)


def test_no_size_is_always_the_one_left_out():
    plan = us.MultiScale(5000, [320, 160, 192, 224, 288], 64, run_length=8)
    loops = sampler(plan)
    assert len({batch[0][0] for _ in range(4) for batch in loops}) == 5


@pytest.mark.parametrize(
    ("scales", "message"),
    [([], "empty"), ([16], "rounds down to 0"), ([(1, 2, 3)], "not a size"), ([64.5], "float")],
)
def test_bad_input(scales, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.MultiScale(10, scales, 2)
