import copy

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import People, epoch_of, flat
from tests.compat.paddleclas.helpers import head, on, on_ranks, one
from unisample.compat.paddle import DistributedBatchSampler
from unisample.compat.paddleclas import (
    MixDataset,
    MixSampler,
    build_loader,
    build_sampler,
)

NAMES = "Train Plain Nameless PK MultiScale OneScale RandomIdentity Naive Domain Repeated Mix"


@pytest.mark.parametrize("name", NAMES.split())
def test_every_name_gives_the_same_batches_and_resumes(backend, sections, name):
    dataset = MixDataset([People(), People(30)]) if name == "Mix" else People(288)
    section, before = sections[name], copy.deepcopy(sections[name])
    expected = head(one(dataset, section["sampler"]), 6)
    assert head(build_sampler(dataset, section["sampler"], backend=backend), 6) == expected
    first, second = (build_loader(dataset, section, backend=backend) for _ in "ab")
    loaded = epoch_of(head(first, 3))
    second.load_state_dict(first.state_dict())
    loaded += epoch_of(head(second, 3))
    assert loaded == [
        (np.array(batch) % 96 if name == "Mix" else np.array(batch)).tolist() for batch in expected
    ]
    assert section == before


def test_workers(backend, sections):
    section = {**sections["Train"], "loader": {"num_workers": 1, "use_shared_memory": False}}
    loader = build_loader(People(), section, backend=backend)
    assert loader.num_workers == 1
    assert epoch_of(loader) == list(one(People(), section["sampler"]))


def test_distributed_sections_have_paddles_order_and_plain_ones_do_not_shard(sections):
    for rank, sampler in enumerate(on_ranks(People(99), sections["Train"]["sampler"])):
        theirs = DistributedBatchSampler(range(99), 8, 2, rank, True, True, backend="numpy")
        assert list(sampler) == list(theirs)
    for name in ("Plain", "Nameless"):
        for sampler in on_ranks(People(99), sections[name]["sampler"]):
            assert sorted(flat(sampler)) == list(range(99))


PK = {"name": "PKSampler", "batch_size": 8, "sample_per_id": 2}


MIX = {"name": "MixSampler", "batch_size": 8, "iter_per_epoch": 2}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({**PK, "name": "PkSampler"}, r"section.sampler.name=.*Did you mean 'PKSampler'"),
        ({**PK, "sample_per_ids": 2}, r"sampler.sample_per_ids .*Did you mean 'sample_per_id'"),
        ({"name": "PKSampler", "batch_size": 8}, "section.sampler.sample_per_id is missing"),
        ({**PK, "sample_per_id": 3}, "batch_size=8 is not a multiple of sample_per_id=3"),
        ({**PK, "batch_size": 64}, "section.sampler.batch_size=64 .* needs 32 different labels"),
        ({**PK, "sample_method": "id_avg"}, "Did you mean 'id_avg_prob'"),
        ({**PK, "id_list": [0, 1]}, "section.sampler.id_list has 2"),
        ({**PK, "id_list": [3, 1], "ratio": [2]}, r"id_list\[1\]=1"),
        ({**PK, "shuffle": "yes"}, "section.sampler.shuffle='yes'"),
        ({"name": "RASampler", "batch_size": 8}, "multiple of 256"),
        ({"name": "MultiScaleSampler", "first_bs": 8, "scales": [8]}, r"sampler.scales\[0\]"),
        ({"name": "DomainShuffleBatchSampler", "batch_size": 6, "num_instances": 2}, "2 domains"),
        ({**MIX, "sample_configs": [{"ratio": 1}]}, "sample_configs has 1 configs for 2"),
        ({**MIX, "sample_configs": [{"ratio": 1}, {}]}, r"sample_configs\[1\].ratio is missing"),
        ({**MIX, "sample_configs": [{"ratio": 0}] * 2}, "Every ratio"),
        (
            {**MIX, "sample_configs": [{"ratio": 0.7}, {**PK, "batch_size": None, "ratio": 0.3}]},
            r"sample_configs\[1\].ratio=0.3 gives this PKSampler 2.4",
        ),
        *(
            ({"name": name, "batch_size": 52, key: 2}, r"sampler.batch_size=52 .* labels.* has 12")
            for name, key in [
                ("PKSampler", "sample_per_id"),
                ("DistributedRandomIdentitySampler", "num_instances"),
                ("NaiveIdentityBatchSampler", "num_instances"),
                ("DomainShuffleBatchSampler", "num_instances"),
            ]
        ),
        (None, "section.sampler is missing"),
    ],
)
def test_bad_configs(config, message):
    with pytest.raises(us.UnisampleError, match=message):
        build_loader(MixDataset([People(), People()]), {"sampler": config}, backend="numpy")


def test_bad_datasets_and_sections(sections):
    with pytest.raises(us.UnisampleError, match=r"reads dataset\.labels"):
        one(range(50), PK)
    with pytest.raises(us.UnisampleError, match="no get_dataset_list"):
        MixSampler(range(50), 8, [{"ratio": 1}], 2, backend="numpy")
    with pytest.raises(us.UnisampleError, match="is a config"):
        MixDataset([{"name": "ImageNetDataset"}])
    with pytest.raises(us.UnisampleError, match="'Train'"):
        build_loader(People(), sections, backend="numpy")
    with pytest.raises(us.UnisampleError, match=r"section\.loader\.workers .*'num_workers'"):
        build_loader(People(), {"sampler": PK, "loader": {"workers": 2}}, backend="numpy")
    mixup = {"sampler": PK, "dataset": {"batch_transform_ops": [{"Mixup": None}]}}
    with pytest.raises(ValueError, match=r"collate_fn.*handles_batch_transforms"):
        build_loader(People(), mixup, backend="numpy")
    for way_out in ({"collate_fn": list}, {"handles_batch_transforms": True}):
        assert list(build_loader(People(), mixup, backend="numpy", **way_out))


def test_a_loader_has_a_collate_fn_only_if_it_was_given_one(backend, sections):
    assert build_loader(People(), sections["Train"], backend=backend).collate_fn is None
    loader = build_loader(People(), sections["Train"], collate_fn=len, backend=backend)
    assert loader.collate_fn is len
    assert list(loader) == [8] * 12
    if backend != "numpy":
        assert us.loader(People(), us.Batches(96, 8), backend=backend).collate_fn is not None


class Marked(People):
    mark = None

    def __getitem__(self, index):
        return np.array(Marked.mark)


def mark_worker(worker_id):
    Marked.mark = worker_id + 7


@pytest.mark.needs("paddle")
def test_a_loader_takes_what_the_engine_passes(sections):
    import paddle

    section = {**sections["Train"], "loader": {"num_workers": 1}}
    device = paddle.set_device("cpu")
    loader = build_loader(Marked(8), section, places=device, worker_init_fn=mark_worker)
    [batch] = loader()
    assert (batch.tolist(), batch.place.is_cpu_place()) == ([7] * 8, True)
    with pytest.raises(us.UnisampleError, match="places='nowhere'"):
        build_loader(People(), section, places="nowhere")
    with pytest.raises(us.UnisampleError, match="no option 'places'"):
        build_loader(People(), section, places=device, backend="numpy")


@pytest.mark.parametrize("name", NAMES.split())
def test_which_orders_follow_the_seed(sections, name):
    dataset = MixDataset([People(), People(30)]) if name == "Mix" else People(288)
    first, second = (
        head(build_sampler(dataset, sections[name]["sampler"], seed=seed, backend="numpy"), 4)
        for seed in (1, 2)
    )
    assert (first == second) == (name in ("Train", "Nameless", "OneScale", "Repeated"))


@pytest.mark.parametrize("name", ["DistributedBatchSampler", "RASampler"])
def test_a_sections_own_rank_overrules_the_builders(name):
    def batches(config, rank, ranks):
        return list(on(People(288), {"name": name, "batch_size": 8, **config}, ranks, rank))

    assert batches({"num_replicas": 1}, 1, 2) == batches({}, 0, 1)
    assert batches({"rank": 0}, 1, 2) == batches({}, 0, 2)
    with pytest.raises(us.UnisampleError, match="came without a rank"):
        batches({"num_replicas": 4}, 1, 2)


def test_a_loader_and_its_sampler_are_on_one_backend_without_a_name(backend, monkeypatch):
    monkeypatch.setenv("UNISAMPLE_BACKEND", backend)
    unnamed, named = (build_loader(People(), {"sampler": PK}, backend=b) for b in (None, backend))
    modules = [[k.__module__ for k in type(x.batch_sampler).__mro__] for x in (unnamed, named)]
    assert modules[0] == modules[1]
