"""Workers seed, and show themselves to, every framework that is imported."""

import importlib
import itertools

import numpy as np
import pytest

import unisample as us
from tests.backends.native import Made
from tests.sampling.test_iterator import FORKED
from tests.workers.processes import output_of
from unisample.testing.subject import loop

FRAMEWORKS = ("torch", "paddle", "jittor")
HOMES = {"torch": "torch.utils.data", "paddle": "paddle.io", "jittor": "unisample.backends.jittor"}
across = pytest.mark.parametrize(
    ("name", "other"),
    [
        pytest.param(*pair, marks=pytest.mark.needs(*pair))
        for pair in itertools.product(("numpy", *FRAMEWORKS), FRAMEWORKS)
        if pair[0] != pair[1]
    ],
)


def noise(framework):
    module = importlib.import_module(framework)
    module.rand([1]).numpy()  # Jittor compiles it now
    return Made(lambda _: repr(module.rand([1]).item()), 8)


def worker_info(framework):
    return importlib.import_module(HOMES[framework]).get_worker_info


@across
def test_another_frameworks_draws_differ_and_repeat_after_a_restart(name, other):
    def make(backend, num_workers):
        options = {**FORKED, "num_workers": num_workers}
        return us.loader(noise(other), us.Batches(8, 2), backend=backend, **options)

    loader, resumed = make(name, 2), make(other, 1)
    first = loop(loader)
    resumed.load_state_dict(loader.state_dict())
    second = loop(loader)
    assert len(set(np.ravel([first, second]))) == 16
    assert loop(resumed) == second


@across
def test_another_frameworks_worker_info(name, other):
    info = worker_info(other)
    dataset = Made(lambda _: [info().id, info().num_workers, len(info().dataset)], 3)
    loader = us.loader(dataset, us.Batches(3), backend=name, collate_fn=list, **FORKED)
    assert (loop(loader), info()) == ([[[n % 2, 2, 3]] for n in range(3)], None)

    class Seen:
        def __iter__(self):
            return (info() is None for _ in range(2))

    hidden = us.loader(us.StreamMix([us.Source(Seen(), 1)], 1), backend=name, **FORKED)
    assert loop(hidden) == [[True]] * 2


@pytest.mark.parametrize(
    "other", [pytest.param(n, marks=pytest.mark.needs("jittor", n)) for n in FRAMEWORKS[:2]]
)
def test_on_jittors_data_loader(other):
    from unisample.backends.jittor import DataLoader

    info = worker_info(other)

    class Sharded(importlib.import_module(HOMES[other]).IterableDataset):
        def __iter__(self):
            return iter(range(info().id, 8, info().num_workers))

    assert sorted(np.ravel(loop(DataLoader(Sharded(), 2, **FORKED)))) == list(range(8))
    loader = DataLoader(noise(other), 2, **FORKED)
    assert len(set(np.ravel([loop(loader), loop(loader)]))) == 16


LATE = """
    import importlib, random, sys
    import unisample as us

    class Noise(list):
        def __getitem__(self, index):
            return repr((importlib.import_module(sys.argv[1]).rand([1]).item(), random.random()))

    def epoch():
        options = dict(backend="numpy", num_workers=1, multiprocessing_context="fork")
        return list(us.loader(Noise(range(4)), us.Batches(4, 2), **options))

    late = epoch()
    assert not {"torch", "paddle", "jittor"} & set(sys.modules)
    importlib.import_module(sys.argv[1])
    print(late == epoch())
"""


@pytest.mark.parametrize("other", [pytest.param(n, marks=pytest.mark.needs(n)) for n in FRAMEWORKS])
def test_a_framework_that_the_dataset_imports_in_the_worker(other, tmp_path):
    assert output_of(tmp_path, LATE, other).endswith("True\n")


def test_a_framework_that_no_adapter_can_load_gets_a_warning(tmp_path):
    source = """
        import sys, types, unisample as us
        sys.modules["paddle"] = types.ModuleType("paddle")
        options = dict(backend="numpy", num_workers=1, multiprocessing_context="fork")
        print(list(us.loader([7], us.Batches(1), **options)))
    """
    output = output_of(tmp_path, source)
    assert (output.count("Workers can't seed paddle"), output.endswith("[array([7])]\n")) == (
        1,
        True,
    )


@pytest.mark.needs("jittor")
def test_jittor_is_confined_before_it_is_seeded(monkeypatch):
    """Until then its seed goes to the GPU's generator too, which a fork must not touch."""
    import jittor

    calls = []
    for name in ("jt_init_subprocess", "set_seed"):
        call = getattr(jittor, name)
        monkeypatch.setattr(jittor, name, lambda *a, c=call, n=name: (calls.append(n), c(*a)))
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    loader = us.loader([0], us.Batches(1), backend="jittor", collate_fn=lambda _: calls, **options)
    assert next(iter(loader))[:2] == ["jt_init_subprocess", "set_seed"]
