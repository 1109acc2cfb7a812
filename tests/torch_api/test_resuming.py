import itertools
import json
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import launch_as
from tests.torch_api.helpers import lists, name_of, seed_script
from unisample.testing.datasets import Noisy

DATA = range(13)


class Own:
    """Someone else's, with a generator that it keeps."""

    def __init__(self, generator):
        self.rng = generator

    def __len__(self):
        return len(DATA)

    def __iter__(self):
        self.rng.shuffle(order := list(DATA))
        return iter(order)


class Counting:
    """It counts its own epochs."""

    epoch = 0

    def __len__(self):
        return len(DATA)

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(len(DATA)).tolist())


ORDERS = {
    "counting": lambda d, g: {"sampler": Counting()},
    "in order": lambda d, g: {},
    "shuffle": lambda d, g: {"shuffle": True},
    "replacement": lambda d, g: {"sampler": d.RandomSampler(DATA, True, 40, g)},
    "weighted": lambda d, g: {"sampler": d.WeightedRandomSampler(DATA, 12, False, g)},
    "distributed": lambda d, g: {"sampler": d.DistributedSampler(DATA, 2, 1)},
    "Python's": lambda d, g: {"sampler": Own(random.Random(1))},
    "NumPy's": lambda d, g: {"sampler": Own(np.random.default_rng(1))},
}


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


@settings(max_examples=25)
@given(
    st.sampled_from(list(ORDERS)),
    st.booleans(),
    st.integers(1, 5),
    st.sampled_from([{}, {}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]),
    st.integers(0, 20),
    st.booleans(),
)
def test_a_restart_changes_no_index(api, kind, is_seeded, batch_size, workers, stop, names_next):
    def run(scripts_seed, state=None, first=0):
        """Each batch or epoch's end, with the epoch to go on in and the state after it."""
        seed_script(api, scripts_seed)
        generator = api.Generator().manual_seed(5) if is_seeded else None
        options = ORDERS[kind](api, generator) | workers
        loader = api.DataLoader(DATA, batch_size, generator=generator, **options)
        if state is not None:
            loader.load_state_dict(state)
        for epoch in range(first, 3):
            getattr(loader.sampler, "set_epoch", int)(epoch)
            for batch in loader:
                is_last = loader._progress.delivered == len(loader)
                is_next = is_last and (names_next or kind != "distributed")
                yield batch.tolist(), epoch + is_next, through_json(loader)
            yield None, epoch + 1, through_json(loader)
        loader.close()

    whole = list(run(1))
    stop %= len(whole)
    _, epoch, state = whole[stop]
    rest = list(run(2, state, epoch))
    assert [b for b, *_ in rest if b] == [b for b, *_ in whole[stop + 1 :] if b]
    if rest:  # and once more
        again = list(run(3, rest[0][2], rest[0][1]))
        assert [b for b, *_ in again if b] == [b for b, *_ in rest[1:] if b]


def test_no_sample_is_read_again_and_the_sampler_gets_its_epoch(api):
    read = []

    class Watched(list):
        def __getitem__(self, index):
            read.append(index)
            return index

    first, second = (
        api.DataLoader(Watched(DATA), 2, sampler=api.DistributedSampler(DATA, 1, 0)) for _ in "ab"
    )
    first.sampler.set_epoch(4)
    next(batches := iter(first)), next(batches)
    second.load_state_dict(state := first.state_dict())
    assert second.state_dict() == state
    assert lists(second) == lists(batches)
    assert len(read) == 4 + 2 * 9


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_endless_sampler_and_an_iterable_dataset(api, num_workers):
    class Stream(api.IterableDataset):
        def __iter__(self):
            info = api.get_worker_info()
            return iter(random.sample(range(99), 9) if info else range(9))

    class Endless:
        def __iter__(self):
            return itertools.cycle("abc")

    forked = {"multiprocessing_context": "fork"} if num_workers else {}  # for the local classes
    for data, options in (({"a": 0, "b": 1, "c": 2}, {"sampler": Endless()}), (Stream(), {})):
        options |= forked
        first, second = (api.DataLoader(data, 2, num_workers=num_workers, **options) for _ in "ab")
        next(batches := iter(first)), next(batches)
        second.load_state_dict(through_json(first))
        assert lists(itertools.islice(second, 9)) == lists(itertools.islice(batches, 9))


def test_a_sampler_that_does_not_repeat_is_refused(api):
    first, second = (api.DataLoader(DATA, 2, sampler=Own(random)) for _ in "ab")
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.raises(us.StateError, match="does not repeat"):
        next(iter(second))


def test_the_first_ranks_state_is_enough_only_where_ranks_are_seeded_alike(api, monkeypatch):
    def on(rank, is_distributed):
        launch_as(monkeypatch, rank, 2)
        own = api.RandomSampler(DATA, generator=rank)
        return api.DataLoader(
            DATA, 2, sampler=api.DistributedSampler(DATA) if is_distributed else own
        )

    states = [(next(iter(loader := on(0, kind))), loader.state_dict())[1] for kind in (False, True)]
    (second := on(1, True)).load_state_dict(states[1])
    assert lists(second) == lists(on(1, True))[1:]
    with pytest.raises(us.StateError, match="Save a state on each rank"):
        on(1, False).load_state_dict(states[0])


def test_a_plans_batch_sampler_keeps_the_place(api):
    plan = us.Batches(DATA, 2, shuffle=True)
    samplers = (us.batch_sampler(plan, backend=name_of(api)) for _ in "ab")
    first, second = (api.DataLoader(DATA, batch_sampler=s, num_workers=2) for s in samplers)
    next(batches := iter(first)), next(batches)
    second.load_state_dict(first.state_dict())
    assert lists(second) == lists(batches)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: [], "not a DataLoader's"),
        (lambda state: us.loader(DATA, us.Batches(DATA), backend="numpy").state_dict(), "not a D"),
        (lambda state: state | {"DataLoader": 2}, "Upgrade unisample"),
        (lambda state: state | {"loop": state["loop"][:-8]}, "damaged"),
        (lambda state: state | {"loop": 7}, "damaged"),
        (lambda state: state, "batch_size is 2 there and 3 here"),
    ],
)
def test_a_refused_state_changes_nothing(api, change, message):
    first, second = api.DataLoader(DATA, 2), api.DataLoader(DATA, 3)
    next(iter(first))
    with pytest.raises(us.StateError, match=message):
        second.load_state_dict(change(first.state_dict()))
    assert len(lists(second)) == 5


def test_a_loader_pickles_in_mid_loop(api):
    loader = api.DataLoader(DATA, 2, num_workers=1)
    next(batches := iter(loader))
    assert lists(pickle.loads(pickle.dumps(loader)))[1:] == lists(batches)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("restores", [False, True])
def test_torchs_global_generator_is_the_scripts(restores):
    import torch

    from unisample.backends.torch import DataLoader

    def make():
        return DataLoader(DATA, 2, sampler=torch.utils.data.WeightedRandomSampler(DATA, 12))

    next(batches := iter(first := make()))
    state, at_save = first.state_dict(), torch.get_rng_state()
    expected = lists(batches), lists(first)
    torch.set_rng_state(at_save) if restores else torch.manual_seed(9)
    before, second = torch.get_rng_state(), make()
    second.load_state_dict(state)
    assert lists(second) == expected[0]
    assert torch.equal(torch.get_rng_state(), before)
    assert (lists(second) == expected[1]) == restores


def test_a_finished_epoch_that_is_named_again_is_empty_once(api):
    first, second = (api.DataLoader(DATA, 5, sampler=api.DistributedSampler(DATA)) for _ in "ab")
    lists(first), second.load_state_dict(first.state_dict()), second.sampler.set_epoch(0)
    assert [lists(second), lists(second)] == [[], lists(first)]


def test_persistent_workers_that_were_closed_get_new_seeds(api):
    loader = api.DataLoader(Noisy(1, None), None, num_workers=1, persistent_workers=True)
    assert (list(loader), loader.close()) != (list(loader), loader.close())


@pytest.mark.parametrize("steps", [1, 3, None])
def test_a_sampler_that_counts_its_own_epochs(api, steps):
    first, second = (api.DataLoader(DATA, 5, sampler=Counting()) for _ in "ab")
    lists(first), lists(itertools.islice(batches := iter(first), steps))
    second.load_state_dict(first.state_dict())
    assert lists(second) == (lists(batches) or lists(first))
