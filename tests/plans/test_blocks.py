import functools
import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import batches_of, chi_square_is_usual, flat, sampler, seeds, stored

SIZES = [40 + n * 7919 % 81 for n in range(128)]
BLOCK = np.repeat(np.arange(len(SIZES)), SIZES)


def opens(plan, ranks, kept, epochs=1):
    """How often the first source's blocks are opened by ranks that keep `kept` of them open."""
    count = 0
    for rank in range(ranks):
        source, read = sampler(plan, rank, ranks), functools.lru_cache(kept)(int)
        drawn = np.array(flat(flat(source for _ in range(epochs))))
        list(map(read, BLOCK[drawn[drawn < len(BLOCK)]].tolist()))
        count += read.cache_info().misses
    return count / len(SIZES)


def take(source, steps):
    return flat(itertools.islice(source, steps))


def changing(plan, state=None):
    source = us.batch_sampler(plan, backend="numpy", rank=0, world_size=1, allow_changes=True)
    if state is not None:
        source.load_state_dict(json.loads(json.dumps(state)))
    return source


def mix(sizes, batch_size=8, weight=1, size=None, **blocks):
    """Indices from 50 on are the source's in blocks."""
    shuffle = us.Blocks(sizes, **{"window": 2, "readers": 3, **blocks})
    web = us.Source(size or sum(sizes), weight, name="web", shuffle=shuffle)
    return us.Mix([us.Source(50, 1, name="code"), web], batch_size, until=1000)


def web(indices):
    return [index - 50 for index in indices if index >= 50]


@given(stored(), st.integers(1, 7), seeds)
@settings(max_examples=30)
def test_each_pass_has_each_sample_once(data, batch_size, seed):
    size, blocks = data
    alone = us.Batches(size, batch_size, shuffle=blocks, seed=seed)
    assert sorted(flat(batches_of(alone, 1))) == list(range(size))
    mixed = us.Mix([us.Source(size, shuffle=blocks)], batch_size, until=2 * size, seed=seed)
    source = sampler(mixed)
    passes = np.reshape(flat(source) + flat(source), (4, size))
    assert (np.sort(passes) == np.arange(size)).all()


def test_readers_take_turns_and_each_has_one_window_of_blocks_at_a_time():
    plan = us.Batches(240, 7, shuffle=us.Blocks(10, window=4, readers=3, run=5))
    parts = np.reshape(flat(batches_of(plan)), (-1, 3, 5)).transpose(1, 0, 2) // 10
    windows = [set(window) for window in parts.reshape(6, 40).tolist()]
    assert [len(window) for window in windows] == [4] * 6
    assert set.union(*windows) == set(range(24))


def test_a_part_starts_with_its_small_window():
    order = np.array(flat(batches_of(us.Batches(90, 7, shuffle=us.Blocks(10, window=4))))) // 10
    assert [len(set(window)) for window in np.split(order, [10, 50])] == [1, 4, 4]


def test_any_sample_is_as_likely_to_come_first_and_windows_are_shuffled_apart():
    plan = us.Batches(24, 24, shuffle=us.Blocks(4, window=1))
    orders = np.array([plan.batch(0, epoch) for epoch in range(480)])
    assert chi_square_is_usual(np.bincount(orders[:, 0], minlength=24), 20)
    assert chi_square_is_usual(np.bincount(orders[:, 0] % 4 * 4 + orders[:, 4] % 4), 30)


def test_each_block_is_opened_by_about_one_rank():
    plan = us.Batches(len(BLOCK), 16, shuffle=us.Blocks(SIZES, window=4, readers=4))
    assert opens(plan, 4, 4) < 1.1


@pytest.mark.parametrize("options", [{}, {"by": "batch", "run_length": 4}])
def test_a_reader_stays_with_its_rank_from_pass_to_pass(options):
    blocks = us.Blocks(SIZES, window=4, readers=4)
    sources = [us.Source(len(BLOCK), 3, shuffle=blocks), us.Source(100, 1)]
    assert opens(us.Mix(sources, 16, until=4 * len(BLOCK) // 64 * 64, **options), 4, 4) < 3 * 1.06


def test_one_size_leaves_the_rest_to_the_last_block():
    one, listed = (us.Batches(23, 4, shuffle=us.Blocks(s, window=1)) for s in (10, [10, 10, 3]))
    assert batches_of(one) == batches_of(listed)
    assert one.fingerprint(0, 0) == listed.fingerprint(0, 0)
    assert not us.Batches(0, 4, shuffle=us.Blocks(10)).num_batches()


def test_any_size_and_any_run():
    blocks = us.Blocks(2**52, window=2**62, readers=1000, run=2**62)
    plan = us.Batches(2**62, 64, shuffle=blocks)
    assert len({*plan.batch(0).tolist(), *plan.batch(plan.num_batches() - 1).tolist()}) == 128
    assert len(pickle.dumps(plan)) < 20_000


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "threads": True}])
def test_a_loader_gives_the_plans_batches(backend, options):
    plan = us.Batches(30, 4, shuffle=us.Blocks(5, window=2, readers=2))
    loader = us.loader(list(range(30)), plan, backend=backend, **options)
    assert [batch.tolist() for batch in loader] == batches_of(plan)


PLANS = {
    "Batches": lambda sizes, batch, **blocks: us.Batches(
        sum(sizes), batch, shuffle=us.Blocks(sizes, **{"readers": 3, **blocks})
    ),
    "Mix": mix,
}


@pytest.mark.parametrize("make", PLANS.values(), ids=PLANS)
@pytest.mark.parametrize("blocks", [{"readers": 1}, {"run": 4}])
def test_a_state_loads_under_another_batch_size(make, blocks):
    saved, resumed = (sampler(make([20, 30, 25], size, **blocks)) for size in (8, 6))
    take(loop := iter(saved), 2)
    resumed.load_state_dict(saved.state_dict())
    assert sorted(take(resumed, 4)) == sorted(take(loop, 3))


@pytest.mark.parametrize(("kind", "run"), [("Batches", 8), ("Mix", 4)])
def test_a_state_is_refused_by_another_order(kind, run):
    make, saved = PLANS[kind], sampler(PLANS[kind]([20, 30, 25], 8))
    take(saved, 2)
    with pytest.raises(us.StateError, match=f"Pass run={run} to them.*keep up to 3 blocks"):
        sampler(make([20, 30, 25], 6)).load_state_dict(saved.state_dict())
    sampler(make([20, 30, 25], 6, run=run)).load_state_dict(saved.state_dict())
    for other, message in [
        (make([30, 20, 25], 8), "Blocks may have other sizes[.]"),
        (make([20, 30, 25], 8, window=1), "the plan window=1. Pass window=[28] to"),
        (make([20, 30, 25], 8, readers=1), "the plan readers=1. Pass readers=3 to"),
    ]:
        with pytest.raises(us.StateError, match=message):
            sampler(other).load_state_dict(saved.state_dict())


def test_new_weights_leave_a_sources_order_as_it_is():
    plan = mix([20, 30, 25])
    order = web(take(sampler(plan), 100))
    scheduled = us.Mix(plan.sources, 8, until=1000, schedule={20: [1, 5]})
    assert web(take(sampler(scheduled), 50))[:300] == order[:300]
    source = changing(plan)
    drawn = take(loop := iter(source), 3)
    source.set_weights({"web": 3})
    drawn += take(loop, 3) + take(changing(plan, source.state_dict()), 50)
    assert web(drawn)[:300] == order[:300]


@pytest.mark.parametrize("change", [{"weight": 3}, {"batch_size": 12}])
def test_a_change_that_would_move_the_run_is_refused_with_a_way_out(change):
    saved = changing(mix([20, 30, 25]))
    drawn = take(saved, 3)
    with pytest.raises(us.StateError, match="Pass run=4 "):
        changing(mix([20, 30, 25], **change), saved.state_dict())
    drawn += take(changing(mix([20, 30, 25], run=4, **change), saved.state_dict()), 30)
    assert web(drawn)[:150] == web(take(sampler(mix([20, 30, 25])), 50))[:150]


@pytest.mark.parametrize("steps", [3, 25])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_source_that_grows_finishes_its_pass_over_the_old_blocks(steps, is_listed):
    listed = ([20, 30, 25], [20, 30, 25, 9], [20, 30, 25, 9, 11, 5])
    plans = [mix(sizes) if is_listed else mix(20, size=sum(sizes)) for sizes in listed]
    state, drawn, old = None, [], 75 * (1 + steps // 20)
    for plan, count in zip(plans, (steps, 2, 80), strict=True):
        source = changing(plan, state)
        drawn += web(take(source, count))
        state = source.state_dict()
    assert drawn[:old] == web(take(sampler(plans[0]), 50))[:old]
    assert sorted(drawn[old : old + 100]) == list(range(100))


@pytest.mark.parametrize("sizes", [[30, 20, 25], [9, 20, 30, 25]])
def test_other_blocks_are_refused_inside_a_pass(sizes):
    saved = changing(mix([20, 30, 25]))
    changing(mix(sizes), saved.state_dict())
    take(saved, 3)
    with pytest.raises(us.StateError, match="give it a new name"):
        changing(mix(sizes), saved.state_dict())


def packed_mix(weight=1, seed=0, **blocks):
    """Its source in blocks is 60 samples in packed rows, and has an empty block."""
    lengths = [1 + n * 7919 % 11 for n in range(60)]
    data = [[n] * length for n, length in enumerate(lengths)]
    rows = us.Packed(data, lengths, 6, split=True, blocks=[15, 0, 20, 10, 15], seed=seed)
    shuffle = us.Blocks(rows.blocks, **{"window": 2, "readers": 2, **blocks})
    sources = [us.Source(50, 1, name="code"), us.Source(rows, weight, name="web", shuffle=shuffle)]
    return us.Mix(sources, 8, until=1000)


def test_packed_rows_in_blocks_keep_their_order_over_changes_and_restarts():
    plan, source = packed_mix(), changing(packed_mix())
    drawn = take(loop := iter(source), 3)
    source.set_weights({"web": 3})
    drawn += take(loop, 2)
    resumed = changing(packed_mix(), source.state_dict())
    drawn += (after := take(resumed, 2))
    assert after == take(loop, 2)
    assert len(web(drawn)) == 3 * 4 + 4 * 6 < plan.sizes[1]
    drawn += take(changing(packed_mix(weight=7, run=4), resumed.state_dict()), 20)
    assert web(drawn) == web(take(sampler(plan), 44))
    assert sorted(web(drawn)[: plan.sizes[1]]) == list(range(plan.sizes[1]))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "another packing"), ({"window": 1}, "window=2 to"), ({"weight": 3}, "run=4 to")],
)
def test_packed_rows_in_blocks_refuse_another_packing_or_order_inside_a_pass(change, message):
    saved = changing(packed_mix())
    changing(packed_mix(**change), saved.state_dict())
    take(saved, 3)
    with pytest.raises(us.StateError, match=message):
        changing(packed_mix(**change), saved.state_dict())


def test_a_window_of_packed_rows_reads_one_window_of_stored_blocks():
    sizes = [15, 0, 20, 10, 15]
    rows = us.Packed([[1, 2, 3]] * 60, [3] * 60, 6, blocks=sizes)
    order = flat(batches_of(us.Batches(rows, 4, shuffle=us.Blocks(rows.blocks, window=1))))
    read = np.repeat(np.arange(5), sizes)[np.concatenate(list(map(rows.members, order)))]
    assert sorted(block for block, _ in itertools.groupby(read)) == [0, 2, 3, 4]


@pytest.mark.parametrize("until", [20, 60, "shortest"])
def test_inspect_counts_the_samples_that_are_seen(until):
    sources = [us.Source(75, 1, shuffle=us.Blocks(10, window=2, readers=3)), us.Source(20, 1)]
    plan = us.Mix(sources, 4, until=until)
    drawn = {index for epoch in range(3) for index in flat(batches_of(plan, epoch)) if index < 75}
    assert us.inspect(plan, epochs=3).sources[0].never_seen == 75 - len(drawn)


def test_reports_can_ask_for_each_sources_blocks():
    inner = us.Batches(30, 3, shuffle=us.Blocks(7))
    sources = [
        us.Source(30, 1, shuffle=us.Blocks(9)),
        us.Source(30, 1, plan=inner),
        us.Source(5, 1),
    ]
    own, planned, plain = us.Mix(sources, 8)._block_orders()
    assert (own.run, 3 * own.share, own.sizes.tolist()) == (3, 8, [9, 9, 9, 3])
    assert own.block_of(np.array([8, 9, 29])).tolist() == [0, 1, 3]
    assert (planned, plain) == (*inner._block_orders(), None)


@pytest.mark.parametrize(
    "sizes", ["10", "1e1", "[10, 10, 3]", "sizes.txt", "{file: s.csv, column: n}"]
)
def test_a_plan_file_can_say_it(sizes, tmp_path):
    (tmp_path / "sizes.txt").write_text("10\n10\n3\n")
    (tmp_path / "s.csv").write_text("file,n\na,10\nb,10\nc,3\n")
    own = f"size: 23, shuffle: {{sizes: {sizes}, window: 1, readers: 2, run: 3}}"
    blocks = us.Blocks(10, window=1, readers=2, run=3)
    for text, plan in [
        (f"kind: Batches, {own}", us.Batches(23, 4, shuffle=blocks)),
        (f"kind: Mix, sources: [{{{own}}}]", us.Mix([us.Source(23, shuffle=blocks)], 4)),
    ]:
        (tmp_path / "plan.yaml").write_text(f"{{version: 1, batch_size: 4, {text}}}")
        assert batches_of(us.load_plan(tmp_path / "plan.yaml")) == batches_of(plan)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: us.Blocks([]), r"sizes=\[\] holds no samples"),
        (lambda: us.Blocks([0, 0]), r"sizes=\[0, 0\] holds no samples"),
        (lambda: us.Blocks([3, -1]), r"sizes\[1\]=-1"),
        (lambda: us.Blocks([3, 1.5]), r"sizes\[1\]=1.5"),
        (lambda: us.Blocks([2**62] * 4), "sum to over"),
        (lambda: us.Blocks(us.Packed([[1]], [1], 4).blocks), r"Packed\(..., blocks=\)"),
        (lambda: us.Blocks(0), "sizes=0"),
        (lambda: us.Blocks("12"), "sizes='12'"),
        (lambda: us.Blocks(4, window=0), "window=0"),
        (lambda: us.Blocks(4, readers=0), "readers=0"),
        (lambda: us.Blocks(4, run=0), "run=0"),
        (lambda: us.Blocks([3, 3], readers=3), "readers=3 is more than the 2 blocks"),
        (lambda: setattr(us.Blocks(4), "run", 2), "can't be changed"),
        (lambda: us.Batches(8, shuffle=us.Blocks(4, readers=3)), "at most readers=2"),
        (lambda: us.Batches(8, shuffle=us.Blocks([3, 3])), "sum to 6, but data has 8"),
        (lambda: us.Batches(10**12, shuffle=us.Blocks(10)), "Pass sizes=10000,"),
        (lambda: us.Batches(indices=[1], shuffle=us.Blocks(1)), "came with indices"),
        (lambda: us.Batches(8, shuffle=us.Blocks), r"or Blocks\(...\)"),
        (lambda: mix([3, 3, 3], size=8), 'source "web" has 8'),
        (lambda: us.Mix([8], 2, shuffle=us.Blocks(4)), "Pass it to that Source"),
        (lambda: us.StreamMix([us.Source([1], 1, shuffle=us.Blocks(1))], 1), "needs indices"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(us.UnisampleError, match=message):
        make()


def test_a_block_without_samples_is_left_out():
    with_gaps, without = (us.Batches(9, 2, shuffle=us.Blocks(s)) for s in ([0, 4, 0, 5], [4, 5]))
    assert batches_of(with_gaps) == batches_of(without)


class Faulty:
    def __init__(self, size, bad):
        self.size, self.bad = size, bad

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index in self.bad:
            raise OSError(index)
        return index


@pytest.mark.filterwarnings("ignore:Sample")
@pytest.mark.parametrize("kind", ["Batches", "Source", "plan"])
def test_a_substitute_is_of_the_same_block_or_else_all_are_of_one_other(kind):
    data, blocks = Faulty(800, {*range(3, 800, 50), *range(80, 160)}), us.Blocks(80, window=2)
    plan = us.Batches(data, 8, shuffle=blocks)
    if kind != "Batches":
        own = us.Source(data, **({"plan": plan} if kind == "plan" else {"shuffle": blocks}))
        plan = us.Mix([us.Source([-1] * 7), own], 8, until="each_once")
        data = plan.dataset
    start = len(data) - 800
    loader = us.loader(data, plan, backend="numpy", max_errors=100, tail="pad")
    pairs = zip(flat(sampler(plan)), np.concatenate(list(loader)).tolist(), strict=True)
    moves = {((asked - start) // 80, given // 80) for asked, given in pairs if given >= 0}
    assert [asked for asked, given in moves if asked != given] == [1]
    assert len(loader.skipped) == 94


@pytest.mark.parametrize("sizes", [[1], [1, 1], [40], [1, 30, 2, 7]])
def test_any_other_sample_may_be_a_substitute_once(sizes):
    plan = us.Batches(sum(sizes), 2, shuffle=us.Blocks(sizes))
    assert sorted(plan.substitutes(0, [0], 0)) == list(range(1, sum(sizes)))
