"""The number of workers never changes a batch, and the caller's generators stay as they were."""

import functools
import pickle
import random
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from unisample.backends import load_backend

KINDS = {
    "Random": (random.Random, lambda own: own.getrandbits(20)),
    "Generator": (np.random.default_rng, lambda own: int(own.integers(2**20))),
    "RandomState": (np.random.RandomState, lambda own: int(own.randint(2**20))),
    "another RandomState": (
        lambda seed: np.random.RandomState(np.random.PCG64(seed)),
        lambda own: int(own.randint(2**20)),
    ),
}


def global_draws(backend):
    draws = [random.getrandbits(20), int(np.random.randint(2**20)), int(np.random.randn() * 2**20)]
    if backend == "torch":
        draws.append(int(sys.modules["torch"].randint(2**20, [1])))
    elif backend == "paddle":
        draws.append(sys.modules["paddle"].randint(0, 2**20, [1]).item())
    return draws


class Dice:
    """Sample i is i, with a draw from each global generator and from each of its own."""

    def __init__(self, size, backend="numpy", **own):
        self.size, self.backend = size, backend
        self.own = {kind: KINDS[kind][0](seed) for kind, seed in own.items()}

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        own = [KINDS[kind][1](generator) for kind, generator in self.own.items()]
        return np.array([index, *global_draws(self.backend), *own])


def rows(loader, epochs=1):
    return [row for _ in range(epochs) for batch in loader for row in batch.tolist()]


def states(backend="numpy", *own):
    found = [random.getstate(), np.random.get_state(), *own]
    if backend == "torch":
        found.append(sys.modules["torch"].get_rng_state().tolist())
    elif backend == "paddle":
        found.append(sys.modules["paddle"].get_rng_state("cpu"))
    return pickle.dumps(found)


@pytest.fixture
def imported(backend):
    load_backend(backend)
    return backend


@settings(max_examples=6)
@given(
    st.integers(1, 12),
    st.integers(1, 4),
    st.dictionaries(st.sampled_from(sorted(KINDS)), st.integers(0, 9)),
    st.sampled_from(["batches", "mix", "stream"]),
    st.integers(0, 99),
)
def test_the_number_of_workers_never_changes_a_batch(imported, size, batch_size, own, kind, seed):
    data = Dice(size, imported, **own)

    def load(workers):
        options = {"backend": imported, "num_workers": workers}
        if kind == "stream":
            mix = us.StreamMix([us.Source(range(size), 1)], batch_size, seed=seed)
            return us.loader(mix, collate_fn=functools.partial(map_stack, data), **options)
        if kind == "mix":
            plan = us.Mix([data, Dice(5, imported, **own)], batch_size, seed=seed)
            return us.loader(plan.dataset, plan, **options)
        return us.loader(data, us.Batches(size, batch_size, shuffle=True, seed=seed), **options)

    def drawn(workers):
        loader = load(workers)
        return [np.asarray(batch.tolist()).tolist() for _ in range(2) for batch in loader]

    before = states(imported, data.own)
    assert drawn(0) == drawn(1) == drawn(3)
    assert states(imported, data.own) == before


def map_stack(data, indices):
    return np.stack([data[index] for index in indices])


def test_a_restart_without_workers_does_not_repeat_the_first_epochs_numbers():
    def load():
        return us.loader(Dice(8), us.Batches(8, 4), backend="numpy")

    first, second = load(), load()
    random.seed(0)
    earlier = rows(first)
    second.load_state_dict(first.state_dict())
    random.seed(0)
    assert rows(second) == rows(first) != earlier


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("persistent", [False, True])
def test_a_datasets_own_generator_gives_each_worker_and_epoch_other_numbers(kind, persistent):
    data, options = Dice(32, **{kind: 0}), {"num_workers": 2, "persistent_workers": persistent}
    loader = us.loader(data, us.Batches(32, 4), backend="numpy", **options)
    assert len({row[-1] for row in rows(loader, 2)}) == 64


class Pairs:
    def __init__(self, *seeds):
        self.generators = [np.random.default_rng(seed) for seed in seeds]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.array([generator.integers(2**30) for generator in self.generators])


@pytest.mark.parametrize("workers", [0, 2])
def test_twins_in_one_source_stay_equal_and_sources_and_seeds_differ(workers):
    plan = us.Mix([Pairs(0, 0, 1), Pairs(0, 0, 1)], 2, shuffle=False)
    drawn = rows(us.loader(plan.dataset, plan, backend="numpy", num_workers=workers))
    assert all(image == mask != other for image, mask, other in drawn)
    assert len({image for image, _, _ in drawn}) == 8


def test_a_transform_that_is_replaced_between_epochs_is_seeded_too():
    data = Pairs(0)
    loader = us.loader(data, us.Batches(4, 2), backend="numpy")
    rows(loader)
    data.generators = [np.random.default_rng(5)]
    other = us.loader(data, us.Batches(4, 2), backend="numpy", num_workers=2)
    other.set_epoch(1)
    assert rows(loader) == rows(other)


def test_a_global_generator_that_a_dataset_keeps_follows_the_batch():
    data = Dice(8)
    data.own["RandomState"] = np.random.mtrand._rand
    drawn = []
    for workers in (0, 2):
        np.random.seed(workers)
        drawn.append(rows(us.loader(data, us.Batches(8, 2), backend="numpy", num_workers=workers)))
    assert drawn[0] == drawn[1]


@pytest.mark.needs("torch")
def test_a_torch_generator_is_seeded_and_put_back():
    import torch

    class Noise(list):
        def __getitem__(self, index):
            return torch.randint(2**30, [1], generator=self.generator)

    data = Noise(range(8))
    data.generator = torch.Generator().manual_seed(0)
    before = data.generator.get_state()
    drawn = [
        rows(us.loader(data, us.Batches(8, 2), num_workers=n, backend="torch")) for n in (0, 2)
    ]
    assert drawn[0] == drawn[1]
    assert len({number for (number,) in drawn[0]}) == 8
    assert torch.equal(data.generator.get_state(), before)


@pytest.mark.needs("trainers")
def test_the_generator_of_a_hugging_face_transform_is_seeded():
    import datasets

    def noisy(generator, batch):
        return {"x": generator.integers(2**30, size=len(batch["x"]))}

    data = datasets.Dataset.from_dict({"x": range(8)})
    data = data.with_transform(functools.partial(noisy, np.random.default_rng(0)))
    loader = us.loader(data, us.Batches(8, 2), backend="numpy", num_workers=2)
    assert len({x for batch in loader for x in batch["x"].tolist()}) == 8


@pytest.mark.parametrize("normals", [0, 1])
def test_the_callers_draws_go_on_as_if_no_batch_had_been_read(normals):
    """NumPy makes normal numbers in pairs. Keeping the second takes a private name of its."""

    def draws(batches):
        np.random.seed(1)
        np.random.randn(normals)
        return [np.random.randn() for _ in batches]

    assert draws(us.loader(Dice(8), us.Batches(8, 2), backend="numpy")) == draws(range(4))


def test_a_loader_inside_a_dataset_leaves_the_outer_batch_its_numbers():
    class Nesting(Dice):
        def __getitem__(self, index):
            rows(us.loader(Dice(2), us.Batches(2), backend="numpy"))
            return super().__getitem__(index)

    inner, plain = (
        us.loader(kind(4), us.Batches(4, 2), backend="numpy") for kind in (Nesting, Dice)
    )
    assert rows(inner) == rows(plain)


def test_seed_workers_false_leaves_the_callers_generators_to_the_dataset():
    loader = us.loader(Dice(4), us.Batches(4, 2), backend="numpy", seed_workers=False)
    random.seed(3)
    drawn = [row[1] for row in rows(loader)]
    random.seed(3)
    assert drawn == [random.getrandbits(20) for _ in range(4)]


def test_a_loop_in_a_thread_does_not_swap_the_main_threads_generators():
    own, seen = np.random.get_bit_generator(), []

    class Looking(list):
        def __getitem__(self, index):
            seen.append(np.random.get_bit_generator() is own)
            return index

    thread = threading.Thread(
        target=list, args=[us.loader(Looking("ab"), us.Batches(2), backend="numpy")]
    )
    thread.start()
    thread.join()
    assert seen == [True, True]


def interrupted(batches, at):
    """The next batch; or None if Ctrl-C came at that line of unisample's."""
    lines = iter(range(10**9))

    def trace(frame, event, _argument):
        if "unisample" not in frame.f_globals.get("__name__", ""):
            return None
        # Python takes no signal between the test of a result and its return.
        is_return = frame.f_code.co_name == "__next__" and "result" in frame.f_locals
        if event == "line" and not is_return and next(lines) == at:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        return next(batches)
    except KeyboardInterrupt:
        return None
    finally:
        sys.settrace(None)


class Drawing:
    def __iter__(self):
        return (np.array([index, random.getrandbits(20)]) for index in range(6))


@pytest.mark.parametrize("step", [0, 1, 2])
@pytest.mark.parametrize("kind", ["plan", "stream"])
def test_ctrl_c_at_any_line_counts_no_batch_and_leaves_the_generators(kind, step):
    def load():
        if kind == "plan":
            return us.loader(Dice(6), us.Batches(6, 2, shuffle=True), backend="numpy")
        return us.loader(us.StreamMix([us.Source(Drawing(), 1)], 2, until=6), backend="numpy")

    whole, before = rows(load()), states()
    # Each of the last lines, which count the batch and put the generators back; and some others.
    total = next(at for at in range(0, 10**5, 50) if interrupted_run(load, step, at)[1] is not None)
    for at in sorted({*range(0, total, 23), *range(max(0, total - 130), total)}):
        loader, batch = interrupted_run(load, step, at)
        assert states() == before
        resumed = load()
        resumed.load_state_dict(loader.state_dict())
        resumed.set_epoch(0)
        assert rows(resumed) == whole[2 * (step + (batch is not None)) :], at


def interrupted_run(load, step, at):
    batches = iter(loader := load())
    for _ in range(step):
        next(batches)
    return loader, interrupted(batches, at)


def test_a_kept_generators_own_state_does_not_matter():
    def drawn(seed, previews):
        data = Dice(8, Generator=seed, Random=seed)
        loader, found = us.loader(data, us.Batches(8, 4), backend="numpy"), []
        for _ in range(2):
            found += rows(loader)
            for _ in range(previews):
                data[0]
        return found

    assert drawn(None, 0) == drawn(None, 0) == drawn(5, 1)


class Shared(list):
    rng = np.random.default_rng(0)

    def __getitem__(self, index):
        return self.rng.random()


def test_a_generator_of_the_class_is_seeded_too():
    def drawn(workers):
        data = Shared(range(8))
        return rows(us.loader(data, us.Batches(8, 2), backend="numpy", num_workers=workers), 2)

    assert drawn(0) == drawn(2)
    assert len(set(drawn(2))) == 16
