"""The epoch rules, on a sampler, on a loader and on a mix of streams."""

import itertools

import pytest

import unisample as us
from tests.strategies import batches_of, sampler

PLAN = us.Batches(16, 2, shuffle=True)


def shuffled_stream(shard):
    return itertools.chain(*batches_of(PLAN, shard.epoch))


MAKERS = {
    "sampler": lambda: sampler(PLAN),
    "loader": lambda: us.loader(range(16), PLAN, backend="numpy", collate_fn=list),
    "streams": lambda: us.StreamMix([us.Source(shuffled_stream, 1)], 2),
}
EPOCHS = [batches_of(PLAN, epoch) for epoch in range(6)]


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def loaded(make, epoch, steps):
    """A new one, with the state saved after `steps` of `epoch`; None is after the loop."""
    first, second = make(), make()
    first.set_epoch(epoch)
    list(itertools.islice(first, steps))
    second.load_state_dict(first.state_dict())
    return second


def test_each_loop_is_an_epoch_and_iter_alone_is_none(make):
    loops = make()
    iter(loops), iter(loops)
    assert [list(loops) for _ in range(3)] == EPOCHS[:3]
    assert EPOCHS[0] != EPOCHS[1] != EPOCHS[2] != EPOCHS[0]


def test_a_break_uses_up_the_epoch_but_its_state_resumes_it(make):
    loops, resumed = make(), make()
    list(itertools.islice(loops, 2))
    resumed.load_state_dict(loops.state_dict())
    assert list(loops) == EPOCHS[1]
    assert list(resumed) == EPOCHS[0][2:]


def test_a_peek_changes_nothing(make):
    loops = loaded(make, 1, 3)
    assert next(iter(loops)) == EPOCHS[1][3]
    loops.set_epoch(1)
    assert list(loops) == EPOCHS[1][3:]
    assert next(iter(loops)) == EPOCHS[2][0]
    assert list(loops) == EPOCHS[2]


def test_a_peek_from_inside_a_loop_changes_nothing(make):
    loops, seen = make(), []
    for step, batch in enumerate(loops):
        seen.append(batch)
        if step in (0, 4):
            state = loops.state_dict()
            next(iter(loops))
            assert loops.state_dict() == state
    assert [seen, list(loops)] == EPOCHS[:2]


def test_several_peeks_at_an_unshuffled_plan_warn_once():
    loops = us.batch_sampler(us.Batches(8, 2), backend="numpy")
    with pytest.warns(us.UnisampleWarning, match="keep one iterator") as caught:
        peeks = [next(iter(loops)) for _ in range(4)]
    assert (peeks, len(caught), loops.epoch) == ([[0, 1]] * 4, 1, 0)


def test_set_epoch_starts_that_epoch(make):
    loops = make()
    for epoch in (3, 3, 0):
        loops.set_epoch(epoch)
        assert list(loops) == EPOCHS[epoch]
    assert list(loops) == EPOCHS[1]
    with pytest.raises(us.UnisampleError, match="epoch=-1"):
        loops.set_epoch(-1)


def test_set_epoch_keeps_a_position_just_loaded_in_that_epoch_only(make):
    loops = loaded(make, 1, 3)
    loops.set_epoch(1)
    assert list(loops) == EPOCHS[1][3:]
    loops.set_epoch(1)
    assert list(loops) == EPOCHS[1]
    loops = loaded(make, 1, 3)
    loops.set_epoch(4)
    assert list(loops) == EPOCHS[4]


@pytest.mark.parametrize("steps", [8, None])
def test_a_finished_epoch_leads_to_the_next_unless_it_is_named(make, steps):
    loops = loaded(make, 1, steps)
    assert [list(loops), list(loops)] == EPOCHS[2:4]
    loops = loaded(make, 1, steps)
    loops.set_epoch(1)
    assert [list(loops), list(loops)] == [[], EPOCHS[2]]


def test_a_state_saved_again_before_any_loop_is_the_same(make):
    loops, again = loaded(make, 1, 3), make()
    again.load_state_dict(loops.state_dict())
    assert list(again) == EPOCHS[1][3:]


def test_two_epochs_and_two_more():
    first, second = (sampler(us.Batches(200, 2)) for _ in range(2))
    lengths = [len(list(first)) for _ in range(2)]
    second.load_state_dict(first.state_dict())
    assert lengths + [len(list(second)) for _ in range(2)] == [100] * 4


def test_len_is_the_whole_epoch():
    assert len(loaded(MAKERS["sampler"], 0, 3)) == 8


def test_a_rank_without_a_batch_still_finishes_its_epochs():
    idle = sampler(us.Batches(1, 4), 1, 2, "exact")
    assert (list(idle), list(idle), idle.epoch) == ([], [], 2)


@pytest.mark.parametrize("name", ["loader", "streams"])
def test_a_whole_pass_inside_a_loop_is_no_part_of_the_run(name):
    loops, resumed, seen = MAKERS[name](), MAKERS[name](), []
    for step, batch in enumerate(loops):
        seen.append(batch)
        if step in (2, 4):
            state = loops.state_dict()
            assert len(list(loops)) == 8
            assert loops.state_dict() == state
    resumed.load_state_dict(state)
    assert [seen, list(loops)] == [seen[:5] + list(resumed), list(resumed)] == EPOCHS[:2]


def test_a_pass_at_step_10_on_every_backend(backend):
    loader = us.loader(range(100), us.Batches(100, 4, shuffle=True), backend=backend)
    for step, _ in enumerate(loader, 1):
        if step == 10:
            list(loader)
            state = loader.state_dict()
    assert (state["epoch"], state["position"]) == (0, 40)


@pytest.mark.parametrize("way", ["set_epoch", "close", "save inside"])
def test_an_iterator_that_is_kept_after_a_peek_is_no_training_loop(make, way):
    loops = make()
    kept = iter(loops)
    next(kept)
    if way == "close":
        kept.close()
    for epoch in range(3):
        if way == "set_epoch":
            loops.set_epoch(epoch)
        seen = [(batch, way == "save inside" and loops.state_dict())[0] for batch in loops]
        assert (seen, loops.state_dict()["epoch"]) == (EPOCHS[epoch], epoch)


@pytest.mark.parametrize("name", ["loader", "streams"])
@pytest.mark.parametrize(("step", "passes"), [(0, 1), (0, 2), (3, 2), (3, 3)])
def test_a_state_that_may_be_of_either_loop_is_refused_until_one_goes_on(name, step, passes):
    loops, resumed = MAKERS[name](), MAKERS[name]()
    outer = iter(loops)
    list(itertools.islice(outer, step + 1))
    for _ in range(passes):
        list(loops)
    with pytest.raises(us.StateError, match="a loader of its own"):
        loops.state_dict()
    next(outer)
    resumed.load_state_dict(loops.state_dict())
    assert list(resumed) == EPOCHS[0][step + 2 :]


def test_a_refused_state_can_be_had_once_the_kept_iterator_is_gone():
    loops = MAKERS["loader"]()
    kept = iter(loops)
    next(kept), list(loops)
    with pytest.raises(us.StateError, match="delete it"):
        loops.state_dict()
    del kept
    assert loops.state_dict()["position"] == 16


def test_a_state_of_a_bare_samplers_inner_pass_gets_a_warning_when_the_loop_goes_on():
    loops = MAKERS["sampler"]()
    outer = iter(loops)
    list(itertools.islice(outer, 4)), list(loops), loops.state_dict()
    with pytest.warns(us.UnisampleWarning, match="a loader of its own"):
        next(outer)


def test_a_forgotten_iterator_does_not_keep_the_state():
    loops = MAKERS["loader"]()
    kept = iter(loops)
    next(kept), next(kept), list(loops), loops.state_dict()
    assert list(loops) == EPOCHS[2]
    with pytest.raises(us.StateError, match="delete it"):
        loops.state_dict()
    kept.close()
    assert loops.state_dict()["epoch"] == 2
