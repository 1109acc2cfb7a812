import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import batches_of, flat, mixes, quietly, sampler

S = us.Source


def stream(plan, epoch=0):
    """An epoch sample by sample, from the same mix at batch size 1."""
    with quietly():
        twin = us.Mix(plan.sources, 1, until=plan.until, shuffle=plan.shuffle, seed=plan.seed)
    twin = sampler(twin)
    twin.set_epoch(epoch)
    return flat(twin)


def counts(plan, indices):
    return np.bincount(plan.source_of(indices), minlength=len(plan.sizes))


def assert_passes(plan, source, indices):
    own, size = [i for i in indices if plan.source_of(i) == source], plan.sizes[source]
    for start in range(0, len(own), size):
        assert len(set(own[start : start + size])) == len(own[start : start + size])


@given(mixes(), st.integers(0, 2))
def test_a_mix_is_one_stream_cut_into_batches(plan, epoch):
    samples, size = stream(plan, epoch), plan.batch_size
    cut = [samples[start : start + size] for start in range(0, len(samples), size)]
    assert batches_of(plan, epoch) == [sorted(batch, key=plan.source_of) for batch in cut]
    assert len(samples) == len(stream(plan))


@given(mixes())
def test_passes_and_what_carries_on(plan):
    epochs = [stream(plan, epoch) for epoch in range(3)]
    for number, source in enumerate(plan.sources):
        carries = isinstance(plan.until, int) or (plan.until == "main" and not source.main)
        for indices in [flat(epochs)] if carries else epochs:
            assert_passes(plan, number, indices)


@given(mixes().filter(lambda plan: plan.until != "each_once"))
def test_shares_hold_at_every_point(plan):
    samples = flat(stream(plan, e) for e in range(3 if isinstance(plan.until, int) else 1))
    drawn = np.cumsum(plan.source_of(samples)[:, None] == np.arange(len(plan.sizes)), axis=0)
    weights = np.array([source.weight for source in plan.sources])
    exact = np.arange(1, len(samples) + 1)[:, None] * weights / weights.sum()
    assert np.abs(drawn - exact).max() < 2
    assert not drawn[:, weights == 0].any()


@given(mixes("main") | mixes("shortest"))
def test_the_epoch_ends_just_before_a_repeat(plan):
    limiting = [s.main or plan.until == "shortest" for s in plan.sources]
    samples = stream(plan)
    longer = stream(us.Mix(plan.sources, 1, until=len(samples) + 1))
    assert not (counts(plan, samples) > plan.sizes)[limiting].any()
    assert (counts(plan, longer) > plan.sizes)[limiting].any()


@given(mixes("longest") | mixes("each_once"))
def test_the_epoch_ends_when_everything_is_seen(plan):
    wanted = {i for i in range(plan.size) if plan.weights[plan.source_of(i)]}
    samples = stream(plan)
    assert set(samples[:-1]) != set(samples) == wanted
    assert plan.until == "longest" or len(samples) == len(wanted)


def test_ratios_are_not_rounded_away():
    plan = us.Mix([S(50, 0.7), S(50, 0.2), S(50, 0.1)], 8, until=800)
    assert counts(plan, flat(batches_of(plan))).tolist() == [560, 160, 80]
    plan = us.Mix([S(50, 0.999), S(50, 0.001)], 8, until=100)
    assert counts(plan, flat(flat(batches_of(plan, e) for e in range(30)))).tolist() == [2997, 3]


def test_whole_shares_are_in_every_full_batch_of_every_epoch():
    plan = us.Mix([S(11, 0.5), S(7, 0.125), S(5, 0.375)], 8, until=37, drop_last=True)
    for batch in flat(batches_of(plan, epoch) for epoch in range(4)):
        assert counts(plan, batch).tolist() == [4, 1, 3]


def test_default_weights_are_sizes_and_temperature_flattens_them():
    assert us.Mix([100, 400, 0], 4).weights == (1, 4, 0)
    assert us.Mix([100, 400, 0], 4, temperature=2).weights == (1, 2, 0)


def test_a_source_may_have_its_own_shuffle():
    plan = us.Mix([S(20, shuffle=False), S(20)], 40)
    assert plan.batch(0)[:20].tolist() == list(range(20))
    assert plan.batch(0)[20:].tolist() != list(range(20, 40))


def test_the_dataset_is_the_sources_end_to_end():
    plan = us.Mix([["a", "b"], [], ["c"]], 3, shuffle=False)
    assert [plan.dataset[i] for i in plan.batch(0)] == ["a", "b", "c"]
    assert plan.source_of([2, 0]).tolist() == [2, 0]
    with pytest.raises(us.UnisampleError, match="outside"):
        plan.source_of([3])
    with pytest.raises(us.UnisampleError, match="size and no samples"):
        _ = us.Mix([5], 1).dataset


@pytest.mark.parametrize("weights", [[None] * 3, [1, 1, 1]])
@pytest.mark.parametrize("sizes", [(0, 2, 1), (3, 4, 3)])
def test_each_once(sizes, weights):
    plan = us.Mix(map(S, sizes, weights), 4, until="each_once")
    assert sorted(flat(batches_of(plan))) == list(range(sum(sizes)))


def test_a_source_of_weight_0_is_not_waited_for():
    plan = us.Mix([S(5, 1), S(9, 0)], 2, until="longest")
    assert sorted(flat(batches_of(plan))) == [0, 1, 2, 3, 4]


def test_a_short_source_has_a_new_order_on_each_pass():
    plan = us.Mix([S(10, 1), S(60, 1)], 20)
    assert len({tuple(batch[:10]) for batch in batches_of(plan)}) == 6


def test_sources_of_one_size_have_different_orders():
    batch = us.Mix([20, 20], 40).batch(0)
    assert batch[:20].tolist() != (batch[20:] - 20).tolist()


def test_hundreds_of_sources_in_long_chunks():
    sizes = [30_000, *np.random.default_rng(0).integers(1, 300, 299).tolist()]
    plan = us.Mix(sizes, 64, temperature=1.1, until=60_000)
    batches = list(sampler(plan))
    assert all(batches[j] == plan.batch(j).tolist() for j in (0, 40, 500, 937))
    weights = np.array(sizes) ** (1 / 1.1)
    assert np.abs(counts(plan, flat(batches)) - 60_000 * weights / weights.sum()).max() < 2
    once = flat(sampler(us.Mix([S(size, 1) for size in sizes], 64, until="each_once")))
    assert sorted(once) == list(range(sum(sizes)))


def test_each_rank_keeps_the_shares_in_the_last_step():
    plan = us.Mix([S(60, 3, main=True), S(9, 1)], 32)
    assert [counts(plan, list(sampler(plan, r, 2))[-1]).tolist() for r in (0, 1)] == [[6, 2]] * 2


def test_a_source_that_is_never_reached_gets_a_warning():
    with pytest.warns(us.UnisampleWarning, match='"rare" is never drawn.* int as until') as caught:
        us.Mix([S(10, 1, main=True), S(10, 0.001, name="rare")], 2)
    assert caught[0].filename == __file__
    with pytest.warns(us.UnisampleWarning, match="source 1 is never drawn under"):
        us.Mix([S(100, 150, main=True), S(10, 1)], 64, drop_last=True)
    with pytest.warns(us.UnisampleWarning, match="source 1 is never drawn before the schedule"):
        us.Mix([S(10, 1), S(10, 0.001)], 2, until=10, schedule={20: [1, 0]})


def test_the_repr_says_what_will_happen():
    text = repr(us.Mix([S(90, 3, main=True, name="photos"), S(10, 1)], 4))
    assert "30 batches an epoch" in text
    assert 'source "photos" (main): 90 samples, shuffled, 75 %, 1 pass\n' in text
    assert "25 %, 3 passes" in text


class TestSchedule:
    def test_weights_change_and_passes_go_on(self):
        plan = us.Mix([S(7, 1), S(5, 0)], 1, until=20, schedule={50: [0, 1], 10: [1, 3]})
        samples = flat(flat(batches_of(plan, epoch) for epoch in range(3)))
        parts = [counts(plan, samples[a:b]).tolist() for a, b in [(0, 10), (10, 50), (50, 60)]]
        assert parts == [[10, 0], [10, 30], [0, 10]]
        assert_passes(plan, 0, samples)
        assert_passes(plan, 1, samples)

    @pytest.mark.parametrize("by", ["sample", "batch"])
    def test_weights_change_at_a_restart(self, by):
        def plan(schedule):
            return us.Mix([S(7, 1), S(5, 1)], 4, until=40, schedule=schedule, by=by)

        first = sampler(plan({8: [1, 3]}))
        before = list(first) + list(itertools.islice(first, 2))
        changed = plan({8: [1, 3], 48: [1, 0]})
        resumed = sampler(changed)
        resumed.load_state_dict(first.state_dict())
        assert before + list(resumed) == batches_of(changed) + batches_of(changed, 1)
        for schedule in ({8: [1, 3], 44: [1, 0]}, None, {8: [1, 2]}):
            with pytest.raises(us.StateError, match="schedule is"):
                sampler(plan(schedule)).load_state_dict(first.state_dict())


class TestByBatch:
    def test_sources_take_turns(self):
        plan = us.Mix([S(12, 1), S(8, 1)], 4, by="batch", until="shortest")
        batches = batches_of(plan)
        assert [set(plan.source_of(batch)) for batch in batches] == [{0}, {1}, {0}, {1}, {0}]
        assert sorted(flat(batches)) == list(range(20))

    @given(mixes(by="batch"))
    def test_one_source_a_batch_and_the_until_rules(self, plan):
        batches = batches_of(plan)
        assert all(len(set(plan.source_of(batch))) == 1 for batch in batches)
        seen, drawn = counts(plan, flat(batches)), np.array(plan.weights) > 0
        for number in range(len(plan.sizes)):
            assert_passes(plan, number, flat(batches))
        if plan.until in ("longest", "each_once"):
            assert (seen >= plan.sizes)[drawn].all()
        if plan.until in ("main", "shortest", "each_once"):
            limiting = [s.main or plan.until != "main" for s in plan.sources]
            assert (seen <= plan.sizes)[limiting].all()
            assert (seen == plan.sizes)[limiting].any()

    @given(mixes(by="batch").filter(lambda plan: plan.until != "each_once"))
    def test_all_ranks_are_on_one_source_at_each_step(self, plan):
        ranks = [sampler(plan, rank, plan.run_length, "pad") for rank in range(plan.run_length)]
        for _ in range(2):
            for step in zip(*map(list, ranks), strict=True):
                assert len(set(plan.source_of(flat(step)))) == 1

    def test_weights_count_batches(self):
        plan = us.Mix([S(9, 3), S(90, 1)], 5, by="batch", until=200)
        assert Counter(int(plan.source_of(b[0])) for b in batches_of(plan)) == {0: 30, 1: 10}

    def test_a_run_length_that_is_not_the_world_size_gets_a_warning(self):
        with pytest.warns(us.UnisampleWarning, match="run_length=2"):
            us.batch_sampler(us.Mix([8, 8], 2, by="batch"), backend="numpy", rank=0, world_size=2)


class TestSourcesWithPlans:
    labels = np.arange(64) // 4

    def test_pk_has_its_part_of_every_batch(self):
        sources = [S(50, 0.5), S(64, 0.25, plan=us.PK(self.labels, 2, 4)), S(30, 0.25)]
        plan = us.Mix(sources, 32, until=32 * 8)
        batches = np.array(batches_of(plan))
        assert (plan.source_of(batches) == [0] * 16 + [1] * 8 + [2] * 8).all()
        own = batches[:, 16:24] - 50
        assert all(sorted(Counter(self.labels[row]).values()) == [4, 4] for row in own)
        assert sorted(own.ravel()) == list(range(64))

    def test_any_other_share_is_refused_with_both_numbers(self):
        sources = [S(64, 0.3, plan=us.PK(self.labels, 4, 4), name="sketches"), S(50, 0.7)]
        with pytest.raises(us.UnisampleError, match=r'"sketches" .* of 16, .* is 19.2. .* 0.25'):
            us.Mix(sources, 64)
        sizes = {len(batch) for batch in batches_of(us.Mix(sources, 64, by="batch"))}
        assert sizes == {16, 64}

    def test_a_mix_inside_a_mix(self):
        inner = us.Mix([S(6, 3), S(4, 1)], 4, until=8)
        plan = us.Mix([S(10, 1, plan=inner), S(5, 1)], 8, until=48)
        for batch in batches_of(plan) + batches_of(plan, 1):
            assert np.histogram(batch, [0, 6, 10, 15])[0].tolist() == [3, 1, 4]

    def test_both_seeds_count_and_each_pass_differs(self):
        def orders(outer, inner):
            source = S(20, plan=us.Batches(20, 1, shuffle=True, seed=inner))
            plan = us.Mix([source], 20, seed=outer)
            return [tuple(plan.batch(0, epoch)) for epoch in range(2)]

        assert len({*orders(0, 0), *orders(1, 0), *orders(0, 1)}) == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: S(5, -1), "weight=-1"),
        (lambda: S(5, math.nan), "weight=nan"),
        (lambda: S(5, math.inf), "weight=inf"),
        (lambda: S(5, "3"), "not a number"),
        (lambda: S(5, True), "not a number"),
        (lambda: S(5, 0, main=True), "can't be main"),
        (lambda: S(5, plan="PK"), "not a plan"),
        (lambda: S(5, plan=us.Batches(5), shuffle=True), "Leave shuffle out"),
        (lambda: us.Mix([], 4), "at least one Source"),
        (lambda: us.Mix(S(5), 4), "not a list"),
        (lambda: us.Mix([S(5, 0), S(5, 0)], 4), "All weights are 0"),
        (lambda: us.Mix([S(5, 1), S(5)], 4), "weight of source 1 is missing"),
        (lambda: us.Mix([S(5, 1), S(0, 1)], 4), "source 1 has nothing to draw"),
        (lambda: us.Mix([S(5), S(0, main=True)], 4), "source 1 has nothing to draw"),
        (lambda: us.Mix([S(iter([]))], 4), "StreamMix"),
        (lambda: us.Mix([S(3, 1, main=True), S(99, 3)], 4, by="batch", drop_last=True), "ends the"),
        (lambda: us.Mix([S(9, plan=us.Batches(9, 4))], 4, by="batch", drop_last=True), "as well"),
        (lambda: us.Mix([5], 2**20, by="batch", until=2**61).batch(0, 7), "epoch=7"),
        (lambda: us.Mix([5, 5], 2).source_of([1.5]), "not integers"),
        (lambda: us.Mix([np.array(5)], 2), "known size"),
        (lambda: us.Mix([5], 0), "batch_size=0"),
        (lambda: us.Mix([5], 4, until="main"), "no source is"),
        (lambda: us.Mix([5], 4, until="longes"), "Did you mean 'longest'"),
        (lambda: us.Mix([5], 4, until=0), "until=0"),
        (lambda: us.Mix([5], 4, by="row"), "by='row'"),
        (lambda: us.Mix([5], 4, run_length=2), 'by="batch"'),
        (lambda: us.Mix([5], 4, temperature=0), "temperature=0"),
        (lambda: us.Mix([5], 4, schedule={8: [1]}), "number of samples as until"),
        (lambda: us.Mix([5], 4, until=8, schedule={8: [1, 2]}), "2 weights for 1 sources"),
        (lambda: us.Mix([5], 4, until=8, schedule={8: [0]}), r"schedule\[8\] are 0"),
        (lambda: us.Mix([5, 0], 4, until=8, schedule={8: [1, 1]}), "nothing to draw"),
        (lambda: us.Mix([S(5, 1), S(10**6, 1e-15)], 4), "Raise the smallest weight"),
        (lambda: us.Mix([S(5, plan=us.Batches(6))], 4), "5 samples, but its Batches plan is for 6"),
        (lambda: us.Mix([S(9, plan=us.MultiScale(9, [32], 3))], 3), "tuples"),
        (lambda: us.Mix([S(3, plan=us.Buckets([1, 2, 3], batch_size=2))], 2), "varying sizes"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(us.UnisampleError, match=message):
        make()


@pytest.mark.parametrize("check_order", [True, False, "id"])
def test_check_order_is_a_bool_or_a_fields_name(check_order):
    assert us.Source([1], check_order=check_order).check_order == check_order


@pytest.mark.parametrize("check_order", ["", 1, None])
def test_any_other_check_order_is_refused(check_order):
    with pytest.raises(us.UnisampleError, match=r"check_order=.*name of the field"):
        us.Source([1], check_order=check_order)


def test_a_source_cannot_be_changed():
    with pytest.raises(TypeError, match="new one with that weight"):
        us.Source([1], 1).weight = 2
