"""Steps in an epoch. The originals' numbers are what their `len()` gives for this dataset."""

import itertools
from collections import Counter

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import People, epoch_of, flat
from unisample.compat.paddleclas import MixDataset, build_loader, build_sampler

IDENTITY = {"name": "DistributedRandomIdentitySampler", "batch_size": 8, "num_instances": 4}
TEXT = {"scales": [[320, 32], [320, 48], [320, 64]], "first_bs": 64}


def on(dataset, config, ranks, rank=0):
    return build_sampler(dataset, config, rank=rank, world_size=ranks, backend="numpy")


@pytest.fixture(scope="module")
def market():
    people = People(12936)
    people.labels = [*range(751), *np.random.RandomState(0).randint(751, size=12185).tolist()]
    return people


@pytest.mark.parametrize(
    ("name", "keys", "steps"),
    [
        ("BatchSampler", {}, [203] * 4),
        ("DistributedBatchSampler", {}, [203, 102, 51, 26]),
        ("DistributedBatchSampler", {"drop_last": True}, [202, 101, 50, 25]),
        ("RASampler", {}, [200, 100, 50, 25]),
        ("PKSampler", {"sample_per_id": 4}, [202, 101, 50, 25]),
        ("PKSampler", {"sample_per_id": 4, "drop_last": False}, [203, 102, 51, 26]),
        (IDENTITY["name"], {"num_instances": 4, "drop_last": True}, [185] * 4),
        (IDENTITY["name"], {"num_instances": 4, "drop_last": False}, [186] * 4),
        (IDENTITY["name"], {"num_instances": 4, "max_iters": 70}, [70] * 4),
        ("MultiScaleSampler", {"scales": [256], "is_training": False}, [203, 102, 51, 26]),
        ("MultiScaleSampler", {**TEXT, "fix_bs": True}, [204, 102, 51, 27]),
        ("MultiScaleSampler", {**TEXT, "fix_bs": False}, [282, 141, 72, 36]),
        ("MultiScaleSampler", {**TEXT, "fix_bs": True, "is_training": False}, [203, 102, 51, 26]),
    ],
)
def test_steps_are_the_originals(market, name, keys, steps):
    config = {"name": name, "batch_size": 64, **keys}
    assert [len(on(market, config, ranks, ranks - 1)) for ranks in (1, 2, 4, 8)] == steps


def test_the_steps_that_the_manual_lists_as_different(market):
    scaled = {"name": "MultiScaleSampler", "first_bs": 64, "scales": [256, 160, 192, 288, 320]}
    assert [len(on(market, scaled, ranks)) for ranks in (1, 2, 4, 8)] == [151, 76, 39, 20]
    with pytest.warns(us.UnisampleWarning, match="224 x 224.* first_bs=79"):
        assert len(on(market, {**scaled, "scales": [250, 160, 192]}, 1)) == 141
    assert len(on(market, {**scaled, "scales": [224, 160, 192], "first_bs": 79}, 1)) == 115
    pk = {"name": "PKSampler", "batch_size": 64, "sample_per_id": 4}
    assert len(on(People(1023, 20), pk, 4)) == 3
    mix = {"name": "MixSampler", "batch_size": 64, "iter_per_epoch": 100}
    mix["sample_configs"] = [{"ratio": 0.5}] * 2
    assert {len(on(MixDataset([range(1000)] * 2), mix, n)) for n in (1, 2, 4, 8)} == {100}


def test_every_rank_has_a_whole_pass_of_identities():
    ranks = [list(on(People(), IDENTITY, 5, rank)) for rank in range(5)]
    assert list(map(len, ranks)) == [12] * 5
    batches = flat(zip(*ranks, strict=True))
    assert batches[:12] == list(on(People(), IDENTITY, 1))
    assert Counter(flat(batches)) == dict.fromkeys(range(96), 5)
    assert len(set(map(tuple, batches))) == 60
    for batch in batches:
        assert list(Counter(index % 12 for index in batch).values()) == [4, 4]


def released_state(position):
    """As saved on four ranks when they shared one pass of 12 batches."""
    plan = {"kind": "PK", "size": 96, "seed": 0, "batch_size": 8, "labels": "#cda7aac9bd97d3a7/96"}
    plan |= {"p": 2, "k": 4, "label_weights": None, "num_batches": 12}
    return {"format": 1, "plan": plan, "epoch": 2, "position": position}


def test_a_released_state_goes_on_with_its_batches_and_then_to_the_epochs_new_end():
    loader = build_loader(People(), {"sampler": IDENTITY}, rank=1, world_size=4, backend="numpy")
    loader.load_state_dict(released_state(4))
    rest = epoch_of(loader)
    assert rest[:2] == [[62, 38, 86, 14, 95, 59, 23, 11], [42, 54, 18, 6, 28, 52, 76, 88]]
    assert len(rest) == 11
    loader.load_state_dict(released_state(12))
    assert len(list(loader)) == 12
    assert loader.state_dict()["epoch"] == 3
    with pytest.raises(us.UnisampleError, match="rounds is missing in the state"):
        loader.load_state_dict(released_state(13))


@pytest.mark.parametrize(
    ("steps", "ranks", "epoch", "left"),
    [(3, 4, 0, 9), (7, 4, 0, 5), (4, 2, 0, 4), (4, 8, 0, 10), (7, 2, 1, 12), (12, 8, 1, 12)],
)
def test_a_state_from_four_ranks_loads_on_any_number(steps, ranks, epoch, left):
    saved, resumed, whole = (on(People(), IDENTITY, count) for count in (4, ranks, ranks))
    list(itertools.islice(saved, steps))
    resumed.load_state_dict(saved.state_dict())
    whole.set_epoch(epoch)
    assert list(resumed) == list(whole)[-left:]
    with pytest.raises(us.UnisampleError, match="another plan"):
        on(People(), {**IDENTITY, "num_instances": 2}, ranks).load_state_dict(saved.state_dict())
