"""`exclude`, and samples that fail inside a packed row."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.backends.native import Made

PLANS = {
    "batches": us.Batches(60, 4, shuffle=True),
    "blocks": us.Batches(60, 4, shuffle=us.Blocks(10, window=2)),
    "mix": us.Mix([us.Source(40, 3), us.Source(20, 1)], 4),
    "pk": us.PK(np.arange(60) % 6, 2, 2),
    "buckets": us.Buckets(np.arange(60) + 1, batch_size=4),
}


def without(unreadable, size=60, function=int):
    def sample(index):
        if index in unreadable:
            raise OSError(f"{index} is damaged")
        return function(index)

    return Made(sample, size)


def lists(loader):
    return [batch.tolist() for batch in loader]


@given(
    name=st.sampled_from(list(PLANS)),
    exclude=st.sets(st.integers(0, 59), max_size=12),
    tail=st.sampled_from(["pad", "exact"]),
)
def test_they_are_never_read_and_go_as_failed_ones_do(name, exclude, tail):
    def load(data, **options):
        return us.loader(data, PLANS[name], backend="numpy", tail=tail, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        failing = lists(load(without(exclude), max_errors=99))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for data in (without(exclude), np.arange(60)):
            loader = load(data, exclude=exclude)
            assert [(batch.tolist(), loader.indices) for batch in loader] == [
                (b, b) for b in failing
            ]
            assert loader.skipped == []


@pytest.mark.parametrize("workers", [0, 2])
def test_a_restart_leaves_every_other_sample_where_it_was(backend, workers):
    plan, options = PLANS["mix"], {"backend": backend, "sources": "ids"}
    first = us.loader(range(60), plan, **options)
    batches = iter(first)
    next(batches), next(batches)
    state, rest = first.state_dict(), [[part.tolist() for part in batch] for batch in batches]
    bad = rest[1][0]
    second = us.loader(range(60), plan, exclude=bad, num_workers=workers, **options)
    second.load_state_dict(state)
    for (indices, sources), (old, old_sources) in zip(second, rest, strict=True):
        assert [a == b for a, b in zip(indices.tolist(), old, strict=True)] == [
            b not in bad for b in old
        ]
        assert not set(indices.tolist()) & set(bad)
        assert sources.tolist() == old_sources == plan.source_of(indices.tolist()).tolist()
    assert second.state_dict() == first.state_dict()


def test_sources_are_of_the_samples_that_are_left():
    options = {"backend": "numpy", "sources": "ids", "tail": "exact", "exclude": range(0, 60, 2)}
    for indices, sources in us.loader(range(60), PLANS["mix"], **options):
        assert sources.tolist() == (indices >= 40).tolist()


def test_keys_that_are_tuples():
    plan = us.MultiScale(8, [32], 4)
    loader = us.loader(Made(np.array, 8), plan, backend="numpy", exclude=[3])
    keys = np.concatenate(list(loader))
    assert (keys.shape, 3 in keys[:, 2], set(keys[:, 0])) == ((8, 3), False, {32})


def test_a_failed_samples_substitute_is_not_an_excluded_one():
    options = {"backend": "numpy", "max_errors": 1, "exclude": [1, 2, 3, 4]}
    with pytest.warns(us.UnisampleWarning, match="Sample 0 .* replaced by sample 5"):
        assert lists(us.loader(without({0}, 6), us.Batches(6, 1), **options))[0] == [5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: us.loader(range(4), us.Batches(4), exclude=[4]), "exclude[0]=4"),
        (lambda: us.loader(range(4), us.Batches(4), exclude=[1, -1]), "exclude[1]=-1"),
        (lambda: us.loader(range(2), us.Batches(2), exclude=[True, False]), "flatnonzero"),
        (lambda: us.loader(range(2), us.Batches(2), exclude=[0, 1, 1]), "all 2 samples"),
        (lambda: us.loader(range(2), us.Batches(2), exclude=1), "exclude=1"),
        (lambda: us.loader(us.StreamMix([us.Source([1], 1)], 1), exclude=[0]), "Filter them out"),
        (lambda: list(us.loader(range(60), PLANS["mix"], exclude=range(40, 60))), "weight 0"),
        (lambda: setattr(us.loader(range(2), us.Batches(2)), "exclude", [0]), "can't be set"),
        (lambda: us.Packed([[1], [2]], [1, 1], 2, exclude=[2]), "exclude[0]=2"),
    ],
)
def test_refusals(monkeypatch, call, message):
    monkeypatch.setenv("UNISAMPLE_BACKEND", "numpy")
    with pytest.raises(us.UnisampleError, match=re.escape(message)):
        call()


LENGTHS = [2 + number % 5 for number in range(40)]


def packed(unreadable=(), **options):
    """All tokens of sample `n` are `n + 1`."""
    data = without(unreadable, 40, lambda index: [index + 1] * LENGTHS[index])
    return us.Packed(data, LENGTHS, 12, labels=True, **options)


def blanked(row, samples):
    gone = np.isin(row["input_ids"] - 1, list(samples))
    return {name: np.where(gone, -100 * (name == "labels"), v).tolist() for name, v in row.items()}


def rows_of(loader):
    return [
        {name: values[at].tolist() for name, values in batch.items()}
        for batch in loader
        for at in range(len(batch["labels"]))
    ]


class InBulk(us.Subset):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


@given(bad=st.sets(st.integers(0, 39), max_size=25), split=st.booleans(), fails=st.booleans())
def test_a_sample_costs_only_itself_and_an_empty_row_is_replaced(bad, split, fails):
    expected = [blanked(row, bad) for row in packed(split=split)]
    whole = [blanked(row, ()) for row in packed(split=split)]
    is_lost = [
        row != old and set(row["labels"]) == {-100}
        for row, old in zip(expected, whole, strict=True)
    ]
    rows = packed(bad, split=split, exclude=None if fails else bad)
    if not fails:
        assert [blanked(row, ()) for row in rows] == expected
    for data in (rows, InBulk(rows, range(len(rows)))):
        options = {"backend": "numpy", "max_errors": len(bad) * fails, "tail": "exact"}
        loader = us.loader(data, us.Batches(rows, 3), **options)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            assert rows_of(loader) == [
                r for r, lost in zip(expected, is_lost, strict=True) if not lost
            ]
        assert len(warned) == len(loader.skipped) == len(bad) * fails


@pytest.mark.parametrize("fails", [False, True])
def test_in_training_another_row_takes_an_empty_ones_place(backend, fails):
    bad = packed().members(2).tolist()
    rows = packed(bad, exclude=None if fails else bad)
    mix = us.Mix([us.Source(rows, 1, shuffle=False)], 4)
    options = {"backend": backend, "max_errors": 9 * fails, "num_workers": 1, "threads": True}
    loader = us.loader(mix.dataset, mix, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if fails else "error")
        batch = next(iter(loader))
    assert loader.indices[:2] + loader.indices[3:] == [0, 1, 3]
    assert batch["input_ids"].tolist() == [
        packed()[at]["input_ids"].tolist() for at in loader.indices
    ]
    assert loader.indices[2] != 2


def test_a_failure_names_the_sample_and_its_row_also_behind_a_wrapper():
    first, second = packed().members(1)[:2].tolist()
    rows = packed({first, second})
    loader = us.loader(
        Made(rows.__getitem__, len(rows)), us.Batches(rows, 2), backend="numpy", max_errors=1
    )
    said = f"Sample {first}, packed in row 1, failed"
    with pytest.warns(us.UnisampleWarning, match=said), pytest.raises(OSError, match=str(second)):
        list(loader)
    ((index, error),) = loader.skipped
    assert (index, str(error)) == (1, f"{first} is damaged")


def test_without_max_errors_a_failure_beside_excluded_samples_is_raised():
    rows = packed({7}, exclude=[8])
    with pytest.raises(OSError, match="7 is damaged"):
        list(us.loader(rows, us.Batches(rows, 4), backend="numpy"))


def test_a_state_loads_with_other_samples_excluded():
    first = us.loader(packed(), us.Batches(packed(), 2, shuffle=True), backend="numpy")
    first.skip(3)
    rows = packed(exclude=[5])
    second = us.loader(rows, us.Batches(rows, 2, shuffle=True), backend="numpy")
    second.load_state_dict(first.state_dict())
    expected = [blanked({n: np.array(v) for n, v in row.items()}, [5]) for row in rows_of(first)]
    assert rows_of(second) == expected
