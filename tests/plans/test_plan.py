"""The base classes, as someone who writes a plan meets them."""

import json

import numpy as np
import pytest

import unisample as us
from tests.strategies import Growing, sampler
from unisample.order import permute, shuffled, uniform


def test_a_plan_that_draws_nothing_is_refused():
    class Idle(Growing):
        batch = us.Plan.batch

    with pytest.raises(us.UnisampleError, match=r"define batch\(\) or chunk\(\)"):
        Idle(5)


@pytest.mark.parametrize("result", [[], [0.5], 3, [5], [-1]])
def test_a_batch_must_be_integers(result):
    class Wrong(Growing):
        def batch(self, j, epoch=0):
            return result

    with pytest.raises(us.UnisampleError, match=r"Wrong.batch\(0, 0\) gave"):
        list(sampler(Wrong(5)))


def test_many_long_settings_still_fit_a_state_and_still_count():
    class Wordy(Growing):
        last = 0

        def settings(self):
            long = {f"setting_{n}": ["x" * 30, np.arange(n)][n % 2] for n in range(99)}
            return {**long, "last": self.last}

    state = sampler(Wordy(5)).state_dict()
    assert len(json.dumps(state)) < 1024
    Wordy.last = 1
    with pytest.raises(us.StateError, match="others"):
        sampler(Wordy(5)).load_state_dict(state)


def test_a_source_whose_epochs_vary_in_length_is_caught():
    plan = us.Mix([us.Source(5, plan=Growing(5))], 2, by="batch")
    with pytest.raises(us.UnisampleError, match="4 batches in its epoch 1 and 3"):
        plan.batch(0, epoch=1)


def test_the_tools_take_any_key_and_refuse_a_position_outside():
    assert len({tuple(shuffled(10, key)) for key in range(20)}) == 20
    assert uniform([5, 9], key=1)[1] == uniform([9], key=1)[0] != uniform([9], key=2)[0]
    with pytest.raises(us.UnisampleError, match=r"positions\[0\]=17"):
        permute([17], 17, key=1)


def test_not_even_a_default_can_be_changed():
    with pytest.raises(us.UnisampleError, match="can't be changed"):
        Growing(5).drop_last = True
