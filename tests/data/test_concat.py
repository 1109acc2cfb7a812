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


def test_a_part_takes_slices_and_lists():
    for dataset in (np.arange(10, 15), list(range(10, 15))):
        part, _ = us.split_dataset(dataset, (4, 1), generator_seed=0)
        assert type(part[:2]) is type(dataset)
        assert list(part[:2]) == list(part[[0, 1]]) == list(part[np.array([0, -3])]) == [14, 10]
        assert (list(part[::-2]), list(part[9:]), part[np.array(1)]) == ([13, 10], [], 10)
    with pytest.raises(IndexError, match="4 is outside"):
        part[[0, 4]]
    with pytest.raises(us.UnisampleError, match="flatnonzero"):
        part[np.array([True, False, True, True])]


def test_plus_gives_a_concat():
    some = us.Subset("abc", [2, 0])
    assert type(some + some + ["d"]) is us.Concat
    assert list(some + some + ["d"]) == ["c", "a", "c", "a", "d"]
    with pytest.raises(TypeError, match="=5 is not a dataset"):
        some + 5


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
