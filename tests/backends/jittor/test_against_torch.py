"""The same datasets and arguments, through torch's classes and through ours."""

import collections
import inspect
import itertools
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backends.jittor.datasets import Made
from unisample.errors import UnisampleError

pytestmark = [
    pytest.mark.needs("jittor", "torch"),
    pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:Length of IterableDataset"),
]

Pair = collections.namedtuple("Pair", "left right")

SAMPLES = {
    "int": lambda i, tensor: 2**40 + i,
    "float": lambda i, tensor: i / 3,
    "text": lambda i, tensor: f"s{i}",
    "pair": lambda i, tensor: (np.full((2, 3), i, "uint8"), i % 2 == 0),
    "large": lambda i, tensor: {"x": [np.full((96, 96), i / 7), "a"], "y": np.full(9000, i)},
    "tensor": lambda i, tensor: (tensor(np.arange(3, dtype="float32") + i), i),
    "nested": lambda i, tensor: collections.OrderedDict(
        a=Pair(np.arange(2, dtype="int16") * i, [f"s{i}", (i, b"raw")]), b={"c": [0.5 * i]}
    ),
}
COLLATE_FNS = {
    None: lambda data: None,
    "text": lambda data: lambda samples: (repr(type(samples)), "same"),
    "wrapped": lambda data: lambda samples: {"batch": data.default_collate([samples])},
}


@pytest.fixture(scope="module")
def sides(jt, api):
    import torch

    return (torch.utils.data, torch.as_tensor), (api, jt.array)


def plain(batch):
    """Types, shapes, dtypes and values, with the one narrowing that Jittor calls for."""
    if hasattr(batch, "numpy"):
        array = np.asarray(batch.numpy())
        array = array.astype("float32") if array.dtype == "float64" else array
        return "tensor", array.shape, str(array.dtype), array.tobytes()
    if isinstance(batch, Mapping):
        return type(batch), [(key, plain(value)) for key, value in batch.items()]
    if isinstance(batch, (list, tuple)):
        return type(batch), [plain(item) for item in batch]
    return type(batch), batch


def two_epochs(loader):
    return len(loader), [[plain(batch) for batch in loader] for _ in range(2)]


def stream(data, size, make, split):
    class Stream(data.IterableDataset):
        def __len__(self):
            return size

        def __iter__(self):
            info = data.get_worker_info()
            if info is None or split == "repeated":
                return map(make, range(size))
            if split == "even":
                return map(make, range(info.id, size, info.num_workers))
            return map(make, range(size // (1 + 3 * info.id)))

    return Stream()


@st.composite
def workers(draw):
    count = draw(st.sampled_from([0, 0, 1, 2, 3]))
    if not count:
        return {}
    return {
        "num_workers": count,
        "prefetch_factor": draw(st.sampled_from([None, 1, 3])),
        "persistent_workers": draw(st.booleans()),
        "timeout": draw(st.sampled_from([0, 100])),
        "multiprocessing_context": "fork",
    }


batching = st.just({"batch_size": None}) | st.fixed_dictionaries(
    {"batch_size": st.integers(1, 5), "drop_last": st.booleans()}
)
indices = st.integers(0, 10)
orders = st.one_of(
    batching,
    st.builds(lambda b, s: {**b, "sampler": s}, batching, st.lists(indices, max_size=9)),
    st.fixed_dictionaries(
        {"batch_sampler": st.lists(st.lists(indices, min_size=1, max_size=4), max_size=5)}
    ),
)
kinds, collates = st.sampled_from(list(SAMPLES)), st.sampled_from([None, *COLLATE_FNS])


@settings(max_examples=80)
@given(kinds, st.integers(0, 11), orders, workers(), collates)
def test_indexed_datasets(sides, kind, size, order, workers, collate):
    theirs, ours = (
        two_epochs(
            data.DataLoader(
                Made(size, lambda i, tensor=tensor: SAMPLES[kind](i, tensor)),
                collate_fn=COLLATE_FNS[collate](data),
                **order,
                **workers,
            )
        )
        for data, tensor in sides
    )
    assert ours == theirs


@settings(max_examples=40)
@given(kinds, st.integers(0, 11), batching, workers(), st.sampled_from(["repeated", "even", "not"]))
def test_iterable_datasets(sides, kind, size, batching, workers, split):
    theirs, ours = (
        two_epochs(
            data.DataLoader(
                stream(data, size, lambda i, tensor=tensor: SAMPLES[kind](i, tensor), split),
                **batching,
                **workers,
            )
        )
        for data, tensor in sides
    )
    assert ours == theirs


@pytest.mark.parametrize("wrap", [False, True])
def test_tensor_datasets(sides, wrap):
    def load(data, tensor):
        dataset = data.TensorDataset(
            tensor(np.arange(10, dtype="float32").reshape(5, 2)),
            tensor(np.arange(5, dtype="int32")),
        )
        return two_epochs(data.DataLoader(dataset + dataset if wrap else dataset, 3))

    assert load(*sides[1]) == load(*sides[0])


# torch's half-built iterator fails again when it is collected.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_same_combinations_are_refused(sides):
    choices = {
        "batch_size": [1, 2, None, 0],
        "shuffle": [False, True],
        "sampler": [None, [0]],
        "batch_sampler": [None, [[0]]],
        "drop_last": [False, True],
    }
    grid = [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]
    grid += [
        {"num_workers": count, name: value}
        for count in (-1, 0, 1)
        for name, values in {
            "timeout": [-1, 50],
            "prefetch_factor": [-1, 0, 3, None],
            "persistent_workers": [True],
            "multiprocessing_context": ["fork", "spoon", 7],
        }.items()
        for value in values
    ]
    (torch, _), (ours, _) = sides
    for is_stream, options in itertools.product([False, True], grid):
        dataset = stream(torch, 3, int, "repeated") if is_stream else [1, 2, 3]
        try:
            expected = list(map(plain, torch.DataLoader(dataset, **options)))
        except (ValueError, TypeError, AssertionError):
            with pytest.raises(UnisampleError):
                ours.DataLoader(dataset, **options)
        else:
            assert len(list(ours.DataLoader(dataset, **options))) == len(expected), options


def test_the_arguments_stand_in_torchs_order(sides):
    for name in ("DataLoader", "RandomSampler", "SubsetRandomSampler", "DistributedSampler"):
        theirs, ours = (
            list(inspect.signature(getattr(d, name).__init__).parameters) for d, _ in sides
        )
        assert ours == [parameter for parameter in theirs if parameter != "in_order"]


@given(st.integers(0, 20), st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_samplers_whose_order_is_defined(sides, size, ranks, batch_size, drop_last):
    def orders(data):
        samplers = [
            data.DistributedSampler(range(size), ranks, rank, shuffle=False, drop_last=drop_last)
            for rank in range(ranks)
        ]
        samplers.append(data.SequentialSampler(range(size)))
        samplers += [data.BatchSampler(sampler, batch_size, drop_last) for sampler in samplers]
        return [(len(sampler), list(sampler)) for sampler in samplers]

    assert orders(sides[1][0]) == orders(sides[0][0])
