import json
import logging
import subprocess
import sys

import pytest

import unisample as us
from tests.frozen import names

PLAN = us.Batches(4, 2)


@pytest.mark.parametrize(
    ("dataset", "plan", "options", "message"),
    [
        (range(5), PLAN, {}, "dataset has 5 samples, but the plan is for 4"),
        (range(5), us.Batches(indices=[5]), {}, "dataset has 5 samples"),
        (iter([]), PLAN, {}, "not a dataset"),
        (range(4), None, {}, "plan is missing"),
        (range(4), us.StreamMix([us.Source([1], 1)], 2), {}, "its own samples"),
        (range(4), PLAN, {"batch_size": 2}, "belongs to the plan"),
        (range(4), PLAN, {"time_out": 2}, "Did you mean 'timeout'"),
        (range(4), PLAN, {"persistent_workers": True}, "Pass num_workers"),
        (range(4), PLAN, {"num_workers": -1}, "num_workers=-1"),
        (range(4), PLAN, {"collate_fn": "pad"}, "not callable"),
        (range(4), PLAN, {"worker_init_fn": 5}, "not callable"),
        (range(4), PLAN, {"sources": "parts"}, "needs a Mix"),
        (range(4), us.Mix([4], 2), {"sources": "part"}, "Did you mean 'parts'"),
    ],
)
def test_bad_input(backend, dataset, plan, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.loader(dataset, plan, backend=backend, **options)


def test_every_public_name_is_recorded():
    modules = [module for module in names.MODULES if "jittor" not in module]
    missing = set(names.public_names(modules)) - set(json.loads(names.FILE.read_text()))
    assert not missing, "run: python -m tests.frozen.names"


MEMORY = """
import resource, numpy
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
import unisample as us
batch = next(iter(us.batch_sampler({plan})))
print(len(set(batch)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.parametrize(
    "plan",
    [
        "us.Mix([us.Source(7 * 10**11, 0.6), us.Source(3 * 10**11, 0.4)], 256)",
        "us.Batches(180_000_000, 256, shuffle=True)",
    ],
)
def test_the_first_batch_of_a_huge_plan_needs_little_memory(plan):
    # By way of a shell, since a process starts with the peak memory of the one that forked it.
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, MEMORY.format(plan=plan)]
    distinct, kilobytes = map(int, subprocess.check_output(command).split())
    assert distinct == 256
    assert 0 < kilobytes < 50_000


@pytest.mark.needs("jittor")
def test_one_of_jittors_own_datasets_counts_its_samples_not_its_batches():
    import jittor

    class Native(jittor.dataset.Dataset):
        def __getitem__(self, index):
            return index

    native = Native().set_attrs(total_len=40, batch_size=16)
    plan = us.Mix([native, us.Subset(native, [39])], 41, shuffle=False)
    (batch,) = us.loader(plan.dataset, plan, backend="jittor")
    assert batch.numpy().tolist() == [*range(40), 39]
    assert len(us.loader(native, us.Batches(native, 4), backend="jittor")) == 10
    assert [len(part) for part in us.split_dataset(native, (3, 1), 0)] == [30, 10]


def test_a_sources_name_stays_text_wherever_it_is_shown(caplog):
    name = "\x1b[2Jx\u202e"

    def load(*sources):
        plan = us.Mix([us.Source(range(8), 1, name="a"), *sources], 2, until=8)
        return plan, us.loader(plan.dataset, plan, backend="numpy", allow_changes=True)

    plan, loader = load(us.Source(range(8), 1, name=name))
    with caplog.at_level(logging.INFO, "unisample"):
        loader.load_state_dict(load()[1].state_dict())
    with pytest.raises(us.StateError) as refusal:
        load(us.Source(range(4), 1, name=name))[1].load_state_dict(loader.state_dict())
    with pytest.warns(us.UnisampleWarning) as warned:
        us.Mix([us.Source(2, 99, main=True), us.Source(8, 1, name=name)], 2)
    for shown in (plan, us.inspect(plan), caplog.text, refusal.value, warned[0].message):
        assert r"\x1b[2Jx\u202e" in str(shown)
        assert str(shown).replace("\n", "").isprintable()


def test_a_group_stands_in_place_of_the_rank():
    with pytest.raises(ValueError, match="group came with rank"):
        us.batch_sampler(us.Batches(4), backend="numpy", group=object(), rank=0)
    with pytest.raises(TypeError, match="group=3 is not one process group"):
        us.loader(range(4), us.Batches(4), backend="numpy", group=3)
