"""Data in memory gives the batches that reading it sample by sample does."""

import importlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.backends.native import Made, described
from unisample import checks
from unisample.backends import load_backend
from unisample.loading.gathering import Gatherer

SIZE = 12
DTYPES = ("float32", "float64", "int64", "uint8", "bool", "float16")


def tensor_of(backend, array):
    if backend == "numpy":
        return array
    framework = importlib.import_module(backend)
    make = {"torch": "from_numpy", "paddle": "to_tensor", "jittor": "array"}[backend]
    return getattr(framework, make)(np.ascontiguousarray(array))


def apis(backend):
    """Each module with dataset classes: ours for this backend, and the framework's own."""
    own = {"torch": "torch.utils.data", "paddle": "paddle.io", "jittor": "jittor.dataset"}
    names = [f"unisample.backends.{backend}", *[own.get(backend)] * (backend in own)]
    return list(map(importlib.import_module, names))


def tensor_dataset(api, fields):
    return api.TensorDataset(fields) if api.__name__ == "paddle.io" else api.TensorDataset(*fields)


@st.composite
def datasets(draw, backend):
    """Views upon views of sources that have the same fields."""
    shapes = st.sampled_from([(), (3,), (2, 2), (9000,)])
    forms = draw(st.lists(st.tuples(shapes, st.sampled_from(DTYPES)), min_size=1, max_size=3))
    are_tensors, is_bare = draw(st.booleans()), draw(st.booleans())
    maker = draw(st.sampled_from(apis(backend)))
    dice = np.random.default_rng(0)

    def field(shape, dtype):
        array = dice.integers(0, 2 if dtype == "bool" else 99, (2 * SIZE, *shape)).astype(dtype)
        array = draw(st.sampled_from([array[:SIZE], array[::-2], np.asfortranarray(array[SIZE:])]))
        needs_tensors = not is_bare and maker.__name__ == "torch.utils.data"
        is_narrowed = backend == "jittor" and dtype == "float16"
        return (
            tensor_of(backend, array)
            if (are_tensors and not is_narrowed) or needs_tensors
            else array
        )

    def view(depth):
        kind = draw(st.sampled_from(["source", "Subset", "ConcatDataset"])) if depth else "source"
        if kind == "source":
            fields = [field(*form) for form in forms]
            return fields[0] if is_bare else tensor_dataset(maker, fields)
        ours = {"Subset": us.Subset, "ConcatDataset": us.Concat}[kind]
        make = draw(st.sampled_from([getattr(api, kind, ours) for api in (us, *apis(backend))]))
        if kind == "ConcatDataset":
            return make([view(depth - 1) for _ in range(draw(st.integers(1, 3)))])
        inner = view(depth - 1)
        size = checks.length(inner)
        picked = dice.integers(0, size, 9)
        return make(inner, draw(st.sampled_from([picked, picked.tolist(), range(size - 1, 0, -2)])))

    return view(2)


def one_by_one(dataset):
    return Made(dataset.__getitem__, checks.length(dataset))


def batches(dataset, backend, plan=None, **options):
    plan = plan or us.Batches(checks.length(dataset), 7, shuffle=True)
    return [described(batch) for batch in us.loader(dataset, plan, backend=backend, **options)]


def is_gathered(dataset, backend, keys=(1, 0)):
    gatherer = Gatherer.of(dataset, load_backend(backend).collate)
    return gatherer is not None and gatherer(list(keys)) is not None


@pytest.fixture
def imported(backend):
    """Importing Jittor draws from `random`, which Hypothesis would complain of."""
    apis(backend)
    return backend


@given(data=st.data())
def test_it_is_gathered_through_every_view_and_the_batches_are_the_same(imported, data):
    backend = imported
    dataset = data.draw(datasets(backend))
    found = batches(dataset, backend)
    assert found == batches(one_by_one(dataset), backend)
    # Paddle 2 neither shows its memory, nor picks several rows of float16.
    is_old = backend == "paddle" and not hasattr(importlib.import_module(backend), "from_dlpack")
    assert is_gathered(dataset, backend) or (
        is_old and "float16" in str(found).lower().replace("fp", "float")
    )


@pytest.mark.parametrize(
    "options",
    [{"num_workers": 2, "multiprocessing_context": "fork"}, {"sources": "ids"}, {"max_errors": 1}],
    ids=str,
)
def test_a_mix_under_each_option(backend, options):
    def source(start):
        images = np.arange(start, start + 20 * 9000, dtype="float32").reshape(20, 9000)
        fields = [tensor_of(backend, images), tensor_of(backend, np.arange(20))]
        return tensor_dataset(apis(backend)[-1], fields)

    mix = us.Mix([us.Source(source(0), 3), us.Source(source(7), 1)], 16)
    assert is_gathered(mix.dataset, backend, [0, 39])
    expected = batches(one_by_one(mix.dataset), backend, mix, **options)
    assert batches(mix.dataset, backend, mix, **options) == expected


def test_stacked_datasets_keep_their_structure(backend):
    for api in apis(backend):
        pair = tensor_dataset(apis(backend)[0], [np.arange(9), np.eye(9)])
        made = []
        if hasattr(api, "StackDataset"):
            made += [api.StackDataset(pair, np.ones(9)), api.StackDataset(b=pair, a=np.ones(9))]
        if hasattr(api, "ComposeDataset"):
            made += [api.ComposeDataset([api.TensorDataset([np.arange(9), np.eye(9)])] * 2)]
        for dataset in made:
            assert is_gathered(dataset, backend)
            assert batches(dataset, backend) == batches(one_by_one(dataset), backend)


@pytest.mark.parametrize("method", ["__getitem__", "__getitems__"])
def test_a_subclass_is_read_through_its_own_method(backend, method):
    own = {"__getitem__": lambda _, at: -at, "__getitems__": lambda _, keys: [-at for at in keys]}
    for api in apis(backend):
        kind = type("Own", (api.TensorDataset,), {method: own[method]})
        fields = [tensor_of(backend, np.arange(4))]
        dataset = kind(fields) if api.__name__ == "paddle.io" else kind(*fields)
        (batch,) = us.loader(us.Subset(dataset, [3, 1]), us.Batches(2, 2), backend=backend)
        assert batch.tolist() == [-3, -1]


@pytest.mark.parametrize(
    "sources",
    [
        [np.arange(6, dtype="int32"), np.arange(6) / 2],
        [np.array(list("abcdef"))],
        [np.arange(12, dtype=">f4").reshape(6, 2)],
        [np.arange(3)] * 40,
    ],
    ids=["dtypes", "strings", "byte order", "a sample from each source"],
)
def test_what_can_not_be_gathered_is_read_as_before(sources):
    dataset = us.Concat(sources)
    plan = us.Batches(dataset, 12, shuffle=True)
    assert not is_gathered(dataset, "numpy", plan.batch(0).tolist())
    assert batches(dataset, "numpy", plan) == batches(one_by_one(dataset), "numpy", plan)


def test_odd_keys_mean_what_they_do_to_the_dataset(backend):
    api = apis(backend)[0]
    dataset = api.TensorDataset(np.arange(5))
    assert next(iter(api.DataLoader(dataset, batch_sampler=[[-1, 0]])))[0].tolist() == [4, 0]
    with pytest.raises(IndexError):
        next(iter(api.DataLoader(dataset, batch_sampler=[[5, 0]])))


def test_a_batch_shares_no_memory_and_sees_what_the_owner_has_changed():
    dataset = apis("numpy")[0].TensorDataset(np.arange(4))
    loop = iter(us.loader(dataset, us.Batches(4, 2), backend="numpy"))
    next(loop)[0][:] = 9
    assert dataset.tensors[0].tolist() == [0, 1, 2, 3]
    dataset.tensors = (-np.arange(4),)
    assert next(loop)[0].tolist() == [-2, -3]


def test_a_memmap_is_gathered(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(9))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert is_gathered(rows, "numpy")
    assert batches(rows, "numpy") == batches(np.eye(9), "numpy") == batches(list(rows), "numpy")


@pytest.mark.needs("torch")
class TestOnTorch:
    @pytest.mark.parametrize("backend", ["torch", "numpy"])
    @pytest.mark.parametrize("kind", ["bfloat16", "gradient"])
    def test_tensors_that_numpy_can_not_see(self, backend, kind):
        import torch

        rows = torch.arange(18.0).reshape(9, 2)
        rows = rows.bfloat16() if kind == "bfloat16" else rows.requires_grad_()
        dataset = us.Concat([rows, 2 * rows])
        plan = us.Batches(18, 18, shuffle=True)
        (ours,), (theirs,) = (
            us.loader(each, plan, backend=backend) for each in (dataset, one_by_one(dataset))
        )
        assert is_gathered(dataset, backend)
        assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())
        assert getattr(ours, "requires_grad", None) == getattr(theirs, "requires_grad", None)

    @pytest.mark.parametrize("kind", [np.ndarray, np.float64])
    def test_the_users_entries_in_torchs_table_are_used(self, monkeypatch, kind):
        from torch.utils.data._utils.collate import default_collate_fn_map

        monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, collate_fn_map: "own")
        rows = np.ones((2, 2) if kind is np.ndarray else 2)
        assert list(us.loader(rows, us.Batches(2, 2), backend="torch")) == ["own"]


@pytest.mark.needs("paddle")
def test_paddles_tensors_that_numpy_can_not_see():
    import paddle

    rows = paddle.arange(18.0).reshape([9, 2]).astype("float32")
    rows.stop_gradient = False
    assert is_gathered(rows, "paddle")
    assert batches(rows, "paddle") == batches(one_by_one(rows), "paddle")
