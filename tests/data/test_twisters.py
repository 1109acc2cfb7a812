import pickle
import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from unisample.data import twisters
from unisample.data.global_generators import Loan


def states():
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


def draw(count):
    for _ in range(count):
        random.gauss(0, 1), np.random.randn()


def test_the_memory_is_read_on_this_python_and_numpy():
    assert twisters._pythons_memory(random.random.__self__) is not None
    assert twisters._numpys_memory(np.random.MT19937(0)) is not None


@pytest.fixture(scope="module", params=["MT19937", "PCG64", "by their methods"])
def bits(request):
    before = np.random.get_bit_generator()
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "by their methods":
            patch.setattr(twisters, "_pythons_memory", lambda _: None)
            patch.setattr(twisters, "_numpys_memory", lambda _: None)
        np.random.set_bit_generator(getattr(np.random, request.param, np.random.MT19937)(1))
        yield
    np.random.set_bit_generator(before)


@given(st.integers(0, 2**64 - 1), st.integers(0, 700))
@example(2**32, 1)
@example(5, 1)
def test_it_seeds_as_numpy_does_and_a_loan_leaves_no_trace(bits, seed, count):
    draw(count)
    before, loan = states(), Loan()
    loan.borrow()
    twisters.seed_numpy(seed)
    seeded = states()
    np.random.seed(divmod(seed, 2**32))
    assert states() == seeded
    draw(3)
    loan.put_back()
    assert states() == before
