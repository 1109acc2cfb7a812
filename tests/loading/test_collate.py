import collections
import types
from collections.abc import MutableMapping

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from unisample.errors import UnisampleError
from unisample.loading.collate import collate, map_arrays
from unisample.loading.stacking import BatchStack, allocator, rows_for, would_stow
from unisample.loading.structure import convert

Point = collections.namedtuple("Point", "x y")


class Wrapper(MutableMapping):
    """A mapping whose shallow copy shares its storage."""

    def __init__(self, items):
        self.items_ = dict(items)

    def __getitem__(self, key):
        return self.items_[key]

    def __setitem__(self, key, value):
        self.items_[key] = value

    def __delitem__(self, key):
        del self.items_[key]

    def __iter__(self):
        return iter(self.items_)

    def __len__(self):
        return len(self.items_)


def as_lists(batch):
    return map_arrays(batch, np.ndarray.tolist)


@given(st.data(), arrays.integer_dtypes(endianness="=") | arrays.floating_dtypes(endianness="="))
def test_arrays_are_stacked_in_their_dtype_and_copied(data, dtype):
    shape = data.draw(arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
    # Jittor's kernels make the processor flush subnormal floats to zero.
    sample = arrays.arrays(dtype, shape, elements={"allow_subnormal": False})
    samples = data.draw(st.lists(sample, min_size=1, max_size=4))
    batch = collate(samples)
    np.testing.assert_array_equal(batch, np.stack(samples), strict=True)
    assert not any(np.shares_memory(batch, sample) for sample in samples)


@pytest.mark.parametrize(
    ("samples", "dtype"),
    [
        ([1, 2**40], "int64"),
        ([True, False], "bool"),
        ([0.1, 2.0], "float64"),
        ([1, 2.5], "float64"),
        ([True, 2], "int64"),
        ([np.uint8(255), 300], "int64"),
        ([np.uint64(2**63 + 1), np.uint64(1)], "uint64"),
        ([np.float16(1), np.float16(2)], "float16"),
    ],
)
def test_numbers_keep_their_values(samples, dtype):
    batch = collate(samples)
    assert (batch.dtype, batch.tolist()) == (dtype, samples)


def test_structure():
    batch = collate([(i, Point(i, [i, -i]), {"name": str(i)}, b"x") for i in (1, 2)])
    expected = [[1, 2], Point([1, 2], [[1, 2], [-1, -2]]), {"name": ["1", "2"]}, (b"x", b"x")]
    assert as_lists(batch) == expected
    assert type(batch[1]) is Point


@pytest.mark.parametrize(
    "kind", [dict, collections.OrderedDict, collections.UserDict, types.MappingProxyType, Wrapper]
)
def test_a_mapping_keeps_its_type_and_the_samples_stay_as_they_were(kind):
    samples = [kind({"a": 1}), kind({"a": 2})]
    batch = as_lists(collate(samples))
    assert (type(batch), dict(batch)) == (kind, {"a": [1, 2]})
    assert [dict(sample) for sample in samples] == [{"a": 1}, {"a": 2}]


def test_other_sequences():
    assert as_lists(collate([range(2), range(1, 3)])) == [[0, 1], [1, 2]]
    assert as_lists(collate([collections.deque([1])] * 2)) == collections.deque([[1, 1]])


def test_anything_that_gives_an_array_is_one():
    class Tensor:
        def numpy(self):
            return np.ones(2, "int16")

    class Picture:
        def __array__(self, dtype=None, copy=None):
            return np.zeros(2, "int16")

    expected = np.array([[1, 1], [0, 0]], "int16")
    np.testing.assert_array_equal(collate([Tensor(), Picture()]), expected, strict=True)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no samples"),
        (
            [(0, {"image": np.zeros((3, 4))}), (0, {"image": np.zeros((3, 5))})],
            r"sample\[1\]\['image'\] .* \(3, 4\) at position 0, \(3, 5\) at position 1",
        ),
        ([np.zeros(()), np.zeros(1)], r"\(\) at position 0, \(1,\) at position 1"),
        ([np.zeros(n) for n in range(9)], "and 5 more"),
        ([[1, 2], [1, 2], [1]], "lengths .* 2 at position 0, 1 at position 2"),
        ([{"a": 1}, {"b": 1}], "key 'a' .* lacks it at position 1"),
        ([{"a": 1}, {"a": 1, "b": 1}], "key 'b' at position 1 .* lacks it at position 0"),
        ([1, "one"], "a string at position 1"),
        ([(1, None)], r"sample\[1\] is None"),
        ([1, 2**63], f"{2**63}, which does not fit"),
        ([np.uint64(2**63 + 1), -1], "no integer type"),
    ],
)
def test_samples_that_do_not_fit_together(samples, message):
    with pytest.raises(UnisampleError, match=message):
        collate(samples)


def test_a_large_batch_is_stacked_into_the_allocators_memory_and_never_broadcast():
    memory = np.zeros(1 << 20, np.uint8)
    token = allocator.set(lambda size: memory[:size])
    try:
        batch = collate([np.full((256, 256), i, "float32") for i in range(3)])
        with pytest.raises(UnisampleError, match=r"\(1, 256\)"):
            collate([np.zeros((256, 256)), np.zeros((1, 256))])
    finally:
        allocator.reset(token)
    assert np.shares_memory(batch, memory)
    assert batch.mean(axis=(1, 2)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("last", ["float32", "float64"])
def test_samples_stowed_as_they_are_read_give_the_same_batch(last):
    dtypes = ["float32", "float32", last]
    samples = [({"x": np.full((99, 99), i / 3, d)}, i, "a") for i, d in enumerate(dtypes)]
    assert would_stow(samples[0], rows_for(collate))
    assert not would_stow((np.zeros(3), 1), rows_for(collate))
    rows = BatchStack(3, rows_for(collate))
    stowed = [rows.stow(sample, at) for at, sample in enumerate(samples)]
    assert as_lists(collate(stowed)) == as_lists(collate(samples))
    assert collate(stowed)[0]["x"].dtype == last


def test_arrays_that_are_not_contiguous():
    samples = [np.arange(6).reshape(2, 3).T, np.arange(12).reshape(3, 4)[:, ::2]]
    assert collate(samples).tolist() == [sample.tolist() for sample in samples]


def test_map_arrays_leaves_other_leaves_alone():
    others = (None, "text", b"bytes", 3, range(2), np.array(["a"]), object())
    batch = {"others": others, "flags": np.array([True])}
    mapped = as_lists(batch)
    assert mapped["flags"] == [True]
    assert all(new is old for new, old in zip(mapped["others"], others, strict=True))
    assert isinstance(batch["flags"], np.ndarray)


def test_convert_gives_a_lone_sample_the_structure_of_a_batch():
    converted = convert((1, "a", {"k": np.int8(2)}, Point((3,), None)))
    assert isinstance(converted[2]["k"], np.ndarray)
    assert as_lists(converted) == [1, "a", {"k": 2}, Point([3], None)]
