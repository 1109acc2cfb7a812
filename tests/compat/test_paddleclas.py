import copy
import itertools
from collections import Counter

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import CONFIGS, People, epoch_of, flat
from unisample.compat.paddle import DistributedBatchSampler
from unisample.compat.paddleclas import (
    MixDataset,
    MixSampler,
    PKSampler,
    build_loader,
    build_sampler,
    read_config,
)

NAMES = "Train Plain Nameless PK MultiScale OneScale RandomIdentity Naive Domain Repeated Mix"


@pytest.fixture(scope="module")
def sections():
    return read_config(CONFIGS / "paddleclas.yaml")["DataLoader"]


def head(batches, count=40):
    return list(itertools.islice(batches, count))


def on_ranks(dataset, config, ranks=2):
    return [
        build_sampler(dataset, config, rank=rank, world_size=ranks, backend="numpy")
        for rank in range(ranks)
    ]


def one(dataset, config):
    return on_ranks(dataset, config, 1)[0]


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


@pytest.mark.parametrize(("name", "k"), [("PK", 2), ("RandomIdentity", 4), ("Naive", 4)])
def test_identity_samplers_are_sharded(sections, name, k):
    people, config = People(), sections[name]["sampler"]
    zero, other = (head(sampler, 6) for sampler in on_ranks(people, config))
    assert flat(zip(zero, other, strict=True)) == head(one(people, config), 12)
    for batch in zero + other:
        assert list(Counter(people.labels[i] for i in batch).values()) == [k] * (8 // k)


def test_pk_weights(sections):
    people = People(1200)
    people.labels = [f"person {11 - label}" for label in people.labels]
    seen = Counter(people.labels[i] for i in flat(one(people, sections["PK"]["sampler"])))
    assert [seen[f"person {11 - at}"] for at in range(12)] == [200] * 2 + [100] * 8 + [0] * 2
    people.labels = [min(i // 100, 9) for i in range(1200)]
    for method, last in (("sample_avg_prob", 300), ("id_avg_prob", 120)):
        sampler = PKSampler(people, 4, 2, sample_method=method, backend="numpy")
        assert sum(people.labels[i] == 9 for i in flat(sampler)) == last


def test_lengths(sections):
    identity = sections["RandomIdentity"]["sampler"]
    assert [len(s) for s in on_ranks(People(), {**identity, "max_iters": 50})] == [50, 50]
    assert len(one(People(120), identity)) == 12  # two whole fours for each of twelve labels
    for drop_last, steps in ((True, 6), (False, 7)):
        config = {**sections["PK"]["sampler"], "drop_last": drop_last}
        assert [len(list(s)) for s in on_ranks(People(105), config)] == [steps, steps]


def test_labels_are_found_through_a_split(sections):
    part, _ = us.split_dataset(People(), (3, 1), 0)
    for batch in one(part, sections["PK"]["sampler"]):
        assert set(Counter(part[i] % 12 for i in batch).values()) == {2}


@pytest.mark.parametrize("by_camera", [True, False])
def test_domains_share_each_batch_equally_for_ever(sections, by_camera):
    people = People()
    people.domains = [int(label < 4) for label in people.labels]
    domains = people.cameras if by_camera else people.domains
    config = {**sections["Domain"]["sampler"], "camera_to_domain": by_camera}
    batches = head(one(people, config), 500)
    assert len(batches) == 500
    assert set(flat(batches)) == set(range(96))
    for batch in batches:
        assert [domains[i] for i in batch] == [0] * 4 + [1] * 4
        assert set(Counter((domains[i], people.labels[i]) for i in batch).values()) == {2}


def test_multi_scale(sections):
    batches = list(one(People(), sections["MultiScale"]["sampler"]))
    assert sorted(index for *_, index in flat(batches)) == list(range(96))
    assert {(*batch[0][:2], len(batch)) for batch in batches[:-1]} == {
        (64, 64, 8),
        (96, 96, 3),
        (128, 128, 2),
    }
    zero, other = on_ranks(People(), sections["MultiScale"]["sampler"])
    assert [batch[0][:2] for batch in zero] == [batch[0][:2] for batch in other]
    fixed = one(People(10), sections["OneScale"]["sampler"])
    assert list(fixed) == [[(100, 50, i) for i in part] for part in (range(8), range(8, 10))]


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_repeated_augmentation_has_the_originals_order(sections, ranks):
    order = np.repeat(np.random.RandomState(0).permutation(600), 3)
    for rank, sampler in enumerate(on_ranks(range(600), sections["Repeated"]["sampler"], ranks)):
        assert flat(sampler) == order[rank::ranks][: 512 // ranks].tolist()


def test_mix_sampler_has_none_of_the_originals_faults(backend):
    dataset = MixDataset([range(50), range(7), range(3)])
    configs = [{"name": "DistributedBatchSampler", "ratio": r} for r in (0.7, 0.2, 0.1)]
    before = copy.deepcopy(configs)
    sampler = MixSampler(dataset, 8, configs, 25, backend=backend)
    first, second = list(sampler), list(sampler)
    assert len(sampler) == len(first) == 25
    assert set(map(len, first + second)) == {8}
    assert np.bincount(sampler.plan.source_of(flat(first))).tolist() == [140, 40, 20]
    assert [i for i in flat(first + second) if i < 50] == [i % 50 for i in range(280)]
    assert configs == before


class TheirMixDataset:
    def __len__(self):
        return 126

    def get_dataset_list(self):
        return [[96, 0, People()], [126, 96, People(30)]]


def test_mix_with_a_pk_source_on_two_ranks(sections):
    zero, other = map(list, on_ranks(TheirMixDataset(), sections["Mix"]["sampler"]))
    assert len(zero) == len(other) == 10
    assert zero != other
    for batch in zero + other:
        assert list(Counter(i % 12 for i in batch if i < 96).values()) == [2, 2]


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
        ({"name": "MultiScaleSampler", "first_bs": 8, "scales": [8]}, r"sampler: scales\[0\]"),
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
    with pytest.warns(us.UnisampleWarning, match="collate_fn"):
        build_loader(People(), mixup, backend="numpy")


class OnlyListed:
    def __init__(self, *entries):
        self.entries = entries

    def get_dataset_list(self):
        return self.entries


def test_a_mix_needs_nothing_but_the_dataset_list(backend):
    listed = OnlyListed([3, 0, range(3)], [5, 3, range(2)])
    for dataset in (listed, MixDataset([range(3), range(2)], backend=backend)):
        sampler = MixSampler(dataset, 2, [{"ratio": 0.5}] * 2, 3, backend=backend)
        assert list(sampler) == [[0, 3], [1, 4], [2, 3]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (range(9), r"list\(\)\[0\]=range.* \[end, start, dataset\]"),
        ([1, 0, None], r"list\(\)\[0\]\[2\]=None"),
        ([0, 0, []], r"sample_configs\[0\].ratio=1 is for a dataset without samples"),
    ],
)
def test_bad_dataset_lists(entry, message):
    with pytest.raises(us.UnisampleError, match=message):
        MixSampler(OnlyListed(entry), 2, [{"ratio": 1}], 1, backend="numpy")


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


def test_id_list_in_a_mix():
    def labels_seen(**keys):
        source = {"name": "PKSampler", "ratio": 0.5, "sample_per_id": 2, **keys}
        dataset = MixDataset([People(), range(9)])
        sampler = MixSampler(dataset, 8, [source, {"ratio": 0.5}], 24, backend="numpy")
        seen = Counter(index % 12 for index in flat(sampler) if index < 96)
        return [seen[label] for label in range(12)]

    assert labels_seen(id_list=[0, 1, 10, 11], id_ratio=[2, 0]) == [16] * 2 + [8] * 8 + [0] * 2
    with pytest.warns(us.UnisampleWarning, match=r"\[0\].id_list does nothing.* id_ratio"):
        assert labels_seen(id_list=[0, 1]) == [8] * 12
    with pytest.raises(us.UnisampleError, match=r"ratio=\[2\] is not the source's share.*id_ratio"):
        labels_seen(id_list=[0, 1], ratio=[2])


@pytest.mark.parametrize("name", NAMES.split())
def test_which_orders_follow_the_seed(sections, name):
    dataset = MixDataset([People(), People(30)]) if name == "Mix" else People(288)
    first, second = (
        head(build_sampler(dataset, sections[name]["sampler"], seed=seed, backend="numpy"), 4)
        for seed in (1, 2)
    )
    assert (first == second) == (name in ("Train", "Nameless", "OneScale", "Repeated"))
