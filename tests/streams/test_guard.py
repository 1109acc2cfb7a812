"""Ranks that would hang get a warning."""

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


@pytest.mark.parametrize(
    ("data", "options", "fix"),
    [
        (uneven, {"drop_last": True}, {"until": 16}),
        (uneven, {}, {"until": 16}),
        (uneven, {"until": "each_once", "drop_last": False, "tail": "drop"}, {"until": 16}),
        (Parts(ALL), {"until": 17}, {"drop_last": True}),
        (range(17), {}, {"tail": "pad"}),
    ],
)
def test_unequal_steps_get_a_warning_at_construction_whose_fix_works(data, options, fix):
    def loaders(tail=None, **options):
        return [load(us.StreamMix([S(data, 1)], 4, **options), r, 2, tail=tail) for r in (0, 1)]

    with pytest.warns(us.UnisampleWarning, match=f"unequal steps.*{next(iter(fix))}"):
        unequal = loaders(**options)
    assert len({len(list(loader)) for loader in unequal}) == 2
    assert len({len(list(loader)) for loader in loaders(**options | fix)}) == 1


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
def test_where_only_the_last_step_can_tell_each_rank_warns_there(rank):
    loader = load(alone(InOrder(range(17)), 4), rank, 2)
    with pytest.warns(us.UnisampleWarning, match=r"unequal steps.*1 sample.*drop_last=True"):
        assert len(list(loader)) == 3 - rank
    assert len(list(load(alone(InOrder(range(18)), 4), rank, 2))) == 3
