"""Lightning in one process: every place where it can take a checkpoint."""

import importlib
import pickle

import pytest

import unisample as us
from tests.backends.native import expected
from tests.distributed.launchers import ROOT
from tests.integrations.loaders import lists, loader
from tests.streams.sources import OnRandom
from tests.workers.processes import output_of

pytestmark = [
    pytest.mark.needs("lightning"),
    pytest.mark.filterwarnings("ignore:.*workers"),
]
PLAN = us.Batches(7, 2, shuffle=True, seed=6)
RUN = [batch for epoch in range(3) for batch in expected(epoch, PLAN)]


@pytest.fixture
def runs():
    from tests.integrations import lightning_runs

    return lightning_runs


@pytest.mark.parametrize(
    ("when", "options", "steps"),
    [
        ({"every_n_train_steps": 1}, {}, [1, 3, 4, 5, 8, 11]),
        ({"every_n_train_steps": 1}, {"val_check_interval": 2}, [2, 4, 5, 8]),
        ({"save_on_train_epoch_end": True}, {}, [4, 8]),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}, [2, 4, 6, 8]),
    ],
    ids=["steps", "steps with validation", "epochs", "validations"],
)
def test_a_resumed_fit_gets_exactly_the_rest(runs, tmp_path, when, options, steps):
    if options:
        options = {**options, "validation": lambda: loader(us.Batches(2, 2))}

    def fit(*path, **more):
        return runs.fit(lambda: loader(PLAN), *path, max_epochs=3, **options, **more)

    assert fit(callbacks=[runs.checkpoints(tmp_path, **when)]) == RUN
    assert {step: fit(tmp_path / f"{step}.ckpt") for step in steps} == {s: RUN[s:] for s in steps}


@pytest.mark.parametrize("until", [8, "main"])
@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_epochs": -1, "max_steps": 12}])
@pytest.mark.parametrize(
    ("when", "steps"),
    [({"every_n_train_steps": 1}, [1, 3, 4, 6]), ({"save_on_train_epoch_end": True}, [4, 8])],
)
def test_a_resumed_fit_gets_the_rest_of_a_stream(runs, tmp_path, until, limit, when, steps):
    def make():
        sources = [
            us.Source(OnRandom(range(4)), 1, main=True),
            us.Source(OnRandom(range(9, 20)), 1),
        ]
        return us.loader(us.StreamMix(sources, 2, until=until), backend="torch")

    alone = make()
    run = runs.fit(make, **limit, callbacks=[runs.checkpoints(tmp_path, **when)])
    assert run == lists(alone) + lists(alone) + lists(alone)
    resumed = {step: runs.fit(make, tmp_path / f"{step}.ckpt", **limit) for step in steps}
    assert resumed == {step: run[step:] for step in steps}


@pytest.mark.filterwarnings("ignore:Couldn't infer")
def test_predict_on_a_stream(runs):
    stream = us.loader(us.StreamMix([us.Source(range(3), 1)], 2), backend="torch")
    assert runs.trainer().predict(runs.Recording(), stream) == [[0, 1], [2]]


def test_predict_keeps_the_loaders_options(runs):
    import torch

    def make():
        return loader(us.Batches(3, 2), num_workers=1, collate_fn=lambda b: -torch.tensor(b))

    assert runs.predict(make) == [[[0, -1], [-2]], [[0, 1], [2]]]


def test_predict_refuses_to_drop_samples(runs):
    with pytest.raises(ValueError, match="leaves out 1"):
        runs.predict(lambda: loader(us.Batches(3, 2, drop_last=True)))


def test_overfit_batches_refuses_a_shuffled_plan(runs):
    with pytest.raises(ValueError, match="shuffle=False"):
        runs.fit(lambda: loader(PLAN), max_epochs=1, overfit_batches=2)


def test_fabrics_count_of_loops_does_not_undo_a_loaded_state():
    import lightning

    first, second = loader(PLAN), loader(PLAN)
    first.set_epoch(1)
    next(iter(first))
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(second)
    second.load_state_dict(first.state_dict())
    assert lists(wrapped) + lists(wrapped) == RUN[5:]


def test_fabrics_recipe_resumes_and_survives_a_peek(tmp_path):
    import lightning

    fabric, first, second = lightning.Fabric(accelerator="cpu"), loader(PLAN), loader(PLAN)
    next(iter(first))
    for step, _ in enumerate(map(fabric.to_device, first), 1):
        if step == 2:
            fabric.save(tmp_path / "run.ckpt", {"loader": first})
    fabric.load(tmp_path / "run.ckpt", {"loader": second})
    assert [batch.tolist() for batch in second] == expected(0, PLAN)[2:]


def test_a_peek_through_fabrics_wrapper_uses_no_epoch_up():
    import lightning

    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(loader(PLAN))
    next(iter(wrapped))
    assert [batch for _ in range(3) for batch in lists(wrapped)] == RUN


def test_a_loop_of_the_users_in_a_hook_leaves_the_count_of_batches_alone(runs):
    import lightning

    class Peeking(lightning.Callback):
        def on_train_batch_end(self, trainer, module, output, batch, number):
            numbers.append(number)
            if trainer.global_step == 2:
                next(iter(trainer.train_dataloader))

    numbers = []
    seen = runs.fit(lambda: loader(PLAN), max_steps=8, callbacks=[Peeking()])
    assert (seen, numbers) == (RUN[:8], [0, 1, 2, 3] * 2)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_both_packages_get_the_callback(package):
    pl = importlib.import_module(package)

    class Skipping(pl.LightningModule):
        def training_step(self, batch, number):
            seen.append((number, batch.tolist()))
            self.trainer.train_dataloader.skip(2 if number == 0 else 0)

        def configure_optimizers(self):
            return None

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    seen, used = [], pl.Trainer(**quiet).callbacks
    # So it has the callback twice, and once as a strategy that spawns would pass it on.
    trainer = pl.Trainer(max_epochs=1, callbacks=pickle.loads(pickle.dumps(used)), **quiet)
    assert all(isinstance(callback, pl.Callback) for callback in trainer.callbacks)
    trainer.fit(Skipping(), loader(PLAN))
    assert seen == [(0, RUN[0]), (3, RUN[3])]


def test_a_program_without_our_loaders_imports_only_the_callback_and_saves_nothing_of_it(tmp_path):
    source = f"""
        import sys
        sys.path.insert(0, {str(ROOT)!r})
        import torch
        from tests.integrations import lightning_runs as runs

        def make():
            return torch.utils.data.DataLoader(range(4), 2)

        folder = {str(tmp_path)!r}
        runs.fit(make, max_epochs=1, callbacks=[runs.checkpoints(folder)])
        assert runs.fit(make, folder + "/2.ckpt", max_epochs=2) == [[0, 1], [2, 3]]
        runs.predict(make)
        saved = repr(torch.load(folder + "/2.ckpt")).replace(folder, "")
        assert "unisample" not in saved.lower()
        print(sorted(name for name in sys.modules if name.startswith("unisample.")))
    """
    only = ["unisample.integrations", "unisample.integrations.lightning"]
    assert str(only) in output_of(tmp_path, source)


def test_the_private_names_that_we_use_are_there(runs):
    import lightning

    class Looking(lightning.Callback):
        def on_train_batch_start(self, trainer, *_):
            fit_loop = trainer.fit_loop
            assert {"_restarting", "_data_fetcher", "_combined_loader"} <= vars(fit_loop).keys()
            fetcher = vars(fit_loop._data_fetcher)
            assert {"iterator", "fetched", "length", "prefetch_batches"} <= fetcher.keys()
            assert len(fit_loop._combined_loader._iterator.iterators) == 1
            assert "combined_loader" in fit_loop.state_dict()["state_dict"]
            assert "_combined_loader" in vars(trainer.predict_loop)

    assert runs.fit(lambda: loader(PLAN), max_steps=1, callbacks=[Looking()]) == RUN[:1]


def test_the_modules_that_we_look_for_on_the_stack_are_there():
    from unisample.integrations.lightning import rebuilding

    for name in rebuilding._BUILDERS:
        assert hasattr(importlib.import_module(name), "_update_dataloader"), name
    for name in rebuilding._FABRIC_WRAPPERS:
        assert hasattr(importlib.import_module(name), "_FabricDataLoader"), name


def test_a_limit_of_one_batch_is_not_taken_for_all(runs, tmp_path):
    plan, saving = (
        us.Batches(200, 2, shuffle=True),
        runs.checkpoints(tmp_path, every_n_train_steps=1),
    )

    def fit(*path, **more):
        return runs.fit(lambda: loader(plan), *path, limit_train_batches=1, **more)

    fit(max_epochs=2, callbacks=[saving])
    assert fit(tmp_path / "2.ckpt", max_epochs=4) == [expected(e, plan)[0] for e in (2, 3)]


@pytest.mark.parametrize("until", [{"max_steps": 12}, {"max_epochs": 3}])
@pytest.mark.parametrize("kind", ["plan", "stream"])
def test_an_epoch_that_max_steps_has_cut_short_is_finished(runs, tmp_path, until, kind):
    def make():
        mix = us.StreamMix([us.Source(OnRandom(range(7)), 1)], 2)
        return loader(PLAN) if kind == "plan" else us.loader(mix, backend="torch")

    module, trainer = runs.Recording(), runs.trainer(max_steps=6)
    trainer.fit(module, make())
    trainer.save_checkpoint(tmp_path / "cut.ckpt")
    rest = runs.fit(make, tmp_path / "cut.ckpt", **until)
    assert module.seen + rest == runs.fit(make, max_epochs=3)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bare_sampler_resumes_at_an_epochs_end_and_is_refused_inside_one(runs, tmp_path, workers):
    import torch

    def bare():
        sampler = us.batch_sampler(PLAN, backend="torch")
        return torch.utils.data.DataLoader(range(7), batch_sampler=sampler, num_workers=workers)

    steps = runs.checkpoints(tmp_path / "steps", every_n_train_steps=2)
    runs.fit(bare, max_epochs=2, callbacks=[steps, runs.checkpoints(tmp_path / "epochs")])
    for folder in ("steps", "epochs"):
        assert runs.fit(bare, tmp_path / folder / "4.ckpt", max_epochs=3) == RUN[4:]
    with pytest.raises(ValueError, match=r"2 steps into an epoch.*us.loader"):
        runs.fit(bare, tmp_path / "steps/6.ckpt", max_epochs=3)


def test_a_release_that_would_resume_at_the_wrong_place_is_refused(runs, tmp_path, monkeypatch):
    runs.fit(lambda: loader(PLAN), max_epochs=1, callbacks=[runs.checkpoints(tmp_path)])
    monkeypatch.setattr("lightning.__version__", "2.5.1.post0")
    with pytest.raises(ValueError, match=r"Upgrade to 2\.5\.3"):
        runs.fit(lambda: loader(PLAN), tmp_path / "4.ckpt", max_epochs=2)


def test_a_state_that_does_not_load_is_refused_and_the_way_out_works(runs, tmp_path):
    def make(seed):
        return us.loader(us.StreamMix([us.Source(range(4), 1)], 2, seed=seed), backend="torch")

    class Forgetting(runs.Recording):
        def on_load_checkpoint(self, checkpoint):
            del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]

    runs.fit(lambda: make(0), max_epochs=1, callbacks=[runs.checkpoints(tmp_path)])
    with pytest.raises(us.StateError, match=r"seed.*combined_loader"):
        runs.fit(lambda: make(1), tmp_path / "2.ckpt", max_epochs=2)
    runs.trainer(max_epochs=2).fit(module := Forgetting(), make(1), ckpt_path=tmp_path / "2.ckpt")
    assert module.seen == [[0, 1], [2, 3]]
