"""The samplers as classes, and the names that a user registers."""

import pickle

import pytest

import unisample as us
from tests.compat.helpers import People, epoch_of, flat, launch_as
from unisample.compat import paddleclas
from unisample.compat.paddleclas import (
    MixDataset,
    MixSampler,
    PKSampler,
    build_loader,
    build_sampler,
    register_sampler,
)
from unisample.compat.paddleclas.config import REGISTERED

NAMES = "Train Plain Nameless PK MultiScale RandomIdentity Naive Domain Repeated Mix Text"


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(REGISTERED, "entries", {})


def first(batches):
    return next(iter(batches))


@pytest.mark.parametrize("name", NAMES.split())
def test_a_config_gives_the_class_that_it_names(backend, sections, name):
    dataset = MixDataset([People(), People(30)]) if name == "Mix" else People(288)
    keys = dict(sections[name]["sampler"])
    kind = getattr(paddleclas, keys.pop("name", "BatchSampler"))
    built = build_sampler(dataset, sections[name]["sampler"], backend=backend)
    loader = build_loader(dataset, sections[name], backend=backend)
    copied = pickle.loads(pickle.dumps(built))
    for sampler in (built, loader.batch_sampler, copied):
        assert isinstance(sampler, kind)
        assert isinstance(sampler, us.BatchSampler)
        assert sampler.dataset is dataset or sampler is copied
    assert first(built) == first(copied) == first(kind(dataset, **keys, backend=backend))
    loader.batch_sampler.set_epoch(5)
    assert loader.state_dict()["epoch"] == 5


class Pairs(PKSampler):
    def __init__(self, dataset, batch_size):
        super().__init__(dataset, batch_size, sample_per_id=2)


class Backwards(Pairs):
    def __iter__(self):
        return (batch[::-1] for batch in super().__iter__())


@pytest.mark.parametrize(("kind", "step"), [(Pairs, 1), (Backwards, -1)])
def test_a_subclass_of_ours_gets_the_builders_seed_and_rank(backend, kind, step):
    register_sampler(kind)
    where = {"seed": 7, "rank": 1, "world_size": 2, "backend": backend}
    config = {"name": kind.__name__, "batch_size": 8}
    ours = PKSampler(People(), 8, 2, **where)
    epochs = [[batch[::step] for batch in ours] for _ in "ab"]
    sampler = build_sampler(People(), config, **where)
    loader = build_loader(People(), {"sampler": config}, **where)
    assert isinstance(sampler, kind)
    assert isinstance(loader.batch_sampler, kind)
    assert [list(sampler), list(sampler)] == [epoch_of(loader), epoch_of(loader)] == epochs
    assert list(Pairs(People(), 8)) == list(PKSampler(People(), 8, 2, backend="numpy"))


def shuffled(dataset, batch_size):
    return us.Batches(dataset, batch_size, shuffle=True)


def test_a_registered_plan_is_sharded_and_follows_the_seed(backend):
    register_sampler("Shuffled")(shuffled)
    config = {"name": "Shuffled", "batch_size": 8}
    where = {"world_size": 2, "backend": backend}
    zero = list(build_sampler(People(), config, seed=1, rank=0, **where))
    other = epoch_of(build_loader(People(), {"sampler": config}, seed=1, rank=1, **where))
    assert sorted(flat(zero + other)) == list(range(96))
    assert zero != list(build_sampler(People(), config, seed=2, rank=0, **where))
    mix = MixSampler(MixDataset([People()]), 8, [{"name": "Shuffled", "ratio": 1}], 12)
    assert sorted(flat(mix)) == list(range(96))


@pytest.mark.needs("paddle")
def test_a_subclass_of_paddles_keeps_its_own_share_also_in_a_mix(monkeypatch):
    import paddle

    @register_sampler
    class Theirs(paddle.io.DistributedBatchSampler):
        pass

    keys = {"name": "Theirs", "num_replicas": 2, "rank": 1, "shuffle": True}
    theirs = Theirs(People(20), 4, 2, 1, shuffle=True)
    epochs = [list(theirs), list(theirs)]
    launch_as(monkeypatch, 1, 2)
    assert type(build_sampler(People(20), {**keys, "batch_size": 4})) is Theirs
    loader = build_loader(People(20), {"sampler": {**keys, "batch_size": 4}})
    assert isinstance(loader.batch_sampler, Theirs)
    assert [epoch_of(loader), epoch_of(loader)] == epochs
    configs = [{**keys, "ratio": 0.5}, {"ratio": 0.5}]
    mix = MixSampler(MixDataset([People(20), range(9)]), 8, configs, 2)
    assert [batch[:4] for _ in "ab" for batch in mix] == epochs[0][:2] + epochs[1][:2]
    with pytest.raises(us.UnisampleError, match="for rank 1 of 2, and this is rank 0 of 2"):
        build_sampler(People(20), {**keys, "batch_size": 4}, rank=0, world_size=2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "Mien"}, "Did you mean 'Mine'.*@register_sampler"),
        ({"gives": None, "other": 1}, r"\[0\] does not suit Mine: .*'other'"),
        ({"gives": 3}, "gave 3. Return a plan"),
        ({"gives": [[0, 1]]}, "up to 2 samples, and its ratio asks for 4"),
    ],
)
def test_bad_registered_samplers(keys, message):
    register_sampler(lambda dataset, batch_size, gives: gives, key="Mine")
    with pytest.raises(us.UnisampleError, match=message):
        MixSampler(MixDataset([People()]), 4, [{"name": "Mine", "ratio": 1, **keys}], 2)
