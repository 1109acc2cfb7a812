"""`paddle.Model` in one process. tests/distributed has it on two."""

import pytest

import unisample as us
from tests.backends.native import expected
from tests.integrations.paddle_fit import DATASET, PLAN, fit, fit_both_ways, make_model

pytestmark = pytest.mark.needs("paddle")


def test_each_epoch_of_fit_is_a_new_one():
    assert fit_both_ways() == dict.fromkeys(
        ["loader", "bare"], expected(0, PLAN) + expected(1, PLAN)
    )


def test_fit_goes_on_from_a_state_saved_by_a_callback():
    import paddle

    first, second = (us.loader(DATASET, PLAN, backend="paddle", num_workers=2) for _ in range(2))
    states = []

    class Save(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            states.append(first.state_dict())

    unbroken = fit(first, epochs=3, callbacks=[Save()])
    second.load_state_dict(states[10])
    assert fit(second, epochs=2) == unbroken[11:]


def test_evaluate_and_predict():
    seen, loader = [], us.loader(DATASET, us.Batches(16, 5), backend="paddle", tail="exact")
    model = make_model(seen)
    model.evaluate(loader, verbose=0)
    (outputs,) = model.predict(loader, stack_outputs=True, verbose=0)
    assert [index for batch in seen for index in batch] == [*range(16)] * 2
    assert outputs.shape == (16, 1)
