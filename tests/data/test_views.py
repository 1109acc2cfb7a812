"""`Concat` and `Subset`, and bulk reads through them, splits and wrappers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from unisample.compat.torchdistill import BaseDatasetWrapper, CacheableDataset
from unisample.testing.subject import loop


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


class Table:
    """Counts its reads, and fails in any that has a `bad` index."""

    def __init__(self, size=64, first=0, bad=()):
        self.size, self.first, self.bad, self.reads = size, first, bad, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index in self.bad:
            raise KeyError(index)
        return Table.__getitems__(self, [index])[0]

    def __getitems__(self, indices):
        self.reads += 1
        if set(indices) & set(self.bad):
            raise OSError("a row group is damaged")
        return [(self.first + index, 0) for index in indices]


def firsts(dataset, backend="numpy", batch_size=32, **options):
    loader = us.loader(dataset, us.Batches(dataset, batch_size), backend=backend, **options)
    return [value for batch in loop(loader) for value in batch[0]]


def test_a_mix_reads_each_source_once_a_batch(backend):
    tables = Table(), Table(first=100)
    plan = us.Mix(tables, 32)
    batches = loop(us.loader(plan.dataset, plan, backend=backend))
    assert [table.reads for table in tables] == [4, 4]
    assert [b[0] for b in batches] == [
        [plan.dataset[i][0] for i in plan.batch(j)] for j in range(4)
    ]


@st.composite
def views(draw, tables, depth=3):
    kind = draw(
        st.sampled_from(["table", "list", "concat", "subset", "split"][: 5 if depth else 2])
    )
    if kind in ("table", "list"):
        size, first = draw(st.integers(2, 6)), draw(st.integers(0, 1000))
        tables.append(Table(size, first))
        return tables[-1] if kind == "table" else [(first + at, 0) for at in range(size)]
    inner = draw(views(tables, depth - 1))
    if kind == "concat":
        return us.Concat([inner, draw(views(tables, depth - 1))])
    if kind == "split":
        both = us.Concat([inner, [(0, 0), (1, 0)]])
        return us.split_dataset(both, (len(both) - 1, 1), 0)[0]
    return us.Subset(inner, draw(st.lists(st.integers(0, len(inner) - 1), min_size=1)))


@given(data=st.data(), is_wrapped=st.booleans())
def test_nested_views_give_their_samples_with_one_call_a_source(data, is_wrapped):
    tables = []
    view = us.Concat([data.draw(views(tables))])
    view = BaseDatasetWrapper(view) if is_wrapped else view
    indices = data.draw(st.lists(st.integers(-len(view), len(view) - 1)))
    samples = view.__getitems__(indices)
    assert all(table.reads <= 1 for table in tables)
    assert samples == [view[index] for index in indices]


def test_the_cache_wrapper_reads_in_bulk(tmp_path):
    table = Table()
    assert (firsts(CacheableDataset(table, tmp_path)), table.reads) == (list(range(64)), 2)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        (Table, ()),
        (us.Subset, (Table(), range(64))),
        (us.Concat, ([Table()],)),
        (BaseDatasetWrapper, (Table(),)),
        (CacheableDataset, (Table(), "no-such-folder")),
    ],
)
def test_a_subclass_keeps_its_getitem(base, arguments, is_nested):
    class Doubled(base):
        def __getitem__(self, index):
            value, *rest = super().__getitem__(index)
            return 2 * value, *rest

    dataset = Doubled(*arguments)
    assert firsts(us.Concat([dataset]) if is_nested else dataset) == list(range(0, 128, 2))


class Forwarding:
    """The usual wrapper, through which the inner dataset's `__getitems__` shows."""

    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return -self.inner[index][0], 0

    def __getattr__(self, name):
        return getattr(vars(self).get("inner"), name)


def test_a_wrapper_that_forwards_attributes_is_not_passed_over():
    for dataset in (Forwarding(Table()), us.Subset(Forwarding(Table()), range(64))):
        assert firsts(dataset) == list(range(0, -64, -1))


@pytest.mark.needs("torch")
def test_torchs_own_subset_and_loader():
    from torch.utils import data

    table = Table()
    assert (firsts(data.Subset(us.Concat([table]), range(64))), table.reads) == ([*range(64)], 2)
    assert firsts(us.Concat([data.Subset(Forwarding(table), [3])])) == [-3]
    table.reads = 0
    assert len(list(data.DataLoader(us.Concat([table]), 16))) == table.reads == 4


@pytest.mark.parametrize("wrap", [lambda table: table, lambda table: us.Concat([table])])
def test_a_bulk_read_that_fails_is_tried_sample_by_sample(backend, wrap):
    with pytest.raises(KeyError) as info:
        firsts(wrap(Table(bad=[41])), backend)
    assert "index 41" in info.value.__notes__[0]
    with pytest.warns(us.UnisampleWarning, match="Sample 41"):
        values = firsts(wrap(Table(bad=[41])), backend, max_errors=1, tail="exact")
    assert values == [*range(41), *range(42, 64)]


class Collating(Table):
    """Gives a whole batch, for a collate_fn that leaves it alone."""

    def __getitems__(self, indices):
        return [np.array(field) for field in zip(*super().__getitems__(indices), strict=True)]


class Broken(Table):
    def __getitems__(self, indices):
        raise NotImplementedError


def as_it_is(batch):
    return batch


def test_a_bulk_read_that_gives_no_samples_is_for_the_collate_fn_or_passed_over():
    assert firsts(Collating(), collate_fn=as_it_is) == list(range(64))
    assert firsts(us.Concat([Collating()]), batch_size=2) == list(range(64))
    for table in (Collating(), Broken()):
        with pytest.warns(us.UnisampleWarning, match="__getitems__ = None"):
            assert firsts(us.Concat([table])) == list(range(64))
        table.__getitems__ = None
        assert firsts(us.Concat([table])) == list(range(64))
    with pytest.raises(NotImplementedError):
        firsts(Broken())
    with pytest.warns(us.UnisampleWarning, match="Sample 1 "):
        values = firsts(Collating(4, bad=[1]), collate_fn=as_it_is, max_errors=1, tail="exact")
    assert values == [0, 2, 3]


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: us.Concat([[0], data])])
def test_a_dataset_that_has_grown_is_refused(backend, wrap):
    data = list(range(8))
    loader = us.loader(wrap(data), us.Batches(wrap(data), 4), backend=backend)
    loop(loader)
    data.extend(range(4))
    with pytest.raises(us.UnisampleError, match="from 8 to 12"):
        loop(loader)


FORMATS = {
    "python": lambda table: table,
    "numpy": lambda table: table.with_format("numpy"),
    "torch": lambda table: table.with_format("torch"),
    "shuffled": lambda table: table.shuffle(0).with_format("torch"),
    "columns": lambda table: table.with_format("torch", ["x", "id"]),
    "other columns": lambda table: table.with_format("numpy", ["x"], output_all_columns=True),
}


def hugging_face(first):
    from datasets import Dataset

    rows = range(first, first + 20)
    texts, ragged = list(map(str, rows)), [[n] * (n % 3) for n in rows]
    return Dataset.from_dict({"id": rows, "x": [[n, 0.5] for n in rows], "t": texts, "r": ragged})


@pytest.mark.needs("trainers")
@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("wrap", [False, True])
def test_hugging_faces_datasets(form, wrap, monkeypatch):
    """Alike, they are formatted together, which fails here if that library changes."""
    tables = [form(hugging_face(first)) for first in (0, 20, 40)]
    view = us.Concat([*tables[:2], us.Subset(tables[2], range(20)) if wrap else tables[2]])
    indices, calls = [45, 3, 21, 4, 59, 3, -40], []
    singly = [view[index] for index in indices]
    original = type(tables[0]).__getitem__
    monkeypatch.setattr(type(tables[0]), "__getitem__", lambda *a: calls.append(1) or original(*a))
    assert (repr(view.__getitems__(indices)), len(calls)) == (repr(singly), 0)


@pytest.mark.needs("trainers")
def test_each_of_hugging_faces_datasets_keeps_its_own_format_and_transform():
    first, second = hugging_face(0), hugging_face(20)
    view = us.Concat([first, second])
    for change in (
        lambda: second.set_format("numpy"),
        lambda: second.set_transform(lambda rows: {"id": [-n for n in rows["id"]]}),
        lambda: first.set_transform(lambda rows: {"id": [2 * n for n in rows["id"]]}),
    ):
        change()
        assert repr(view.__getitems__([1, 22])) == repr([first[1], second[2]])


@pytest.mark.needs("trainers")
@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("ids", [[2**24 + 1, None, 1], [[2**24 + 1], [None], [1]]])
def test_a_null_changes_no_other_row(form, ids):
    from datasets import Dataset

    table = Dataset.from_dict({"id": ids}).with_format(form)
    for view in (us.Subset(table, range(3)), us.Concat([table.select([0]), table.select([1, 2])])):
        assert repr(view.__getitems__([0, 1, 2])) == repr([table[n] for n in range(3)])


def test_a_subclass_that_overrides_both_ways_of_reading_is_applied_once():
    class Doubled(us.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

        def __getitems__(self, indices):
            return [2 * sample for sample in super().__getitems__(indices)]

    part = Doubled(range(9), [1, 2])
    assert next(iter(us.loader(part, us.Batches(part, 2), backend="numpy"))).tolist() == [2, 4]
