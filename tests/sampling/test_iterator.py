"""An exception costs one batch."""

import contextlib
import copy
import gc
import os
import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.backends.native import Made
from tests.workers.processes import workers
from unisample.errors import WorkerError
from unisample.testing.subject import loop, plain

FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}
WAYS = {"here": {}, "forked": FORKED, "threads": {"num_workers": 2, "threads": True}}
each_way = pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)


def failing(*bad, kind=KeyError, size=100):
    def sample(index):
        if index in bad:
            raise kind(index)
        return index

    return Made(sample, size)


def caught(batches):
    """All that an iterator gives, with the type of each exception in its batch's place."""
    seen = []
    while True:
        try:
            seen.append(plain(next(batches)))
        except StopIteration:
            return seen
        except Exception as error:
            seen.append(type(error))


@each_way
@pytest.mark.parametrize(("kind", "raised"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_the_other_99_batches_come(backend, options, kind, raised):
    loader = us.loader(failing(3, kind=kind), us.Batches(100), backend=backend, **options)
    assert caught(iter(loader)) == [raised if n == 3 else [n] for n in range(100)]
    assert loader.state_dict()["position"] == 100


def fussy(samples):
    if 2 in samples:
        raise ZeroDivisionError
    return samples


def numbers(shard):
    return iter(range(shard.number, 12, shard.total))


@pytest.mark.parametrize("source", [range(12), numbers], ids=["plain", "callable"])
@each_way
def test_a_streams_collate_fn(source, options):
    def make(collate_fn):
        mix = us.StreamMix([us.Source(source, 1)], 2)
        return us.loader(mix, backend="numpy", collate_fn=collate_fn, **options)

    whole, loader, resumed = loop(make(list)), make(fussy), make(list)
    assert caught(iter(loader)) == [ZeroDivisionError if 2 in b else b for b in whole]
    with pytest.raises(ZeroDivisionError):
        loop(loader)
    resumed.load_state_dict(loader.state_dict())
    assert loop(resumed) == whole[next(n for n, batch in enumerate(whole) if 2 in batch) :]


@given(bad=st.sets(st.integers(0, 7)), calls=st.integers(1, 8))
def test_a_failed_batch_counts_as_passed_once_the_caller_goes_on(bad, calls):
    loader = us.loader(failing(*bad, size=8), us.Batches(8), backend="numpy")
    batches = iter(loader)
    for index in range(calls):
        if index in bad:
            with pytest.raises(KeyError):
                next(batches)
        else:
            assert next(batches).tolist() == [index]
    assert loader.state_dict()["position"] == calls - (calls - 1 in bad)
    caught(batches)


def test_a_batch_that_cannot_be_sent_or_made_a_tensor_costs_no_other(backend):
    import numpy as np

    def collate_fn(samples):
        return threading.Lock() if samples == [1] else samples

    loader = us.loader(range(3), us.Batches(3), backend=backend, collate_fn=collate_fn, **FORKED)
    first, error, last = caught(iter(loader))
    assert (first, issubclass(error, WorkerError), last) == ([0], True, [2])
    odd = {"paddle": np.array([2**63], "uint64"), "jittor": np.array([1j])}.get(backend)
    if odd is not None:
        first, error, last = caught(iter(us.loader([0, odd, 2], us.Batches(3), backend=backend)))
        assert (first, issubclass(error, TypeError), last) == ([0], True, [2])


@pytest.mark.parametrize("way", ["forked", "threads"])
def test_a_loop_that_ends_on_one_leaves_no_worker_even_while_it_is_kept(backend, way):
    loop(us.loader([0], us.Batches(1), backend=backend, **FORKED))
    before = workers(), threading.active_count()
    loader = us.loader(failing(3), us.Batches(100), backend=backend, **WAYS[way])
    gc.disable()
    try:
        with pytest.raises(KeyError) as kept:
            loop(loader)
        assert (workers(), threading.active_count()) == before
    finally:
        gc.enable()
    assert (kept.value.args, loader.state_dict()["position"]) == ((3,), 3)


@pytest.mark.parametrize("way", ["forked", "threads"])
def test_a_comprehension_that_ends_on_one_leaves_no_worker_once_it_is_handled(backend, way):
    loop(us.loader([0], us.Batches(1), backend=backend, **FORKED))
    before = workers(), threading.active_count()
    loader = us.loader(failing(3), us.Batches(100), backend=backend, **WAYS[way])
    gc.disable()
    try:
        with contextlib.suppress(KeyError):
            [plain(batch) for batch in loader]
        assert (workers(), threading.active_count()) == before
    finally:
        gc.enable()
    assert loader.state_dict()["position"] == 3


def test_an_iterator_that_is_held_goes_on_after_a_comprehension_has_failed():
    batches = iter(us.loader(failing(1, size=3), us.Batches(3), backend="numpy"))
    with pytest.raises(KeyError):
        sum(len(batch) for batch in batches)
    assert loop(batches) == [[2]]


def test_a_loop_that_cannot_go_on_says_so_and_the_way_out_works(tmp_path):
    def die_once(index):
        if index == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return index

    loader = us.loader(Made(die_once, 8), us.Batches(8), backend="numpy", **FORKED)
    *seen, death, end = caught(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert (death, end, seen + loop(loader)) == (WorkerError, WorkerError, [[n] for n in range(8)])


@each_way
def test_a_source_that_fails_does_not_end_the_loop_in_silence(options):
    class Source:
        def __iter__(self):
            yield from range(5)
            raise OSError

    loader = us.loader(us.StreamMix([us.Source(Source(), 1)], 2), backend="numpy", **options)
    assert caught(iter(loader)) == [[0, 1], [2, 3], OSError, WorkerError]


def test_the_iterator_has_a_length_and_can_be_closed(backend):
    before, loader = workers(), us.loader(range(10), us.Batches(10, 3), backend=backend, **FORKED)
    batches = iter(loader)
    assert (len(batches), plain(next(batches)), len(batches)) == (4, [0, 1, 2], 4)
    batches.close()
    loader.close()
    assert (list(batches), workers() - before) == ([], set())
    endless = iter(us.loader(us.StreamMix([us.Source(range(3), 1)], 2), backend=backend))
    assert endless
    assert plain(list(endless)) == [[0, 1], [2]]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_loader_can_be_copied(backend, clone):
    plan = us.Batches(10, 3, shuffle=True)
    loader = us.loader(range(10), plan, backend=backend, persistent_workers=True, **FORKED)
    loop(loader)
    copied = clone(loader)
    assert loop(copied) == [plan.batch(j, 1).tolist() for j in range(4)]
    loader.close()
    copied.close()
