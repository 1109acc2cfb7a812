"""`Buckets` in runs: no rank waits for another."""

import numpy as np
import pytest
from hypothesis import given

import unisample as us
from tests.strategies import batches_of, buckets, flat, sampler

LENGTHS = np.random.default_rng(0).lognormal(5, 0.9, 40_000).astype(int) + 1


def costs(plan, ranks, epoch=0):
    """A row for each step that has samples of `LENGTHS` alone, and a column for each rank."""
    indices, counts = plan.chunk(np.arange(plan.num_batches() // ranks * ranks), epoch)
    lengths = np.append(LENGTHS, np.full(plan.size - len(LENGTHS), np.nan))
    steps = (np.maximum.reduceat(lengths[indices], counts.cumsum() - counts) * counts).reshape(
        -1, ranks
    )
    return steps[~np.isnan(steps).any(axis=1)]


def slowest(steps):
    most, mean = steps.max(axis=1), steps.mean(axis=1)
    return max(most.sum() / mean.sum(), (most / mean).mean())


def padding(plan):
    tokens, padded, _ = plan.padding()
    return padded / (tokens + padded)


@pytest.mark.parametrize("ranks", [8, 64])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 32},
        {"batch_size": 32, "shuffle": False},
        {"batch_size": 32, "groups": np.arange(len(LENGTHS)) % 5},
        {"batch_size": 32, "max_tokens": 20_000},
        {"max_tokens": 20_000},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_slowest_rank_is_near_the_mean(options, ranks):
    before, plan = (us.Buckets(LENGTHS, run_length=n, **options) for n in (1, ranks))
    assert slowest(costs(plan, ranks)) < 1.1
    assert padding(plan) < padding(before) + 0.02
    assert plan.num_batches() <= 1.3 * before.num_batches()


def test_inspect_warns_of_a_slow_rank_and_its_way_out_works():
    plan = us.Buckets(LENGTHS, batch_size=32)
    report, steps = us.inspect(plan, world_size=8), costs(plan, 8)
    figure = steps.max(axis=1).sum() / steps.mean(axis=1).sum()
    assert report.sources[0].slowest_rank == pytest.approx(figure, abs=0.001)
    assert figure > 2.7
    assert f"Slowest rank (all): {figure:.2f} times" in str(report)
    assert "Pass run_length=8 to Buckets." in report.warnings[0]
    mended = us.inspect(us.Buckets(LENGTHS, batch_size=32, run_length=8), world_size=8)
    assert mended.sources[0].slowest_rank <= 1.1
    assert not mended.warnings
    assert us.inspect(plan).sources[0].slowest_rank is None


def mix(own_run_length, **options):
    text = us.Buckets(LENGTHS, batch_size=32, run_length=own_run_length)
    sources = [us.Source(len(LENGTHS), 3, plan=text, name="text"), us.Source(9000, 1)]
    return us.Mix(sources, 32, by="batch", **options)


@pytest.mark.parametrize("until", ["longest", "shortest", "each_once", 70_000])
def test_a_source_keeps_its_runs_in_step_over_passes_and_epochs(until):
    plan = mix(8, run_length=8, until=until)
    assert slowest(costs(plan, 8, epoch=2)) < 1.1
    assert plan.advice(8) is None


def test_inspect_finds_a_slow_rank_in_a_source_at_any_depth():
    plan = mix(1, run_length=8)
    outer = us.Mix([us.Source(50, 1), us.Source(plan.size, 99, plan=plan)], 32, by="batch")
    report, nested = (us.inspect(each, world_size=8) for each in (plan, outer))
    assert [s.slowest_rank and s.slowest_rank > 2 for s in report.sources] == [True, None]
    assert [s.slowest_rank and s.slowest_rank > 2 for s in nested.sources] == [None, True]
    assert "batch of text costs" in str(report)
    assert "Pass run_length=8 to Buckets." in str(report)
    assert "run_length=8 to the Mix" in str(nested)


def alone(plan, **options):
    return us.Mix([us.Source(plan.size, plan=plan)], 4, by="batch", **options)


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (lambda: us.Buckets(range(999), batch_size=4, run_length=6), "Pass run_length=4"),
        (lambda: alone(us.Buckets(range(999), batch_size=4, run_length=6)), "Pass run_length=4"),
        (lambda: alone(us.Buckets(range(99), batch_size=1, run_length=4)), "too few samples"),
        (lambda: alone(us.Buckets(range(99), batch_size=4, run_length=4), until=40), "carries on"),
    ],
)
def test_runs_that_straddle_steps_get_a_warning(make, warning):
    with pytest.warns(us.UnisampleWarning, match=warning):
        us.batch_sampler(make(), backend="numpy", rank=0, world_size=4)


@given(buckets())
def test_a_run_is_short_only_if_no_batch_can_be_halved(plan):
    assert plan.num_batches() % plan.run_length == 0 or plan.num_batches() == plan.size


def test_no_rank_is_always_the_slowest():
    steps = costs(us.Buckets(LENGTHS, batch_size=32, run_length=8), 8)
    is_slowest = (steps == steps.max(axis=1, keepdims=True)).mean(axis=0)
    assert is_slowest.max() < 2 * is_slowest.min()


def test_a_dropped_run_is_another_in_each_epoch():
    plan = us.Buckets([2**n for n in range(11)], batch_size=1, run_length=4)
    assert len({i for epoch in range(20) for i in flat(batches_of(plan, epoch)[:8])}) == 11


def test_a_state_tells_run_lengths_apart_and_the_default_adds_nothing():
    plans = [us.Buckets(range(99), batch_size=4, run_length=n) for n in (1, 4)]
    assert "run_length" not in plans[0].fingerprint(0, 0)
    with pytest.raises(us.UnisampleError, match="run_length"):
        sampler(plans[1]).load_state_dict(sampler(plans[0]).state_dict())


def test_batches_that_shrink_much_get_a_warning_whose_advice_works():
    lengths = np.random.default_rng(0).lognormal(1.5, 0.8, 300)
    with pytest.warns(us.UnisampleWarning, match="cuts 24 batches in place of 10"):
        us.Buckets(lengths, batch_size=32, run_length=8)
    for size, ranks in [(4, 8), (32, 2)]:
        fewest = us.Buckets(lengths, batch_size=size).num_batches()
        assert us.Buckets(lengths, batch_size=size, run_length=ranks).num_batches() < 1.5 * fewest
