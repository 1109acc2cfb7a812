import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import epoch_of
from tests.strategies import PLANS, flat

# Generated Blocks seldom have the readers that suit the ranks.
pytestmark = pytest.mark.filterwarnings("ignore:Each block")


def on(plan, rank, ranks, rotate=True, **options):
    where = {"rank": rank, "world_size": ranks, "rotate": rotate, "backend": "numpy"}
    return us.batch_sampler(plan, **where, **options)


@pytest.mark.filterwarnings("ignore::unisample.errors.UnisampleWarning")
@pytest.mark.parametrize("kind", PLANS)
@given(data=st.data(), ranks=st.integers(2, 4), steps=st.integers(0, 3))
@settings(max_examples=8)
def test_the_steps_and_the_state_are_the_same(kind, data, ranks, steps):
    plan = data.draw(PLANS[kind].filter(lambda plan: not plan.drop_last and plan.num_batches()))
    plain, turned = (
        [list(on(plan, rank, ranks, rotate, tail="pad")) for rank in range(ranks)]
        for rotate in (False, True)
    )
    for step, other in zip(zip(*plain, strict=True), zip(*turned, strict=True), strict=True):
        assert sorted(step) == sorted(other)
    first, resumed = on(plan, 0, ranks, False, tail="pad"), on(plan, 1, ranks, tail="pad")
    list(itertools.islice(first, steps))
    resumed.load_state_dict(first.state_dict())
    resumed.set_epoch(0)
    assert list(resumed) == turned[1][steps:]


def test_every_rank_sees_a_small_source(backend):
    plan = us.Mix([us.Source(range(6300), 63), us.Source(range(-100, 0), 1)], 32, until=256 * 8)
    for rotate, count in ((False, 4), (True, 8)):
        where = {"backend": backend, "world_size": 8, "rotate": rotate}
        loaders = (us.loader(plan.dataset, plan, rank=rank, **where) for rank in range(8))
        assert sum(min(flat(epoch_of(loader))) < 0 for loader in loaders) == count


def test_inspect_names_the_ranks_without_a_source():
    plan = us.Mix([us.Source(10**6, 63), us.Source(10**6, 1, name="small")], 32, until=10**6)
    report = us.inspect(plan, world_size=8)
    assert [source.ranks_without for source in report.sources] == [0, 4]
    assert [w for w in report.warnings if '"small" never reaches 4 ranks' in w and "rotate=" in w]
    assert us.inspect(plan, world_size=8, rotate=True).warnings == ()


@pytest.mark.parametrize("workers", [0, 2])
def test_streams_rotate_as_plans_do(workers):
    sources = [
        us.Source(range(100), 3, shuffle=False),
        us.Source(range(100, 140), 1, shuffle=False),
    ]
    plan, streams = us.Mix(sources, 2, until=60), us.StreamMix(sources, 2, until=60)
    where = {"backend": "numpy", "rank": 1, "world_size": 3, "rotate": True}
    assert epoch_of(us.loader(streams, num_workers=workers, **where)) == list(on(plan, 1, 3))
    assert list(on(plan, 1, 3)) != list(on(plan, 1, 3, False))


def test_what_has_nothing_to_deal_refuses():
    own_parts = us.StreamMix([us.Source(lambda shard: [1], 1)], 1)
    for arguments in ([own_parts], [range(4), on(us.Batches(4, 2), 0, 1)], [range(4), [[1]]]):
        with pytest.raises(ValueError, match=r"rotate=True.*Leave it out"):
            us.loader(*arguments, rotate=True, backend="numpy")
