"""Shuffled sources lose nothing, on any ranks and workers and after any restart."""

import functools
import importlib
import io
import itertools
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import alone, buffered, epoch_in_legs, load, through_json

S = us.Source
BY_THE_SEED = [sources.OnRandom, sources.OnNumpy, sources.InPlace, sources.NestedInPlace]
BY_THE_PASS = [
    sources.ByEpoch,
    sources.ByEpochInPlace,
    sources.OnItsOwnGenerator,
    sources.Rewinding,
]
ITERABLES = [*BY_THE_SEED, *BY_THE_PASS, sources.Forgetful]
CALLABLES = [sources.ShuffledThenCut, sources.CutThenShuffled, sources.FilesShuffledInside]
ALL = list(range(400))


@given(
    st.lists(
        st.tuples(st.sampled_from(ITERABLES + CALLABLES), st.integers(9, 150)),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 9),
    st.integers(1, 3),
    st.lists(st.tuples(st.sampled_from([0, 0, 1, 2]), st.integers(2, 12)), max_size=2),
    st.sampled_from([0, 0, 2, 3]),
    st.integers(0, 9),
)
@settings(max_examples=50)
def test_each_item_comes_once_a_pass(kinds, batch_size, world, legs, workers, seed):
    bounds = list(itertools.pairwise([0, *itertools.accumulate(size for _, size in kinds)]))
    data = [kind(range(*bound)) for (kind, _), bound in zip(kinds, bounds, strict=True)]

    def make():
        listed = [S(stream, 1 + number) for number, stream in enumerate(data)]
        return us.StreamMix(listed, batch_size, until="each_once", seed=seed)

    if any(kind in CALLABLES for kind, _ in kinds):
        legs = [(workers, steps) for _, steps in legs]
    assert sorted(epoch_in_legs(make, [*legs, (workers, None)], world)) == list(
        range(bounds[-1][1])
    )


@given(st.sampled_from(ITERABLES), st.integers(1, 3), st.integers(0, 2), st.integers(2, 30))
@settings(max_examples=40)
def test_later_passes_are_whole_too_and_the_same_after_a_restart(kind, world, workers, steps):
    data = kind(range(70))

    def make():
        return alone(data, 5, until=210)

    seen = epoch_in_legs(make, [(workers, steps), (2 - workers, None)], world)
    unbroken = flat(make())
    assert [sorted(unbroken[at : at + 70]) for at in (0, 70, 140)] == [list(range(70))] * 3
    assert seen == unbroken if world == 1 else sorted(seen) == sorted(unbroken)


@pytest.mark.parametrize(("world", "workers"), [(1, 1), (2, 0), (2, 2)])
def test_a_buffer_on_random_resumes_whole(world, workers):
    legs = [(workers, 20), (workers, None)]
    assert sorted(epoch_in_legs(lambda: alone(sources.OnRandom(ALL)), legs, world)) == ALL


@pytest.mark.parametrize("kind", [*BY_THE_SEED, *BY_THE_PASS, *CALLABLES])
@pytest.mark.parametrize("until", [None, 400])
def test_each_pass_and_each_seed_has_an_order_of_its_own(kind, until):
    mix = alone(kind(range(400)), until=until)
    orders = [tuple(flat(mix)) for _ in range(3)]
    assert len(set(orders)) == 3
    if kind not in BY_THE_PASS:
        assert tuple(flat(us.StreamMix(mix.sources, 8, until=until, seed=1))) not in orders


def test_workers_that_are_new_interpreters_agree_too():
    kinds = (sources.OnRandom, sources.OnItsOwnGenerator, sources.ByEpoch)
    mix = us.StreamMix([S(kind(map(str, ALL[:50])), 1) for kind in kinds], 8, until=400)
    spawned = load(mix, num_workers=2, multiprocessing_context="spawn")
    assert [list(spawned), list(spawned)] == [list(mix), list(mix)]


def test_two_sources_draw_apart_and_the_batch_size_changes_nothing():
    def parts(batch_size):
        mix = us.StreamMix([S(sources.OnNumpy(ALL), 1), S(sources.OnNumpy(ALL), 1)], batch_size)
        return [flat(part) for part in zip(*(batch.parts for batch in mix), strict=True)]

    assert parts(3) == parts(64)
    assert parts(3)[0] != parts(3)[1]


@pytest.mark.parametrize("kind", ITERABLES)
def test_the_callers_source_and_generators_stay_as_they_were(kind):
    def draws():
        return random.gauss(0, 1), np.random.randn()

    def run(between):
        random.seed(1), np.random.seed(1)
        return [(draws(), between())[0] for _ in range(5)]

    source = kind(range(400))
    batches = iter(load(alone(source)))
    assert run(batches.__next__) == run(int)
    assert pickle.dumps(source) == pickle.dumps(kind(range(400)))


class OnFramework(sources.InOrder):
    def __init__(self, items, name):
        self.items, self.name = items, name

    def __iter__(self):
        framework = importlib.import_module(self.name)
        return buffered(self.items, 30, lambda n: int(framework.randint(0, n, [1]).item()))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("torch", "paddle")]
)
def test_a_frameworks_generator_belongs_to_the_pass_too(name):
    framework, seed = importlib.import_module(name), us.backends.load_backend(name).seed
    seed(1)
    expected = framework.rand([3]).tolist()
    seed(1)
    mix = alone(OnFramework(range(100), name))
    assert sorted(epoch_in_legs(lambda: mix, [(0, 3), (2, 2), (0, None)], 2)) == ALL[:100]
    assert flat(mix) != flat(mix)
    assert framework.rand([3]).tolist() == expected


def test_parts_that_are_nothing_but_draws_differ():
    def made_up(_shard):
        while True:
            yield random.random()

    def make():
        return alone(made_up, until=96)

    seen = epoch_in_legs(make, [(2, 3), (2, None)], 2)
    assert len(set(seen)) == 96
    assert sorted(seen) == sorted(epoch_in_legs(make, [(2, None)], 2))


@pytest.mark.parametrize("header", [[], [-1] * 20])
def test_parts_that_only_begin_alike_draw_the_same(header):
    def part(shard):
        yield from header
        yield from (frozenset([n]) for n in sources.ShuffledThenCut(ALL)(shard))

    seen = epoch_in_legs(lambda: alone(part), [(2, None)])
    assert len(set(seen) - {-1}) == 400


def test_a_source_that_seeds_by_its_own_count_keeps_counting():
    class Counting(sources.OnItsOwnGenerator):
        def __iter__(self):
            self.count = getattr(self, "count", 0) + 1
            self.generator.seed(self.count)
            return super().__iter__()

    mix, source = alone(Counting(ALL)), Counting(ALL)
    assert [flat(mix) for _ in range(3)] == [list(source) for _ in range(3)]


def test_threads_give_the_same_order_though_the_collate_fn_draws():
    def noisy(samples):
        return [[random.random() for _ in range(2000)] and samples][0]

    mix = alone(sources.OnRandom(ALL))
    assert list(load(mix, num_workers=3, threads=True, collate_fn=noisy)) == list(load(mix))


def test_threads_refuse_a_callable_that_draws_and_the_way_out_works():
    threads = {"num_workers": 2, "threads": True}
    with pytest.raises(us.UnisampleError, match=r"threads share.*random.Random\(shard.seed\)"):
        list(load(alone(sources.ShuffledThenCut(ALL)), **threads))

    def part(shard):
        return random.Random(shard.seed).sample(ALL, 400)[shard.number :: shard.total]

    assert sorted(flat(load(alone(part), **threads))) == ALL


class Epochs:
    def __init__(self, count):
        self.count, self.told = count, {"epoch": None}

    def set_epoch(self, epoch):
        self.told["epoch"] = epoch

    def __iter__(self):
        return iter([self.told["epoch"]] * self.count)


@pytest.mark.parametrize(
    ("until", "side"),
    [("main", [[0, 1, 2], [3, 4, 5]]), ("longest", [[0, 100_000], [1, 100_001]])],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_set_epoch_is_told_the_pass_on_a_copy(until, side, workers):
    data = Epochs(3), Epochs(1)
    mix = us.StreamMix([S(data[0], 1, main=True), S(data[1], 1)], 6, until=until)
    loader = load(mix, num_workers=workers)
    assert [flat(loader), flat(loader)] == [[0, 0, 0, *side[0]], [1, 1, 1, *side[1]]]
    assert [source.told for source in data] == [{"epoch": None}] * 2


def test_a_callers_own_set_epoch_gets_a_warning_and_the_way_out_works():
    class Curriculum(sources.ByEpoch):
        def __iter__(self):
            return (self.epoch for _ in itertools.count())

    def run(**options):
        source = Curriculum([])
        loader = load(alone(source, 1, until=1, **options))
        return [(source.set_epoch(epoch), *flat(loader))[1] for epoch in range(3)]

    with pytest.warns(us.UnisampleWarning, match="yours has no effect.*set_epoch=False"):
        assert run() == [0, 0, 0]
    assert run(set_epoch=False) == [0, 1, 2]


class Closing(sources.ByEpoch):
    def __init__(self, items):
        self.file = io.StringIO(" ".join(map(str, items)))

    def __iter__(self):
        return buffered(
            map(int, self.file.getvalue().split()), 20, random.Random(self.epoch).randrange
        )

    def __del__(self):
        self.file.close()


class Forwarding:
    def __init__(self, items):
        self.inner = sources.ByEpoch(items)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __iter__(self):
        return iter(self.inner)


class InStages(sources.ByEpoch):
    def __init__(self, items, bind):
        self.items, self.stages = items, [bind(self)]

    def shuffled(self):
        return super().__iter__()

    def __iter__(self):
        return self.stages[0]()


@pytest.mark.parametrize(
    "make",
    [
        Closing,
        Forwarding,
        lambda items: InStages(items, lambda own: own.shuffled),
        lambda items: InStages(items, lambda own: lambda: own.shuffled()),
        lambda items: InStages(items, lambda own: functools.partial(InStages.shuffled, own)),
    ],
)
def test_a_source_that_is_awkward_to_copy_is_told_too(make):
    mix, plain = alone(make(ALL)), alone(sources.ByEpoch(ALL))
    assert [flat(mix) for _ in range(3)] == [flat(plain) for _ in range(3)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_change_between_epochs_reaches_the_copy(workers):
    source = sources.ByEpoch([[n] for n in range(99)])
    loader = load(alone(source, until=16, check_order=False), num_workers=workers)
    assert {len(item) for item in flat(loader)} == {1}
    source.items[:] = [item * 2 for item in source.items]
    assert {len(item) for item in flat(loader)} == {2}


def test_split_takes_names_in_any_order():
    def part(shard):
        names = random.Random(shard.number).sample("abcdefgh", 8)
        return shard.split(names, lambda name: [f"{name}{n}" for n in range(4)])

    assert len(set(epoch_in_legs(lambda: alone(part), [(0, None)], 2))) == 32


@pytest.mark.parametrize("key", ["starts", "marks"])
def test_a_state_whose_keys_come_from_several_ranks(key):
    loaders = [load(alone(sources.Parts(ALL), until=96), rank, 2) for rank in (0, 1)]
    rests = [(list(loader), list(loader))[1][3:] for loader in loaders]
    for loader in loaders:
        loader.set_epoch(1)
        list(itertools.islice(loader, 3))
    state, other = (loader.state_dict() for loader in loaders)
    state["position"][key] = other["position"][key]
    for loader in loaders:
        loader.load_state_dict(state)
    assert list(map(list, loaders)) == rests


class Place:
    def __init__(self):
        self.at = 0


class KeptIn:
    """A source with a state, which keeps its place in the given kind of thing."""

    def __init__(self, holder):
        self.holder = holder

    def _slot(self):
        return (vars(self.holder), "at") if isinstance(self.holder, Place) else (self.holder, 0)

    def state_dict(self):
        holder, key = self._slot()
        return {"at": int(holder[key])}

    def load_state_dict(self, state):
        holder, key = self._slot()
        holder[key] = state["at"]

    def __iter__(self):
        while (at := self.state_dict()["at"]) < 20:
            self.load_state_dict({"at": at + 1})
            yield at


@pytest.mark.parametrize("holder", [{0: 0}, [0], np.zeros(1, int), Place()], ids=type)
def test_a_peek_moves_nothing(holder):
    source = KeptIn(holder)
    loader = load(alone(source, 4))
    next(iter(loader))
    assert source.state_dict() == {"at": 0}
    assert flat(loader) == flat(loader) == ALL[:20]


def test_a_place_that_no_copy_can_have_is_put_back():
    loader = load(alone(KeptIn(memoryview(bytearray(1))), 4))
    next(iter(loader))
    assert flat(loader) == flat(loader) == ALL[:20]


def resumed_after(steps, make):
    first, second = load(make()), load(make())
    seen = flat(itertools.islice(first, steps))
    second.load_state_dict(through_json(first.state_dict()))
    return seen, second


def test_quick_reads_nothing_again_and_loses_what_the_state_forgets():
    reads = []
    source = sources.Forgetful(range(400), reads.append)
    seen, resumed = resumed_after(20, lambda: alone(source, resume="quick"))
    seen += flat(resumed)
    assert reads == list(range(1, 401))
    assert len(seen) == len(set(seen)) == 400 - 19


def released(place, pass_number=0):
    """A state as the first release wrote it, 160 items into a pass."""
    plan = {"kind": "StreamMix", "seed": 0, "weights": [1], "until": 1200, "drop_last": False}
    taken = 400 * pass_number + 160
    marks = [[0, taken, taken, [], [[pass_number, 160, *place]]]]
    position = {"starts": [None], "marks": marks, "steps": taken // 8, "lane": 0, "rank": 0}
    position |= {"done": False, "cut_short": False}
    return {"format": 1, "plan": plan, "epoch": 0, "position": position}


def test_a_released_state_finishes_its_pass_without_set_epoch_over_any_restarts():
    class ByNumber(sources.ByEpoch):
        epoch = 0

    first, second = (load(alone(ByNumber(ALL), until=1200)) for _ in range(2))
    first.load_state_dict(released([0, None], pass_number=1))
    seen = flat(itertools.islice(first, 5))
    second.load_state_dict(through_json(first.state_dict()))
    passes = flat(alone(ByNumber(ALL), until=1200))
    assert seen + flat(second) == passes[160:400] + passes[800:]


def test_a_released_state_resumes_by_the_sources_own():
    reads = []
    loader = load(alone(sources.Seekable(ALL, reads.append), until=1200))
    loader.load_state_dict(released([160, {"position": 160}]))
    assert (next(iter(loader)), len(reads)) == (ALL[160:168], 8)


@pytest.mark.parametrize("kind", [sources.OnRandom, sources.OnItsOwnGenerator])
def test_a_released_state_of_a_source_that_drew_gets_a_warning(kind):
    loader = load(alone(kind(ALL), until=1200))
    loader.load_state_dict(released([0, None], pass_number=1))
    with pytest.warns(us.UnisampleWarning, match="the rest of this pass may lose some items"):
        seen = flat(loader)
    assert sorted(seen[240:]) == ALL
