"""No value twice in a batch, whatever else happens to the batch."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import (
    batch_sizes,
    batches_of,
    build,
    chi_square_is_usual,
    distinct_keys,
    flat,
    quietly,
    reasons,
    sampler,
    seeds,
)
from unisample.plans import distinct

PAIRS = {"anchor": [n // 3 for n in range(120)], "positive": [n * 7 % 53 for n in range(120)]}
COMMON = ["yes"] * 20 + [f"text {n}" for n in range(80)]


def is_distinct(keys, batch):
    values = flat({column[index] for column in keys.values()} for index in batch)
    return len(values) == len(set(values))


@given(distinct_keys(), batch_sizes, st.booleans(), seeds)
@settings(max_examples=50)
def test_each_sample_comes_once_and_no_value_twice(keys, size, drop_last, seed):
    unless = reasons(("No batch of", drop_last))
    plan = build(us.Distinct, keys, size, drop_last=drop_last, seed=seed, unless=unless)
    epochs = [batches_of(plan, epoch) for epoch in range(2)]
    for batches in epochs:
        assert all(is_distinct(keys, batch) for batch in batches)
        assert len(set(flat(batches))) == len(flat(batches)) == plan.size - plan.left_out
        assert list(map(len, batches)) == list(map(len, epochs[0]))
        assert max(map(len, batches)) <= size
    assert plan.batch_size == size if drop_last else not plan.left_out
    if len(keys) == 1 and not drop_last:
        assert plan.num_batches() == max(-(-plan.size // size), *Counter(keys[0]).values())


@pytest.mark.parametrize("drop_last", [False, True])
def test_crowded_columns_still_fill_their_batches(drop_last):
    keys = dict(enumerate(np.random.RandomState(0).randint(0, 100, (2, 1000)).tolist()))
    plan = us.Distinct(keys, 30, drop_last=drop_last)
    assert list(map(len, batches_of(plan))) == [30] * 33 + [10] * (not drop_last)
    assert all(is_distinct(keys, batch) for batch in batches_of(plan))


@pytest.mark.parametrize("finds_an_assignment", [True, False])
def test_samples_meet_at_random(finds_an_assignment, monkeypatch):
    keys = {"label": [n // 4 for n in range(16)]}
    plan = us.Distinct(keys, 2)
    if not finds_an_assignment:
        monkeypatch.setattr(distinct, "_assign", lambda *_: None)
    batches = flat(batches_of(plan, epoch) for epoch in range(48))
    met = Counter(tuple(sorted(batch)) for batch in batches)
    allowed = [pair for pair in itertools.combinations(range(16), 2) if is_distinct(keys, pair)]
    assert set(met) <= set(allowed)
    assert chi_square_is_usual([met[pair] for pair in allowed], len(batches) / len(allowed))


def test_a_common_value_is_named_with_what_it_costs():
    with pytest.warns(us.UnisampleWarning, match="'yes', is in 20 of the 100 .* 20 batches of 5 "):
        plan = us.Distinct(COMMON, 10)
    assert us.inspect(plan, world_size=3, epochs=2).samples == 210
    with pytest.warns(us.UnisampleWarning, match="'yes', is in 20 of .* leaves 20 samples out"):
        plan = us.Distinct(COMMON, 10, drop_last=True)
    report = us.inspect(plan)
    assert (report.samples, report.dropped, report.sources[0].never_seen) == (80, 20, 20)
    assert len(set(flat(flat(batches_of(plan, epoch) for epoch in range(25))))) == 100


def test_every_form_of_keys_gives_the_same_plan(tmp_path):
    columns, plan = list(PAIRS.values()), us.Distinct(PAIRS, 8)
    forms = [columns, map(iter, columns), map(np.array, columns), np.array(columns).T]
    forms.append({name: [(value, "x") for value in PAIRS[name]] for name in PAIRS})
    others = [us.Distinct(keys, 8) for keys in forms]
    file = {"version": 1, "kind": "Distinct", "keys": PAIRS, "batch_size": 8}
    (tmp_path / "plan.json").write_text(json.dumps(file))
    for other in [*others, us.load_plan(tmp_path / "plan.json")]:
        assert batches_of(other) == batches_of(plan)
        assert other.fingerprint(0, 0) == plan.fingerprint(0, 0)


@pytest.fixture
def load(tmp_path):
    def load(keys):
        (tmp_path / "p.yaml").write_text(f"version: 1\nkind: Distinct\nbatch_size: 2\nkeys: {keys}")
        return us.load_plan(tmp_path / "p.yaml")

    return load


def test_a_file_has_one_column_or_several_of_one_type(load, tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(2))
    (tmp_path / "pairs.csv").write_text("a,b\n1,2\n3,4\n")
    assert load("ids.npy").size == load("{file: pairs.csv, column: a}").size == 2
    with pytest.raises(us.UnisampleError, match="same form"):
        load("{a: ids.npy, b: {file: pairs.csv, column: b}}")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([], "keys is empty"),
        ({}, "keys is empty"),
        ("text", "is not a list"),
        ([("a", "b"), ("c", "d"), ("e", "f")], "3 columns of 2 samples"),
        (np.zeros((2, 5)), "5 columns of 2 samples"),
        ({"a": [1, 2], "b": [3]}, r"keys\['b'\] has 1 values, and keys\['a'\] has 2"),
        ({"a": [1, 2], "b": [3, np.nan]}, r"keys\['b'\]\[1\] is missing"),
        ({"a": [[1, 2], [3, 4]]}, r"keys\['a'\] has several values.* a column of its own"),
        ({"a": [[1], {3, 4}]}, "for sample 1. Give each a column of its own"),
        ({"a": np.eye(2)}, "a column of its own"),
        ([7, 7, 7], "No batch of batch_size=2 .* 7, is in 3"),
    ],
)
def test_keys_that_cannot_be_used_are_refused(keys, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.Distinct(keys, 2, drop_last=True)


@pytest.mark.parametrize("tail", ["pad", "drop", "exact"])
def test_the_last_step_keeps_the_rule(tail):
    plan = us.Distinct(PAIRS, 7)
    assert all(is_distinct(PAIRS, b) for rank in range(5) for b in sampler(plan, rank, 5, tail))


@pytest.mark.parametrize("by", [None, "sample", "batch"])
def test_substitutes_keep_the_rule_alone_and_in_a_mix(by):
    start, plan = 0, us.Distinct(PAIRS, 8)
    if by:
        start, plan = 5, us.Mix([us.Source(5, 1), us.Source(120, 8, plan=plan)], 9, by=by)

    class Damaged:
        def __len__(self):
            return start + 120

        def __getitem__(self, index):
            if index >= start and index % 2:
                raise OSError("damaged")
            return index - start

    with quietly():
        batches = list(us.loader(Damaged(), plan, backend="numpy", max_errors=99, collate_fn=list))
    own = [[index for index in batch if index >= 0] for batch in batches]
    assert set(map(len, own)) - {0} == {8}
    assert all(is_distinct(PAIRS, batch) for batch in own)


def test_a_mix_that_needs_full_batches_refuses_short_ones():
    sources = [us.Source(120, 1, plan=us.Distinct(PAIRS, 7)), us.Source(50, 1)]
    with pytest.raises(us.UnisampleError, match="varying sizes"):
        us.Mix(sources, 14)
    with pytest.raises(us.UnisampleError, match="drop_last=True to that plan"):
        us.Mix(sources, 7, by="batch", drop_last=True)


def test_a_file_may_list_its_columns_or_name_a_2d_array(load, tmp_path):
    columns, plan = list(PAIRS.values()), us.Distinct(PAIRS, 2)
    np.savetxt(tmp_path / "a.txt", columns[0], fmt="%d")
    np.savetxt(tmp_path / "b.txt", columns[1], fmt="%d")
    np.savetxt(tmp_path / "both.txt", np.array(columns).T, fmt="%d")
    np.save(tmp_path / "both.npy", np.array(columns).T)
    for keys in ("[a.txt, b.txt]", "[{file: a.txt}, b.txt]", columns, "both.npy"):
        assert load(keys).fingerprint(0, 0) == plan.fingerprint(0, 0)
    with pytest.raises(us.UnisampleError, match=r"c\.txt.* for values, write keys: \{name:"):
        load("[a.txt, c.txt]")
    assert load("{name: [a.txt, c.txt]}").size == 2
    with pytest.warns(us.UnisampleWarning, match="these files are not read"):
        load("{name: [a.txt, b.txt]}")
    with pytest.warns(us.UnisampleWarning, match="counts as one value"):
        load("both.txt")


def test_names_in_place_of_columns_get_a_warning():
    with pytest.warns(us.UnisampleWarning, match="2 samples, not as names of columns"):
        us.Distinct(list(PAIRS), 2)
    assert us.Distinct({"text": list(PAIRS)}, 2).size == 2


@pytest.mark.needs("trainers")
def test_a_hugging_face_dataset_gives_the_columns_of_its_format():
    from datasets import Dataset

    data, wanted = Dataset.from_dict(PAIRS), us.Distinct(PAIRS, 4).fingerprint(0, 0)
    shown = data.add_column("score", [1] * 120).with_format("numpy", columns=list(PAIRS))
    changed = data.with_transform(lambda rows: {"a": rows["anchor"], "b": rows["positive"]})
    for keys in (shown, changed.with_format(None), changed[:]):
        assert us.Distinct(keys, 4).fingerprint(0, 0) == wanted
    for keys in (changed, {"a": changed["anchor"]}):
        with pytest.raises(us.UnisampleError, match=r"with_format\(None\)"):
            us.Distinct(keys, 4)


def test_a_report_blames_the_values_for_what_they_leave_out():
    with quietly():
        plan = us.Distinct(np.r_[np.zeros(300, int), 1:701], 32, drop_last=True)
    (warning,) = us.inspect(plan, tail="pad").warnings
    assert warning.startswith("drop_last=True leaves out 296 samples")
    (warning,) = us.inspect(us.Distinct(range(50), 32, drop_last=True), tail="pad").warnings
    assert warning.endswith("Lower batch_size, or pass drop_last=False.")


@pytest.mark.needs("trainers")
@pytest.mark.parametrize("texts", [list("abcabcabcabc"), [*"abcabcabcab", None]])
def test_a_hugging_face_datasets_texts_count_in_its_own_order(texts):
    import datasets

    data = datasets.Dataset.from_dict({"text": texts}).select([11, 0, 3, 1, 7, 2])
    with quietly():
        assert batches_of(us.Distinct(data, 3)) == batches_of(us.Distinct(data[:], 3))
