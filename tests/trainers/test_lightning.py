"""Lightning in one process: every place where it can take a checkpoint."""

import pytest

import unisample as us
from tests.backends.native import expected
from tests.streams.sources import OnRandom
from tests.trainers.two_ranks import lists, loader

pytestmark = [
    pytest.mark.needs("torch", "trainers"),
    pytest.mark.filterwarnings("ignore:.*workers"),
]
PLAN = us.Batches(7, 2, shuffle=True, seed=6)
RUN = [batch for epoch in range(3) for batch in expected(epoch, PLAN)]


@pytest.fixture
def recording():
    from tests.trainers import recording

    return recording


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
def test_a_resumed_fit_gets_exactly_the_rest(recording, tmp_path, when, options, steps):
    if options:
        options = {**options, "validation": lambda: loader(us.Batches(2, 2))}

    def fit(*path, **more):
        return recording.fit(lambda: loader(PLAN), *path, max_epochs=3, **options, **more)

    assert fit(callbacks=[recording.checkpoints(tmp_path, **when)]) == RUN
    assert {step: fit(tmp_path / f"{step}.ckpt") for step in steps} == {s: RUN[s:] for s in steps}


@pytest.mark.parametrize("until", [8, "main"])
@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_epochs": -1, "max_steps": 12}])
@pytest.mark.parametrize(
    ("when", "steps"),
    [({"every_n_train_steps": 1}, [1, 3, 4, 6]), ({"save_on_train_epoch_end": True}, [4, 8])],
)
def test_a_resumed_fit_gets_the_rest_of_a_stream(recording, tmp_path, until, limit, when, steps):
    def make():
        sources = [
            us.Source(OnRandom(range(4)), 1, main=True),
            us.Source(OnRandom(range(9, 20)), 1),
        ]
        return us.loader(us.StreamMix(sources, 2, until=until), backend="torch")

    alone = make()
    run = recording.fit(make, **limit, callbacks=[recording.checkpoints(tmp_path, **when)])
    assert run == lists(alone) + lists(alone) + lists(alone)
    resumed = {step: recording.fit(make, tmp_path / f"{step}.ckpt", **limit) for step in steps}
    assert resumed == {step: run[step:] for step in steps}


@pytest.mark.filterwarnings("ignore:Couldn't infer")
def test_predict_on_a_stream(recording):
    stream = us.loader(us.StreamMix([us.Source(range(3), 1)], 2), backend="torch")
    assert recording.trainer().predict(recording.Recording(), stream) == [[0, 1], [2]]


def test_predict_keeps_the_loaders_options(recording):
    import torch

    def make():
        return loader(us.Batches(3, 2), num_workers=1, collate_fn=lambda b: -torch.tensor(b))

    assert recording.predict(make) == [[[0, -1], [-2]], [[0, 1], [2]]]


def test_predict_warns_of_dropped_samples(recording):
    with pytest.warns(us.UnisampleWarning, match="leaves out 1"):
        recording.predict(lambda: loader(us.Batches(3, 2, drop_last=True)))


def test_overfit_batches_warns_of_a_shuffled_plan(recording):
    with pytest.warns(us.UnisampleWarning, match="shuffle=False"):
        recording.fit(lambda: loader(PLAN), max_epochs=1, overfit_batches=2)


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
