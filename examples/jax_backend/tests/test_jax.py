import jax
import pytest

import unisample as us
from unisample.testing import conformance_suite

TestJax = conformance_suite("jax", tensor_type=jax.Array)


def test_importing_jax_is_enough_to_choose_it():
    (batch,) = us.loader([1, 2], us.Batches(2, 2), device=jax.devices()[0])
    assert batch.committed
    assert batch.tolist() == [1, 2]


def test_an_integer_that_jax_would_wrap_around_is_refused():
    with pytest.raises(us.UnisampleError, match="jax_enable_x64"):
        list(us.loader([2**40], us.Batches(1), backend="jax"))
