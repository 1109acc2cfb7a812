import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import (
    batch_sizes,
    batches_of,
    build,
    build_mix,
    build_sampler,
    flat,
    mix_arguments,
    quietly,
    reasons,
    sampler,
)
from tests.streams.sources import Parts, Seekable, load, through_json

pytestmark = pytest.mark.filterwarnings("ignore:.*take unequal steps")
S = us.Source
never_drawn_is_fine = pytest.mark.filterwarnings("ignore:.*is never drawn")
tails = st.sampled_from(["pad", "drop", "exact"])


def sources(arguments, wrap=list):
    sizes, weights, mains, _ = arguments
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [S(wrap(range(*b)), weights[n], main=n in mains) for n, b in enumerate(bounds)]


@never_drawn_is_fine
@given(mix_arguments(), batch_sizes, st.booleans(), st.sampled_from([list, Seekable, Parts]))
def test_over_lists_it_is_an_unshuffled_mix(arguments, size, drop_last, wrap):
    options = {"until": arguments[3], "drop_last": drop_last}
    plan = build_mix(sources(arguments), size, shuffle=False, **options)
    if drop_last and not plan.num_batches():
        with pytest.raises(us.UnisampleError, match="does not fill one step"):
            list(us.StreamMix(sources(arguments, wrap), size, **options))
        return
    if drop_last and wrap is Parts and isinstance(plan.until, int):
        # A callable is not asked for what a short last batch would hold, so that comes next.
        plan = build_mix(sources(arguments), size, shuffle=False, until=plan.until // size * size)
    mix = us.StreamMix(sources(arguments, wrap), size, **options)
    for epoch in range(3):
        batches = list(mix)
        assert batches == batches_of(plan, epoch)
        for batch in batches:
            owners = [source for source, part in enumerate(batch.parts) for _ in part]
            assert (len(batch.parts), owners) == (len(plan.sizes), plan.source_of(batch).tolist())
    jumped = us.StreamMix(sources(arguments, wrap), size, **options)
    jumped.set_epoch(2)
    assert list(jumped) == batches_of(plan, 2)


@never_drawn_is_fine
@given(mix_arguments(), batch_sizes, st.booleans(), st.integers(1, 4), tails)
def test_ranks_get_what_they_would_of_a_mix(arguments, size, drop_last, world, tail):
    options = {"until": arguments[3], "drop_last": drop_last}
    plan = build_mix(sources(arguments), size, shuffle=False, **options)
    for rank in range(world):
        expected = build_sampler(plan, rank, world, tail)
        loader = load(us.StreamMix(sources(arguments), size, **options), rank, world, tail=tail)
        assert [list(loader), list(loader)] == [list(expected), list(expected)]


@never_drawn_is_fine
@given(
    mix_arguments().filter(lambda arguments: min(arguments[0]) > 1),
    st.integers(3, 6),
    st.integers(1, 2),
    st.sampled_from([list, Seekable, Parts]),
    st.booleans(),
)
@settings(max_examples=30)
def test_resuming_twice_at_every_position(arguments, size, world, wrap, drop_last):
    until = arguments[3]
    unless = reasons(
        ("must not", drop_last and until == "each_once"),
        ("leaves none", drop_last and isinstance(until, int) and until < size * world),
    )
    options = {"until": until, "drop_last": drop_last, "unless": unless}
    mix = build(us.StreamMix, sources(arguments, wrap), size, **options)

    def run(state):
        loader = build(load, mix, world - 1, world, unless=unless)
        if state is not None:
            loader.load_state_dict(through_json(state))
        for epoch in range(state["epoch"] if state else 0, 2):
            loader.set_epoch(epoch)
            for batch in loader:
                yield batch, loader.state_dict()
            yield None, loader.state_dict()

    unbroken = list(run(None))
    for at, (_, state) in enumerate(unbroken):
        before = list(itertools.islice(run(state), 1 + at % 2))
        resumed = before + list(run(before[-1][1]))
        assert [b for b, _ in resumed if b] == [b for b, _ in unbroken[at + 1 :] if b]


@pytest.mark.parametrize("until", ["longest", "each_once", 900])
def test_a_source_with_a_state_is_neither_read_again_nor_changed(until):
    reads = []
    source = Seekable(range(1000), reads.append)
    first, second = (us.StreamMix([S(source, 1), S(["a", "b"], 1)], 10, until=until) for _ in "ab")
    batches = iter(first)
    list(itertools.islice(batches, 60))
    second.load_state_dict(through_json(first.state_dict()))
    expected = next(batches)
    reads.clear()
    assert next(iter(second)) == expected
    assert 0 < len(reads) < 80
    assert source.position == 0


def test_a_state_of_plain_streams_loads_on_other_ranks_and_workers():
    mix = us.StreamMix([S(range(50), 2), S(range(50, 70), 1)], 4, until="each_once")
    loaders = [load(mix, rank, 2, num_workers=2) for rank in (0, 1)]
    seen = flat(flat(itertools.islice(loader, 3) for loader in loaders))
    assert loaders[0].state_dict() == loaders[1].state_dict()
    for rank in range(3):
        resumed = load(mix, rank, 3, num_workers=rank)
        resumed.load_state_dict(loaders[0].state_dict())
        seen += flat(resumed)
    assert sorted(seen) == list(range(70))


@pytest.mark.parametrize("persistent", [False, True])
def test_callables_beside_iterables_on_ranks_and_workers(persistent):
    mix = us.StreamMix(
        [S(Parts(range(50)), 2), S(Seekable(range(50, 70)), 1)], 4, until="each_once"
    )
    loaders = [load(mix, rank, 2, num_workers=3, persistent_workers=persistent) for rank in (0, 1)]
    ranks = [list(loader) for loader in loaders]
    assert sorted(flat(flat(ranks))) == list(range(70))
    list(itertools.islice(loaders[0], 4))
    for rank in (0, 1):  # rank 1 finds its own place from rank 0's state
        loaders[rank].load_state_dict(through_json(loaders[0].state_dict()))
    assert [list(loader) for loader in loaders] == [steps[4:] for steps in ranks]
    with pytest.raises(us.StateError, match="workers is 3 in the state and 1 here"):
        load(mix, 0, 2).load_state_dict(loaders[0].state_dict())


@pytest.mark.parametrize(("tail", "sizes"), [("exact", [23, 22, 22]), ("pad", [23] * 3)])
def test_an_int_until_gives_all_ranks_equal_steps(tail, sizes):
    mix = us.StreamMix([S(Parts(range(500)), 1)], 5, until=67)
    loaders = [load(mix, rank, 3, num_workers=2, tail=tail) for rank in range(3)]
    epochs = [[list(loader) for loader in loaders] for _ in range(2)]
    assert [len(loader) for loader in loaders] == [len(steps) for steps in epochs[1]] == [5] * 3
    assert [len(flat(steps)) for steps in epochs[1]] == sizes
    assert max(Counter(flat(flat(flat(epochs)))).values()) == 1


def test_a_callable_is_told_its_pass_and_a_seed():
    shards = []
    mix = us.StreamMix([S(range(4), 1), S(lambda shard: shards.append(shard) or ["ab"], 1)], 4)
    list(mix), list(mix)
    assert [shard[:4] for shard in shards] == [(0, 1, e, n) for e in (0, 1) for n in range(3)]
    assert len({shard.seed for shard in shards}) == 6


def test_an_endless_generator_carries_on_from_where_a_loop_stopped():
    mix = us.StreamMix([S(itertools.count(), 1)], 2, until=6)
    assert flat(mix) + flat(itertools.islice(mix, 2)) + flat(mix) == list(range(16))


def test_one_shot_iterators_serve_one_epoch():
    mix = us.StreamMix([S(iter("ab"), 1), S(iter("xy"), 1)], 2)
    assert list(mix) == [["a", "x"], ["b", "y"]]
    with pytest.raises(us.UnisampleError, match="one-shot"):
        list(mix)


@pytest.mark.parametrize("until", [12, 22])
def test_short_epochs_reach_every_workers_part(until):
    mix = us.StreamMix([S(Parts(range(400)), 1)], 4, until=until)
    loader, jumped = (load(mix, num_workers=4, persistent_workers=True) for _ in range(2))
    epochs = [list(loader) for _ in range(4)]
    assert Counter(batch[0] % 4 for batch in flat(epochs)) == dict.fromkeys(range(4), len(loader))
    assert len(set(flat(flat(epochs)))) == 4 * until
    jumped.set_epoch(3)
    assert list(jumped) == epochs[3]


@pytest.mark.parametrize("wrap", [list, Parts])
@pytest.mark.parametrize("tail", ["exact", "drop"])
def test_a_loop_of_exactly_len_steps_is_a_whole_epoch(wrap, tail):
    mix = us.StreamMix([S(wrap(range(200)), 1)], 4, until=17)
    whole, counted = ([load(mix, rank, 2, tail=tail) for rank in (0, 1)] for _ in range(2))
    for _ in range(3):
        assert [list(itertools.islice(c, len(c))) for c in counted] == list(map(list, whole))
    counted[1].load_state_dict(counted[0].state_dict())
    assert list(counted[1]) == list(whole[1])


def test_a_finished_epoch_has_one_state_on_all_ranks():
    loaders = [load(us.StreamMix([S(range(5), 1)], 2), rank, 2, tail="exact") for rank in (0, 1)]
    assert [len(list(loader)) for loader in loaders] == [2, 1]
    assert loaders[0].state_dict() == loaders[1].state_dict()


@pytest.mark.parametrize("at", [0, 8, 9])
def test_a_source_that_failed_once_is_read_again(at):
    faults = [OSError("try again")]

    def flaky(shard):
        for item in range(20):
            if item == at and faults:
                raise faults.pop()
            yield item

    mix, seen = us.StreamMix([S(flaky, 1)], 4), []
    with pytest.raises(OSError, match="try again"):
        seen.extend(mix)
    mix.load_state_dict(mix.state_dict())
    assert flat([*seen, *mix]) == list(range(20))


def test_an_iterator_that_rewinds_itself_is_no_one_shot():
    class Rewinding:
        def __iter__(self):
            self.items = iter("ab")
            return self

        def __next__(self):
            return next(self.items)

    assert flat(us.StreamMix([S(Rewinding(), 1)], 2, until=5)) == list("ababa")


def test_a_source_that_is_never_reached_gets_a_warning():
    with pytest.warns(us.UnisampleWarning, match="source 1 is never drawn"):
        list(us.StreamMix([S(range(6), 1000, main=True), S(["x"], 1)], 3))


def test_len_needs_an_int_until():
    assert len(us.StreamMix([S([1], 1)], 4, until=10)) == 3
    with pytest.raises(TypeError, match="no len"):
        len(us.StreamMix([S([1], 1)], 4))


def test_a_stream_that_has_shrunk_is_noticed():
    first, second = (us.StreamMix([S(range(size), 1)], 4) for size in (20, 5))
    list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    with pytest.raises(us.StateError, match="ended after 5 items, but 8"):
        list(second)


@pytest.mark.parametrize(
    "damage",
    [
        {"marks": []},
        {"marks": [[0, 1]]},
        {"marks": [[5, 0, 0, [], [[0, 0, 0, None]]]]},
        {"marks": [[0, 0, 0, [0], [[0, 0, 0, None]]]]},
        {"lane": 1},
        {"done": 0},
        {"steps": "2"},
        {"x": 1},
    ],
)
def test_a_damaged_position_is_refused(damage):
    mix = us.StreamMix([S(range(8), 1)], 4)
    state = mix.state_dict()
    with pytest.raises(us.StateError, match="damaged"):
        mix.load_state_dict({**state, "position": {**state["position"], **damage}})
    assert mix.state_dict() == state


def once(shard):
    return [] if shard.pass_number else [1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: us.StreamMix([[1], [2]], 2), "weight of source 0 is missing"),
        (lambda: us.StreamMix([S(5, 1)], 2), "not a stream"),
        (lambda: us.StreamMix([S("data.txt", 1)], 2), "not a stream"),
        (lambda: us.StreamMix([S(lambda: [1], 1)], 2), "takes a Shard"),
        (lambda: us.StreamMix([S([1], 1, shuffle=True)], 2), "own order"),
        (lambda: S([1], 1, resume="fast"), "resume='fast'"),
        (lambda: us.StreamMix([S([1], 1, resume="quick")], 2), "has no state_dict"),
        (lambda: us.Mix([S([1], 1, resume="quick")], 2), "is for a StreamMix"),
        (lambda: us.Mix([S([1], 1, check_order=False)], 2), "is for a StreamMix"),
        (lambda: list(us.StreamMix([S(lambda shard: None, 1)], 2)), "returned None"),
        (lambda: list(us.StreamMix([S([1], 1), S([], 1)], 2)), "source 1 is empty"),
        (lambda: list(us.StreamMix([S(once, 1)], 2, until=9)), "empty after starting again"),
        (lambda: list(us.StreamMix([S(iter([1]), 1)], 2, until=9)), "one-shot"),
        (lambda: load(us.StreamMix([S(iter([1]), 1)], 2), num_workers=2), "one-shot"),
        (lambda: load(us.StreamMix([S(once, 1)], 2), 0, 2, tail="pad"), "no rank knows"),
        (lambda: load(us.StreamMix([S([1], 1)], 2, until=3, drop_last=True), 0, 2), "leaves none"),
        (
            lambda: list(load(us.StreamMix([S([1, 2, 3], 1)], 2, drop_last=True), 0, 2)),
            "leaves none",
        ),
        (lambda: sampler(us.StreamMix([S([1], 1)], 2)), "us.loader"),
    ],
)
def test_bad_input(make, message):
    with quietly(), pytest.raises(us.UnisampleError, match=message):
        make()


@pytest.mark.parametrize("wrap", [list, Seekable, Parts])
@pytest.mark.parametrize("until", [2, 6])
def test_a_loop_that_is_left_at_its_only_batch_which_is_the_last(wrap, until):
    def make():
        return load(us.StreamMix([S(wrap(range(20)), 1)], 2, until=until))

    saver, resumed = make(), make()
    list(itertools.islice(saver, until // 2 - 1))
    resumed.load_state_dict(saver.state_dict())
    assert list(itertools.islice(resumed, 1)) == [[until - 2, until - 1]]
    resumed.set_epoch(1)
    assert next(iter(resumed)) == [until, until + 1]
