import itertools
import json

import numpy as np
import pytest

import unisample as us
from tests.strategies import flat, sampler

S = us.Source


def mix(batch_size=4, sizes=(60, 20), weights=(3, 1), **options):
    return us.Mix(map(S, sizes, weights), batch_size, **options)


def saved(plan, steps, world=1):
    first = sampler(plan, 0, world)
    list(itertools.islice(first, steps))
    return json.loads(json.dumps(first.state_dict()))


def assert_refused(plan, state, message):
    second = sampler(plan)
    second.set_epoch(5)
    before = second.state_dict()
    with pytest.raises(us.StateError, match=message):
        second.load_state_dict(state)
    assert second.state_dict() == before
    assert next(iter(second)) == plan.batch(0, 5).tolist()


@pytest.mark.parametrize(
    "make", [mix, lambda n: us.Batches(80, n, shuffle=True), lambda n: us.Weighted(range(80), n)]
)
def test_another_batch_size(make):
    state = saved(make(4), 3, world=2)
    unbroken = zip(*(sampler(make(4), rank, 2) for rank in (0, 1)), strict=True)
    resumed = sampler(make(8))
    resumed.load_state_dict(state)
    assert list(map(sorted, resumed)) == [sorted(flat(step)) for step in unbroken][3:]
    resumed = sampler(make(7))
    resumed.load_state_dict(state)
    assert sorted(flat(resumed)) == sorted(flat(list(sampler(make(4)))[6:]))
    resumed.load_state_dict(saved(make(4), None))
    assert next(iter(resumed)) == make(7).batch(0, 1).tolist()


def test_a_late_position_is_reached_at_once():
    plan = mix(256, (10**12, 10**11))
    resumed = sampler(plan)
    resumed.load_state_dict({**resumed.state_dict(), "epoch": 3, "position": 256 * 10**9})
    assert next(iter(resumed)) == plan.batch(10**9, 3).tolist()


def test_hundreds_of_sources_and_points_fit_in_a_kilobyte():
    schedule = {n * 10**6: range(n, n + 300) for n in range(1, 40)}
    large = sampler(mix(4, range(1, 301), range(1, 301), until=10**9, schedule=schedule))
    large.set_epoch(9)
    assert len(json.dumps(large.state_dict())) < 1024


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (mix(), mix(seed=1), "seed is 0 in the state and 1 here"),
        (mix(), mix(sizes=(41, 20)), r"sizes is \[60, 20\] in the state and \[41, 20\] here"),
        (mix(), mix(weights=(1, 1)), "weights is"),
        (mix(), mix(until="shortest"), "until is"),
        (mix(), mix(shuffle=False), "shuffle is"),
        (mix(), mix(drop_last=True), "drop_last is"),
        (mix(), mix(by="batch"), "run_length is missing"),
        (mix(by="batch"), mix(8, by="batch"), "batch_size is 4"),
        (mix(), us.Batches(60, 4), 'kind is "Mix" in the state and "Batches" here'),
        (us.Batches(60, 4), us.Batches(61, 4), "size is 60"),
        (us.Batches(indices=[1, 2, 3]), us.Batches(indices=[2, 1, 3]), "indices is"),
        (us.PK([0, 1, 0, 1], 1, 1), us.PK([0, 0, 1, 1], 1, 1), "labels is"),
        (us.Weighted([1, 2, 3], 1), us.Weighted([1, 1, 3], 1), "weights is"),
        (us.Repeated(60, 4), us.Repeated(60, 4, repeats=2), "repeats is"),
        (
            us.Mix([S(9, plan=us.Batches(9, seed=1))], 2),
            us.Mix([S(9, plan=us.Batches(9, seed=2))], 2),
            "plans is",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_plan_is_refused(old, new, message):
    assert_refused(new, saved(old, 2), message)


STATE = saved(mix(), 2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "NoneType"),
        (json.dumps(STATE), "is a str"),
        ({"format": 3}, "format 3.* Upgrade"),
        ({"format": 2}, "allow_changes=True. Pass that here too"),
        ({**STATE, "format": "1"}, "'format' is '1'"),
        ({**STATE, "plan": []}, "'plan' is"),
        ({**STATE, "plan": {"kind": "Mix"}}, "seed is missing"),
        ({**STATE, "epoch": -1}, "'epoch' is -1"),
        ({**STATE, "epoch": True}, "'epoch' is True"),
        ({**STATE, "position": 8.0}, "'position' is 8.0"),
        ({**STATE, "position": None}, "'position' is None"),
        ({**STATE, "position": 800}, "past the epoch's end"),
        ({**STATE, "step": 1}, "unknown key 'step'"),
        *(({k: v for k, v in STATE.items() if k != key}, f"lacks '{key}'") for key in STATE),
    ],
)
def test_a_damaged_state_is_refused(state, message):
    assert_refused(mix(), state, message)


def test_changing_a_state_does_not_reach_the_sampler():
    first = sampler(mix())
    first.state_dict()["plan"]["sizes"].append(1)
    assert first.state_dict()["plan"]["sizes"] == [60, 20]


@pytest.mark.parametrize("as_numpy", [np.int64, np.uint32, np.array])
def test_numbers_that_have_become_numpys(as_numpy):
    def changed(value):
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [changed(item) for item in value]
        return {int: as_numpy, bool: np.bool_}.get(type(value), lambda same: same)(value)

    sources = [us.Source(range(9), 1), us.Source(range(5), 2)]
    for make in (
        lambda: sampler(us.Mix(sources, 2, until=40, schedule={2: [1, 1]})),
        lambda: us.StreamMix(sources, 2),
    ):
        saver, resumed = make(), make()
        batches = iter(saver)
        next(batches), next(batches)
        state = saver.state_dict()
        resumed.load_state_dict(changed(state))
        assert (json.dumps(resumed.state_dict()), list(resumed)) == (
            json.dumps(state),
            list(batches),
        )


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("kind", ["plan", "changing", "stream"])
@pytest.mark.parametrize("damage", ["deep", "deep text", "holds itself"])
def test_a_state_without_an_end_is_refused(kind, damage):
    sources = [S(range(8), 1, name="a")]
    plan = (us.StreamMix if kind == "stream" else us.Mix)(sources, 2)
    loader = us.loader(plan.dataset, plan, backend="numpy", allow_changes=kind == "changing")
    state = loader.state_dict()
    values = {"deep": nested(10**4), "deep text": ["Mix", "[" * 10**5], "holds itself": state}
    state["plan"]["kind"] = values[damage]
    if kind == "changing" and damage == "deep text":  # format 2 has no text to unpack
        state["sources"] = [values[damage]]
    with pytest.raises(us.StateError, match="damaged"):
        loader.load_state_dict(state)
