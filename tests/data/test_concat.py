import numpy as np
import pytest

import unisample as us


class Echo:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index


def test_concat():
    both = us.Concat([["a", "b"], [], np.array(["c"])])
    assert (list(both), both[-3], both[np.int8(2)]) == (["a", "b", "c"], "a", "c")
    with pytest.raises(IndexError, match="-4 is outside"):
        both[-4]


def test_subset():
    indices = [2, 0, 2]
    some = us.Subset("abc", indices)
    indices.clear()
    assert (list(some), some[-2]) == (["c", "a", "c"], "a")
    assert us.Subset(range(10**12), range(5, 10**12))[10**11] == 10**11 + 5


def test_the_sizes_of_multi_scale_pass_through():
    assert us.Subset(us.Concat([Echo(), Echo()]), [4])[64, 32, 0] == (64, 32, 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: us.Concat([]), "empty"),
        (lambda: us.Concat([[1], 5]), r"datasets\[1\]=5 is not a dataset"),
        (lambda: us.Subset([1, 2], [0, 2]), r"indices\[1\]=2"),
        (lambda: us.Subset([1, 2], range(3)), "indices=2"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(us.UnisampleError, match=message):
        make()
