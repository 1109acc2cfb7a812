"""Steps in an epoch. The originals' numbers are what their `len()` gives for this dataset."""

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import People
from tests.compat.paddleclas.helpers import IDENTITY, on
from unisample.compat.paddleclas import MixDataset

TEXT = {"scales": [[320, 32], [320, 48], [320, 64]], "first_bs": 64}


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
