import pytest

import unisample as us
from tests.strategies import build


def test_a_refusal_that_the_arguments_do_not_explain_fails_the_test():
    with pytest.raises(us.UnisampleError, match="batch_size=0"):
        build(us.Batches, 4, 0, unless=["leaves none"])
