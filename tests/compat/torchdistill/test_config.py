import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import CONFIGS, Pairs, flat, launch_as, pair_indices, plain
from tests.compat.torchdistill.helpers import grouped_one_by_one
from unisample.compat import Deferred
from unisample.compat import torchdistill as td
from unisample.compat.torch import DistributedSampler, RandomSampler


@td.register_dataset_wrapper
class Scaled(td.BaseDatasetWrapper):
    def __init__(self, org_dataset, factor, offset=0):
        super().__init__(org_dataset)
        self.factor, self.offset = factor, offset

    def __getitem__(self, index):
        sample, target, supp = super().__getitem__(index)
        return sample, target, {**supp, "scaled": index * self.factor + self.offset}


@td.register_import
def Backwards(dataset, step):
    return range(len(dataset) - 1, -1, -step)


@td.register_batch_sampler(key="growing")
class Growing:
    def __init__(self, sampler, first):
        self.sampler, self.first = sampler, first

    def __iter__(self):
        left, size = list(self.sampler), self.first
        while left:
            yield left[:size]
            left, size = left[size:], size + 1


@td.register_collate_func
def count(samples):
    return [len(samples), int(samples[0][0][0])]


@pytest.fixture(scope="module")
def configs():
    return td.load_yaml_file(CONFIGS / "torchdistill.yaml")["loaders"]


def build(config, backend="numpy", distributed=False):
    before = copy.deepcopy(config)
    loader = td.build_data_loader(Pairs(), config, distributed, seed=0, backend=backend)
    assert config == before
    return loader


@pytest.mark.parametrize("name", ["random", "flat"])
def test_random_sampling_has_torchs_order(backend, configs, name):
    loader, sampler = (
        build(configs[name], backend),
        RandomSampler(range(20), seed=0, backend="numpy"),
    )
    assert len(loader) == 5
    assert [flat(pair_indices(loader)) for _ in "ab"] == [list(sampler), list(sampler)]


def test_sequential_sampling_and_nulls(backend, configs):
    assert (
        pair_indices(build(configs["sequential"], backend)) == np.arange(18).reshape(3, 6).tolist()
    )
    assert pair_indices(build(configs["nulls"], backend)) == [[i] for i in range(20)]


@pytest.mark.parametrize("name", ["random", "sequential", "flat"])
def test_distributed(backend, configs, monkeypatch, name):
    launch_as(monkeypatch, 1, 2)
    loader, sampler = build(configs[name], backend, True), DistributedSampler(20, backend="numpy")
    for epoch in range(2):
        sampler.set_epoch(epoch)
        assert flat(pair_indices(loader)) == list(sampler)[: 6 if name == "sequential" else 10]
    assert len(flat(pair_indices(build(configs["random"], backend)))) == 20


def test_distributed_takes_the_samplers_kwargs():
    kwargs = {"num_replicas": 4, "rank": 2, "shuffle": False}
    config = {"sampler": {"kwargs": kwargs}, "kwargs": {"batch_size": 3}}
    assert pair_indices(build(config, distributed=True)) == [[2, 6, 10], [14, 18]]


def test_wrappers(backend, configs):
    assert next(iter(build(configs["supplied"], backend)))[2] == {}
    for name in ("wrapped", "flat_wrapped"):
        supp = next(iter(build(configs[name], backend)))[2]
        assert {key: plain(value) for key, value in supp.items()} == {"scaled": [1, 11, 21, 31]}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_partly_filled_cache(backend, configs, tmp_path, monkeypatch, workers):
    monkeypatch.chdir(tmp_path)
    loader = build({**configs["cached"], "num_workers": workers}, backend)
    batches = list(loader)
    paths = flat(supp["cache_file_path"] for *_, supp in batches)
    assert paths[7] == os.path.join("cache", "pairs", "0007", "0007.pt")
    for at in (0, 1, 2, 3, 4, 9):
        td.save_cache(paths[at], {"logits": batches[at // 4][0][at % 4]})
    supps = [supp for *_, supp in loader]
    assert ["cached_data" in supp for supp in supps] == [True, False, False, False, False]
    assert plain(supps[0]["cached_data"]["logits"]) == [[0], [1], [2], [3]]
    Path(paths[4]).write_bytes(b"")
    with pytest.raises(us.UnisampleError, match=r"0004\.pt is damaged"):
        list(loader)


@pytest.mark.parametrize("name", ["grouped", "flat_grouped"])
def test_grouped_batches_resume(backend, configs, name):
    order = list(RandomSampler(range(20), seed=0, backend="numpy"))
    first, second = build(configs[name], backend), build(configs[name], backend)
    batches = iter(first)
    loaded = pair_indices([next(batches), next(batches)])
    second.load_state_dict(first.state_dict())
    loaded += pair_indices(second)
    assert loaded == grouped_one_by_one(order, [i % 3 == 0 for i in range(20)], 4)


def test_registered_samplers_and_collate_functions(backend, configs):
    loader = build(configs["own"], backend)
    assert (len(loader), list(loader)) == (4, [[1, 19], [2, 17], [3, 13], [4, 7]])
    images, targets = next(iter(build(configs["detection"], backend)))
    assert ([plain(image) for image in images], list(targets)) == ([[0], [1]], [0, 1])


def test_a_registered_batch_sampler_on_two_ranks(configs, monkeypatch):
    config, seen, states = {"batch_sampler": configs["own"]["batch_sampler"]}, [], []
    for rank in range(2):
        launch_as(monkeypatch, rank, 2)
        loader = build(config, distributed=True)
        seen.append([flat(pair_indices(loader)) for _ in "ab"])
        states.append(loader.state_dict())
    assert sorted(seen[0][1] + seen[1][1]) == list(range(20))
    assert seen[0][0] != seen[0][1]
    assert states[0] == states[1]


def test_build_data_loaders(backend, configs):
    listed = [configs["random"], configs["nulls"], {"dataset_id": "other"}, configs["sequential"]]
    loaders = td.build_data_loaders({"pairs/train": Pairs()}, listed, False, backend=backend)
    assert [loader and len(loader) for loader in loaders] == [5, None, None, 3]
    with pytest.raises(us.UnisampleError, match=r"data_loader_configs\[1\].batch_size=0"):
        td.build_data_loaders(
            {0: [1]}, [{}, {"dataset_id": 0, "batch_size": 0}], False, backend=backend
        )


@pytest.mark.needs("torch")
def test_torchs_own_classes_in_a_config(configs):
    import torch

    config = {"sampler": {"class_or_func": torch.utils.data.RandomSampler}, "batch_size": 4}
    loader = td.build_data_loader(Pairs(), config, False, seed=0)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert pair_indices(loader) == pair_indices(build(configs["random"]))


@pytest.mark.needs("torch", "trainers")
def test_a_real_accelerator_on_two_ranks(configs, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launcher += [
        "--local-addr",
        "127.0.0.1",
        "-m",
        "tests.compat.torchdistill.accelerated",
        str(tmp_path),
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(launcher, check=True, env=environment, cwd=CONFIGS.parents[2], timeout=200)
    zero, one = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    alone = td.build_data_loader(Pairs(64), configs["random"], False, backend="numpy", seed=0)
    assert zero.shape == one.shape == (2, 8, 4)
    for epoch in range(2):
        assert np.hstack([zero[epoch], one[epoch]]).ravel().tolist() == flat(pair_indices(alone))


def named(name):
    return {"class_or_func": Deferred("import_get", {"key": name})}


def grouped(**kwargs):
    return {"batch_sampler": {"key": "GroupedBatchSampler", "kwargs": {"batch_size": 2, **kwargs}}}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"require_supp": True}, r"config.require_supp .*Did you mean 'requires_supp'"),
        ({"kwargs": {"batchsize": 2}}, r"config.kwargs.batchsize .*Did you mean 'batch_size'"),
        ({"kwargs": {"batch_size": "2"}}, "config.kwargs.batch_size='2'"),
        ({"kwargs": [2]}, "config.kwargs=.* not a mapping"),
        ({"batch_size": 2, "kwargs": {"batch_size": 3}}, "contradicts"),
        ({"sampler": named("torch.utils.data.RandomSample")}, "class_or_func.*'RandomSampler'"),
        ({"sampler": {**named("RandomSampler"), "kwargs": {"sead": 1}}}, r"kwargs.sead .*'seed'"),
        ({"sampler": named("SequentialSampler"), "random_sample": True}, "Keep one"),
        ({"sampler": {"class_or_func": 5}}, "sampler.class_or_func=5 is not a sampler's class"),
        ({"batch_size": np.arange(2)}, "config.batch_size=array"),
        ({"dataset_wrapper": {"args": np.arange(2)}}, "dataset_wrapper.key is missing"),
        ({"collate_fn": "cont"}, r"config.collate_fn='cont' .*Did you mean 'count'"),
        ({"dataset_wrapper": {"key": "Scale"}}, r"dataset_wrapper.key=.*'Scaled'"),
        ({"dataset_wrapper": {"key": "Scaled"}}, "dataset_wrapper.kwargs does not fit"),
        ({"dataset_wrapper": {"args": [1]}}, "dataset_wrapper.key is missing"),
        ({"batch_sampler": {"type": "Grouped"}}, "batch_sampler.type='Grouped'"),
        ({"cache_output": True}, "config.cache_output: .* not a path"),
        (grouped(), "kwargs.group_ids is missing"),
        (grouped(group_ids=[0]), "kwargs: group_ids has 1 values for 20"),
        (grouped(group_ids=Deferred("getattr", [1, "x"])), "group_ids is !getattr"),
        ({**grouped(group_ids=[0] * 20), "kwargs": {"batch_size": 8}}, "came with a batch_sampler"),
    ],
)
def test_bad_configs(config, message):
    with pytest.raises(us.UnisampleError, match=message):
        build(config)


def test_a_dataset_id_must_be_a_name():
    with pytest.raises(us.UnisampleError, match=r"configs\[0\].dataset_id=.* not a name"):
        td.build_data_loaders({}, [{"dataset_id": {"a"}}], False, backend="numpy")


def test_the_split_is_unisamples():
    assert td.split_dataset is us.split_dataset
