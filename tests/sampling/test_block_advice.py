import functools
import itertools
import re

import numpy as np
import pytest

import unisample as us

RANKS, BLOCK = 4, 50


def mix(weights=(3, 1), batch_size=16, readers=4, runs=(None, None), until=6400, **options):
    sources = [
        us.Source(
            size, weight, name=name, shuffle=us.Blocks(BLOCK, window=2, readers=readers, run=run)
        )
        for name, size, weight, run in zip("ab", (9600, 3200), weights, runs, strict=True)
    ]
    return us.Mix(sources, batch_size, until=until, **options)


def ranks(plan, **options):
    where = {"backend": "numpy", "world_size": RANKS, **options}
    return [us.batch_sampler(plan, rank=rank, **where) for rank in range(RANKS)]


def opens(samplers, kept, epochs=1):
    """How often a block of the first source is opened, by ranks that keep `kept` of them open."""
    misses, seen = 0, set()
    for sampler in samplers:
        read = functools.lru_cache(kept)(int)
        indices = np.concatenate([batch for _ in range(epochs) for batch in sampler])
        seen.update(map(read, (indices[indices < 9600] // BLOCK).tolist()))
        misses += read.cache_info().misses
    return misses / len(seen)


def peek(samplers):
    return [next(iter(sampler)) for sampler in samplers]


def told(caught):
    """The opens and the blocks to keep open, in the first warning."""
    found = re.search(r"up to (\d+) times.* keeps (\d+) open, and far", str(caught[0].message))
    return int(found[1]), int(found[2])


def test_an_epoch_that_ends_inside_a_step_is_warned_of_with_an_until_that_works():
    samplers = ranks(mix(until=6392))
    with pytest.warns(us.UnisampleWarning, match=r"in later epochs.*Pass until=6400 ") as caught:
        peek(samplers)
    most, kept = told(caught)
    assert 1.3 < opens(samplers, kept, epochs=2) <= most
    report = us.inspect(mix(until=6392), world_size=RANKS, epochs=2)
    assert report.sources[0].block_opens > 1.3
    assert ["Pass until=6400 " in warning for warning in report.warnings] == [True, True]
    assert opens(ranks(mix()), 4, epochs=2) == 1
    assert us.inspect(mix(), world_size=RANKS, epochs=2).warnings == ()


def test_short_epochs_must_not_hand_the_readers_on():
    (warning, _) = us.inspect(mix(until=80), world_size=RANKS).warnings
    assert "Pass until=128 " in warning
    assert opens(ranks(mix(until=128)), 4, epochs=100) == 1


def test_set_weights_says_once_how_many_blocks_to_keep_open():
    def changed(**options):
        samplers = ranks(mix(**options), allow_changes=True)
        for sampler in samplers:
            sampler.skip(11)
            sampler.set_weights({"a": 1, "b": 1})
        return samplers

    with pytest.warns(us.UnisampleWarning, match="pass readers=1 ") as caught:
        samplers = changed()
    most, kept = told(caught)
    assert (most, kept, len(caught)) == (4, 16, 2 * RANKS)
    assert 3 < opens(samplers, kept) <= most
    assert opens(changed(readers=1), 4) <= RANKS


@pytest.mark.parametrize("change", [{"weights": (1, 1)}, {"batch_size": 32}])
def test_the_advice_at_a_load_works_for_the_run_that_has_begun(change):
    saved = ranks(mix(), allow_changes=True)[0]
    saved.skip(11)
    with pytest.raises(us.StateError, match=r"Pass run=12 .* keep up to 16 blocks open"):
        ranks(mix(**change), allow_changes=True)[0].load_state_dict(saved.state_dict())
    samplers = ranks(plan := mix(runs=(12, 4), **change), allow_changes=True)
    for sampler in samplers:
        sampler.load_state_dict(saved.state_dict())
    with pytest.warns(us.UnisampleWarning, match="To go on with a run, keep that many") as caught:
        peek(samplers)
    most, kept = told(caught)
    assert opens(samplers, kept) <= most * 1.1
    assert "A new run can do better. Pass run=" in us.inspect(plan, world_size=RANKS).warnings[0]


def test_a_schedule_is_warned_of_before_it_changes_a_share():
    with pytest.warns(us.UnisampleWarning, match="once the schedule.*pass readers=1 "):
        next(iter(ranks(mix(schedule={10**6: [1, 1]}))[0]))


def test_a_loader_counts_its_worker_processes_and_not_its_threads():
    plan = us.Batches(400, 8, shuffle=us.Blocks(10, readers=3))
    where = {"backend": "numpy", "num_workers": 2}
    next(iter(us.loader(range(400), plan, threads=True, **where)))
    with pytest.raises(us.UnisampleWarning, match="Pass readers=2 "):
        next(iter(us.loader(range(400), plan, **where)))


PLANS = [
    *(us.Batches(9600, 16, shuffle=us.Blocks(BLOCK, window=2, readers=n)) for n in (1, 3, 4, 16)),
    *itertools.starmap(mix, [((7, 3),), ((3, 1), 16, 8), ((3, 1), 32, 8, (12, 4))]),
    mix(by="batch", run_length=4, readers=8),
    mix(by="batch", run_length=3),
]


@pytest.mark.filterwarnings("ignore:Each block", "ignore:A Mix with by")
@pytest.mark.parametrize("plan", PLANS, ids=range(len(PLANS)))
def test_the_figure_holds_with_as_many_blocks_open_as_inspect_says(plan):
    source = us.inspect(plan, world_size=RANKS).sources[0]
    assert source.blocks_kept_open <= 4 * plan._block_orders()[0].readers
    assert opens(ranks(plan), source.blocks_kept_open) == pytest.approx(
        source.block_opens, rel=0.02
    )
