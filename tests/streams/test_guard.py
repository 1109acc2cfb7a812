"""Ranks that would hang are refused, unless that is asked for."""

import pytest

import unisample as us
from tests.streams.sources import (
    InOrder,
    Parts,
    alone,
    load,
)

S = us.Source
ALL = list(range(400))


def uneven(shard):
    return range(100 * shard.number, 100 * shard.number + (16, 28)[shard.number])


def steps(data, tail=None, **options):
    mix = us.StreamMix([S(data, 1)], 4, **options)
    return {len(list(load(mix, rank, 2, tail=tail))) for rank in (0, 1)}


@pytest.mark.parametrize(
    ("data", "options", "fix"),
    [
        (uneven, {}, {"until": 16}),
        (Parts(ALL), {"until": 17}, {"tail": "pad"}),
        (range(17), {}, {"tail": "pad"}),
        (InOrder(range(17)), {}, {"tail": "pad"}),
    ],
)
def test_unequal_steps_are_refused_and_both_ways_out_work(data, options, fix):
    with pytest.raises(ValueError, match=f"unequal steps.*{next(iter(fix))}.*world_size=1"):
        steps(data, **options)
    assert len(steps(data, **options | fix)) == 1
    assert len(steps(data, "exact", **options)) == 2


@pytest.mark.parametrize("options", [{"drop_last": True}, {"until": "each_once", "tail": "drop"}])
def test_dropping_does_not_make_the_parts_of_a_callable_equal(options):
    with pytest.warns(us.UnisampleWarning, match="unequal steps.*until"):
        assert len(steps(uneven, **options)) == 2


@pytest.mark.parametrize(
    ("data", "until", "tail"),
    [
        (uneven, "each_once", None),
        (uneven, None, "exact"),
        (range(18), None, None),
        (ALL, 18, None),
    ],
)
def test_evaluation_and_equal_steps_get_none(data, until, tail):
    assert list(load(alone(data, 4, until=until), 1, 2, tail=tail))


@pytest.mark.parametrize("rank", [0, 1])
def test_the_refusal_comes_as_soon_as_it_is_known(rank):
    with pytest.raises(ValueError, match="1 sample"):
        load(alone(range(17), 4), rank, 2)
    batches = iter(load(alone(InOrder(range(17)), 4), rank, 2))
    next(batches), next(batches)
    with pytest.raises(ValueError, match="1 sample"):
        next(batches)
    assert len(list(load(alone(InOrder(range(18)), 4), rank, 2))) == 3
