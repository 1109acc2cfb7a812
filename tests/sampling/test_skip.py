"""`skip`, and resuming a stream of samples at any position."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import epoch_of
from tests.strategies import PLANS, flat, sampler

pytestmark = [
    pytest.mark.filterwarnings("ignore:The state is .* fall into two runs"),
    # Generated Blocks seldom have the readers that suit the ranks.
    pytest.mark.filterwarnings("ignore:Each block"),
]


def endless(source):
    return itertools.chain.from_iterable(itertools.repeat(source, 60))


@pytest.mark.parametrize("kind", PLANS)
@given(data=st.data(), before=st.integers(0, 4), count=st.integers(0, 12), ranks=st.integers(1, 3))
@settings(max_examples=15)
def test_skipping_is_drawing_and_throwing_away(kind, data, before, count, ranks):
    plan = data.draw(PLANS[kind].filter(lambda plan: not plan.drop_last and plan.num_batches()))
    expected = list(itertools.islice(endless(sampler(plan, 0, ranks, "pad")), before + count + 5))
    skipping, resumed = (sampler(plan, 0, ranks, "pad") for _ in "ab")
    batches = endless(skipping)
    assert list(itertools.islice(batches, before)) == expected[:before]
    skipping.skip(count)
    resumed.load_state_dict(skipping.state_dict())
    for rest in (batches, endless(resumed)):
        assert list(itertools.islice(rest, 5)) == expected[before + count :]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "threads": True}])
def test_a_loader_skips_whatever_it_has_prefetched(backend, options):
    loader = us.loader(range(20), us.Batches(20, 1), backend=backend, **options)
    seen = []
    for batch in loader:
        seen += epoch_of([batch])[0]
        loader.skip({1: 5, 7: 1, 17: 1, 19: 3}.get(seen[-1], 0))
    assert seen == [0, 1, 7, *range(9, 18), 19]
    loader.set_epoch(1)
    assert flat(epoch_of(loader)) == list(range(3, 20))


def test_a_skip_after_a_failed_batch_counts_from_the_next():
    loader = us.loader(
        [0, 1, 2, 3], us.Batches(4, 1), collate_fn=lambda b: 1 // b[0], backend="numpy"
    )
    batches = iter(loader)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    loader.skip(2)
    assert (loader.state_dict()["position"], len(list(batches))) == (3, 1)


def test_a_skip_during_a_peek_is_not_lost():
    skipping = sampler(us.Batches(6, 1))
    next(kept := iter(skipping))
    skipping.skip(2)
    with pytest.warns(us.UnisampleWarning, match="Delete the iterator"):
        assert flat(skipping) == [3, 4, 5]
    kept.close()


def test_a_far_skip_takes_no_time():
    skipping = sampler(us.Batches(10, 2))
    skipping.skip(5 * 10**15 + 4)
    assert (skipping.epoch, list(skipping)) == (10**15, [[8, 9]])


def test_what_cannot_skip_says_so():
    with pytest.raises(ValueError, match="steps=-1"):
        sampler(us.Batches(6, 1)).skip(-1)
    with pytest.raises(TypeError, match=r"next\(batches\)"):
        us.loader(us.StreamMix([us.Source([1], 1)], 1), backend="numpy").skip(1)


def test_a_load_inside_a_loop_that_goes_on_names_skip():
    loader = us.loader(range(6), us.Batches(6, 1), backend="numpy")
    batches = iter(loader)
    next(batches), next(batches)
    loader.load_state_dict({**loader.state_dict(), "position": 5})
    with pytest.raises(us.UnisampleError, match="call skip"):
        next(batches)


def test_batch_size_goes_from_4_to_8_after_20_of_100():
    first, second = (sampler(us.Batches(100, size, shuffle=True)) for size in (4, 8))
    seen = flat(itertools.islice(first, 5))
    second.load_state_dict(first.state_dict())
    rest = list(second)
    assert (list(map(len, rest)), sorted(seen + flat(rest))) == ([8] * 10, list(range(100)))


STREAMS = {
    "Batches": lambda size, drop: us.Batches(53, size, shuffle=True, drop_last=drop),
    "Weighted": lambda size, drop: us.Weighted(range(53), size, drop_last=drop),
    "Repeated": lambda size, drop: us.Repeated(53, size, drop_last=drop),
    "Mix": lambda size, drop: us.Mix([40, 13], size, drop_last=drop),
}


@pytest.mark.parametrize("kind", STREAMS)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 3)), min_size=2, max_size=4))
@settings(max_examples=20)
def test_a_stream_resumes_under_any_batch_sizes(kind, restarts):
    seen, state = [], None
    for number, (size, ranks) in enumerate(restarts, 1):
        for rank in range(ranks):
            own = sampler(STREAMS[kind](size, False), rank, ranks, "exact")
            if state:
                own.load_state_dict(state)
                own.set_epoch(0)
            seen += flat(itertools.islice(own, None if number == len(restarts) else 1))
        state = own.state_dict()
    assert sorted(seen) == sorted(flat(sampler(STREAMS[kind](restarts[0][0], False))))


@given(st.integers(1, 30), st.integers(1, 7), st.integers(1, 3), st.sampled_from(["pad", "drop"]))
def test_drop_last_counts_whole_batches_from_the_position(position, size, ranks, tail):
    plan = us.Batches(53, size, drop_last=True)
    own = [sampler(plan, rank, ranks, tail) for rank in range(ranks)]
    for each in own:
        each.load_state_dict({**each.state_dict(), "position": position})
    steps = list(zip(*own, strict=True))
    assert {len(batch) for step in steps for batch in step} == {size}
    whole = (53 - position) // size
    count = size * (whole if tail == "pad" else whole - whole % ranks)
    assert flat(flat(steps))[:count] == list(range(position, position + count))
    assert len(steps) == -(-count // (size * ranks))


def steps_in(source, epochs, during=lambda epoch, step: None):
    counts = []
    for epoch in epochs:
        source.set_epoch(epoch)
        counts.append(len([during(epoch, step) for step, _ in enumerate(source)]))
    return counts


def test_set_epoch_does_not_undo_a_skip():
    early, inside, named, resumed = (sampler(us.Batches(10, 1)) for _ in range(4))
    early.skip(25)
    assert steps_in(early, range(4)) == [0, 0, 5, 10]
    assert steps_in(inside, range(4), lambda *at: at == (0, 2) and inside.skip(18)) == [3, 0, 9, 10]
    named.set_epoch(0)
    named.skip(13)
    assert [len(list(named)), *steps_in(named, [1, 0])] == [0, 7, 10]
    resumed.load_state_dict(early.state_dict())
    resumed.skip(3)
    assert steps_in(resumed, range(3, 6)) == [0, 7, 10]


def test_a_skip_after_a_loop_has_ended_on_an_exception_passes_over_that_batch():
    plan = us.Batches(6, 1)
    loader = us.loader(range(6), plan, collate_fn=lambda b: 1 // (b[0] - 3), backend="numpy")
    with pytest.raises(ZeroDivisionError):
        [batch for batch in loader]  # noqa: C416
    loader.skip(1)
    assert steps_in(loader, [0]) == [2]
