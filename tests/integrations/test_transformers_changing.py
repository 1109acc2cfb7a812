"""`PlanTrainer` in one process, on a run that skips steps and changes its mix."""

import importlib
import itertools
import re

import pytest

import unisample as us

pytestmark = pytest.mark.needs("transformers")
FIRST = {"web": 0, "code": 40, "math": 70}


@pytest.fixture(scope="module")
def runs():
    return importlib.import_module("tests.integrations.transformers_runs")


def mix(runs, batch_size=4, until=32, **weights):
    sources = [
        us.Source(runs.Rows(FIRST[name], 20), weight, name=name)
        for name, weight in (weights or {"web": 3, "code": 1}).items()
    ]
    return us.Mix(sources, batch_size, until=until, seed=1)


def train(runs, folder, plan, resume=None, at=None, *, changes=True, **options):
    """`at` has what to do with the loader after a step, or under "begin", before all."""
    from transformers import TrainerCallback

    class Acting(TrainerCallback):
        def on_train_begin(self, args, state, control, **kwargs):
            (at or {}).get("begin", id)(kwargs["train_dataloader"])

        def on_step_end(self, args, state, control, **kwargs):
            (at or {}).get(state.global_step, id)(kwargs["train_dataloader"])

    trainer = runs.PlanTrainer(
        runs.Recording(),
        runs.arguments(folder, **{"save_steps": 99, **options}),
        train_plan=plan,
        loader_options={"allow_changes": changes},
        callbacks=[Acting()],
    )
    run = runs.finish(trainer, resume)
    return {**run, "seen": [numbers for numbers, _ in run["seen"]]}


def plain(plan, count, at=None, state=None):
    """The batches of a plain loop, with `at` by batches, and its state after them."""
    loader = us.loader(plan.dataset, plan, backend="numpy", allow_changes=True, collate_fn=list)
    if state is not None:
        loader.load_state_dict(state)
    seen = []
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        seen.append([row["number"] for row in batch])
        (at or {}).get(len(seen), id)(loader)
        if len(seen) == count:
            return seen, loader.state_dict()


def skip(steps):
    return lambda loader: loader.skip(steps)


def reweigh(loader):
    loader.set_weights({"code": 9})


@pytest.mark.parametrize(
    ("at", "options", "count", "steps"),
    [
        ({3: reweigh, 8: lambda loader: loader.set_weights([1, 0])}, {}, 16, [8]),
        ({2: skip(3), 4: reweigh}, {}, 13, [2, 8]),
        ({3: skip(15), 8: skip(1), 9: reweigh}, {"max_steps": 18}, 18, [3, 16]),
        ({5: skip(30)}, {}, 5, []),
    ],
    ids=["weights", "skip by epochs", "skip by steps", "skip past the end"],
)
def test_a_callback_acts_as_in_a_plain_loop(runs, tmp_path, at, options, count, steps):
    unbroken = train(runs, tmp_path, mix(runs), None, at, save_steps=1, **options)
    assert unbroken["seen"] == plain(mix(runs), count, at)[0]
    assert (tmp_path / f"checkpoint-{count}").is_dir()
    for step in steps:
        checkpoint = tmp_path / f"checkpoint-{step}"
        resumed = train(runs, tmp_path / "again", mix(runs), checkpoint, at, **options)
        assert resumed == {**unbroken, "seen": unbroken["seen"][step:]}


def test_a_skip_with_accumulation_fills_the_last_update(runs, tmp_path):
    options = {"gradient_accumulation_steps": 3, "changes": False}
    unbroken = train(runs, tmp_path, mix(runs), None, {1: skip(4)}, save_steps=2, **options)
    assert unbroken["seen"] == plain(mix(runs), 14, {3: skip(4)})[0]
    resumed = train(runs, tmp_path, mix(runs), tmp_path / "checkpoint-2", **options)
    assert resumed == {**unbroken, "seen": unbroken["seen"][6:]}


@pytest.fixture(scope="module")
def saved(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    train(runs, folder, mix(runs), save_steps=1)
    return folder


@pytest.mark.parametrize(("ignore", "first"), [(False, 12), (True, 10)])
def test_a_skip_as_training_begins_counts_from_the_checkpoint(runs, saved, tmp_path, ignore, first):
    checkpoint, at = saved / "checkpoint-10", {"begin": skip(2)}
    resumed = train(runs, tmp_path, mix(runs), checkpoint, at, ignore_data_skip=ignore)
    assert resumed["seen"] == plain(mix(runs), 16)[0][first:]


@pytest.mark.parametrize(
    ("step", "changed", "options", "count"),
    [
        (5, {"math": 1, "code": 1}, {}, 11),
        (10, {"until": 48}, {}, 10),
        (8, {"until": 48}, {"num_train_epochs": 1}, 4),
        (5, {"batch_size": 3}, {"max_steps": 19}, 14),
    ],
    ids=str,
)
def test_a_restart_with_another_mix(runs, saved, tmp_path, step, changed, options, count):
    plan, state = mix(runs, **changed), plain(mix(runs), step)[1]
    run = train(runs, tmp_path, plan, saved / f"checkpoint-{step}", save_steps=step + 2, **options)
    assert run["seen"] == plain(plan, count, state=state)[0]
    again = train(runs, tmp_path / "again", plan, tmp_path / f"checkpoint-{step + 2}", **options)
    assert again == {**run, "seen": run["seen"][2:]}


def test_shares_go_by_name_and_outlast_a_sources_absence(runs, saved, tmp_path):
    train(runs, tmp_path, mix(runs, math=1, code=1), saved / "checkpoint-4", max_steps=6)
    plan, checkpoint = mix(runs, code=1, web=1), tmp_path / "checkpoint-6"
    shares = train(runs, tmp_path, plan, checkpoint, max_steps=8)["shares"]
    assert shares == {"share/web": 16 / 32, "share/code": 12 / 32, "share/math": 4 / 32}


def test_a_checkpoint_from_without_allow_changes_loads(runs, tmp_path):
    unbroken = train(runs, tmp_path, mix(runs), changes=False, max_steps=4, save_steps=2)
    resumed = train(runs, tmp_path, mix(runs), tmp_path / "checkpoint-2", max_steps=4)
    assert resumed == {**unbroken, "seen": unbroken["seen"][2:]}


@pytest.mark.parametrize(
    ("changed", "options", "samples"),
    [
        ({"batch_size": 8}, {}, 24),
        ({"batch_size": 2}, {"gradient_accumulation_steps": 3}, 26),  # a full last update
        ({"until": 20}, {}, 12),
    ],
    ids=str,
)
def test_epochs_that_the_trainer_miscounts_are_refused_and_the_way_out_works(
    runs, saved, tmp_path, changed, options, samples
):
    arguments = runs, tmp_path, mix(runs, **changed), saved / "checkpoint-10"
    with pytest.raises(us.StateError, match="Set max_steps=") as caught:
        train(*arguments, **options)
    steps = int(re.findall(r"max_steps=(\d+)", str(caught.value))[0])
    seen = train(*arguments, **options, max_steps=steps)["seen"]
    assert sum(map(len, seen)) == samples


def test_what_a_callback_is_refused(runs, tmp_path):
    with pytest.raises(us.UnisampleError, match="Pass an int as until"):
        train(runs, tmp_path, mix(runs, until="longest"), None, {"begin": reweigh})
    with pytest.raises(us.UnisampleError, match="get_train_dataloader"):
        train(runs, tmp_path, mix(runs), None, {"begin": skip(1), 1: list})
