"""The torch backend's batches against those of `default_collate`."""

import collections
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.backends.native import Made
from tests.workers.processes import segments

pytestmark = pytest.mark.needs("torch")
Point = collections.namedtuple("Point", "x y")
DTYPES = ["bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex64"]
# Empty, small, large as a batch, and large as one sample.
SHAPES = [(), (0, 2), (3,), (2, 3), (40, 100), (3, 100, 120)]


class Tagged(dict):
    tag = "kept"


def leaf(kind, dtype, shape, number):
    import torch

    array = np.asarray((np.arange(np.prod(shape, dtype=int)) + number) % 7).reshape(shape)
    array = array.astype(dtype)
    return {
        "array": lambda: array,
        "transposed": lambda: array.T,
        "scalar": lambda: np.dtype(dtype).type(number),
        "tensor": lambda: torch.from_numpy(array),
        "strided tensor": lambda: torch.from_numpy(array.T),
        "bfloat16": lambda: torch.from_numpy(array.real.copy()).to(torch.bfloat16),
        "subclass": lambda: array.view(np.memmap),
        "int": lambda: number * 2**40,
        "float": lambda: number / 3,
        "bool": lambda: number % 2 == 0,
        "text": lambda: f"é{number}",
        "bytes": lambda: bytes([number]),
        "ids": lambda: [*range(9), number, *array.real.ravel()[:1].tolist()],
        "none": lambda: None,
    }[kind]()


KINDS = ["array", "transposed", "scalar", "tensor", "strided tensor", "bfloat16", "subclass"]
KINDS += ["array", "tensor", "int", "float", "bool", "text", "bytes", "ids", "none"]
CONTAINERS = {
    "tuple": tuple,
    "list": list,
    "named": lambda items: Point(items[0], items[-1]),
    "deque": collections.deque,
    "dict": lambda items: dict(zip("abc", items, strict=False)),
    "ordered": lambda items: collections.OrderedDict(zip("cba", items, strict=False)),
    "tagged": lambda items: Tagged(zip("abc", items, strict=False)),
}
leaves = st.tuples(st.sampled_from(KINDS), st.sampled_from(DTYPES), st.sampled_from(SHAPES))
# A field is alike in all samples, or now and then differs in the last.
fields = st.builds(
    lambda first, other: types.SimpleNamespace(first=first, last=other or first),
    leaves,
    st.one_of(st.none(), st.none(), st.none(), st.none(), leaves),
)
layouts = st.recursive(
    fields,
    lambda inner: st.tuples(
        st.sampled_from(list(CONTAINERS)), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=4,
)


def sample(layout, number, is_last):
    if isinstance(layout, tuple):
        return CONTAINERS[layout[0]]([sample(inner, number, is_last) for inner in layout[1]])
    return leaf(*(layout.last if is_last else layout.first), number)


def described(batch):
    import torch

    if isinstance(batch, torch.Tensor):
        values = batch.numel() and batch.detach().to(torch.complex128).numpy().tobytes()
        return type(batch), batch.dtype, tuple(batch.shape), batch.requires_grad, values
    if isinstance(batch, np.ndarray):  # beside a string, which is passed on as it is
        return batch.dtype, batch.shape, batch.tobytes()
    if isinstance(batch, dict):
        return type(batch), [(key, described(value)) for key, value in batch.items()]
    if isinstance(batch, (tuple, list, collections.deque)):
        return type(batch), [described(item) for item in batch]
    return batch


def outcome(make):
    try:
        return described(make())
    except Exception as error:
        return type(error)


def loaded(samples, **options):
    (batch,) = us.loader(samples, us.Batches(samples, len(samples)), backend="torch", **options)
    return batch


def like_the_first(layout):
    """torch refuses an array after a tensor, which we take as if it were a tensor too."""
    if isinstance(layout, tuple):
        return layout[0], list(map(like_the_first, layout[1]))
    as_tensor = {"array": "tensor", "subclass": "tensor", "transposed": "strided tensor"}
    if layout.first[0] in ("tensor", "strided tensor", "bfloat16") and layout.last[0] in as_tensor:
        return types.SimpleNamespace(last=(as_tensor[layout.last[0]], *layout.last[1:]))
    return layout


def compare(layout, count, **options):
    from torch.utils.data import default_collate

    samples = [sample(layout, n, n == count - 1) for n in range(count)]
    samples_for_torch = [*samples[:-1], sample(like_the_first(layout), count - 1, True)]
    theirs = outcome(lambda: default_collate(samples_for_torch if count > 1 else samples))
    assert outcome(lambda: loaded(samples, **options)) == theirs


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
class TestGeneratedSamples:
    @settings(max_examples=400)
    @given(layouts, st.sampled_from([1, 2, 9]))
    def test_without_workers(self, layout, count):
        compare(layout, count)

    @settings(max_examples=80)
    @given(layouts, st.sampled_from([1, 2, 9]), st.booleans())
    def test_with_workers(self, layout, count, threads):
        compare(layout, count, num_workers=1, threads=threads)


@pytest.fixture
def extend(monkeypatch):
    from torch.utils.data._utils.collate import default_collate_fn_map

    return lambda kind, function: monkeypatch.setitem(default_collate_fn_map, kind, function)


@pytest.mark.parametrize("num_workers", [0, 1])
class TestExtensions:
    def test_a_type_of_ones_own_beside_large_arrays(self, extend, num_workers):
        extend(set, lambda batch, *, collate_fn_map: set().union(*batch))
        samples = [(np.full(2**15, n), {n}) for n in range(3)]
        values, union = loaded(samples, num_workers=num_workers)
        assert (values[:, -1].tolist(), union) == ([0, 1, 2], {0, 1, 2})

    @pytest.mark.parametrize("name", ["tensor", "array", "tuple"])
    def test_a_function_for_a_common_type_sees_the_samples_themselves(
        self, extend, num_workers, name
    ):
        import torch

        kind = {"tensor": torch.Tensor, "array": np.ndarray, "tuple": tuple}[name]
        extend(kind, lambda batch, *, collate_fn_map: [(type(x), type(x[0])) for x in batch])
        samples = [(np.full((2, 2**15), n),) for n in range(3)]
        assert loaded(samples, num_workers=num_workers) == torch.utils.data.default_collate(samples)


def test_arrays_go_to_the_default_device_and_tensors_stay_as_in_torchs_own():
    import torch

    samples = [(np.zeros(n), torch.zeros(n), 1) for n in (3, 2**15)]
    with torch.device("meta"):
        for each in samples:
            theirs = torch.utils.data.default_collate([each] * 2)
            assert [t.device for t in loaded([each] * 2)] == [t.device for t in theirs]


def test_any_tensor_from_a_collate_fn_arrives_as_it_left():
    import torch

    def tensors(_):
        whole = torch.arange(2 * 3 * 60 * 70.0).reshape(2, 3, 60, 70)
        noted = torch.ones(2)
        noted.note = "kept"
        return [
            *(
                whole,
                whole[1, :, ::2],
                whole[:0],
                whole[0, 0, 0, 5],
                whole[:1].expand(4, -1, -1, -1),
            ),
            *(whole.to(memory_format=torch.channels_last), whole.bfloat16(), whole > 9),
            *((whole * 1j).conj(), torch.ones(2, requires_grad=True), torch.nn.Parameter(whole)),
            torch.empty(2, 0, dtype=torch.float8_e5m2),
            noted,
        ]

    here, there = tensors(None), loaded([0], collate_fn=tensors, num_workers=1)
    assert described([t.resolve_conj() for t in there]) == described(
        [t.resolve_conj() for t in here]
    )
    assert there[5].is_contiguous(memory_format=torch.channels_last)
    assert there[4].stride() == here[4].stride()
    assert there[-1].note == "kept"


def test_a_tensor_with_a_gradient_graph_is_refused_and_not_cut_off():
    import torch

    with pytest.raises(RuntimeError, match=r"detach\(\)"):
        loaded([0], collate_fn=lambda _: torch.ones(2, requires_grad=True) * 2, num_workers=1)


def test_default_collate_inside_a_collate_fn_stacks_into_the_pools_memory():
    import torch

    def collate(samples):
        batch = torch.utils.data.default_collate(samples)
        return batch, batch.is_shared(), segments()

    batch, is_torchs, mapped = loaded(
        Made(lambda n: np.full(2**16, n), 4), collate_fn=collate, num_workers=1
    )
    assert (batch[:, 0].tolist(), is_torchs) == ([0, 1, 2, 3], False)
    assert mapped > 0


def test_the_private_names_that_the_adapter_uses_are_still_there():
    from unisample.backends.torch import private

    for name in (
        "collate",
        "collate_tensor_fn",
        "collate_numpy_array_fn",
        "default_collate_fn_map",
    ):
        assert hasattr(private.collate, name), f"torch has moved {name}"
    assert private.worker._worker_info is None
    assert private.worker.WorkerInfo(id=1, num_workers=2, seed=3, dataset=[]).seed == 3
    assert private.pin_memory({"a": ["text"]}) == {"a": ["text"]}
