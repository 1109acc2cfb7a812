"""The same datasets and arguments, through torch's classes and through ours."""

import collections
import inspect
import itertools
import pickle
import random
import warnings
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.backends.jittor.datasets import Made
from tests.torch_api.helpers import name_of, tensor_maker
from unisample.errors import InvalidTypeError, InvalidValueError, UnisampleError

pytestmark = [
    pytest.mark.needs("torch"),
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
def sides(api):
    import torch

    return (torch.utils.data, torch.as_tensor), (api, tensor_maker(api))


def plain(batch):
    """Types, shapes, dtypes and values, but for Jittor's float32 and Paddle's lists of text."""
    if hasattr(batch, "numpy") or isinstance(batch, (np.ndarray, np.number)):
        array = np.asarray(batch.numpy() if hasattr(batch, "numpy") else batch)
        array = array.astype("float32") if array.dtype == "float64" else array
        return "tensor", array.shape, str(array.dtype), array.tobytes()
    if isinstance(batch, Mapping):
        return type(batch), [(key, plain(value)) for key, value in batch.items()]
    if isinstance(batch, (list, tuple)):
        is_text = type(batch) is tuple and all(isinstance(item, (str, bytes)) for item in batch)
        return list if is_text else type(batch), [plain(item) for item in batch]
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


@settings(max_examples=20)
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


@settings(max_examples=12)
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


class Noisy:
    """It draws from each global generator that torch's workers seed."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        import torch

        drawn = random.getrandbits(30), np.random.randint(2**30), torch.randint(2**30, ()).item()
        return np.array([index, *drawn])


class Eager:
    """A batch sampler that draws as soon as `iter` is called."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(np.random.permutation(self.size)[:, None].tolist())


class Endless:
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return itertools.cycle(range(self.size))


SAMPLERS = {
    "shuffle": lambda d, n, g: {"shuffle": True},
    "random": lambda d, n, g: {"sampler": d.RandomSampler(range(n), False, n + n // 2, g)},
    "replacement": lambda d, n, g: {"sampler": d.RandomSampler(range(n), True, 3 * n, g)},
    "subset": lambda d, n, g: {"sampler": d.SubsetRandomSampler(range(0, n, 2), g)},
    "weighted": lambda d, n, g: {"sampler": d.WeightedRandomSampler(WEIGHTS[:n], n + 1, True, g)},
    "distributed": lambda d, n, g: {"sampler": d.DistributedSampler(range(n), 3, 1, seed=n)},
    "eager": lambda d, n, g: {"batch_sampler": Eager(n), "batch_size": 1, "drop_last": False},
    "endless": lambda d, n, g: {"sampler": Endless(n)},
}
WEIGHTS = [0.3, 0, 2, 1e-3, 1 / 3] * 4


def drawn(data, generator, kind, size, options, first_steps):
    """Two epochs, of which the first may be left early."""
    import torch

    random.seed(1), np.random.seed(2), torch.manual_seed(3)
    options = options | SAMPLERS[kind](data, size, generator)
    loader, epochs = data.DataLoader(Noisy(size), generator=generator, **options), []
    for epoch, steps in enumerate([first_steps, 70]):
        getattr(loader.sampler, "set_epoch", int)(epoch)
        epochs.append([plain(batch) for batch in itertools.islice(loader, steps)])
    try:
        return epochs, len(loader)
    except TypeError:
        return epochs, TypeError


@settings(max_examples=35)
@given(
    st.sampled_from(list(SAMPLERS)),
    st.integers(1, 15),
    batching,
    workers(),
    st.sampled_from([70, 70, 1, 3]),
    st.integers(0, 2**64 - 1),
    st.sampled_from(["ours", "torch's", "none"]),
)
def test_orders_and_augmentations(sides, kind, size, batching, workers, first_steps, seed, whose):
    import torch

    (theirs, _), (ours, _) = sides
    if workers.get("persistent_workers") and (first_steps < 70 or kind == "endless"):
        # What torch's workers still read of a loop that was left depends on their timing.
        workers = workers | {"persistent_workers": False}
    is_global = whose == "none" and name_of(ours) == "torch"
    makers = torch.Generator, ours.Generator if whose == "ours" else torch.Generator
    expected, found = (
        drawn(
            d,
            None if is_global else m().manual_seed(seed),
            kind,
            size,
            batching | workers,
            first_steps,
        )
        for d, m in zip((theirs, ours), makers, strict=True)
    )
    assert found == expected


def test_attributes_that_are_set_or_replaced(sides):
    def run(data):
        loader = data.DataLoader(range(6), 2)
        found = [two_epochs(loader)]
        loader.num_workers, loader.prefetch_factor, loader.collate_fn = 1, 2, sum
        object.__setattr__(loader, "batch_sampler", [[5], [1, 2]])
        found.append(two_epochs(loader))
        object.__setattr__(loader, "dataset", range(10, 20))
        return [*found, two_epochs(loader)]

    assert run(sides[1][0]) == run(sides[0][0])


def test_a_subclass_that_keeps_one_iterator_over_a_repeating_batch_sampler(sides):
    def run(data):
        class Repeating:
            def __init__(self, sampler):
                self.sampler = sampler

            def __iter__(self):
                while True:
                    yield from self.sampler

        class Lasting(data.DataLoader):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)
                object.__setattr__(self, "batch_sampler", Repeating(self.batch_sampler))
                self.iterator = super().__iter__()

            def __len__(self):
                return len(self.batch_sampler.sampler)

            def __iter__(self):
                return itertools.islice(self.iterator, len(self))

        import torch

        loader = Lasting(
            Noisy(5), 2, True, num_workers=2, generator=torch.Generator().manual_seed(1)
        )
        found = two_epochs(loader)
        loader.iterator = loader._get_iterator()
        return found, two_epochs(loader)

    assert run(sides[1][0]) == run(sides[0][0])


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
        except (ValueError, TypeError, AssertionError) as error:
            with pytest.raises(type(error)) as info:
                ours.DataLoader(dataset, **options)
            assert isinstance(info.value, UnisampleError), options
        else:
            assert len(list(ours.DataLoader(dataset, **options))) == len(expected), options


def test_the_arguments_stand_in_torchs_order(sides):
    names = ["DataLoader", "RandomSampler", "SubsetRandomSampler", "DistributedSampler", "Subset"]
    names += ["WeightedRandomSampler", "ConcatDataset", "ChainDataset", "StackDataset"]
    for get in [*(lambda d, n=n: getattr(d, n).__init__ for n in names), lambda d: d.random_split]:
        theirs, ours = (
            [(p.name, p.kind) for p in inspect.signature(get(d)).parameters.values()]
            for d, _ in sides
        )
        assert ours == theirs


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


def table(data, tensor):
    return data.TensorDataset(
        tensor(np.arange(12, dtype="float32").reshape(6, 2)),
        tensor(np.arange(6, dtype="int32").reshape(6, 1)),
    )


class Bulk(Made):
    """Its samples show whether they were read in bulk."""

    def __getitems__(self, indices):
        return [100 + index for index in indices]


def transforming(data):
    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

        def __getitems__(self, indices):
            return [-sample for sample in super().__getitems__(indices)]

    return Negated(range(9), [4, 2, 7])


def grown(data):
    both = data.ConcatDataset([[1], [2]])
    both.datasets[0].append(3)
    both.datasets.append([4])
    both.cumulative_sizes = both.cumsum(both.datasets)
    return both


DATASETS = {
    "subset": lambda d, t: d.Subset(table(d, t), [4, -1, 0, 4]),
    "subset by a tensor": lambda d, t: d.Subset(table(d, t), t(np.array([3, 1], "int32"))),
    "subset of a subset": lambda d, t: d.Subset(d.Subset(table(d, t), range(1, 6)), [3, 0, 1]),
    "subset by names": lambda d, t: d.Subset({"a": 1, "b": 2}, ["b", "a", "b"]),
    "subset in bulk": lambda d, t: d.Subset(Bulk(5, int), [3, 1, 2]),
    "subclass of subset": lambda d, t: transforming(d),
    "concat": lambda d, t: d.ConcatDataset(iter([[1, 2], [], range(5, 8)])),
    "grown concat": lambda d, t: grown(d),
    "sum": lambda d, t: d.Subset(table(d, t), [1]) + table(d, t) + table(d, t),
    "stack": lambda d, t: d.StackDataset(table(d, t), range(6), Bulk(6, int)),
    "stack by names": lambda d, t: d.StackDataset(x=Bulk(3, int), name="abc"),
}


@pytest.mark.parametrize("name", DATASETS)
def test_datasets_made_of_others(sides, name):
    def read(data, tensor):
        dataset = DATASETS[name](data, tensor)
        assert isinstance(dataset, data.Dataset)
        assert type(dataset + dataset) is data.ConcatDataset
        samples = [plain(dataset[at]) for at in range(-len(dataset), len(dataset))]
        loaded = two_epochs(data.DataLoader(dataset, 2))
        return samples, loaded, getattr(dataset, "cumulative_sizes", None)

    assert read(*sides[1]) == read(*sides[0])


@pytest.mark.parametrize("key", [slice(2), slice(None), slice(None, None, -2), [0, 1], [-1], []])
def test_slices_and_lists_of_a_part(sides, key):
    def read(data, tensor, subset):
        part = subset(table(data, tensor), [5, 0, 3, 2])
        return plain([part[key], subset(part, [2, 0, 1])[key], (part + part)[5]])

    (torch, as_tensor), (ours, as_var) = sides
    expected = read(torch, as_tensor, torch.Subset)
    assert read(ours, as_var, ours.Subset) == read(torch, as_tensor, us.Subset) == expected


@pytest.mark.parametrize("num_workers", [0, 2])
def test_chains(sides, num_workers):
    def load(data):
        first, second = stream(data, 3, int, "even"), stream(data, 4, float, "even")
        chains = [first + second + first, data.ChainDataset([second, first])]
        assert all(type(chain).__name__ == "ChainDataset" for chain in chains)
        return [two_epochs(data.DataLoader(c, None, num_workers=num_workers)) for c in chains]

    assert load(sides[1][0]) == load(sides[0][0])


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any),
    st.none() | st.integers(0, 50),
    st.integers(-(2**63), 2**64 - 1),
)
def test_random_split_gives_torchs_parts(sides, counts, size, seed):
    import torch

    # Sixty-fourths, whose sum is exact.
    fractions = [count / 64 for count in (*counts, 64 - sum(counts))]
    lengths, size = (counts, sum(counts)) if size is None else (fractions, size)

    def split_twice(data, generator):
        generator.manual_seed(seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            splits = [data.random_split(range(size), lengths, generator) for _ in range(2)]
        return [part.indices for parts in splits for part in parts], bool(caught)

    (theirs, _), (ours, _) = sides
    assert split_twice(ours, ours.Generator()) == split_twice(theirs, torch.Generator())


@pytest.mark.parametrize("replacement", [True, False])
def test_weighted_draws_are_as_frequent(sides, replacement):
    import torch

    def shares(data, generator):
        weights = [0.1, 0, 3, 1] * 2000
        sampler = data.WeightedRandomSampler(weights, 4000, replacement, generator.manual_seed(0))
        drawn = list(sampler)
        assert len(drawn) == len(sampler) == 4000
        assert replacement or len(set(drawn)) == 4000
        return np.bincount(np.array(drawn) % 4) / 4000

    (theirs, _), (ours, _) = sides
    found = shares(ours, ours.Generator())
    assert found[1] == 0
    np.testing.assert_allclose(found, shares(theirs, torch.Generator()), atol=0.03)


def test_subscripts(sides):
    for data, _ in sides:
        for name in ("Dataset", "IterableDataset", "Sampler", "Subset", "ConcatDataset"):
            assert getattr(data, name)[int].__origin__ is getattr(data, name)

        class Typed(data.DataLoader[int]):
            pass

        assert len(Typed([1, 2])) == len(data.DataLoader[int]([1, 2])) == 2
        assert data.StackDataset[tuple[int]]([1])[0] == (1,)


def short_stream(data):
    return stream(data, 3, int, "repeated")


UNEQUAL = [np.zeros(2), np.zeros(3)]
VALUE, TYPE = InvalidValueError, InvalidTypeError
MISTAKES = [
    (VALUE, lambda d, t: d.TensorDataset(t(np.zeros(2)), t(np.zeros(3)))),
    (TYPE, lambda d, t: len(d.TensorDataset())),
    (VALUE, lambda d, t: d.ConcatDataset([])),
    (TYPE, lambda d, t: d.ConcatDataset([[1], short_stream(d)])),
    (VALUE, lambda d, t: d.ConcatDataset([[1]])[1]),
    (VALUE, lambda d, t: d.ConcatDataset([[1]])[-2]),
    (TYPE, lambda d, t: d.ConcatDataset([[1]])[:1]),
    (TYPE, lambda d, t: list(short_stream(d) + table(d, t))),
    (TYPE, lambda d, t: len(d.ChainDataset([[1]]))),
    (VALUE, lambda d, t: d.StackDataset()),
    (VALUE, lambda d, t: d.StackDataset([1], b=[1])),
    (VALUE, lambda d, t: d.StackDataset(a=[1], b=[1, 2])),
    (VALUE, lambda d, t: d.Subset([1], [0])[1]),
    (TYPE, lambda d, t: d.Subset([1], {0})[0]),
    (VALUE, lambda d, t: d.random_split([1, 2, 3], [1, 1])),
    (VALUE, lambda d, t: d.random_split([1, 2, 3], [0.5, 0.4])),
    (VALUE, lambda d, t: d.random_split([1, 2, 3], [1.5, -0.5])),
    (TYPE, lambda d, t: d.RandomSampler([1], num_samples=2.5)),
    (TYPE, lambda d, t: d.RandomSampler([1], replacement=0)),
    (TYPE, lambda d, t: d.BatchSampler([1], True, False)),
    (TYPE, lambda d, t: d.BatchSampler([1], 1, 0)),
    (VALUE, lambda d, t: d.DistributedSampler([1], 3, -1)),
    (TYPE, lambda d, t: list(d.DistributedSampler([1], 1, 0, seed=0.5))),
    (VALUE, lambda d, t: d.WeightedRandomSampler([1], 0)),
    (TYPE, lambda d, t: d.WeightedRandomSampler([1], 1.0)),
    (TYPE, lambda d, t: d.WeightedRandomSampler([1], 1, "no")),
    (TYPE, lambda d, t: d.WeightedRandomSampler([[1, 2], [3, 4]], 1)),
    (VALUE, lambda d, t: list(d.WeightedRandomSampler([1, -1], 1))),
    (VALUE, lambda d, t: list(d.WeightedRandomSampler([0, 0], 1))),
    (VALUE, lambda d, t: list(d.WeightedRandomSampler([1, np.nan], 1))),
    (VALUE, lambda d, t: list(d.WeightedRandomSampler([1, 1], 3, False))),
    (TYPE, lambda d, t: d.DataLoader([1], batch_size=2.0)),
    (TYPE, lambda d, t: d.DataLoader([1], drop_last=3)),
    (TYPE, lambda d, t: d.DataLoader([1], sampler=[0], shuffle=3)),
    (TYPE, lambda d, t: d.DataLoader(short_stream(d), sampler=3)),
    (VALUE, lambda d, t: setattr(d.DataLoader([1]), "batch_size", 2)),
    (VALUE, lambda d, t: d.default_collate([])),
    (VALUE, lambda d, t: d.default_collate([["x"], ["x", "y"]])),
    (VALUE, lambda d, t: d.default_collate([{"a": 1}, {"b": 1}])),
    (TYPE, lambda d, t: d.default_collate([None])),
    (VALUE, lambda d, t: list(d.DataLoader(UNEQUAL, 2))),
    (VALUE, lambda d, t: list(d.DataLoader(UNEQUAL, 2, num_workers=1))),
    (VALUE, lambda d, t: list(d.DataLoader(stream(d, 2, UNEQUAL.__getitem__, "even"), 2))),
]


@pytest.mark.parametrize(("kind", "mistake"), MISTAKES, ids=range(len(MISTAKES)))
def test_an_error_is_also_the_one_that_torch_raises(sides, kind, mistake):
    builtin = (ValueError, TypeError, RuntimeError, AssertionError, LookupError)
    with pytest.raises(builtin) as theirs:
        mistake(*sides[0])
    if name_of(sides[1][0]) == "torch":  # some of whose classes are torch's own
        kind = theirs.type
    with pytest.raises(kind) as ours:
        mistake(*sides[1])
    for error in (ours.value, pickle.loads(pickle.dumps(ours.value))):
        assert isinstance(error, theirs.type)
        assert isinstance(error, kind)
        assert str(error) == str(ours.value)
    theirs.value.__traceback__ = None  # which holds torch's workers


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize(("split", "batch_size"), [("repeated", None), ("even", 1), ("even", 2)])
def test_a_stream_that_outruns_its_length(sides, asks, split, batch_size):
    def warned(data):
        loader = data.DataLoader(stream(data, 6, int, split), batch_size, num_workers=2)
        if asks:
            len(loader)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", "Length of IterableDataset", UserWarning)
            return [len(caught) for _ in loader]

    counts = warned(sides[1][0])
    assert counts == warned(sides[0][0])
    assert any(counts) == (asks and split == "repeated")
