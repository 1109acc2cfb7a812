import importlib
import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.backends.native import Made, described
from tests.loading.test_gathering import is_gathered


def as_lists(rows):
    return [{name: values.tolist() for name, values in row.items()} for row in rows]


def by_packed(tokens, row_length, eos):
    """Each row as `Packed` makes it of that row's documents, put back in their order."""
    for start in range(0, len(tokens), row_length):
        part = tokens[start : start + row_length]
        documents = [d for d in np.split(part, np.flatnonzero(part == eos) + 1) if len(d)]
        rows = [us.Packed([d], [len(d)], len(d), split=True, labels=True)[0] for d in documents]
        for number, row in enumerate(rows, 1):
            row["segment_ids"] *= number
        padding = [0] * (row_length - len(part))
        yield {
            name: np.concatenate([row[name] for row in rows]).tolist()
            + [-100 * (name == "labels") for _ in padding]
            for name in rows[0]
        }


@given(
    files=st.lists(st.lists(st.integers(0, 4), max_size=30), min_size=1, max_size=3),
    row_length=st.integers(1, 9),
    eos=st.none() | st.integers(0, 4),
    dtype=st.sampled_from(["uint16", "int32", "uint32", ">u2"]),
)
def test_its_rows_are_those_of_packed(files, row_length, eos, dtype):
    arrays = [np.array(tokens, dtype) for tokens in [*files, [1] * 9]]
    rows = us.Windows(arrays, row_length, eos=eos)
    expected = [list(by_packed(array, row_length, eos)) for array in arrays]
    assert as_lists(rows) == [row for own in expected for row in own]
    assert rows.blocks == tuple(map(len, expected))
    assert {values.dtype for values in rows[-1].values()} == {np.dtype("int64")}


@pytest.fixture
def file(tmp_path):
    (np.arange(10**5) % 60_000).astype("uint16").tofile(tmp_path / "train.bin")
    return np.memmap(tmp_path / "train.bin", "uint16", "r", offset=20)


def test_batches_are_made_whole_and_are_those_of_single_rows(backend, file):
    sources = [us.Source(us.Windows(part, 16, eos=50), 1) for part in (file[:100], file[100:164])]
    for plan in (us.Mix(sources, 4), us.Mix(sources[:1], 4)):
        single = Made(plan.dataset.__getitem__, plan.size)
        ours, theirs = (list(us.loader(d, plan, backend=backend)) for d in (plan.dataset, single))
        assert is_gathered(plan.dataset, backend)
        assert described(ours) == described(theirs)


def test_a_tensor_will_do(backend):
    make = {"numpy": "array", "torch": "tensor", "paddle": "to_tensor", "jittor": "array"}
    tokens = getattr(importlib.import_module(backend), make[backend])([5, 6, 7])
    assert us.Windows(tokens, 2)[1]["input_ids"].tolist() == [7, 0]


def test_a_subclass_is_read_through_its_own_getitem():
    class Ids(us.Windows):
        def __getitem__(self, index):
            return super().__getitem__(index)["input_ids"]

    (batch,) = us.loader(Ids(np.arange(4), 2), us.Batches(2, 2), backend="numpy")
    assert batch.tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[999:-7], lambda a: np.asarray(a)[::-3]])
def test_a_file_is_sent_by_its_name_however_often(file, view):
    rows = us.Windows(view(file), 64)
    again = pickle.dumps(pickle.loads(pickle.dumps(rows)))
    assert len(again) < 1000
    assert as_lists(pickle.loads(again)[at] for at in (0, -1)) == as_lists([rows[0], rows[-1]])


def test_what_is_not_in_the_file_is_sent_whole(file):
    changed = np.memmap(file.filename, "uint16", "c")
    changed[0] = 7
    assert pickle.loads(pickle.dumps(us.Windows(changed, 2)))[0]["input_ids"].tolist() == [7, 1]


def test_workers_that_are_not_forked(file):
    rows = us.Windows(file[:640], 64)
    options = {"backend": "numpy", "num_workers": 1, "multiprocessing_context": "spawn"}
    (batch,) = us.loader(rows, us.Batches(rows, 10), **options)
    assert batch["input_ids"].ravel().tolist() == file[:640].tolist()


def test_it_holds_no_table(tmp_path):
    with open(tmp_path / "sparse.bin", "wb") as file:
        file.truncate(2 * 10**10)
    rows = us.Windows(np.memmap(tmp_path / "sparse.bin", "uint16", "r"), 10)
    batch = next(iter(us.loader(rows, us.Batches(rows, 2, shuffle=True), backend="numpy")))
    assert (len(rows), batch["labels"].shape) == (10**9, (2, 10))


def test_a_changing_mix_in_blocks_takes_new_files_and_refuses_other_rows(file):
    def sampler(files, row_length=10):
        rows = us.Windows([file[:200]] * files, row_length)
        source = us.Source(rows, 1, name="web", shuffle=us.Blocks(rows.blocks, window=2))
        return us.batch_sampler(us.Mix([source], 4, until=400), backend="numpy", allow_changes=True)

    first = sampler(3)
    seen = [batch for batch, _ in zip(first, range(5), strict=False)][:4]
    first.load_state_dict(sampler(3).state_dict())
    first.skip(4)
    grown, state = sampler(4), json.loads(json.dumps(first.state_dict()))
    grown.load_state_dict(state)
    seen += [batch for batch, _ in zip(grown, range(11), strict=False)]
    assert sorted(np.ravel(seen)) == list(range(60))
    with pytest.raises(us.StateError, match="web"):
        sampler(3, 5).load_state_dict(state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: us.Windows(np.zeros(9), 2), "the dtype float64"),
        (lambda f: us.Windows(f.reshape(2, -1), 2), "tokens has the shape (2, 49995)"),
        (lambda f: us.Windows([f, [1, 2]], 2), "tokens[1]=[1, 2] is not an array"),
        (lambda f: us.Windows(f.filename, 2), "is a path"),
        (lambda f: us.Windows(np.memmap(f.filename, mode="r"), 2), "memmap of single bytes"),
        (lambda f: us.Windows(f[:9], 10), "row_length=10 is more than the 9 tokens"),
        (lambda f: us.Windows([], 1), "more than the 0 tokens"),
        (lambda f: us.Windows(f, 0), "row_length=0"),
        (lambda f: us.Windows(f, 2, eos=100_257), "eos=100257"),
        (lambda f: us.Windows(f.view("int16"), 50_000)[0], "the wrong dtype"),
        (lambda f: us.Windows(f, 50_000)[2], "Index 2"),
    ],
)
def test_refusals(file, call, message):
    with pytest.raises(us.UnisampleError, match=re.escape(message)):
        call(file)
