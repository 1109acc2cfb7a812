"""Names that are registered with the real torchdistill."""

import importlib
import sys
import types

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import Pairs, flat, pair_indices
from unisample.compat import Deferred
from unisample.compat import torchdistill as td

pytestmark = [pytest.mark.needs("torchdistill"), pytest.mark.usefixtures("own_registries")]


def forget_torchdistill():
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchdistill"]:
        del sys.modules[name]


@pytest.fixture
def theirs(monkeypatch):
    """torchdistill's registries, as they are just after the import."""
    importlib.import_module("torch.utils.data")
    # All that it wants of torchvision is to list the classes in this module.
    monkeypatch.setitem(sys.modules, "torchvision.datasets", types.ModuleType("datasets"))
    yield importlib.import_module("torchdistill.datasets.registry")
    forget_torchdistill()


def build(config, dataset=None):
    return td.build_data_loader(dataset or Pairs(6), config, False, seed=3)


class Reversed:
    def __init__(self, sampler, batch_size, group_ids=None):
        self.sampler, self.batch_size = sampler, batch_size

    def __iter__(self):
        return iter(np.reshape(list(self.sampler)[::-1], (-1, self.batch_size)).tolist())

    def __len__(self):
        return len(self.sampler) // self.batch_size


def test_naming_it_imports_nothing():
    tag = Deferred("import_get", {"key": "torchdistill.datasets.wrapper.CRDDatasetWrapper"})
    for config in ({"dataset_wrapper": {"key": "CRDDatasetWrapper"}}, {"collate_fn": tag}):
        with pytest.raises(us.UnisampleError, match="'CRDDatasetWrapper' is not registered"):
            build(config)
    assert "torchdistill" not in sys.modules


@pytest.mark.usefixtures("theirs")
def test_its_own_wrapper():
    dataset = Pairs(6)
    dataset.classes, dataset.targets = "abc", [0, 1, 2] * 2
    kwargs = {"num_negative_samples": 4, "mode": "exact", "ratio": 1.0}
    config = {"dataset_wrapper": {"key": "CRDDatasetWrapper", "kwargs": kwargs}, "batch_size": 2}
    supp = next(iter(build(config, dataset)))[2]
    assert supp["pos_idx"].tolist() == [0, 1]
    negatives = [sorted(row[1:]) for row in supp["contrast_idx"].tolist()]
    assert negatives == [[1, 2, 4, 5], [0, 2, 3, 5]]
    with pytest.raises(us.UnisampleError, match="Did you mean 'CRDDatasetWrapper'"):
        td.get_dataset_wrapper("CRDWrapper")


def test_a_programs_batch_sampler_and_collate_function(theirs):
    theirs.register_batch_sampler(Reversed)
    theirs.register_collate_func(key="labels")(lambda samples: [label for _, label in samples])
    config = {"batch_sampler": {"key": "Reversed", "kwargs": {"batch_size": 2}}}
    for name in ("labels", Deferred("import_get", {"key": "custom.labels"})):
        assert list(build({**config, "collate_fn": name})) == [[2, 1], [0, 2], [1, 0]]


@pytest.mark.usefixtures("theirs")
def test_torchs_samplers_in_its_registry_change_nothing():
    config = {
        "sampler": {"class_or_func": "RandomSampler"},
        "batch_sampler": {"key": "BatchSampler", "kwargs": {"batch_size": 2}},
    }
    loader = build(config)
    with pytest.raises(us.UnisampleError, match="'WeightedRandomSampler' is not registered"):
        td.get_batch_sampler("WeightedRandomSampler")
    forget_torchdistill()
    assert loader.state_dict() == build(config).state_dict()
    assert flat(pair_indices(loader)) == flat(pair_indices(build(config)))


def test_a_built_in_batch_sampler_comes_first_and_says_so(theirs):
    theirs.register_batch_sampler(key="GroupedBatchSampler")(Reversed)
    kwargs = {"batch_size": 3, "group_ids": [0, 1] * 3}
    config = {"batch_sampler": {"key": "GroupedBatchSampler", "kwargs": kwargs}}
    with pytest.warns(us.UnisampleWarning, match="register_batch_sampler, with key='Grouped"):
        assert pair_indices(build(config)) == [[0, 2, 4], [1, 3, 5]]
    td.register_batch_sampler(td.GroupedBatchSampler, key="GroupedBatchSampler")
    assert pair_indices(build(config)) == [[0, 2, 4], [1, 3, 5]]
    td.register_batch_sampler(Reversed, key="GroupedBatchSampler")
    assert pair_indices(build(config)) == [[5, 4, 3], [2, 1, 0]]


@pytest.mark.parametrize("name", ["coco_collate_fn", "coco_seg_collate_fn"])
def test_a_programs_collate_function_comes_before_a_built_in_one(theirs, name):
    config = {"collate_fn": name, "batch_size": 4}
    theirs.register_collate_func(key=name)(len)
    assert list(build(config)) == [4, 2]
    td.register_collate_func(lambda samples: -len(samples), key=name)
    assert list(build(config)) == [-4, -2]
