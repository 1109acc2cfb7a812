"""Ported samplers as classes, and samplers of any kind in `us.loader`."""

import copy
import importlib
import itertools
import pickle

import pytest

import unisample as us
from tests.compat.helpers import epoch_of, flat, launch_as
from unisample.backends import load_backend
from unisample.compat import paddle as on_paddle
from unisample.compat import torch as on_torch
from unisample.compat.torchdistill import GroupedBatchSampler, build_data_loader
from unisample.errors import UnisampleWarning

DATA = range(24)
BATCH_SAMPLERS = {
    on_paddle.DistributedBatchSampler: lambda: (DATA, 4, None, None, True),
    on_paddle.BatchSampler: lambda: (DATA, None, True, 4),
    on_torch.BatchSampler: lambda: (on_torch.RandomSampler(DATA, backend="numpy"), 4),
    GroupedBatchSampler: lambda: (on_torch.RandomSampler(DATA, backend="numpy"), [0, 1] * 12, 4),
}
INDEX_SAMPLERS = (on_torch.SequentialSampler, on_torch.RandomSampler, on_torch.DistributedSampler)
each_batch_sampler = pytest.mark.parametrize("kind", BATCH_SAMPLERS, ids=lambda k: k.__module__)


def made(kind, backend="numpy", like=None):
    return kind(*BATCH_SAMPLERS[like or kind](), backend=backend)


def at_epoch(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


class Backwards(on_paddle.DistributedBatchSampler):
    def __init__(self, dataset, on):
        super().__init__(dataset, 4, shuffle=True, backend=on)

    def __iter__(self):
        for batch in super().__iter__():
            yield batch[::-1]


class Twice(on_paddle.DistributedBatchSampler):
    """Written as subclasses of Paddle's are: from its attributes, some of which it sets."""

    def __init__(self, dataset, on):
        super().__init__(dataset, 4, backend=on)
        self.num_samples *= 2
        self.total_size = self.num_samples * self.nranks

    def __iter__(self):
        indices = [(i // 2 + self.epoch) % len(self.dataset) for i in range(self.total_size)]
        self.epoch += 1
        own = indices[self.local_rank :: self.nranks]
        yield from (own[at : at + self.batch_size] for at in range(0, len(own), self.batch_size))

    def __len__(self):
        return self.num_samples // self.batch_size


class EvenFirst(on_torch.DistributedSampler):
    def __init__(self, dataset, on):
        super().__init__(dataset, backend=on)

    def __iter__(self):
        return iter(sorted(super().__iter__(), key=lambda index: index % 2))


class Rotating:
    """Someone else's, in the manner of torch's."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return (([(i + self.epoch) % 24, (i + 1 + self.epoch) % 24]) for i in range(0, 24, 2))


@each_batch_sampler
def test_a_batch_sampler_is_its_class_and_the_backends_kind(kind, backend):
    class Mine(kind):
        pass

    native = type(us.batch_sampler(us.Batches(4, 2), backend=backend))
    native = native.__base__ if backend == "torch" else native
    for sampler in (made(kind, backend), made(Mine, backend, kind)):
        assert all(isinstance(sampler, base) for base in (kind, native, us.BatchSampler))
        assert list(sampler) == list(made(kind))
    assert isinstance(sampler, Mine)
    assert not isinstance(us.batch_sampler(us.Batches(4, 2), backend=backend), kind)


@each_batch_sampler
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_batch_sampler_pickles_with_its_epoch(kind, clone, backend):
    sampler = made(kind, backend)
    sampler.set_epoch(3)
    other = clone(sampler)
    assert [b.__name__ for b in type(other).__mro__] == [b.__name__ for b in type(sampler).__mro__]
    assert (list(other), other.epoch, sampler.epoch) == (at_epoch(made(kind), 3), 4, 3)


def test_a_subclass_pickles_inside_its_loader(backend):
    for sampler, more in (
        (Twice(DATA, backend), {}),
        (EvenFirst(DATA, backend), {"batch_size": 4}),
    ):
        loader = us.loader(DATA, sampler, backend=backend, **more)
        loader_again, again = pickle.loads(pickle.dumps((loader, sampler)))
        assert isinstance(again, type(sampler).__base__)
        again.set_epoch(2), sampler.set_epoch(2)
        assert epoch_of(loader_again) == epoch_of(loader)


@pytest.mark.parametrize("kind", INDEX_SAMPLERS)
def test_an_index_sampler_is_the_kind_of_the_backend_that_its_subclass_names(kind, backend):
    class Mine(kind):
        def __init__(self):
            super().__init__(DATA, backend=backend)

    native = getattr(importlib.import_module(f"unisample.backends.{backend}"), kind.__name__)
    assert all(isinstance(Mine(), base) for base in (Mine, kind, native))


def test_an_outside_backend_needs_no_table(monkeypatch):
    class ToySampler:
        pass

    class ToyBatches(us.sampling.resumable.Resumable):
        def __init__(self, core):
            self.core = core

        def __iter__(self):
            return iter(self.core)

    toy = load_backend("numpy")
    monkeypatch.delitem(us.torch_api.binding._exported, type(toy))
    monkeypatch.setattr(toy, "sampler_types", {"Sampler": ToySampler}, raising=False)
    monkeypatch.setattr(toy, "batch_sampler", ToyBatches)
    assert isinstance(on_torch.DistributedSampler(DATA, backend="numpy"), ToySampler)
    sampler = on_paddle.DistributedBatchSampler(range(4), 2, backend="numpy")
    assert (isinstance(sampler, ToyBatches), list(sampler)) == (True, [[0, 1], [2, 3]])


@each_batch_sampler
@pytest.mark.parametrize("name", ["batch_size", "num_samples", "nranks"])
def test_a_setting_that_would_be_ignored_is_refused(kind, name, backend):
    sampler = made(kind, backend)
    setattr(sampler, name, getattr(sampler, name))
    with pytest.raises(ValueError, match=f"{name}=8 can't be set.*Make a new sampler"):
        setattr(sampler, name, 8)


def test_other_samplers_refuse_such_settings_too(backend):
    shuffled, spread = (kind(DATA, backend=backend) for kind in INDEX_SAMPLERS[1:])
    spread.seed = 3
    assert list(spread) == list(on_torch.DistributedSampler(DATA, seed=3, backend=backend))
    us.loader(DATA, spread, batch_size=4, backend=backend)
    backwards = Backwards(DATA, backend)
    backwards.batch_size = 8
    with pytest.raises(ValueError, match="batch_size=8 can't be set"):
        list(backwards)
    plain = us.batch_sampler(us.Batches(DATA, 4), backend=backend)
    for sampler, name in ((plain, "batch_size"), (shuffled, "seed"), (spread, "seed")):
        with pytest.raises(ValueError, match=f"{name}=8 can't be set"):
            setattr(sampler, name, 8)


@each_batch_sampler
@pytest.mark.parametrize("given", [lambda s: s, lambda s: s.plan], ids=["sampler", "plan"])
def test_the_old_set_epoch_line_reaches_the_loader(kind, given, backend):
    sampler = made(kind, backend)
    loader = us.loader(DATA, given(sampler), backend=backend)
    for epoch in (5, 5, 0):
        sampler.set_epoch(epoch)
        assert epoch_of(loader) == at_epoch(made(kind), epoch)
    assert epoch_of(loader) == at_epoch(made(kind), 1)


@pytest.mark.parametrize("kind", [*INDEX_SAMPLERS[1:], EvenFirst])
@pytest.mark.parametrize(
    "load",
    [
        lambda s, on: us.loader(DATA, s, batch_size=4, backend=on),
        lambda s, on: us.loader(DATA, s.batches(4), backend=on),
        lambda s, on: us.loader(DATA, on_torch.BatchSampler(s, 4, backend=on), backend=on),
    ],
    ids=["batch_size", "batches", "BatchSampler"],
)
def test_an_index_samplers_set_epoch_reaches_the_loader(kind, load, backend):
    def make():
        return kind(DATA, backend) if kind is EvenFirst else kind(DATA, backend=backend)

    sampler = make()
    loader = load(sampler, backend)
    sampler.set_epoch(5)
    batches = iter(loader)
    had = epoch_of([next(batches), next(batches)])
    state, sampler = loader.state_dict(), make()
    loader = load(sampler, backend)
    loader.load_state_dict(state)
    sampler.set_epoch(5)
    assert flat(had + epoch_of(loader)) == at_epoch(make(), 5)


@each_batch_sampler
def test_a_loader_and_its_sampler_share_their_position(kind, backend):
    sampler = made(kind, backend)
    loader = us.loader(DATA, sampler, backend=backend)
    assert loader.batch_sampler is sampler
    batches = iter(loader)
    had = epoch_of([next(batches), next(batches)])
    sampler, state = made(kind, backend), sampler.state_dict()
    loader = us.loader(DATA, sampler, backend=backend)
    sampler.load_state_dict(state)
    assert had + epoch_of(loader) == list(made(kind))


def test_what_cannot_be_linked_says_so():
    sampler = made(on_paddle.DistributedBatchSampler)
    us.Mix([us.Source(DATA, 1, plan=sampler.plan)], 4)
    with pytest.warns(UnisampleWarning, match="Call set_epoch on the loader"):
        sampler.set_epoch(5)
    us.loader(DATA, sampler.plan, backend="numpy")
    for unlinked in (sampler, Backwards(DATA, "numpy")):
        with pytest.raises(ValueError, match="Pass the sampler itself"):
            unlinked.state_dict()


@pytest.mark.parametrize("kind", [Backwards, Twice])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_subclasses_iter_is_honoured_and_resumes(kind, rank, backend, monkeypatch):
    launch_as(monkeypatch, rank, 2)
    bare = kind(DATA, backend)
    expected = [list(bare) for _ in range(3)]
    assert expected[0] != list(on_paddle.DistributedBatchSampler(DATA, 4, backend=backend))
    sampler = kind(DATA, backend)
    loader = us.loader(DATA, sampler, backend=backend)
    assert (len(loader), epoch_of(loader), sampler.epoch) == (len(bare), expected[0], 1)
    batches = iter(loader)
    had, state = epoch_of([next(batches), next(batches)]), sampler.state_dict()
    sampler = kind(DATA, backend)
    loader = us.loader(DATA, sampler, backend=backend)
    loader.load_state_dict(state)
    sampler.set_epoch(1)
    assert [had + epoch_of(loader), epoch_of(loader)] == expected[1:]


def test_a_subclass_need_not_call_the_constructor():
    class Mine(on_torch.DistributedSampler):
        def __init__(self):
            self.num_replicas, self.rank, self.num_samples, self.turn = 1, 0, 2, 0

        def set_epoch(self, epoch):
            self.turn = epoch

        def __iter__(self):
            return iter([self.turn, 9])

    sampler = Mine()
    loader = us.loader(DATA, sampler, batch_size=2, backend="numpy")
    sampler.set_epoch(5)
    assert (len(sampler), epoch_of(loader), epoch_of(loader)) == (2, [[5, 9]], [[6, 9]])


def test_someone_elses_batch_sampler(backend):
    sampler = Rotating()
    loader = us.loader(DATA, sampler, backend=backend)
    assert [epoch_of(loader) for _ in range(2)] == [at_epoch(Rotating(), e) for e in range(2)]
    assert sampler.epoch == 0
    sampler.set_epoch(5)
    assert epoch_of(loader) == at_epoch(Rotating(), 5)
    assert epoch_of(us.loader(DATA, [[3, 1], [2]], backend=backend)) == [[3, 1], [2]]


def test_len_does_not_read_an_epoch_before_the_caller_has_set_it_up():
    order = [3, 1, 2]
    loader = us.loader(DATA, order, batch_size=2, backend="numpy")
    assert (epoch_of(loader), len(loader)) == ([[3, 1], [2]], 2)
    order.reverse()
    assert epoch_of(loader) == [[2, 1], [3]]


def test_an_unsharded_sampler_on_several_ranks(monkeypatch):
    launch_as(monkeypatch, 1, 2)
    whole = list(Rotating())
    with pytest.raises(ValueError, match="each of the 2 ranks would take all"):
        us.loader(DATA, Rotating(), backend="numpy")
    assert epoch_of(us.loader(DATA, Rotating(), backend="numpy", world_size=1)) == whole
    shared = us.loader(DATA, Rotating(), backend="numpy", rank=1, world_size=2)
    assert epoch_of(shared) == whole[1::2]


def test_an_order_that_does_not_repeat_is_not_resumed_in_silence(monkeypatch):
    class Drifting(Rotating):
        reads = 0

        def __iter__(self):
            self.epoch = Drifting.reads = Drifting.reads + 1
            return super().__iter__()

    def resume():
        first, second = (us.loader(DATA, Drifting(), backend="numpy", world_size=1) for _ in "ab")
        next(batches := iter(first)), next(batches)
        second.load_state_dict(first.state_dict())

    with pytest.raises(us.StateError, match="the epoch's order"):
        resume()
    launch_as(monkeypatch, 1, 2)
    with pytest.raises(us.StateError, match="another order each time"):
        resume()


@pytest.mark.parametrize(
    ("given", "options", "advice"),
    [
        ([1, 2], {}, "Pass batch_size with it"),
        ([[1, 24]], {}, "24"),
        (iter([[1]]), {}, "empty after one epoch"),
        ([[1]], {"tail": "drop"}, "Leave it out"),
        ([1], {"drop_last": True}, "without batch_size"),
        (us.Batches(DATA, 2), {"batch_size": 2}, "belongs to the plan"),
        (us.batch_sampler(us.Batches(DATA, 2), backend="numpy"), {"rank": 0}, "its own rank"),
        (7, {}, "not a plan or a sampler"),
    ],
)
def test_bad_samplers(given, options, advice):
    with pytest.raises(us.UnisampleError, match=advice):
        list(us.loader(DATA, given, backend="numpy", **options))


@pytest.mark.parametrize("has_length", [False, True], ids=["detectron2", "mmengine"])
def test_an_endless_sampler_is_soon_refused_and_the_advice_works(has_length):
    class Endless:
        given = 0

        def __iter__(self):
            for self.given in itertools.count():
                yield self.given % 24

    if has_length:
        Endless.__len__ = lambda self: 24
    sampler = Endless()
    with pytest.raises(ValueError, match="use the DataLoader"):
        next(iter(us.loader(DATA, sampler, batch_size=16, backend="numpy")))
    assert sampler.given < 101_000
    batches = on_torch.DataLoader(DATA, 16, sampler=sampler, backend="numpy")
    assert flat(epoch_of(itertools.islice(batches, 3))) == [*DATA, *DATA]


def test_a_long_epoch_is_taken_if_its_length_says_so():
    assert len(list(us.loader(DATA, [0] * 200_000, batch_size=1000, backend="numpy"))) == 200


@pytest.mark.needs("torch")
def test_torchs_own_samplers():
    from torch.utils import data

    def make():
        return data.DistributedSampler(DATA, 2, 1, seed=3)

    sampler = make()
    for loader in (
        us.loader(DATA, sampler, batch_size=5, backend="torch"),
        us.loader(DATA, data.BatchSampler(sampler, 5, False), backend="torch"),
    ):
        for epoch in (4, 7):
            sampler.set_epoch(epoch)
            assert (len(loader), flat(epoch_of(loader))) == (3, at_epoch(make(), epoch))


@pytest.mark.needs("paddle")
def test_paddles_own_sampler():
    import paddle

    def make():
        return paddle.io.DistributedBatchSampler(DATA, 5, 2, 1, shuffle=True)

    sampler, other = make(), make()
    loader = us.loader(DATA, sampler, backend="paddle")
    assert [epoch_of(loader) for _ in range(2)] == [list(other) for _ in range(2)]
    sampler.set_epoch(5)
    assert epoch_of(loader) == at_epoch(other, 5)
    assert (loader.batch_sampler, loader.sampler, loader.batch_size) == (sampler, None, 5)
    inner = paddle.io.SequenceSampler(DATA)
    batches = paddle.io.BatchSampler(sampler=inner, batch_size=4)
    assert us.loader(DATA, batches, backend="paddle").sampler is inner


@pytest.mark.needs("paddle")
def test_strings_and_return_list_are_as_in_paddles_own_loader():
    import paddle

    data = [(1, "a", {"more": [("b",)]})] * 2
    (theirs,) = paddle.io.DataLoader(data, batch_size=2, return_list=False)
    (ours,) = us.loader(data, us.Batches(2, 2), backend="paddle", return_list=False)
    assert (type(ours), ours[1:]) == (type(theirs), [["a", "a"], {"more": [[["b", "b"]]]}])
    assert theirs[1] == ours[1]


@pytest.mark.needs("torch", "trainers")
@pytest.mark.parametrize("is_ours", [False, True])
def test_lightning_builds_a_ported_sampler_anew_to_predict(is_ours, tmp_path):
    import lightning
    from torch.utils.data import DataLoader

    class Echo(lightning.LightningModule):
        def predict_step(self, batch):
            return batch

    quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
    for make in (lambda: Backwards(DATA, "torch"), lambda: made(GroupedBatchSampler, "torch")):
        loader = us.loader(DATA, make(), backend="torch") if is_ours else None
        loader = loader or DataLoader(DATA, batch_sampler=make())
        assert epoch_of(lightning.Trainer(**quiet).predict(Echo(), loader)) == list(make())


def test_someone_elses_sampler_is_left_as_it_was():
    sampler = Rotating()
    sampler.set_epoch(0)
    loader = us.loader(DATA, sampler, backend="numpy")
    for _ in range(3):
        list(loader)
        assert [(name, type(v), v) for name, v in vars(sampler).items()] == [("epoch", int, 0)]


@pytest.mark.parametrize("warm_up", [2, 99])
def test_a_warm_up_does_not_make_someone_elses_sampler_repeat_an_epoch(warm_up):
    def train(told):
        sampler = Rotating()
        loader = us.loader(DATA, sampler, backend="numpy")
        list(itertools.islice(loader, warm_up))
        for epoch in range(3):
            {"sampler": sampler, "loader": loader}[told].set_epoch(epoch)
            yield epoch_of(loader)

    with pytest.raises(ValueError, match=r"Call loader\.set_epoch"):
        list(train("sampler"))
    assert list(train("loader")) == [at_epoch(Rotating(), epoch) for epoch in range(3)]


def test_two_loaders_follow_someone_elses_sampler():
    sampler = Rotating()
    first, second = (us.loader(DATA, sampler, backend="numpy") for _ in "ab")
    for epoch in (0, 1, 0, 3):
        sampler.set_epoch(epoch)
        assert epoch_of(first) == epoch_of(second) == at_epoch(Rotating(), epoch)
    assert epoch_of(pickle.loads(pickle.dumps(first))) == at_epoch(Rotating(), 4)
    first.set_epoch(3)
    assert epoch_of(first) == at_epoch(Rotating(), 3)


@pytest.mark.parametrize("saved", [0, 1])
@pytest.mark.parametrize("named_from", [0, 1, None], ids=["the saved", "the next", "none"])
def test_someone_elses_sampler_resumes_from_an_epochs_end(saved, named_from):
    first = us.loader(DATA, Rotating(), backend="numpy")
    first.set_epoch(saved)
    list(first)
    sampler, seen = Rotating(), []
    loader = us.loader(DATA, sampler, backend="numpy")
    loader.load_state_dict(first.state_dict())
    for epoch in range(saved + (named_from != 0), saved + 3):
        if named_from is not None:
            sampler.set_epoch(epoch)
        seen += epoch_of(loader)
    assert seen == at_epoch(Rotating(), saved + 1) + at_epoch(Rotating(), saved + 2)


def test_an_epoch_that_cannot_be_put_back_is_not_taken_for_the_callers():
    class ReadOnly(Rotating):
        kept = 0
        epoch = property(lambda self: self.kept)

        def set_epoch(self, epoch):
            self.kept = epoch

    loader = us.loader(DATA, ReadOnly(), backend="numpy")
    assert [epoch_of(loader) for _ in range(4)] == [at_epoch(Rotating(), e) for e in range(4)]


@pytest.mark.parametrize("base", [Rotating, on_torch.DistributedSampler])
def test_the_callers_set_epoch_is_not_repeated(base):
    class Resuming(base):
        def set_epoch(self, epoch, consumed=0):
            super().set_epoch(epoch + 10)
            self.consumed = consumed

        def __iter__(self):
            return iter([self.epoch, self.consumed])

    sampler = Resuming() if base is Rotating else Resuming(DATA, backend="numpy")
    loader = us.loader(DATA, sampler, batch_size=2, backend="numpy")
    sampler.set_epoch(1, consumed=4)
    assert epoch_of(loader) == [[11, 4]]


def test_the_inner_samplers_epoch_reaches_a_subclass_of_a_batch_sampler(backend):
    class Same(on_torch.BatchSampler):
        def __iter__(self):
            yield from super().__iter__()

    sampler = on_torch.DistributedSampler[int](DATA, backend=backend)
    loader = us.loader(DATA, Same(sampler, 4, backend=backend), backend=backend)
    for epoch in (5, 7):
        sampler.set_epoch(epoch)
        assert flat(epoch_of(loader)) == list(sampler)


def test_a_loaders_sampler_passes_the_usual_guard(backend):
    sampler = on_torch.DistributedSampler(DATA, backend=backend)
    loader = us.loader(DATA, sampler, batch_size=4, backend=backend)
    assert isinstance(loader.sampler, on_torch.DistributedSampler)
    loader.sampler.set_epoch(5)
    assert flat(epoch_of(loader)) == at_epoch(sampler, 5)


def test_a_change_after_a_peek_counts():
    order = [3, 1, 2]
    loader = us.loader(DATA, order, batch_size=2, backend="numpy")
    next(iter(loader))
    order += [5, 6]
    assert epoch_of(loader) == [[3, 1], [2, 5], [6]]


@pytest.mark.needs("torch")
def test_subclasses_and_habits_give_what_they_give_on_torch():
    import torch
    from torch.utils import data

    def orders(api):
        class Unpadded(api.DistributedSampler):
            def __init__(self):
                super().__init__(range(7), 3, 2)
                self.num_samples, self.total_size = 2, 7

        class Bare(api.DistributedSampler):
            def __init__(self):
                self.dataset, self.num_replicas, self.rank, self.epoch = DATA, 2, 1, 0
                self.shuffle, self.seed, self.drop_last = True, 3, False
                self.num_samples, self.total_size = 12, 24

        class Few(api.RandomSampler):
            num_samples = property(lambda self: 3)

        grown, generator = [0, 1, 2], torch.Generator().manual_seed(1)
        samplers = [api.SequentialSampler(grown), api.RandomSampler(grown, generator=generator)]
        grown += [3, 4]
        generator.manual_seed(9)
        samplers += [Unpadded(), Bare(), Few(DATA, generator=torch.Generator().manual_seed(2))]
        batches = api.BatchSampler(data.DistributedSampler(DATA, 2, 1), 4, False)
        batches.sampler.set_epoch(3)
        loader = us.loader(range(7), Unpadded(), batch_size=4, backend="torch")
        return [*map(list, samplers), list(batches), epoch_of(loader)]

    assert orders(on_torch) == orders(data)
    sampler = on_torch.RandomSampler(DATA, generator=torch.Generator().manual_seed(1))
    loader = us.loader(DATA, sampler, batch_size=4, backend="torch")
    sampler.generator.manual_seed(2)
    with pytest.raises(us.UnisampleError, match="seeded again"):
        list(loader)


def test_torchdistills_seed_reaches_a_subclass():
    class Mine(on_torch.RandomSampler):
        pass

    config = {"sampler": {"class_or_func": Mine}}
    loader = build_data_loader(DATA, config, False, seed=3, backend="numpy")
    assert flat(epoch_of(loader)) == list(on_torch.RandomSampler(DATA, seed=3, backend="numpy"))
