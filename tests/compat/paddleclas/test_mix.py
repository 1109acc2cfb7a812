import copy
from collections import Counter

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import People, flat
from tests.compat.paddleclas.helpers import on_ranks
from unisample.compat.paddleclas import (
    MixDataset,
    MixSampler,
    build_loader,
    build_sampler,
)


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


class OnlyListed:
    def __init__(self, *entries):
        self.entries = entries

    def get_dataset_list(self):
        return self.entries


def test_a_mix_needs_nothing_but_the_dataset_list(backend):
    listed = OnlyListed([3, 0, range(3)], [5, 3, range(2)])
    for dataset in (listed, MixDataset([range(3), range(2)])):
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


def test_a_state_names_each_source_by_its_configs_path(sections):
    dataset, config = MixDataset([People(), People(30)]), sections["Mix"]["sampler"]
    keys = {key: value for key, value in config.items() if key != "name"}
    made = {
        "sample_configs[1]": MixSampler(dataset, **keys, backend="numpy"),
        "sampler.sample_configs[1]": build_sampler(dataset, config, backend="numpy"),
        "section.sampler.sample_configs[1]": build_loader(
            dataset, {"sampler": config}, backend="numpy"
        ).batch_sampler,
    }
    assert [sampler.plan.sources[1].name for sampler in made.values()] == list(made)
