"""Skips and changes of a mix in Lightning, accelerate and torchdata, in one process."""

import copy
import itertools

import pytest

import unisample as us
from tests.trainers.test_accelerate import accelerator  # noqa: F401
from tests.trainers.two_ranks import lists

pytestmark = [
    pytest.mark.needs("torch", "trainers"),
    pytest.mark.filterwarnings("ignore:.*workers"),
]
PASSES_AN_END = pytest.mark.filterwarnings("ignore:The loader has passed over the last batch")
FIRST = {"web": 0, "code": 40, "math": 70}


def mix(batch_size=2, until=10, **weights):
    sources = [
        us.Source(range(FIRST[name], FIRST[name] + 9), weight, name=name)
        for name, weight in (weights or {"web": 3, "code": 1}).items()
    ]
    return us.Mix(sources, batch_size, until=until, seed=1)


def loader(plan=None, changes=True):
    plan = plan or mix()
    return us.loader(plan.dataset, plan, backend="torch", allow_changes=changes)


def bare():
    import torch

    sampler = us.batch_sampler(mix(), backend="torch", allow_changes=True)
    return torch.utils.data.DataLoader(mix().dataset, batch_sampler=sampler)


def skip(steps):
    return lambda loader: loader.skip(steps)


def reweigh(loader):
    loader.set_weights({"code": 9})


def plain(batches, at=None, epochs=4):
    """A plain loop's batches, with `at` after those steps, and the state after each step."""
    seen, states = [], [None]
    while batches.batch_sampler.sampler.epoch < epochs:
        for batch in batches:
            seen.append(batch.tolist())
            (at or {}).get(len(seen), id)(batches)
            states.append(batches.state_dict())
    return seen, states


def fit(batches, path=None, at=None, folder=None, when=None, **options):
    """`at` acts after a step, or as "start" or "epoch N" says. Gives the batches and the module."""
    import lightning

    from tests.trainers import recording

    class Acting(lightning.Callback):
        def act(self, trainer, key):
            (at or {}).get(key, id)(trainer.train_dataloader)

        def on_train_start(self, trainer, module):
            self.act(trainer, "start")

        def on_train_epoch_start(self, trainer, module):
            self.act(trainer, f"epoch {trainer.current_epoch}")

        def on_train_batch_end(self, trainer, *_):
            self.act(trainer, trainer.global_step)

        def on_validation_end(self, trainer, module):
            module.validated.append(trainer.global_step)

    module, callbacks = recording.Validating(), [Acting()]
    module.validated = []
    if folder is not None:
        callbacks.append(recording.checkpoints(folder, **when))
    trainer = recording.trainer(1, callbacks, max_epochs=4, num_sanity_val_steps=0, **options)
    trainer.fit(module, batches, [0], ckpt_path=path)
    return module


BY_STEP, BY_EPOCH = {"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the checkpoints that Lightning saves unasked


@pytest.mark.parametrize(
    ("at", "changes", "when", "steps"),
    [
        ({2: reweigh, 6: skip(2)}, True, BY_STEP, [2, 5, 6, 8]),
        ({2: reweigh, 6: skip(2)}, True, BY_EPOCH, [5, 8]),
        ({2: reweigh, 6: skip(2)}, True, {"save_on_train_epoch_end": False}, [5, 8]),
        pytest.param({2: skip(3), 3: skip(5)}, False, BY_STEP, [2, 3, 4], marks=PASSES_AN_END),
        pytest.param({2: skip(10), 3: reweigh}, True, BY_STEP, [2, 3], marks=PASSES_AN_END),
        ({5: skip(2)}, False, BY_STEP, [5]),
        pytest.param({5: skip(7)}, False, BY_EPOCH, [5, 8], marks=PASSES_AN_END),
    ],
)
def test_lightning_acts_and_resumes_as_a_plain_loop(tmp_path, at, changes, when, steps):
    run = plain(loader(), at)[0]
    assert fit(loader(changes=changes), None, at, tmp_path, when).seen == run
    resumed = {s: fit(loader(changes=changes), tmp_path / f"{s}.ckpt", at).seen for s in steps}
    assert resumed == {step: run[step:] for step in steps}


@pytest.mark.parametrize("changes", [False, True])
def test_under_max_steps_lightning_resumes_from_an_epochs_end(tmp_path, changes):
    run = fit(loader(changes=changes), None, {2: skip(1)}, tmp_path, BY_EPOCH, max_steps=11).seen
    assert fit(loader(changes=changes), tmp_path / "4.ckpt", max_steps=11).seen == run[4:]
    with pytest.warns(us.UnisampleWarning, match="epoch 2 with 3 steps left"):
        fit(loader(changes=changes), tmp_path / "11.ckpt", max_steps=12)


def test_lightning_validates_after_a_skip_or_says_why_not():
    assert fit(loader(), at={1: skip(2)}).validated == [3, 8, 13, 18]
    with pytest.warns(us.UnisampleWarning, match="without its validation"):
        assert fit(loader(), at={1: skip(6)}).validated == [4, 9, 14]
    assert fit(loader(), at={1: skip(3), "epoch 1": skip(2)}).validated == [2, 5, 10, 15]


@PASSES_AN_END
def test_a_skip_as_a_lightning_epoch_starts():
    run = plain(loader())[0]
    assert fit(loader(), at={"epoch 1": skip(7)}).seen == run[:5] + run[12:]


@pytest.mark.parametrize(
    ("when", "step"), [(BY_STEP, 7), (BY_STEP, 5), (BY_EPOCH, 5)], ids=["mid", "last", "end"]
)
def test_lightning_restarts_with_another_mix(tmp_path, when, step):
    fit(loader(), None, None, tmp_path, when, max_steps=8)
    path, (run, states) = tmp_path / f"{step}.ckpt", plain(loader())
    for changed in ({"math": 1, "code": 1}, {"batch_size": 3}, {"batch_size": 1}, {"until": 14}):
        expected = loader(mix(**changed))
        expected.load_state_dict(states[step])
        expected.set_epoch(1)
        assert fit(loader(mix(**changed)), path).seen == plain(expected)[0], changed
    assert fit(loader(), path, {"start": skip(2)}).seen == run[step + 2 :]


def test_lightning_is_refused_a_longer_epoch_and_the_way_out_works():
    def lengthen(batches):
        batches.set_weights({"web": 5})

    plan = mix(until="longest", web=1, code=1)
    with pytest.raises(us.UnisampleError, match="reload_dataloaders_every_n_epochs=1"):
        fit(loader(plan), at={9: lengthen})
    seen = fit(loader(plan), at={9: lengthen}, reload_dataloaders_every_n_epochs=1).seen
    assert seen == plain(loader(plan), {9: lengthen})[0]


def test_lightning_warns_that_it_has_no_state_of_a_bare_sampler(tmp_path):
    fit(bare(), None, None, tmp_path, BY_EPOCH, max_steps=6)
    with pytest.warns(us.UnisampleWarning, match="earlier changes are lost"):
        fit(bare(), tmp_path / "5.ckpt")


def test_accelerate_saves_skips_and_changes(accelerator, tmp_path):  # noqa: F811
    prepared, ends = accelerator.prepare(loader()), []
    at = {1: skip(2), 2: reweigh, 4: skip(6)}

    def act(step):
        def after(batches):
            ends.append(batches.end_of_dataloader)
            at.get(step, id)(batches)
            accelerator.save_state(tmp_path / str(step))

        return after

    run = plain(prepared, {step: act(step) for step in range(1, 8)})[0]
    assert run == plain(loader(), at)[0]
    assert ends == [False, False, True, False, False, False, True]
    for step in (2, 4):
        accelerator.load_state(tmp_path / str(step))
        later = {key - step: action for key, action in at.items()}
        assert plain(prepared, later)[0] == run[step:]


def test_accelerates_count_of_loops_does_not_undo_a_skip(accelerator):  # noqa: F811
    own, run = bare(), plain(loader())[0]
    prepared = accelerator.prepare(own)
    assert lists(prepared) == run[:5]
    own.batch_sampler.skip(7)
    assert lists(prepared) + lists(prepared) == run[12:]


def stateful(plan, workers=0, state=None):
    from torchdata.stateful_dataloader import StatefulDataLoader

    sampler = us.batch_sampler(plan, backend="torch", allow_changes=True)
    batches = StatefulDataLoader(plan.dataset, batch_sampler=sampler, num_workers=workers)
    if state is not None:
        batches.load_state_dict(state)
    return batches


def first(count, batches, at=None):
    """That many batches from epoch to epoch, with `at` after those steps."""
    seen = []
    for batch in itertools.chain.from_iterable(itertools.repeat(batches)):
        seen.append(batch.tolist())
        (at or {}).get(len(seen), id)(batches.batch_sampler)
        if len(seen) == count:
            return seen


@pytest.mark.parametrize("step", [1, 3, 5, 6])
def test_a_stateful_loader_saves_skips_and_changes(step):
    at, batches = {1: reweigh, 3: skip(5)}, stateful(mix())
    run = plain(loader(), at)[0]
    assert first(step, batches, at) == run[:step]
    later = {key - step: action for key, action in at.items()}
    assert first(6, stateful(mix(), 0, batches.state_dict()), later) == run[step : step + 6]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("changed", [{"math": 1, "code": 1}, {"until": 20}], ids=str)
def test_a_stateful_loader_restarts_with_another_mix(workers, changed):
    batches, ours = stateful(mix(), workers), plain(loader())[1]
    states = [copy.deepcopy(batches.state_dict()) for _ in batches]
    for step, state in [(2, states[1]), (5, states[4]), (5, batches.state_dict())]:
        (expected := loader(mix(**changed))).load_state_dict(ours[step])
        assert first(7, stateful(mix(**changed), workers, state)) == first(7, expected)


@pytest.mark.parametrize("action", [reweigh, skip(1)], ids=["set_weights", "skip"])
def test_a_stateful_loaders_workers_delay_a_change(action):
    with pytest.warns(us.UnisampleWarning, match="read ahead"):
        first(1, stateful(mix(), 1), {1: action})
