"""Skips and changes of a mix in Lightning, in one process."""

import pytest

import unisample as us
from tests.integrations.loaders import by_hand, changing_bare, changing_loader, mix, reweigh, skip

pytestmark = [
    pytest.mark.needs("lightning"),
    pytest.mark.filterwarnings("ignore:.*workers"),
]
PASSES_AN_END = pytest.mark.filterwarnings("ignore:The loader has passed over the last batch")


def fit(batches, path=None, at=None, folder=None, when=None, **options):
    """`at` acts after a step, or as "start" or "epoch N" says. Gives the batches and the module."""
    import lightning

    from tests.integrations import lightning_runs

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

    module, callbacks = lightning_runs.Validating(), [Acting()]
    module.validated = []
    if folder is not None:
        callbacks.append(lightning_runs.checkpoints(folder, **when))
    trainer = lightning_runs.trainer(1, callbacks, max_epochs=4, num_sanity_val_steps=0, **options)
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
    run = by_hand(changing_loader(), at)[0]
    assert fit(changing_loader(changes=changes), None, at, tmp_path, when).seen == run
    resumed = {
        s: fit(changing_loader(changes=changes), tmp_path / f"{s}.ckpt", at).seen for s in steps
    }
    assert resumed == {step: run[step:] for step in steps}


@pytest.mark.parametrize("changes", [False, True])
def test_under_max_steps_lightning_resumes_from_an_epochs_end(tmp_path, changes):
    run = fit(
        changing_loader(changes=changes), None, {2: skip(1)}, tmp_path, BY_EPOCH, max_steps=11
    ).seen
    assert fit(changing_loader(changes=changes), tmp_path / "4.ckpt", max_steps=11).seen == run[4:]
    rest = fit(changing_loader(changes=changes), tmp_path / "11.ckpt").seen
    assert run + rest == by_hand(changing_loader(), {2: skip(1)})[0]


def test_lightning_validates_after_a_skip_or_says_why_not():
    assert fit(changing_loader(), at={1: skip(2)}).validated == [3, 8, 13, 18]
    with pytest.warns(us.UnisampleWarning, match="without its validation"):
        assert fit(changing_loader(), at={1: skip(6)}).validated == [4, 9, 14]
    assert fit(changing_loader(), at={1: skip(3), "epoch 1": skip(2)}).validated == [2, 5, 10, 15]


@PASSES_AN_END
def test_a_skip_as_a_lightning_epoch_starts():
    run = by_hand(changing_loader())[0]
    assert fit(changing_loader(), at={"epoch 1": skip(7)}).seen == run[:5] + run[12:]


@pytest.mark.parametrize(
    ("when", "step"), [(BY_STEP, 7), (BY_STEP, 5), (BY_EPOCH, 5)], ids=["mid", "last", "end"]
)
def test_lightning_restarts_with_another_mix(tmp_path, when, step):
    fit(changing_loader(), None, None, tmp_path, when, max_steps=8)
    path, (run, states) = tmp_path / f"{step}.ckpt", by_hand(changing_loader())
    for changed in ({"math": 1, "code": 1}, {"batch_size": 3}, {"batch_size": 1}, {"until": 14}):
        expected = changing_loader(mix(**changed))
        expected.load_state_dict(states[step])
        expected.set_epoch(1)
        assert fit(changing_loader(mix(**changed)), path).seen == by_hand(expected)[0], changed
    assert fit(changing_loader(), path, {"start": skip(2)}).seen == run[step + 2 :]


def test_lightning_is_refused_a_longer_epoch_and_the_way_out_works():
    def lengthen(batches):
        batches.set_weights({"web": 5})

    plan = mix(until="longest", web=1, code=1)
    with pytest.raises(us.UnisampleError, match="reload_dataloaders_every_n_epochs=1"):
        fit(changing_loader(plan), at={9: lengthen})
    seen = fit(changing_loader(plan), at={9: lengthen}, reload_dataloaders_every_n_epochs=1).seen
    assert seen == by_hand(changing_loader(plan), {9: lengthen})[0]


def test_lightning_is_refused_a_changing_sampler_whose_state_it_does_not_have(tmp_path):
    fit(changing_bare(), None, None, tmp_path, BY_EPOCH, max_steps=6)
    with pytest.raises(ValueError, match="earlier changes would be lost"):
        fit(changing_bare(), tmp_path / "5.ckpt")
