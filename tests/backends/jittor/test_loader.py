import copy
import itertools
import os
import pickle
import random
import traceback

import numpy as np
import pytest

import unisample as us
from tests.backends.jittor.datasets import Made
from tests.frozen.jittor_orders import as_rank
from tests.sampling.test_iterator import caught, failing
from tests.workers.processes import workers
from unisample.errors import UnisampleError, UnisampleWarning

pytestmark = pytest.mark.needs("jittor")
with_and_without_workers = pytest.mark.parametrize("num_workers", [0, 2])


def lists(loader):
    return [batch.tolist() for batch in loader]


def printed(info):
    return "".join(traceback.format_exception(info.value))


@with_and_without_workers
def test_no_integer_wraps_and_floats_become_float32(api, num_workers):
    dtypes = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16"]
    sample = [np.iinfo(d).max * np.ones(1, d) if "int" in d else np.ones(1, d) for d in dtypes]
    others = [2**31 + 5, 0.5, np.longdouble(0.25), np.array([258], ">i4")]
    (batch,) = api.DataLoader([sample + others], num_workers=num_workers)
    assert [str(var.dtype) for var in batch] == [*dtypes, "int64", "float32", "float32", "int32"]
    assert [var.numpy().item() for var in batch] == [np.asarray(x).item() for x in sample + others]
    assert all(var.is_stop_grad() for var in batch)


def test_complex_numbers_are_refused(api):
    with pytest.raises(UnisampleError, match="no complex Var"):
        list(api.DataLoader([1j]))


def test_mixed_precision_applies_as_it_does_to_jt_array(jt, api):
    with jt.flag_scope(amp_reg=16 | 2):
        ((floats, labels),) = api.DataLoader([(np.ones(2), 2**40)] * 2, 2)
    assert (str(floats.dtype), labels.numpy().tolist()) == ("float16", [2**40] * 2)


@with_and_without_workers
@pytest.mark.parametrize("options", [{}, {"batch_size": None}, {"collate_fn": lambda s: s[0]}])
def test_a_kept_batch_is_not_overwritten(api, num_workers, options):
    buffer = np.zeros(1 << 17, "float32")

    def refill(index):
        buffer[:] = index
        return buffer

    kept = list(api.DataLoader(Made(24, refill), num_workers=num_workers, **options))
    assert [set(np.unique(batch.numpy())) for batch in kept] == [{i} for i in range(24)]


def test_a_lazy_result_keeps_the_batch_that_it_is_made_from(api):
    dataset = Made(24, lambda index: np.full(1 << 17, index, "float32"))
    doubled = [batch * 2 for batch in api.DataLoader(dataset, num_workers=1)]
    assert [set(np.unique(var.numpy())) for var in doubled] == [{2 * i} for i in range(24)]


def test_writing_to_a_batch_leaves_the_dataset_alone(api):
    array = np.zeros((2, 3), "float32")
    for batch_size in (None, 1):
        for (batch,) in api.DataLoader(api.TensorDataset(array), batch_size):
            batch.data[:] = 1
    assert not array.any()


@with_and_without_workers
def test_an_exception_names_the_sample(api, num_workers):
    class Stream(api.IterableDataset):
        def __iter__(self):
            return (1 // (5 - index) for index in range(9))

    for dataset in (Made(9, lambda index: 1 // (5 - index)), Stream()):
        with pytest.raises(ZeroDivisionError) as info:
            list(api.DataLoader(dataset, 2, num_workers=num_workers))
        assert "1 // (5 - index)" in printed(info)
        assert any("sample at index 5" in note for note in info.value.__notes__)


@with_and_without_workers
@pytest.mark.parametrize("width", [3, 30_000])
def test_shapes_that_differ_are_shown(api, num_workers, width):
    dataset = Made(4, lambda index: np.zeros((2 if index < 3 else 1, width)))
    with pytest.raises(UnisampleError, match=rf"\(2, {width}\).*\(1, {width}\)") as info:
        list(api.DataLoader(dataset, 2, num_workers=num_workers))
    assert any("samples [2, 3]" in note for note in info.value.__notes__)


@with_and_without_workers
def test_stop_iteration_in_a_dataset_is_not_the_end_of_the_epoch(api, num_workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(api.DataLoader(Made(4, lambda index: next(iter(()))), num_workers=num_workers))


def test_vars_work_in_forked_workers(jt, api):
    # A parallel region in the parent is what leaves OpenMP unusable after a fork.
    source = "#pragma omp parallel for\nfor (int i = 0; i < in0_shape0; i++) @out(i) = @in0(i) + 1;"

    def plus_one(var):
        return jt.code(var.shape, var.dtype, [var], cpu_src=source)

    table = jt.rand(4, 64)
    plus_one(jt.array(np.zeros(64, "float32"))).sync(False, False)
    loader = api.DataLoader(
        Made(4, lambda index: plus_one(jt.array(table.numpy()[index]))),
        num_workers=2,
        timeout=200,
        collate_fn=lambda samples: (samples[0], jt.array([2**40], dtype="int64")),
    )
    rows, numbers = zip(*loader, strict=True)
    np.testing.assert_allclose([row.numpy() for row in rows], table.numpy() + 1)
    assert [number.numpy().tolist() for number in numbers] == [[2**40]] * 4


def test_workers_are_seeded_apart_and_reproducibly(jt, api):
    def draws(index):
        return random.random(), np.random.rand(), jt.get_seed(), api.get_worker_info().seed

    def epochs():
        loader = api.DataLoader(Made(2, draws), None, num_workers=2, generator=7)
        return [draw for _ in range(2) for batch in loader for draw in batch]

    assert epochs() == epochs()
    assert len(set(epochs())) == 16


def test_worker_init_fn_sees_the_workers_dataset(api):
    def init(number):
        api.get_worker_info().dataset[:] = [10 + number] * 4

    assert lists(api.DataLoader([0] * 4, num_workers=2, worker_init_fn=init)) == [[10], [11]] * 2


@pytest.mark.parametrize("persistent", [False, True])
def test_persistent_workers(api, persistent):
    before = workers()
    loader = api.DataLoader(
        Made(2, lambda index: os.getpid()), None, num_workers=2, persistent_workers=persistent
    )
    assert (list(loader) == list(loader)) == persistent
    assert len(workers() - before) == 2 * persistent
    del loader
    assert workers() == before


def test_persistent_workers_restart_a_stream_after_a_break(api):
    loader = api.DataLoader(
        type("Stream", (), {"__iter__": lambda self: iter(range(5))})(),
        2,
        num_workers=1,
        persistent_workers=True,
    )
    assert next(iter(loader)).tolist() == [0, 1]
    assert lists(loader) == [[0, 1], [2, 3], [4]]
    loader.terminate()


def test_pin_memory_warns_once(api):
    loader = api.DataLoader([1], pin_memory=True, pin_memory_device="cuda")
    with pytest.warns(UnisampleWarning, match="pin_memory does nothing") as caught:
        assert lists(loader) == lists(loader) == [[1]]
    assert [warning.filename for warning in caught] == [__file__]


def test_getitems_reads_a_whole_batch(api):
    class Table(Made):
        def __getitems__(self, indices):
            return [10 * index for index in indices]

    assert lists(api.DataLoader(Table(3, None), 2)) == [[0, 10], [20]]


def test_keys_need_not_be_numbers_and_batches_need_not_be_lists(jt, api):
    assert lists(api.DataLoader({"a": 1, "b": 2}, 2, sampler="ba")) == [[2, 1]]
    batches = (keys for keys in [iter([2]), jt.array([1, 0]), np.array([0])])
    assert lists(api.DataLoader([5, 6, 7], batch_sampler=batches, num_workers=1)) == [
        [7],
        [6, 5],
        [5],
    ]


def test_it_is_a_jittor_dataset(jt, api):
    loader = api.DataLoader(range(10, 15), 2)
    assert isinstance(loader, jt.dataset.Dataset)
    assert (loader[1], loader.total_len, loader.collate_batch([1, 2]).tolist()) == (11, 5, [1, 2])
    assert loader.set_attrs(batch_size=3, drop_last=True, num_workers=1) is loader
    assert (len(loader), lists(loader)) == (1, [[10, 11, 12]])
    assert not next(iter(loader.set_attrs(dataset=[0.5] * 3, stop_grad=False))).is_stop_grad()
    assert isinstance(next(iter(loader.set_attrs(keep_numpy_array=True))), np.ndarray)


def test_endless(api):
    loader = api.DataLoader(range(3), 2).set_attrs(endless=True)
    assert lists(itertools.islice(loader, 5)) == [[0, 1], [2], [0, 1], [2], [0, 1]]
    assert loader.epoch_id == 2
    with pytest.raises(UnisampleError, match="no batch"):
        next(iter(loader.set_attrs(dataset=[])))


def test_changes_that_are_refused_change_nothing(api):
    loader = api.DataLoader(range(3), 2)
    with pytest.raises(UnisampleError, match="Did you mean 'batch_size'"):
        loader.set_attrs(batchsize=3)
    with pytest.raises(UnisampleError, match="drop_last=True"):
        loader.set_attrs(batch_size=None, drop_last=True)
    with pytest.raises(UnisampleError, match=r"set_attrs\(batch_size=3\)"):
        loader.batch_size = 3
    assert lists(loader) == [[0, 1], [2]]
    loader.collate_fn = sum
    assert list(loader) == [1, 2]


@with_and_without_workers
def test_a_subclass_may_override_collate_batch(api, num_workers):
    class Doubling(api.DataLoader):
        def collate_batch(self, batch):
            return super().collate_batch(batch * 2)

    assert lists(Doubling(range(3), 2, num_workers=num_workers)) == [[0, 1, 0, 1], [2, 2]]


def test_one_of_jittors_own_datasets_gives_all_its_samples(jt, api):
    class Native(jt.dataset.Dataset):
        def __getitem__(self, index):
            return index

    native = Native().set_attrs(total_len=5)
    assert lists(api.DataLoader(native, 3)) == [[0, 1, 2], [3, 4]]
    assert native.sampler is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_as_the_original_would(api, clone):
    loader = api.DataLoader(range(20), 5, True, num_workers=1, generator=1, persistent_workers=True)
    first = lists(loader)
    assert lists(clone(loader)) == lists(loader) != first
    loader.terminate()


def test_a_plans_sampler_counts_what_was_delivered(jt, api):
    sampler = us.batch_sampler(us.Batches(20, 2), backend="jittor")
    assert isinstance(sampler, jt.dataset.BatchSampler)
    loader = api.DataLoader(range(20), batch_sampler=sampler, num_workers=2)
    assert lists(itertools.islice(loader, 2)) == [[0, 1], [2, 3]]
    sampler.load_state_dict(sampler.state_dict())
    assert lists(loader)[0] == [4, 5]


@with_and_without_workers
def test_a_plans_loader(api, num_workers):
    loader = us.loader(
        range(2**40, 2**40 + 6), us.Batches(6, 2), backend="jittor", num_workers=num_workers
    )
    assert not isinstance(loader, api.DataLoader)
    assert [batch.numpy()[0] - 2**40 for batch in loader] == [0, 2, 4]
    assert (len(loader), loader.batch_size) == (3, 2)
    assert isinstance(next(iter(loader.set_attrs(keep_numpy_array=True))), np.ndarray)
    with pytest.raises(UnisampleError, match="follows a plan"):
        loader.set_attrs(batch_size=3)


def test_a_plans_loader_has_what_jittors_users_expect(api):
    loader = us.loader(range(3), us.Batches(3, 2), backend="jittor", num_workers=1, endless=True)
    assert lists(itertools.islice(loader, 3)) == [[0, 1], [2], [0, 1]]
    assert (loader.epoch_id, loader.total_len, loader[2], loader.__batch_len__()) == (1, 3, 2, 2)
    assert loader.to_jittor(loader.collate_batch([1, 2])).tolist() == [1, 2]
    loader.endless = False
    for name, value in {"shuffle": True, "timeout": -1, "stop_grad": "no", "batch_size": 3}.items():
        with pytest.raises(UnisampleError, match=name):
            setattr(loader, name, value)
    before = workers()
    assert lists(copy.deepcopy(loader)) == lists(loader.set_attrs(persistent_workers=True))
    assert workers() != before
    loader.terminate()
    assert workers() == before


def test_vars_work_in_threads(jt):
    data = Made(8, lambda index: jt.array(np.full(3, index, "float32")) * 2)
    loader = us.loader(data, us.Batches(8, 2), backend="jittor", num_workers=2, threads=True)
    assert [batch.numpy()[:, 0].tolist() for batch in loader] == [[n, n + 2] for n in (0, 4, 8, 12)]


def test_no_grad_in_a_thread_is_refused_and_works_in_the_loop(jt):
    def load(sample):
        options = {"backend": "jittor", "num_workers": 2, "threads": True}
        return us.loader(Made(4, sample), us.Batches(4, 2), **options)

    with pytest.raises(UnisampleError, match="stop_grad"):
        list(load(jt.no_grad()(int)))
    assert not jt.flags.no_grad
    with jt.no_grad():
        assert (lists(load(int)), jt.flags.no_grad) == ([[0, 1], [2, 3]], True)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_exception_costs_one_batch(api, num_workers):
    loader = api.DataLoader(failing(3, 900, size=1000), num_workers=num_workers)
    assert len(iter(loader)) == 1000
    assert caught(iter(loader)) == [KeyError if n in (3, 900) else [n] for n in range(1000)]
    endless = iter(
        api.DataLoader(failing(0, size=2), num_workers=num_workers).set_attrs(endless=True)
    )
    for _ in range(3):
        with pytest.raises(KeyError):
            next(endless)
        assert next(endless).tolist() == [1]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_an_iterable_dataset_goes_on_after_an_exception_if_it_can(api, num_workers):
    class Mapped(api.IterableDataset):
        def __iter__(self):
            return map(failing(5).__getitem__, range(10))

    loader = api.DataLoader(Mapped(), 4, num_workers=num_workers)
    assert caught(iter(loader)) == [[0, 1, 2, 3], KeyError, [6, 7, 8, 9]]


def test_a_generator_that_an_exception_has_ended_gets_a_warning(api):
    class Generated(api.IterableDataset):
        def __iter__(self):
            yield from map(failing(5).__getitem__, range(10))

    with pytest.warns(us.UnisampleWarning, match="index 5 .* the rest of it is lost"):
        assert caught(iter(api.DataLoader(Generated(), 4))) == [[0, 1, 2, 3], KeyError]


def test_total_len_says_how_many_samples_are_used(api):
    loader = api.DataLoader(range(10, 20), 2).set_attrs(total_len=3)
    assert (loader.total_len, len(loader), lists(loader)) == (3, 2, [[10, 11], [12]])
    assert sorted(*lists(loader.set_attrs(shuffle=True, batch_size=5))) == [10, 11, 12]
    for options in ({"total_len": 11}, {"total_len": -1}, {"shuffle": False, "sampler": [0]}):
        with pytest.raises(UnisampleError, match="total_len="):
            loader.set_attrs(**options)
    assert loader.set_attrs(total_len=None).total_len == 10
    with pytest.raises(UnisampleError, match="follows a plan"):
        us.loader(range(3), us.Batches(3, 2), backend="jittor").set_attrs(total_len=2)


def test_buffer_size_and_epoch_id(api):
    planned = us.loader(range(3), us.Batches(3, 2), backend="jittor")
    for loader in (api.DataLoader(range(3), 2), planned):
        with pytest.warns(UnisampleWarning, match="buffer_size=1024 does nothing"):
            loader.set_attrs(buffer_size=1024, endless=True, epoch_id=5)
        for options in ({"buffer_size": "1G"}, {"epoch_id": -1}, {"epoch_id": 9, "timeout": -1}):
            with pytest.raises(UnisampleError):
                loader.set_attrs(**options)
        assert lists(itertools.islice(loader, 3)) == [[0, 1], [2], [0, 1]]
        assert loader.epoch_id == 6


def test_set_attrs_takes_every_option_of_jittors(jt, api):
    options = {name: value for name, value in vars(jt.dataset.Dataset()).items() if name[0] != "_"}
    with pytest.warns(UnisampleWarning, match="buffer_size"):
        assert lists(api.DataLoader([0]).set_attrs(**options | {"dataset": [1, 2]})) == [[1, 2]]


def test_in_order_false_warns_once(api):
    with pytest.warns(UnisampleWarning, match="in_order=False does nothing"):
        loader = api.DataLoader([1, 2], in_order=False)
    assert lists(loader.set_attrs(batch_size=2)) == [[1, 2]]


def test_a_stream_of_batches_that_outruns_its_length(api):
    class Longer(api.IterableDataset):
        def __len__(self):
            return 4

        def __iter__(self):
            return iter(range(5))

    loader = api.DataLoader(Longer(), 2)
    assert len(loader) == 2
    with pytest.warns(UnisampleWarning, match="Longer is 4") as caught:
        assert lists(loader) == [[0, 1], [2, 3], [4]]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_datasets_own_collate_batch_is_found_through_its_parts(api):
    class Summed(list):
        collate_batch = staticmethod(sum)

    first, second = api.random_split(Summed([1, 2, 3]), [1, 2], 0)
    assert list(api.DataLoader(first + second, 3)) == [6]


def test_a_split_without_a_generator_follows_jittors_seed_but_not_under_mpi(jt, api):
    def split(seed):
        jt.set_seed(seed)
        return api.random_split(range(30), [0.5, 0.5])[0].indices

    first, other, again = split(11), split(12), split(11)
    assert first == again != other
    with as_rank(1, 2), pytest.raises(UnisampleError, match="the same generator on every rank"):
        split(11)


def test_under_mpi_the_ranks_divide_the_batches_of_one_process(api):
    def epochs(peeks=False, **options):
        loader = api.DataLoader(range(12), 6, True, generator=7, **options)
        found = []
        for _ in range(3):
            if peeks:
                next(iter(loader)), list(loader.sampler)
            found += lists(loader.set_attrs(stop_grad=True) if not options else loader)
        return found

    for options in ({}, {"num_workers": 1, "persistent_workers": True}):
        parts = []
        for rank in range(2):
            with as_rank(rank, 2):
                parts.append(epochs(peeks=rank == 1, **options))
        assert [a + b for a, b in zip(*parts, strict=True)] == epochs(**options)


def test_under_mpi_a_state_resumes(api):
    with as_rank(1, 2):
        first, second = (api.DataLoader(range(20), 4, True) for _ in "ab")
        lists(first), next(batches := iter(first)), next(batches)
        second.load_state_dict(first.state_dict())
        assert [lists(second), lists(second)] == [lists(batches), lists(first)]
