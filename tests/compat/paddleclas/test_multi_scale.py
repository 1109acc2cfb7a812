import itertools
from collections import Counter

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import CONFIGS, People, epoch_of, flat
from tests.compat.paddleclas.helpers import on_ranks, one
from unisample.compat.paddleclas import (
    build_loader,
    build_sampler,
    read_config,
)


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


class Lines:
    """Reads a key as PaddleOCR's dataset does. A sample is its width, height and line."""

    def __init__(self, ds_width=False):
        self.ds_width, self.wh_ratio = ds_width, np.arange(102)[::-1] / 5 + 1
        self.wh_ratio_sort = np.argsort(self.wh_ratio)

    def __len__(self):
        return 102

    def __getitem__(self, key):
        width, height, index, ratio = key
        if ratio is not None:
            width, index = height * round(ratio), self.wh_ratio_sort[index]
        return np.array([width, height, index])


@pytest.fixture(scope="module")
def section():
    return read_config(CONFIGS / "paddleclas.yaml")["DataLoader"]["Text"]


def on_two_ranks(dataset, config):
    return [build_sampler(dataset, config, rank=r, world_size=2, backend="numpy") for r in (0, 1)]


@pytest.mark.parametrize(
    ("fix_bs", "sizes", "turns"), [(True, (8, 8, 8), 3), (False, (8, 5, 4), 3)]
)
def test_full_batches_of_each_rounded_scale(section, fix_bs, sizes, turns):
    samplers = on_two_ranks(Lines(), {**section["sampler"], "fix_bs": fix_bs})
    zero, other = map(list, samplers)
    shapes = [(*batch[0][:2], len(batch)) for batch in zero]
    assert Counter(shapes) == {(320, h, n): turns for h, n in zip((32, 48, 64), sizes, strict=True)}
    assert shapes == [(*batch[0][:2], len(batch)) for batch in other]
    assert {key[2:] for key in flat(zero + other)} == {(index, None) for index in range(102)}
    assert sorted(samplers[0]) != sorted(zero)


def test_ds_width_batches_neighbours_and_gives_their_mean_ratio(section):
    lines = Lines(ds_width=True)
    for batch in flat(on_two_ranks(lines, {**section["sampler"], "max_w": 600})):
        indices, height = [key[2] for key in batch], batch[0][1]
        assert set(np.diff(indices)) == {2}
        mean = np.mean(indices) / 5 + 1
        assert [key[3] for key in batch] == pytest.approx([min(mean, 600 / height)] * len(batch))


def test_outside_training_there_is_one_scale_as_written():
    config = {"name": "MultiScaleSampler", "scales": [[99, 33]], "divided_factor": [8, 16]}
    [batch] = build_sampler(Lines(), {**config, "is_training": False}, backend="numpy")
    assert batch == [(99, 33, index % 102, None) for index in range(128)]


@pytest.mark.parametrize("ds_width", [False, True])
def test_the_whole_section_loads_and_resumes(backend, section, ds_width):
    lines = Lines(ds_width)
    keys = build_sampler(lines, section["sampler"], backend=backend)
    first, second = (build_loader(lines, section, backend=backend) for _ in "ab")
    loaded = epoch_of(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert loaded + epoch_of(second) == [[lines[key].tolist() for key in batch] for batch in keys]
    assert first.dataset is lines


@pytest.mark.parametrize(
    ("part", "keys", "kind", "message"),
    [
        ("sampler", {"divided_factor": [8]}, us.UnisampleError, r"factor=\[8\] is not a pair"),
        ("sampler", {"scales": [[64, 8]]}, us.UnisampleError, r"scales\[0\]=.* rounds down to 0"),
        ("sampler", {"ratio_wh": 0.5}, us.UnisampleWarning, "ratio_wh does nothing"),
        ("sampler", {"max_w": 99}, us.UnisampleWarning, "max_w does nothing without"),
        ("loader", {"batch_size_per_card": 4}, us.UnisampleWarning, "per_card is overruled"),
    ],
)
def test_keys_that_cannot_be_followed(section, part, keys, kind, message):
    with pytest.raises(kind, match=message):
        build_loader(Lines(), {**section, part: section[part] | keys}, backend="numpy")
