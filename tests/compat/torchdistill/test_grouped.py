import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.compat.helpers import Pairs
from tests.compat.torchdistill.helpers import grouped_one_by_one
from unisample.compat import torchdistill as td
from unisample.compat.torch import DistributedSampler


@given(st.lists(st.integers(0, 5), max_size=60), st.integers(1, 7), st.integers(1, 3))
def test_grouped_batch_sampler(groups, size, ranks):
    for rank in range(ranks):
        sampler = DistributedSampler(groups, ranks, rank, backend="numpy")
        expected = grouped_one_by_one(list(sampler), groups, size)
        for source in (sampler, list(sampler)):
            batches = td.GroupedBatchSampler(source, groups, size, backend="numpy")
            assert (len(batches), list(batches)) == (len(sampler) // size, expected)


def test_aspect_ratio_groups():
    images = [(np.zeros((3, 10, width)), 0) for width in (4, 5, 9, 10, 19, 20)]
    assert td.create_aspect_ratio_groups(images, 1) == [0, 1, 1, 2, 2, 3]
    part = td.BaseDatasetWrapper(us.Subset(Pairs(), [3, 4]))
    assert td.create_aspect_ratio_groups(part) == [1, 0]
