import itertools
import json

import numpy as np
import pytest

import unisample as us
from tests.strategies import flat, sampler

_random = np.random.default_rng(0)
HOT = _random.random((5000, 6)) < [0.7, 0.1, 0.03, 0.01, 0.004, 0.002]
HOT[:, 3] |= HOT[:, 4] & (_random.random(5000) < 0.7)  # one rare label brings another along


def shares(plan):
    return plan.weights @ HOT / plan.weights.sum()


def test_rare_labels_come_up_equally_often_and_no_sample_is_left_out():
    plan = us.Weighted.balanced(HOT, 1000, num_samples=50_000)
    drawn = HOT[flat(sampler(plan))]
    counts = [*drawn.sum(axis=0)[1:], (~drawn.any(axis=1)).sum()]
    assert max(counts) < 1.08 * min(counts) < drawn[:, 0].sum()
    assert plan.weights.min() > 1e-5


def test_label_weights_go_by_column_and_none():
    weights = {0: 0, 1: 1, 2: 1, 3: 2, 4: 1, 5: 3, None: 0}
    plan = us.Weighted.balanced(HOT, 8, label_weights=weights)
    assert shares(plan)[1:] / shares(plan)[1] == pytest.approx([1, 1, 2, 1, 3], rel=0.02)
    assert np.array_equal(plan.weights > 0, HOT[:, 1:].any(axis=1))


def test_one_hot_rows_are_balanced_as_their_labels_are():
    labels = [0, 0, 0, 3, 1, 1]  # no sample has 2
    one_hot, plain = (us.Weighted.balanced(v, 2) for v in (np.eye(4)[labels], labels))
    assert one_hot.weights == pytest.approx(plain.weights)


@pytest.mark.parametrize(
    "contain",
    [
        lambda a: a.astype("float32"),
        lambda a: a.astype(object),
        lambda a: a.astype(int).tolist(),
        lambda a: iter(a),
        *(
            pytest.param(
                lambda a, name=name, make=make: getattr(__import__(name), make)(a.astype("int32")),
                marks=pytest.mark.needs(name),
            )
            for name, make in [("torch", "tensor"), ("paddle", "to_tensor"), ("jittor", "array")]
        ),
    ],
)
def test_every_container_gives_the_same_plan(contain):
    plan, other = (us.Weighted.balanced(v, 4) for v in (HOT[:99], contain(HOT[:99])))
    assert other.fingerprint(0, 0) == plan.fingerprint(0, 0)


def test_one_column_and_tuples_stay_one_label_a_sample():
    for labels in (np.array([[0], [0], [1]]), [[0], [0], [1]], [(0, 1), (0, 1), (1, 1)]):
        assert us.Weighted.balanced(labels, 2).weights.tolist() == [0.5, 0.5, 1]


def test_a_substitute_has_the_rare_label():
    plan, index = us.Weighted.balanced(HOT, 4), int(np.argmax(HOT[:, 0] & HOT[:, 5]))
    assert HOT[list(itertools.islice(plan.substitutes(index, [index], 0), 5)), 5].all()


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.array([[0, 1], [2, 0]]), {}, r"labels\[1\]\[0\]=2 is not 0 or 1"),
        (np.array([[0, 1], [1, np.nan]]), {}, r"labels\[1\]\[1\]=nan"),
        (np.array([["a", "b"]]), {}, r"labels\[0\]\[0\]='a'"),
        ([[0, 1], [1]], {}, r"labels\[0\] has 2 and labels\[1\] has 1. For lists of labels"),
        ([[1], [0, 2]], {}, r"labels\[0\] has 1 and labels\[1\] has 2. For lists of labels"),
        ([{1}, {0, 2}], {}, r"is a set. For lists of labels"),
        (np.zeros((0, 3)), {}, r"shape \(0, 3\)"),
        (np.zeros((3, 0)), {}, r"shape \(3, 0\)"),
        (
            [[0, 1], [0, 0]],
            {"label_weights": {1: 1}},
            r"no weight for the labels \[None\]. .* rows of zeros",
        ),
    ],
)
def test_bad_input(labels, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.Weighted.balanced(labels, 2, **options)


def test_a_transposed_array_gets_a_warning():
    with pytest.warns(us.UnisampleWarning, match=r"\(6, 5000\).* pass its transpose"):
        us.Weighted.balanced(HOT.T, 4)


@pytest.mark.needs("trainers")
@pytest.mark.parametrize("form", [None, "numpy", "torch", "pandas", "arrow"])
def test_a_hugging_face_column_may_have_any_format(form):
    from datasets import Dataset

    data = Dataset.from_dict({"labels": HOT[:99].astype(int).tolist()}).with_format(form)
    plan, other = (us.Weighted.balanced(v, 4) for v in (HOT[:99], data["labels"]))
    assert other.fingerprint(0, 0) == plan.fingerprint(0, 0)


@pytest.fixture
def load(tmp_path):
    def load(labels, more=""):
        head = "version: 1\nkind: Weighted.balanced\nbatch_size: 2\n"
        (tmp_path / "p.yaml").write_text(f"{head}labels: {labels}\n{more}")
        return us.load_plan(tmp_path / "p.yaml")

    return load


@pytest.mark.parametrize("options", [{}, {"fmt": "%d"}, {"fmt": "%s", "delimiter": ","}])
def test_rows_in_a_text_file_get_a_warning_whose_advice_works(load, tmp_path, options):
    np.savetxt(tmp_path / "m.txt", HOT[:99], **options)
    with pytest.warns(us.UnisampleWarning, match="counts as one label.* numpy.save"):
        assert load("m.txt").size == 99
    np.save(tmp_path / "m.npy", HOT[:99])
    assert np.array_equal(load("m.npy").weights, us.Weighted.balanced(HOT[:99], 2).weights)
    assert load("[1, 2.5, 3]").size == load("[1 2, 3 4, big cat]").size == 3


@pytest.mark.parametrize("none", ["none", "None", "null"])
def test_a_file_may_have_true_false_and_any_spelling_of_none(load, none):
    rows = json.dumps([[True, False], [False, True], [False, False]])
    plan = load(rows, f"label_weights: {{0: 4, 1: 2, {none}: 1}}")
    assert plan.weights.tolist() == [1, 0.5, 0.25]
