"""`threads=True`, on each backend."""

import gc
import importlib
import itertools
import os
import pickle
import random
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.backends.native import PLAN, Broken, Made, expected
from tests.streams.sources import Parts, Seekable
from tests.workers.processes import output_of
from unisample.errors import WorkerError
from unisample.testing.subject import array, loop
from unisample.workers.job import get_worker_info


def running():
    return {thread for thread in threading.enumerate() if thread.name.startswith("unisample")}


@pytest.fixture
def load(backend):
    def make(dataset=range(24), plan=PLAN, **options):
        options = {"num_workers": 2, "threads": True, **options}
        return us.loader(dataset, plan, backend=backend, **options)

    before = running()
    yield make
    gc.collect()
    assert running() <= before


def test_nothing_is_pickled_or_copied(load):
    lock, readers = threading.Lock(), set()
    data = Made(lambda _: readers.add((os.getpid(), threading.get_ident())) or lock)
    assert all(batch is lock for batch in load(data, collate_fn=lambda samples: samples[0]))
    assert [pid for pid, _ in readers] == [os.getpid()] * 2
    assert threading.get_ident() not in {thread for _, thread in readers}


def test_large_batches_that_are_kept_stay_as_they_are(load):
    batches = list(load(Made(lambda index: np.full((100, 100), index, "float32"))))
    assert [array(batch)[:, -1, -1].tolist() for batch in batches] == expected(0)


def test_no_global_generator_is_touched(load, backend):
    def states():
        own = None
        if backend == "torch":
            own = importlib.import_module("torch").get_rng_state().tolist()
        return pickle.dumps((random.getstate(), np.random.get_state(), own))

    loader = load()
    before = states()
    assert loop(loader) == expected(0)
    assert states() == before


def test_each_thread_is_started_once_and_knows_itself(load):
    started, data = [], Made(lambda _: (get_worker_info().id, get_worker_info().dataset is data))
    loader = load(data, us.Batches(24), worker_init_fn=started.append, persistent_workers=True)
    assert loop(loader, 4) == loop(loader, 4) == [[[0], [True]], [[1], [True]]] * 2
    assert (sorted(started), get_worker_info()) == ([0, 1], None)
    loader.close()


@pytest.mark.parametrize("persistent", [False, True])
def test_breaks_and_peeks(load, persistent):
    loader, seen = load(persistent_workers=persistent), []
    assert loop(loader, 3) == expected(0)[:3]
    for batch in loader:
        seen.append(array(batch).tolist())
        if len(seen) == 3:
            next(iter(loader))
    assert [seen, loop(loader)] == [expected(1), expected(2)]
    assert len(running()) >= 2 * persistent


def test_a_batch_that_the_loop_lets_go_is_freed(load):
    batches = iter(load(collate_fn=lambda _: Made(None), prefetch_factor=1, num_workers=1))
    first = weakref.ref(next(batches))
    next(batches)
    next(batches)
    assert first() is None


def test_an_exception_is_the_very_one_and_ends_the_threads(load):
    error, before, seen = Broken("a.png", code=threading.Lock()), running(), []

    def sample(index):
        if index == 5:
            raise error
        return index

    with pytest.raises(Broken) as caught:
        seen.extend(load(Made(sample), us.Batches(24, 2)))
    assert (len(seen), caught.value, running()) == (2, error, before)
    assert "raise error" in "".join(traceback.format_exception(caught.value))


def test_an_exception_in_worker_init_fn(load):
    with pytest.raises(KeyError):
        list(load(worker_init_fn={0: None}.__getitem__))


def test_timeout(load):
    release = threading.Event()
    with pytest.raises(WorkerError, match=r"timeout=0\.1 "):
        list(load(Made(lambda _: release.wait()), timeout=0.1))
    release.set()
    for thread in running():
        thread.join()


def test_closing_under_a_loop_is_an_error_in_that_loop(load):
    loader = load()
    batches = iter(loader)
    next(batches)
    loader.close()
    with pytest.raises(WorkerError, match="stopped while this loop ran"):
        next(batches)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_workers": 0}, "threads=True is for workers"),
        ({"multiprocessing_context": "fork"}, "is for worker processes"),
        ({"threads": 2}, "threads=2 is not a bool"),
    ],
)
def test_bad_input(load, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        load(**options)


class Shuffled:
    """A stream that shuffles by the generator which all threads share."""

    def __iter__(self):
        return iter(random.sample(range(60), 60))


class Counting:
    """A stream that keeps its place on itself."""

    def __iter__(self):
        self.place = 100
        while self.place < 130:
            time.sleep(0.0001)
            self.place += 1
            yield self.place - 1


def test_a_stream_that_shuffles_itself_loses_nothing(load):
    mix = us.StreamMix([us.Source(Shuffled(), 1)], 4)
    assert sorted(itertools.chain(*loop(load(mix, None, num_workers=3)))) == list(range(60))


def test_an_iterable_that_all_threads_would_read_is_refused_and_the_way_out_works(load):
    def mix(counting):
        sources = [us.Source(Parts(range(30)), 1), us.Source(counting, 1)]
        return us.StreamMix(sources, 4, until="each_once")

    with pytest.raises(us.UnisampleError, match=r"source 1 is an iterable.*Pass a callable"):
        load(mix(Counting()), None, num_workers=3)
    part = mix(lambda shard: itertools.islice(Counting(), shard.number, None, shard.total))
    seen = itertools.chain(*loop(load(part, None, num_workers=3)))
    assert sorted(seen) == [*range(30), *range(100, 130)]


def test_a_start_method_that_is_set_later_is_refused(load):
    loader = load()
    with pytest.raises(us.UnisampleError, match="is for worker processes"):
        loader.multiprocessing_context = "spawn"


@pytest.mark.parametrize("ending", ["", "batches.close()"])
def test_a_program_that_ends_in_mid_loop_lets_the_task_under_way_finish(tmp_path, ending):
    source = f"""
        import threading, time, unisample as us

        def collate(indices):
            if indices[0]:
                started.set()
                time.sleep(3)
                print("finished", *indices)

        started = threading.Event()
        options = dict(num_workers=1, threads=True, collate_fn=collate)
        batches = iter(us.loader(range(9), us.Batches(9), **options))
        next(batches), started.wait()
        {ending}
    """
    assert output_of(tmp_path, source) == "finished 1\n"


@settings(max_examples=20)
@pytest.mark.filterwarnings("ignore:.*take unequal steps")
@given(
    wrap=st.sampled_from([list, Seekable, Parts]),
    until=st.sampled_from(["main", "longest", "each_once", 30]),
    workers=st.integers(1, 3),
    rank=st.integers(0, 1),
    steps=st.integers(2, 4),
)
def test_a_stream_gives_the_batches_and_states_that_it_does_in_processes(
    wrap, until, workers, rank, steps
):
    def make(**options):
        sources = [us.Source(wrap(range(40)), 2, main=True), us.Source(wrap(range(50, 63)), 1)]
        where = {"backend": "numpy", "rank": rank, "world_size": 2, "num_workers": workers}
        return us.loader(us.StreamMix(sources, 3, until=until), tail="exact", **where, **options)

    def places(state):
        """Without the sources' own states, which a worker may have taken a few items earlier."""
        marks = filter(None, state["position"].pop("marks") + state["position"].pop("starts"))
        return state, [[*mark[:4], [source[:2] for source in mark[4]]] for mark in marks]

    def run(first, second):
        before = loop(first, steps), places(first.state_dict())
        second.load_state_dict(first.state_dict())
        return before, loop(second), loop(second), places(second.state_dict())

    threads, processes = {"threads": True}, {"multiprocessing_context": "fork"}
    assert run(make(**threads), make(**processes)) == run(make(**processes), make(**threads))
