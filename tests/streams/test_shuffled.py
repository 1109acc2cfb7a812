"""Shuffled sources lose nothing, on any ranks and workers and after any restart."""

import functools
import importlib
import itertools
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import (
    Parts,
    alone,
    buffered,
    epoch_in_legs,
    load,
)

S = us.Source
ALL = list(range(400))
BY_THE_SEED = [sources.OnRandom, sources.OnNumpy, sources.InPlace, sources.NestedInPlace]


BY_THE_PASS = [
    sources.ByEpoch,
    sources.ByEpochInPlace,
    sources.OnItsOwnGenerator,
    sources.Rewinding,
]


ITERABLES = [*BY_THE_SEED, *BY_THE_PASS, sources.Forgetful]


CALLABLES = [sources.ShuffledThenCut, sources.CutThenShuffled, sources.FilesShuffledInside]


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


def in_a_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


@pytest.mark.parametrize("generator", [random, np.random])
def test_a_loop_in_a_thread_leaves_the_main_threads_generators(generator):
    turns = threading.Barrier(2, timeout=60)

    class Waiting:
        def __iter__(self):
            for number in range(8):
                turns.wait(), turns.wait()
                yield number

    generator.seed(1)
    expected, drawn = [generator.random() for _ in range(9)], []
    generator.seed(1)
    with ThreadPoolExecutor(1) as executor:
        loop = executor.submit(flat, load(alone(Waiting(), 2)))
        for _ in range(8):
            turns.wait()
            drawn.append(generator.random())  # while the source is in the middle of an item
            turns.wait()
        assert loop.result() == ALL[:8]
    assert [*drawn, generator.random()] == expected


def test_workers_of_a_loop_in_a_thread_have_generators_of_their_own():
    mix = alone(sources.OnRandom(ALL))
    assert in_a_thread(lambda: flat(load(mix, num_workers=2))) == flat(mix)


def test_a_source_that_draws_in_a_threads_loop_is_whole_or_refused():
    assert sorted(in_a_thread(lambda: flat(alone(sources.OnRandom(ALL))))) == ALL
    for kind in (sources.OnRandom, sources.ShuffledThenCut):
        with pytest.raises(us.UnisampleError, match="main thread"):
            in_a_thread(functools.partial(flat, load(alone(kind(ALL), until=400), 0, 2)))
    in_any_order = alone(lambda shard: sources.ByClock(Parts(ALL)(shard)), until=400)
    assert sorted(in_a_thread(lambda: flat(load(in_any_order, 0, 2)))) == ALL[::2]
