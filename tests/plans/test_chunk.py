import numpy as np
import pytest

from unisample.plans.chunk import Chunk


@pytest.mark.parametrize("dtype", ["i8", "i4", "u8", ">i8"])
@pytest.mark.parametrize("lengths", [[2, 2], [3, 1], [0, 0]])
def test_lists_hold_python_integers_however_the_array_is_stored(dtype, lengths):
    indices = np.arange(2 * sum(lengths), dtype=dtype)[::2]
    batches = list(Chunk(indices, np.array(lengths)).lists())
    assert batches == [indices[: lengths[0]].tolist(), indices[lengths[0] :].tolist()]
    assert all(type(index) is int for batch in batches for index in batch)
