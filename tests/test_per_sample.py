"""Values that are given for each sample: every container gives the same plan."""

import importlib
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import batches_of

needs = pytest.mark.needs


def module(name):
    return importlib.import_module(name)


def series(values, **options):
    """With an index that is not its positions."""
    return module("pandas").Series(values, index=range(len(values), 0, -1), **options)


def arrow(values, **options):
    return module("pyarrow").array(values, **options)


def hf_column(values, form=None):
    return module("datasets").Dataset.from_dict({"c": values}).with_format(form)["c"]


def of_tensors(make):
    return {
        "tensor": make,
        "column": lambda v: make([[each] for each in v]),
        "floats": lambda v: make([float(each) for each in v]),
        "list": lambda v: list(make(v)),
        "bfloat16": lambda v: as_bfloat16(make([float(each) for each in v])),
    }


def as_bfloat16(tensor):
    return tensor.bfloat16() if hasattr(tensor, "bfloat16") else tensor.astype("bfloat16")


CONTAINERS = {
    "numpy": {
        "tuple": tuple,
        "generator": lambda v: (each for each in v),
        "array": np.array,
        "uint8": lambda v: np.array(v, "uint8"),
        "big-endian": lambda v: np.array(v, ">i4"),
        "float32": lambda v: np.array(v, "float32"),
        "column": lambda v: np.array(v)[:, None],
        "nested list": lambda v: [[each] for each in v],
        "objects": lambda v: np.array(v, object),
        "scalars": lambda v: [np.int16(each) if at % 2 else each for at, each in enumerate(v)],
        "0-d arrays": lambda v: [np.array(each) if at else each for at, each in enumerate(v)],
        "decimals": lambda v: [Decimal(each) for each in v],
        "unmasked": lambda v: np.ma.array(v, mask=False),
    },
    "torch": {
        **of_tensors(lambda v: module("torch").tensor(v)),
        "gradient": lambda v: module("torch").tensor([float(x) for x in v], requires_grad=True),
    },
    "paddle": of_tensors(lambda v: module("paddle").to_tensor(v)),
    "jittor": of_tensors(lambda v: module("jittor").array(v)),
    "trainers": {
        "series": series,
        "nullable": lambda v: series(v, dtype="Int64"),
        "categorical": lambda v: series(v, dtype="category"),
        "arrow-backed": lambda v: series(v, dtype="int64[pyarrow]"),
        "frame": lambda v: series(v).to_frame(),
        "index": lambda v: module("pandas").Index(v),
        "series of tensors": lambda v: series(v).map(module("torch").tensor),
        "arrow": arrow,
        "chunked": lambda v: module("pyarrow").chunked_array([v[:2], v[2:]]),
        "dictionary": lambda v: arrow(v).dictionary_encode(),
        "arrow scalars": lambda v: list(arrow(v)),
        "table": lambda v: module("pyarrow").table({"c": v}),
        "hugging face": hf_column,
        "hugging face, torch": lambda v: hf_column(v, "torch"),
    },
}


def parts(**labels):
    return [part.indices.tolist() for part in us.split_dataset(range(12), (1, 1), 0, **labels)]


USES = {
    "PK": lambda v: us.PK(v, 2, 2),
    "Weighted": lambda v: us.Weighted(v, 4),
    "balanced": lambda v: us.Weighted.balanced(v, 4),
    "lengths": lambda v: us.Buckets(v, max_tokens=200),
    "groups": lambda v: us.Buckets(range(12), batch_size=3, groups=v),
    "indices": lambda v: us.Batches(indices=v, batch_size=5, shuffle=True),
    "Subset": lambda v: list(us.Subset(range(100), v)),
    "stratify": lambda v: parts(stratify=v),
}


def result(use, values):
    made = USES[use](values)
    return (batches_of(made, 1), made.fingerprint(0, 0)) if isinstance(made, us.Plan) else made


@pytest.mark.parametrize(
    "contain",
    [
        pytest.param(lambda c: module("torch").tensor(list(c.values())).T, marks=needs("torch")),
        pytest.param(
            lambda c: module("paddle").to_tensor(list(c.values())).T, marks=needs("paddle")
        ),
        pytest.param(lambda c: module("jittor").array(list(c.values())).t(), marks=needs("jittor")),
        pytest.param(lambda c: module("pandas").DataFrame(c), marks=needs("trainers")),
        pytest.param(lambda c: module("pyarrow").table(c), marks=needs("trainers")),
        pytest.param(lambda c: module("datasets").Dataset.from_dict(c), marks=needs("trainers")),
        pytest.param(lambda c: [series(c["a"]), hf_column(c["b"])], marks=needs("trainers")),
        pytest.param(lambda c: [hf_column(c["a"]), arrow(c["b"])], marks=needs("trainers")),
    ],
)
def test_every_table_of_keys_gives_what_lists_do(contain):
    columns = {"a": [1, 1, 2, 3, 4, 5], "b": [6, 7, 8, 2, 4, 9]}
    plan, expected = us.Distinct(contain(columns), 2), us.Distinct(columns, 2)
    assert plan.fingerprint(0, 0) == expected.fingerprint(0, 0)


@pytest.mark.parametrize(
    "contain",
    [
        pytest.param(contain, id=f"{need}-{name}", marks=needs(need))
        for need, containers in CONTAINERS.items()
        for name, contain in containers.items()
    ],
)
@settings(max_examples=5)
@given(more=st.lists(st.sampled_from([1, 2, 3, 50, 99]), min_size=10, max_size=10))
def test_every_container_gives_what_a_list_does(contain, more):
    values = [1, 99, *more]
    for use in USES:
        assert result(use, contain(values)) == result(use, values), use


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda v: module("torch").tensor(v), marks=needs("torch")),
        pytest.param(lambda v: module("paddle").to_tensor(v), marks=needs("paddle")),
        pytest.param(lambda v: module("jittor").array(v), marks=needs("jittor")),
        np.array,
    ],
)
def test_tuples_of_tensors_are_labels_by_their_values(make):
    ids, cameras = [at // 8 for at in range(16)], [at % 2 for at in range(16)]
    plan = us.PK(list(zip(make(ids), make(cameras), strict=True)), 2, 4)
    assert batches_of(plan) == batches_of(us.PK(list(zip(ids, cameras, strict=True)), 2, 4))
    keys = make([0, 1]) if type(make([0])[0]).__hash__ else [0, 1]  # a Var can't be a key
    weighed = us.PK(ids, 1, 2, label_weights=dict(zip(keys, make([0, 3]), strict=True)))
    assert min(min(batch) for batch in batches_of(weighed)) == 8


def with_gap(gap, values=range(1, 13)):
    return [gap if at == 7 else value for at, value in enumerate(values)]


WORDS = list("abcabcabcabc")
DAYS = np.arange(12).astype("M8[D]")
GAPS = {
    "numpy": {
        "nan": lambda: with_gap(math.nan),
        "nan array": lambda: np.array(with_gap(math.nan)),
        "masked": lambda: np.ma.masked_equal(range(1, 13), 8),
        "masked column": lambda: np.ma.masked_equal(range(1, 13), 8)[:, None],
        "masked item": lambda: list(np.ma.masked_equal(range(1, 13), 8)),
    },
    "trainers": {
        "NA": lambda: series(with_gap(None), dtype="Int64"),
        "NA item": lambda: with_gap(module("pandas").NA),
        "category": lambda: series(with_gap(None), dtype="category"),
        "null": lambda: arrow(with_gap(None)),
        "null item": lambda: list(arrow(with_gap(None))),
    },
}
LABEL_GAPS = {
    "numpy": {
        "NaT": lambda: np.array(with_gap("NaT", DAYS), "M8[D]"),
        "NaT item": lambda: with_gap(np.datetime64("NaT"), DAYS),
        "in a tuple": lambda: [("a", value) for value in with_gap(math.nan)],
        "a list": lambda: with_gap([1, 2]),
        "an array": lambda: with_gap(np.ones(2)),
    },
    "trainers": {
        "NaT": lambda: series(np.array(with_gap("NaT", DAYS), "M8[s]")).dt.tz_localize("UTC"),
        "NA": lambda: series(with_gap(None, WORDS), dtype="string"),
        "null": lambda: arrow(with_gap(None, WORDS)),
        "dictionary": lambda: arrow(with_gap(None, WORDS)).dictionary_encode(),
        "table": lambda: module("pyarrow").table({"c": with_gap(None, WORDS)}),
    },
}


@pytest.mark.parametrize(
    ("make", "uses"),
    [
        pytest.param(make, uses, id=f"{need}-{len(uses)}-{name}", marks=needs(need))
        for table, uses in [(GAPS, USES), (LABEL_GAPS, ["PK", "balanced", "groups", "stratify"])]
        for need, makers in table.items()
        for name, make in makers.items()
    ],
)
def test_a_missing_value_is_refused_with_its_index(make, uses):
    for use in uses:
        with pytest.raises(us.UnisampleError, match=r"\[7\]"):
            USES[use](make())


@pytest.mark.parametrize("bad", [None, "8", -1, 10**400, math.inf, 1j])
@pytest.mark.parametrize("use", ["Weighted", "lengths", "indices"])
def test_a_bad_number_is_refused_with_its_index(use, bad):
    with pytest.raises(us.UnisampleError, match=r"\[7\]="):
        USES[use](with_gap(bad))


def test_a_float_is_an_integer_only_if_it_is_surely_the_one_that_was_meant():
    with pytest.raises(us.UnisampleError, match=r"indices\[7\]=8.5"):
        us.Batches(indices=with_gap(8.5), batch_size=2)
    with pytest.raises(us.UnisampleError, match=r"indices\[1\].*float32"):
        us.Batches(indices=np.array([0, 2**24 + 3], "float32"))
    with pytest.raises(us.UnisampleError, match="flatnonzero"):
        us.Subset("abc", [True, False, True])


@pytest.mark.parametrize("labels", [with_gap(None, WORDS), [(1, w) for w in with_gap(None, WORDS)]])
def test_none_is_a_label_with_a_warning(labels):
    with pytest.warns(us.UnisampleWarning, match=r"labels\[7\].*None"):
        plan = us.PK(labels, 2, 2)
    assert batches_of(plan) == batches_of(us.PK(with_gap("unknown", WORDS), 2, 2))


def test_large_counts_may_be_typed_as_floats():
    def plans(kind):
        sources = [us.Source(9, 1), us.Source(5, 2)]
        return [
            us.Mix(sources, 4, until=kind(1e6), schedule={kind(1e3): [1, 1]}),
            us.Weighted([1, 2], 4, num_samples=kind(1e3)),
            us.Repeated(10**4, 4, num_samples=kind(1e3)),
            us.PK(list("aabb"), 2, 2, num_batches=kind(1e3)),
            us.Buckets([5, 7], max_tokens=kind(1e3)),
        ]

    for typed, exact in zip(plans(float), plans(int), strict=True):
        assert repr(typed.fingerprint(1, 0)) == repr(exact.fingerprint(1, 0))
    assert len(us.loader(us.StreamMix([us.Source([1], 1)], 4, until=1e3), backend="numpy")) == 250
    with pytest.raises(us.UnisampleError, match=r"until=10\.5"):
        us.Mix([3], 1, until=10.5)


PHOTOS, SKETCHES = list(range(30)), np.zeros((10, 2))


@pytest.mark.parametrize(
    "sources",
    [
        [(PHOTOS, 3), (SKETCHES, 1)],
        [[PHOTOS, 3.0], [SKETCHES, 1.0]],
        [(3, PHOTOS), (1, SKETCHES)],
        [(PHOTOS, 3, "photos")],
        [{"data": PHOTOS, "weight": 3}],
        [("photos", PHOTOS)],
    ],
)
def test_a_dataset_and_its_weight_in_a_pair_are_no_source(sources):
    with pytest.raises(us.UnisampleError, match=r"sources\[0\].*Source\(photos, 3"):
        us.Mix(sources, 4)


def test_a_size_and_its_weight_in_a_pair_get_a_warning_and_short_datasets_none():
    with pytest.warns(us.UnisampleWarning, match=r"Source\(900, 3\)"):
        us.Mix([(900, 3)], 4)
    assert us.Mix([[900, 3], ("a", "b"), [(PHOTOS, 0), (PHOTOS, 1)]], 4).sizes == (2, 2, 2)


@needs("trainers")
def test_a_table_whose_rows_are_not_read_by_position_is_refused_and_the_way_out_works():
    shuffled = series([10, 11, 12])
    frame, table = shuffled.to_frame(0), module("pyarrow").table({"c": [10, 11, 12]})
    for bad, advice, good, batch in [
        (shuffled, "reset_index", shuffled.reset_index(drop=True), [10, 11, 12]),
        (frame, "to_numpy", frame.to_numpy(), [[10], [11], [12]]),
        (table, "to_pylist", table.to_pylist(), [10, 11, 12]),
    ]:
        for use in (
            lambda data: us.loader(data, us.Batches(3, 3), backend="numpy"),
            lambda data: us.Mix([data], 3).dataset,
            lambda data: us.split_dataset(data, (2, 1), 0),
        ):
            with pytest.raises(us.UnisampleError, match=advice):
                use(bad)
        (loaded,) = us.loader(good, us.Batches(3, 3), backend="numpy")
        assert (loaded["c"] if isinstance(loaded, dict) else loaded).tolist() == batch
