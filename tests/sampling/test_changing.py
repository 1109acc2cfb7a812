"""`allow_changes` and `set_weights`. Random histories are in `test_changing_histories.py`."""

import copy
import itertools
import json
import logging
import os
import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import epoch_of
from tests.strategies import PLANS, flat, sampler
from unisample.sampling.steps import choose_tail

# Generated Blocks seldom have the readers that suit the ranks.
pytestmark = pytest.mark.filterwarnings("ignore:Each block")

S = us.Source
LABELS = [n % 6 for n in range(36)]


def mix(batch_size=4, until=10**6, sizes=None, options=None, **weights):
    sizes = {"web": 50, "code": 50, "math": 20} | (sizes or {})
    sources = [S(range(sizes[name]), weight, name=name) for name, weight in weights.items()]
    return us.Mix(sources, batch_size, until=until, **options or {})


def changing(plan, state=None, rank=0, ranks=1, tail=None):
    where = {"rank": rank, "world_size": ranks, "tail": tail}
    made = us.batch_sampler(plan, backend="numpy", allow_changes=True, **where)
    if state is not None:
        made.load_state_dict(json.loads(json.dumps(state)))
    return made


def drawn(source, steps=None):
    """Each source's own indices in the next steps."""
    plan, indices = source.plan, np.array(flat(itertools.islice(source, steps)), dtype=int)
    starts, numbers = np.cumsum([0, *plan.sizes]), plan.source_of(indices)
    return {
        s.name: (indices[numbers == n] - starts[n]).tolist() for n, s in enumerate(plan.sources)
    }


def counts(source, steps=None):
    return {name: len(own) for name, own in drawn(source, steps).items()}


def after(source, steps):
    list(itertools.islice(source, steps))
    return source.state_dict()


@pytest.mark.filterwarnings("ignore::unisample.errors.UnisampleWarning")
@pytest.mark.parametrize("kind", [kind for kind in PLANS if "Mix" in kind])
@given(data=st.data(), steps=st.integers(0, 5), upgrades=st.booleans())
@settings(max_examples=25)
def test_without_a_change_the_batches_are_the_plans_own(kind, data, steps, upgrades):
    plan = data.draw(PLANS[kind].filter(lambda plan: plan.num_batches() > 1))
    assume(not (plan.drop_last and plan.each_once))
    for number, source in enumerate(plan.sources):
        vars(source)["name"] = str(number)
    tail = choose_tail(None, plan.drop_last, plan.each_once)
    plain, first = sampler(plan, 1, 2, tail), changing(plan, None, 1, 2, tail)
    assert list(plain) == list(first)
    states = after(first, steps), after(plain, steps)
    plain.load_state_dict(states[1])
    resumed = changing(plan, states[upgrades], 1, 2, tail)
    assert [list(resumed) for _ in range(3)] == [list(plain) for _ in range(3)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "threads": True}])
@pytest.mark.parametrize("by", ["sample", "batch"])
def test_weights_hold_from_the_next_batch_whatever_was_prefetched(backend, by, options):
    plan = mix(4, 48, options={"by": by}, web=1, code=0)
    loader = us.loader(
        plan.dataset, plan, backend=backend, allow_changes=True, sources="ids", **options
    )
    seen = []
    for step, (_, ids) in enumerate(loader):
        seen.append(set(epoch_of([ids])[0]))
        loader.set_weights([step % 2, 1 - step % 2])
    assert seen == [{0}, {1}] * 6


def test_a_change_keeps_the_workers():
    plan = mix(4, 200, web=1, code=1)
    options = {"num_workers": 1, "collate_fn": lambda _: os.getpid(), "backend": "numpy"}
    loader, workers = us.loader(plan.dataset, plan, allow_changes=True, **options), set()
    for step, worker in enumerate(itertools.islice(loader, 20)):
        workers.add(worker)
        loader.set_weights([1, step + 2])
    assert len(workers) == 1


def test_a_third_source_joins_and_the_first_two_go_on(caplog):
    unbroken, first = drawn(changing(mix(web=1, code=1)), 50), changing(mix(web=1, code=1))
    had = drawn(first, 5)
    with caplog.at_level(logging.INFO, "unisample"):
        rest = drawn(changing(mix(6, math=1, code=1, web=1), first.state_dict()), 45)
    assert all(had[name] + rest[name] == unbroken[name] for name in ("web", "code"))
    assert sorted(rest["math"][:20]) == list(range(20))
    [line] = caplog.messages
    assert '"math" joins' in line
    assert "batch_size 4 to 6" in line


def test_a_grown_source_finishes_its_pass_and_then_covers_all():
    first = changing(mix(1, web=1))
    had = drawn(first, 20)["web"]
    rest = drawn(changing(mix(1, sizes={"web": 80}, web=1), first.state_dict()), 110)["web"]
    assert (sorted(had + rest[:30]), sorted(rest[30:])) == (list(range(50)), list(range(80)))


def test_twin_sources_that_swap_places():
    state = after(sampler(mix(web=1, code=1)), 5)
    with pytest.raises(us.StateError, match=r"another order.*allow_changes=True"):
        sampler(mix(code=1, web=1)).load_state_dict(state)
    sampler(us.Mix([S(50, 1, name="new"), S(50, 1)], 4, until=10**6)).load_state_dict(state)
    upgraded = changing(mix(web=1, code=1), state)
    assert drawn(changing(mix(code=1, web=1), upgraded.state_dict()), 9) == drawn(upgraded, 9)


def test_twin_streams_that_swap_places():
    first, second = (us.StreamMix([S([1], 1, name=n) for n in order], 2) for order in ("ab", "ba"))
    with pytest.raises(us.StateError, match="another order"):
        second.load_state_dict(first.state_dict())


def test_a_fine_schedule_does_not_drift():
    schedule = {256 * n: [998_000 - 2.5 * n, 2000 + 2.5 * n] for n in range(1, 400)}
    plan = mix(256, options={"schedule": schedule}, web=998, code=2)
    assert abs(counts(sampler(plan), 400)["code"] - 256) <= 10


def test_many_changes_do_not_drift_or_grow_the_state():
    source, total = changing(mix(2, web=1, code=1)), 0
    for step, batch in enumerate(itertools.islice(source, 1500)):
        total += sum(index >= 50 for index in batch)
        source.set_weights([99 + step % 2, 1])
    assert abs(total - 30) <= 3
    assert len(json.dumps(source.state_dict())) < 800


def test_set_weights_holds_until_the_schedules_next_point_and_over_restarts():
    def plan(web=3):
        return mix(options={"schedule": {40: [1, 1]}}, web=web, code=1)

    source = changing(plan())
    source.set_weights({"code": 9})
    batches = iter(source)
    assert [sum(index >= 50 for index in next(batches)) for _ in range(2)] == [3, 3]
    state = source.state_dict()
    assert counts(changing(plan(), state), 8) == {"web": 8, "code": 24}
    assert counts(changing(plan(), state), 18) == {"web": 28, "code": 44}
    assert counts(changing(plan(web=1), state), 8) == {"web": 16, "code": 16}


def test_weights_follow_the_temperature_and_may_be_tensors(backend):
    source = changing(mix(6, options={"temperature": 2}, web=1, code=1))
    for weights in ([1, 4], [4, 1]):
        [tensor] = us.loader(np.float32(weights), us.Batches(2, 2), backend=backend)
        source.set_weights(tensor if weights[0] == 1 else {"web": tensor[0], "code": tensor[1]})
        assert counts(source, 2) == {"web": 4 * weights[0] ** 0.5, "code": 4 * weights[1] ** 0.5}


def test_a_finished_run_goes_on_for_longer():
    unbroken = drawn(changing(mix(until=400, web=1, code=1)))
    first = changing(mix(until=100, web=1, code=1))
    had, state = drawn(first), first.state_dict()
    for epoch, count in ((0, 100), (1, 150)):  # the caller may take epoch 0 for finished
        longer = changing(mix(until=300, web=1, code=1), state)
        longer.set_epoch(epoch)
        assert had["web"] + drawn(longer)["web"] == unbroken["web"][: 50 + count]


def test_a_shorter_until_that_has_passed_ends_the_epoch():
    state = after(changing(mix(until=400, web=1)), 10)
    shorter = changing(mix(until=8, web=1), state)
    assert (shorter.epoch, drawn(shorter)["web"]) == (
        1,
        drawn(changing(mix(web=1)), 12)["web"][40:],
    )


@pytest.mark.parametrize("by", ["sample", "batch"])
def test_under_a_named_rule_a_mix_changes_at_an_epochs_end(by):
    def plan(**weights):
        sources = [
            S(12 if n == "web" else 500, w, name=n, main=n == "web") for n, w in weights.items()
        ]
        return us.Mix(sources, 2, by=by)

    source, code = changing(plan(web=1, code=1)), []
    for step in range(6):
        own = drawn(source)
        assert sorted(own["web"]) == list(range(12))
        code += own["code"]
        if step % 3 == 2:
            source = changing(plan(code=3, web=1, math=1), source.state_dict())
        if step % 3:
            source.set_weights({"code": 2})
        source = changing(source.plan, source.state_dict()) if step > 2 else source
    assert len(set(code)) == len(code) > 100
    with pytest.raises(us.StateError, match="only at an epoch's end"):
        changing(plan(web=1, code=5), after(source, 2))
    next(batches := iter(source))
    with pytest.raises(ValueError, match="between epochs, or pass an int"):
        source.set_weights({"code": 5})
    batches.close()


@pytest.mark.parametrize("by", ["sample", "batch"])
def test_a_source_with_whole_batches_goes_on(by):
    def plan(**others):
        people = S(36, sum(others.values()), name="people", plan=us.PK(LABELS, 2, 2))
        sources = [S(9, weight, name=name) for name, weight in others.items()]
        return us.Mix([people, *sources], 8, by=by, until=10**6)

    unbroken, first = drawn(changing(plan(web=1)), 30)["people"], changing(plan(web=1))
    had = drawn(first, 5)["people"]
    rest = drawn(changing(plan(code=1, web=1), first.state_dict()), 8)["people"]
    assert had + rest == unbroken[: len(had + rest)] != []


def test_runs_line_up_again_on_more_ranks():
    plan = mix(2, 400, options={"by": "batch", "run_length": 8}, web=1, code=1)
    state = after(sampler(plan, 0, 4), 3)
    plain = sampler(plan, 0, 8)
    plain.load_state_dict(state)
    with pytest.warns(us.UnisampleWarning, match="two runs.*pass allow_changes=True"):
        list(plain)
    had = flat(itertools.islice(sampler(plan), 12))
    ranks = [changing(plan, state, rank, 8) for rank in range(8)]
    for _ in range(2):
        for step in zip(*ranks, strict=True):
            assert len(set(plan.source_of(flat(step)))) == 1
            had += flat(step)
    assert sorted([index for index in had if index < 50][:400]) == sorted([*range(50)] * 8)


def test_a_run_that_is_cut_by_the_epochs_end_loses_nothing():
    plan = mix(2, 32, options={"by": "batch", "run_length": 4}, web=1, code=1)
    source, had = changing(plan), []
    for _ in range(3):
        for step, batch in enumerate(source):
            had += batch
            if step == 2 and not source.epoch:
                source.set_weights([2, 1])
        assert (step, len(source)) == (15, 16)
    web = [index for index in had if index < 50]
    assert web == drawn(changing(mix(1, web=1)), len(web))["web"]


def test_an_epoch_before_a_change_cannot_be_given_again():
    source = changing(mix(until=40, web=1, code=1))
    for _ in source:
        source.set_weights([2, 1])
    source.set_epoch(0)
    with pytest.raises(ValueError, match=r"set_epoch\(1\)"):
        list(source)


def test_a_changed_sampler_pickles():
    source = changing(mix(until=40, web=1, code=1))
    source.set_weights([3, 1])
    assert list(pickle.loads(pickle.dumps(source))) == list(source)


@pytest.mark.parametrize(
    ("sources", "advice"),
    [([S(5, 1, name="a"), S(5, 1)], "source 1 has none"), ([S(5, 1, name="a")] * 2, "of its own")],
)
def test_sources_need_names(sources, advice):
    with pytest.raises(ValueError, match=advice):
        changing(us.Mix(sources, 2))


def test_only_a_mix_under_allow_changes_changes():
    with pytest.raises(ValueError, match="Pass allow_changes=True"):
        sampler(mix(web=1)).set_weights([1])
    with pytest.warns(us.UnisampleWarning, match="only a Mix"):
        changing(us.Batches(4, 2))
    with pytest.raises(ValueError, match="needs a Mix"):
        us.loader(us.StreamMix([S([1], 1)], 1), allow_changes=True, backend="numpy")


def state_of(plan, make=changing):
    return lambda source: source.load_state_dict(after(make(plan), 3))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda s: s.set_weights({"wbe": 1}), "unknown source 'wbe'.*web"),
        (lambda s: s.set_weights([0, 0]), "positive weight"),
        (lambda s: s.set_weights([1]), "one for each"),
        (lambda s: s.set_weights({"web": float("nan")}), "finite"),
        (state_of(mix(sizes={"web": 60}, web=1)), "shrunk from 60 to 50.*new name"),
        (state_of(mix(options={"seed": 3}, web=1)), "Pass seed=3"),
        (state_of(mix(options={"shuffle": False}, web=1)), "another plan or shuffle.*new name"),
        (state_of(mix(until="longest", web=1)), "Finish that epoch"),
        (state_of(mix(web=1), sampler), "load this state into the plan as it was"),
    ],
)
def test_a_mistake_names_the_way_out_and_changes_nothing(mistake, advice):
    source = changing(mix(web=1, code=1))
    batches, expected = iter(source), list(itertools.islice(sampler(source.plan), 6))
    had, state = [next(batches), next(batches)], source.state_dict()
    with pytest.raises(us.UnisampleError, match=advice):
        mistake(source)
    assert (source.state_dict(), had + list(itertools.islice(batches, 4))) == (state, expected)


def leaves(value, path=()):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from leaves(value[key], (*path, key))


@pytest.mark.parametrize("junk", [None, "x", -1, [], {}, 1.5, 10**30, ...])
@pytest.mark.parametrize("plan", [mix(web=1, code=1), mix(6, web=1, math=2)])
def test_a_damaged_state_is_refused_or_harmless(junk, plan):
    source = changing(mix(web=1, code=1))
    source.set_weights([3, 1])
    state = after(source, 3)
    for *path, last in leaves(state):
        damaged, loading = copy.deepcopy(state), changing(plan)
        holder = damaged
        for key in path:
            holder = holder[key]
        holder.pop(last) if junk is ... else holder.__setitem__(last, junk)
        try:
            loading.load_state_dict(damaged)
        except us.StateError:
            assert loading.state_dict() == changing(plan).state_dict()
        else:
            assert drawn(loading, 40)["web"][:9] == drawn(changing(plan, state), 40)["web"][:9], (
                path
            )


@pytest.mark.parametrize(("steps", "position"), [(1, 0), (4, 16)])
def test_new_weights_after_a_peek_or_a_break_are_saved_with_the_place(steps, position):
    source = changing(mix(web=1, code=1))
    after(source, steps)
    source.set_weights([0, 1])
    state = source.state_dict()
    assert (state["epoch"], state["position"]) == (0, position)
    assert counts(changing(source.plan, state), 5) == counts(source, 5) == {"web": 0, "code": 20}


def test_new_weights_after_a_long_skip():
    source, steps = changing(mix(until=40, web=1, code=1)), []
    source.skip(28)
    source.set_weights([0, 1])
    for epoch in range(4):
        source.set_epoch(epoch)
        steps.append(counts(source)["code"] // 4)
    assert steps == [0, 0, 2, 10]
