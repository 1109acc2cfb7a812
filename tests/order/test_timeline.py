import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unisample.order.shares import ONE, CatchingUp
from unisample.order.timeline import Scheduled


def timeline(phases, tolerance):
    count = len(phases[0])
    return Scheduled(phases, [0] * count, tolerance)


@given(st.data(), st.integers(1, 8))
def test_each_draw_goes_to_one_source_that_has_a_weight(data, count):
    weights = data.draw(st.lists(st.integers(0, 99), min_size=count, max_size=count).filter(any))
    errors = data.draw(st.lists(st.integers(-9 * ONE, 9 * ONE), min_size=count, max_size=count))
    counts = CatchingUp(weights, errors).counts(np.arange(300))
    steps = np.diff(counts, axis=1)
    assert (steps.min() >= 0, set(steps.sum(axis=0))) == (True, {1})
    assert not counts[np.array(weights) == 0].any()
    assert CatchingUp(weights, errors).count(299) == counts[:, -1].tolist()


@given(st.integers(0, 99), st.sampled_from([2, 5, 30]), st.sampled_from([0, 4]), st.booleans())
@settings(max_examples=24)
def test_the_bound_holds_against_weights_that_follow_the_errors(seed, count, tolerance, zeros):
    """Each change favours the sources that are furthest behind, and starves the others."""
    random, errors = np.random.RandomState(seed), [0] * count
    for _ in range(120):
        weights = np.full(count, 0 if zeros else 1)
        behind = np.argsort(errors)[-random.randint(1, count + 1) :]
        weights[behind] = random.randint(200, 300, len(behind))
        is_plain = max(map(abs, errors)) < tolerance * ONE
        start = [0] * count if is_plain else errors
        phase = Scheduled({0: weights.tolist()}, start, 0)
        added = np.subtract(phase.errors(int(random.choice([1, 2, 7, 40]))), start)
        errors = (added + errors).tolist()
        assert -5.7 * ONE < min(errors) <= max(errors) < 10 * ONE


def test_a_schedule_starts_afresh_until_an_error_reaches_four():
    phases = {10 * n: (19, 1) for n in range(40)}  # each phase rounds half a draw away
    carried, afresh = timeline(phases, 4), timeline(phases, float("inf"))
    assert carried.count(80) == afresh.count(80) == [80, 0]
    assert (carried.corrects_before(80), carried.corrects_before(81)) == (False, True)
    assert (afresh.count(400)[1], abs(carried.count(400)[1] - 20) <= 4) == (0, True)
