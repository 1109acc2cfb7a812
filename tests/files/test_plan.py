import json
import unicodedata
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import unisample as us
from unisample.files.plan import _KINDS

SAMPLES = Path(__file__).parents[2] / "examples" / "plans"
LABELS = ["a", "b", "é", "a", "b", "é", "a", "a"]
MIX = "version: 1\nkind: Mix\nbatch_size: 4\n"
TWO = MIX + "sources: [{name: a, size: 9, weight: 1}, {name: b, size: 5, weight: 3}]\n"
PK = "version: 1\nkind: PK\np: 2\nk: 2\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="plan.yaml", encoding="utf-8", **options):
        text = text if isinstance(text, str) else json.dumps({"version": 1, **text})
        (tmp_path / name).write_bytes(text.encode(encoding))
        return us.load_plan(tmp_path / name, **options)

    return load


def identity(plan):
    """A state has the plan's fingerprint, so this says that checkpoints carry over too."""
    sampler = us.batch_sampler(plan, backend="numpy", world_size=1)
    return list(sampler), list(sampler), sampler.state_dict()


@pytest.mark.parametrize(
    ("build", "arguments"),
    [
        (us.Batches, {"size": 9, "batch_size": 2, "shuffle": True, "drop_last": True}),
        (us.Batches, {"indices": [5, 3, 8], "batch_size": 2}),
        (us.PK, {"labels": LABELS, "p": 2, "k": 2, "label_weights": "size", "num_batches": 5}),
        (us.PK, {"labels": LABELS, "p": 2, "k": 1, "label_weights": {"a": 1, "b": 2, "é": 0.5}}),
        (us.Weighted, {"weights": [0.1, 2, 1e-7], "batch_size": 2, "replacement": False}),
        (us.Weighted.balanced, {"labels": LABELS, "batch_size": 3, "num_samples": 20}),
        (us.Buckets, {"lengths": [*range(8)], "max_tokens": 9, "groups": LABELS, "shuffle": False}),
        (us.MultiScale, {"size": 30, "scales": [16, [32, 16]], "batch_size": 4, "multiple_of": 8}),
        (us.Repeated, {"size": 9, "batch_size": 2, "repeats": 2, "num_samples": 18}),
    ],
)
@pytest.mark.parametrize("name", ["plan.yaml", "plan.json"])
def test_a_file_gives_the_plan_that_python_does(load, build, arguments, name):
    loaded = load({"kind": build.__qualname__, "seed": 3, **arguments}, name)
    in_python = {"data" if key == "size" else key: value for key, value in arguments.items()}
    assert identity(loaded) == identity(build(seed=3, **in_python))


def test_a_mix_with_every_key(load):
    text = """
        version = 1
        kind = "mix"
        batch_size = "4"
        until = 1e2
        by = "batch"
        run_length = 2
        temperature = 1.5
        shuffle = false
        drop_last = true
        seed = 18446744073709551615
        sources = [
            { name = "café", size = 1_0, weight = "2/3", shuffle = true, main = true },
            { name = "b", weight = 0.25, size = 6, plan = { kind = "Repeated", batch_size = 2 } },
            { name = "c", weight = 1, plan = { kind = "Mix", batch_size = 2, sources = [
                { size = 3 }, { size = 5 },
            ] } },
        ]
        schedule = { 4_0 = [1, 0, 1], "1.2e2" = { c = "20%", b = "70%", "café" = "10%" } }
    """
    sources = [
        us.Source(10, Fraction(2, 3), shuffle=True, main=True),
        us.Source(6, 0.25, plan=us.Repeated(6, 2)),
        us.Source(8, 1, plan=us.Mix([3, 5], 2)),
    ]
    options = {"until": 100, "by": "batch", "run_length": 2, "temperature": 1.5, "shuffle": False}
    schedule = {40: [1, 0, 1], 120: [1, 7, 2]}
    plan = us.Mix(sources, 4, drop_last=True, seed=2**64 - 1, schedule=schedule, **options)
    text = text.replace('"café" =', unicodedata.normalize("NFD", '"café" ='))
    assert identity(load(text.replace("\n", "\r\n"), "PLAN.TOML", "utf-8-sig")) == identity(plan)


def test_the_samples_load_and_have_every_kind():
    files = [path for path in SAMPLES.iterdir() if path.suffix in (".yaml", ".toml", ".json")]
    kinds = {type(us.load_plan(path)).__name__ for path in files}
    assert kinds == {name.partition(".")[0] for name in _KINDS}


def test_text_copied_from_a_web_page(load):
    copied = TWO.replace(" ", "\xa0").replace("Mix", "\uff2d\uff49\uff58")
    assert identity(load(copied)) == identity(load(TWO))


def test_yaml_does_not_change_what_was_typed(load):
    plan = load(MIX + "sources: [&s {name: no, size: 010}, {<<: *s, name: 1.10}]")
    assert [(source.name, source.data) for source in plan.sources] == [("no", 10), ("1.10", 10)]


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ("v.txt", "\r\n".join(LABELS) + "\r\n\r\n"),
        ("v.txt", unicodedata.normalize("NFD", "a\n b\né\n") + '"a"\nb \né\na\na'),
        (".\\v.txt", "\n".join(LABELS)),
        ("{file: v.txt, column: who}", "Title\n\nn; Who\n" + "".join(f"1,5;{x}\n" for x in LABELS)),
    ],
)
def test_labels_as_people_save_them(load, tmp_path, entry, text):
    (tmp_path / "v.txt").write_bytes(text.encode("utf-8-sig"))
    assert identity(load(f"{PK}labels: {entry}")) == identity(us.PK(LABELS, 2, 2))


def test_numbers_from_text_and_labels_from_npy(load, tmp_path):
    np.savetxt(tmp_path / "n.txt", [3, 1, 2])
    plan = load({"kind": "Buckets", "lengths": "n.txt", "batch_size": 2})
    assert plan.lengths.tolist() == [3, 1, 2]
    np.save(tmp_path / "n.npy", np.loadtxt(tmp_path / "n.txt"))
    assert identity(load({"kind": "Buckets", "lengths": "n.npy", "batch_size": 2})) == identity(
        plan
    )
    np.save(tmp_path / "l.npy", np.array([[1.0], [2], [3], [1]]))
    plan = load(PK + "labels: l.npy\nlabel_weights: {1: 1, 2: 0, 3: 1}")
    assert identity(plan) == identity(us.PK([1, 2, 3, 1], 2, 2, label_weights={1: 1, 2: 0, 3: 1}))


def test_datasets_are_matched_by_name(load):
    plan = load(TWO.replace("size: 5, ", ""), datasets={"b": range(5), "a": range(10, 19)})
    assert (plan.dataset[0], plan.dataset[9]) == (10, 0)
    with pytest.raises(us.UnisampleError, match=r"sources\[0\].size: the size is 9.* has 5"):
        load(TWO, datasets={"a": range(5), "b": range(9)})
    with pytest.raises(us.UnisampleError, match="datasets= has no 'b'"):
        load(TWO, datasets={"a": range(9)})


def test_percentages_that_do_not_add_up_are_warned_of(load):
    with pytest.warns(us.UnisampleWarning, match="sources: .* add up to 90%"):
        load(MIX + "sources: [{size: 9, weight: 70%}, {size: 9, weight: 20%}]")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "the file is empty"),
        ("- 1", "expected a mapping"),
        ("kind: Mix", "'version' is missing"),
        ("verison: 1", "verison: .*Did you mean 'version'"),
        ("colour: red\nkind: Mix", "'version' is missing"),
        ("version: 1\nknid: Mix", r"knid: .*Did you mean 'kind'\?$"),
        (TWO.replace("size: 5", "size: 5,000"), r"sources\[1\]: .*000 was cut.*quotes"),
        ("version: 1\nkind: Weighted\nbatch_size: 1\nweights: [70%, 30]", "'30' stands beside 70%"),
        (f"version: 1\nkind: Buckets\nlengths: [1, {10**30}]", r"lengths\[1\]: .*too large"),
        ("version: 2\nnew: 1", "version: .*version 1, not 2"),
        ("version: 1\ntype: Mix", "Did you mean 'kind'"),
        ("version: 1\nkind: Bucket", "kind: .*Did you mean 'Buckets'"),
        ("version: 1\nkind: StreamMix", "Build it in code"),
        ("version: 1\nkind: Batches\nbatch_size: 2", "'size' is missing"),
        (TWO + "batchsize: 2", "batchsize: .*Did you mean 'batch_size'"),
        (TWO + "batch_size: 2", "line 5.*given twice"),
        (TWO + "until: longst", "until: .*Did you mean 'longest'"),
        (TWO + "shuffle: ture", "shuffle: .*Did you mean 'true'"),
        (TWO + "until: 9\nschedule: {5: {a: 1}}", "schedule.5: the key 'b' is missing"),
        (TWO + "until: 9\nschedule: {10: [1, 1], 1e1: [1, 2]}", "point 10 is given twice"),
        (TWO + "schedule: {5: [1, 1]}", "Pass a number of samples as until"),
        (TWO.replace("weight: 3", "wieght: 3"), r"sources\[1\].wieght: .*Did you mean 'weight'"),
        (TWO.replace("weight: 1", "weight: 97%"), r"sources\[1\].weight: .*count as 300%"),
        (TWO.replace("name: b", "name: a"), "two sources are named 'a'"),
        (TWO.replace("size: 5", "size: yes"), r"sources\[1\].size: 'yes' is not a number"),
        (MIX + "sources: [{plan: {kind: PK, labels: [a], p: 2, k: 1}}]", r"sources\[0\].plan: p=2"),
        (PK + "labels: [cat, dog]\nlabel_weights: {cats: 1}", "Did you mean 'cat'"),
        (PK + "labels: gap.text", "labels: .*gap.text: .*Did you mean 'gap.txt'"),
        (PK + "labels: gap.txt", "gap.txt, line 2: .*empty"),
        (PK + "labels: {file: gap.txt, column: lable}", "Did you mean 'label'"),
        (PK + "labels: t.csv", "t.csv: a table needs a heading"),
        (PK + "labels: {file: t.csv, column: n}", "t.csv, line 3: 'Total' looks like no sample"),
        (PK + "labels: objects.npy", "objects.npy: .*not from an array of objects"),
        (PK + "labels: table.npy", r"table.npy: .*\(2, 2\)"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_way_out(load, tmp_path, text, problem):
    (tmp_path / "gap.txt").write_text("label\n\nb\n")
    (tmp_path / "t.csv").write_text("id,n\na,1\nTotal,1\n")
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    np.save(tmp_path / "table.npy", np.eye(2))
    with pytest.raises(us.UnisampleError, match=rf"plan\.yaml.*{problem}"):
        load(text)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.json", "[" * 100_000, "nesting"),
        ("a.json", '{"' + "[" * 70 + '": 1,}', "not valid JSON"),
        ("a.json", "[" * 70 + "]" * 70, "nesting"),
        ("a.json", "[" + "1," * 100_000 + "1]", "100,000 values"),
        ("a.json", '{"k": 1, "k": 2}', "given twice"),
        ("a.json", '{"k": 1,}', "not valid JSON.*line 1"),
        ("a.toml", "a = " + "[" * 100_000, "nesting"),
        ("a.toml", "a." * 100_000 + "a = 1", "nesting"),
        ("a.toml", "version = 1\nweight = 70%", "line 2.*quotes"),
        ("a.toml", "version = 0x" + "f" * 9000, "too large"),
        ("a.yaml", "#" * 2**21, "1,048,576 bytes"),
        ("a.ymal", "version: 1", "Did you mean '.y"),
    ],
    ids=lambda value: value[:12],
)
def test_limits_and_syntax(load, name, text, problem):
    with pytest.raises(us.UnisampleError, match=f"{name}: .*{problem}"):
        load(text, name)


def test_buckets_take_seconds_and_runs(load):
    keys = {"max_tokens": 7.5, "run_length": 2}
    plan = load({"kind": "Buckets", "lengths": ["1.250", "0,5", 3], **keys})
    assert identity(plan) == identity(us.Buckets([1.25, 0.5, 3], **keys))
    for lengths, message in [(["1.250", 3], "may mean 1250"), ([0.5, "5%"], "percentage")]:
        with pytest.raises(us.UnisampleError, match=message):
            load({"kind": "Buckets", "lengths": lengths, **keys})


def test_labels_to_balance_may_be_multi_hot(load, tmp_path):
    rows = [[1, 0], [1, 1], [0, 0]]
    np.save(tmp_path / "rows.npy", rows)
    plan = us.Weighted.balanced(rows, 2, label_weights={0: 1, 1: 2, None: 3})
    keys = {"kind": "Weighted.balanced", "batch_size": 2, "label_weights": {0: 1, 1: 2, "none": 3}}
    for labels in (rows, "rows.npy"):
        assert identity(load({**keys, "labels": labels})) == identity(plan)
