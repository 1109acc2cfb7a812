import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import batches_of, buckets, chi_square_is_usual, flat, sampler

LENGTHS = np.random.default_rng(0).lognormal(4, 0.7, 20_000).astype(int).clip(1, 1000)


@given(buckets(), st.integers(0, 3))
def test_the_rules(plan, epoch):
    batches, settings = batches_of(plan, epoch), plan.settings()
    assert sorted(flat(batches)) == list(range(plan.size))
    for batch in batches:
        assert plan.lengths[batch].max() * len(batch) <= (plan.max_tokens or np.inf)
        assert len(batch) <= (settings["batch_size"] or np.inf)
        assert settings["groups"] is None or len({index % 3 for index in batch}) == 1


def test_a_budget_in_seconds_is_used_to_the_last_sample_that_fits():
    assert len(us.Buckets([0.1] * 30, max_tokens=1).batch(0)) == 10  # 1 // 0.1 is 9
    assert len(us.Buckets([0.1] * 30, max_tokens=0.3, shuffle=False).batch(0)) == 2  # 3 * 0.1 > 0.3
    plan = us.Buckets(LENGTHS / 7, max_tokens=500.5)
    assert 0 < plan.padding().padding < 0.03 * plan.padding().tokens


def test_by_count_only_one_batch_is_short():
    sizes = sorted(map(len, sampler(us.Buckets(LENGTHS, batch_size=48))))
    assert sizes == [20_000 % 48] + [48] * (20_000 // 48)


@pytest.mark.parametrize("limit", [{"batch_size": 8}, {"max_tokens": 2000}])
@pytest.mark.parametrize("lengths", [range(1, 201), [50] * 200])
def test_batches_differ_from_epoch_to_epoch(lengths, limit):
    plan = us.Buckets(lengths, **limit)
    first, second = (set(map(frozenset, batches_of(plan, epoch))) for epoch in (0, 1))
    assert len(first & second) <= 1


def test_any_sample_is_as_likely_at_any_step():
    plan = us.Buckets(range(1, 25), batch_size=4)
    assert chi_square_is_usual(np.bincount(flat(plan.batch(0, e) for e in range(600))), 100)


def test_the_padding_report_is_what_the_batches_have():
    plan = us.Buckets(LENGTHS, max_tokens=4096)
    report = plan.padding()
    padded = sum(LENGTHS[batch].max() * len(batch) for batch in sampler(plan))
    assert (report.tokens, report.padding) == (LENGTHS.sum(), padded - LENGTHS.sum())
    assert report.padding < 0.03 * report.tokens < report.tokens < report.random_padding
    assert padded > 0.95 * 4096 * plan.num_batches()
    assert f"{report.saved:.1%} saved" in str(report)


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([3, 4, 90, 5], {"max_tokens": 10}, "Sample 2 has length 90"),
        ([3], {}, "max_tokens, batch_size, or both"),
        ([], {"batch_size": 2}, "empty"),
        ([3, -1], {"batch_size": 2}, r"lengths\[1\]=-1"),
        ([0.5, -0.5], {"batch_size": 2}, r"lengths\[1\]=-0.5"),
        ([0.5, 2.6], {"max_tokens": 2.5}, "Sample 1 has length 2.6"),
        ([0.5], {"max_tokens": -2.5}, "max_tokens=-2.5"),
        ([0.5], {"max_tokens": np.nan}, "max_tokens=nan"),
        ([3], {"batch_size": 2, "run_length": 0}, "run_length=0"),
        ([3, 4], {"batch_size": 2, "groups": ["a"]}, "1 values for 2 lengths"),
    ],
)
def test_bad_input(lengths, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.Buckets(lengths, **options)
