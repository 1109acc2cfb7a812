import logging
import random
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from unisample.data.torch_draws import TorchDraws

ratios = st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any)
labels = st.lists(st.integers(0, 9), min_size=1, max_size=80)


def sizes(parts):
    return [len(part) for part in parts]


def split(size, lengths, seed=0, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", us.UnisampleWarning)  # of empty parts
        parts = [list(part) for part in us.split_dataset(range(size), lengths, seed, **options)]
    assert sorted(index for part in parts for index in part) == list(range(size))
    return parts


@given(st.integers(0, 300), st.integers(0, 2**32 - 1))
def test_the_permutation_is_the_swaps_made_one_by_one(size, seed):
    items = list(range(size))
    for i, draw in enumerate(np.random.RandomState(seed).randint(0, 2**32, size, np.uint32)):
        j = i + int(draw) % (size - i)
        items[i], items[j] = items[j], items[i]
    assert TorchDraws(seed).permutation(size).tolist() == items


@pytest.mark.parametrize(
    ("size", "lengths", "expected"),
    [
        (385, (0.9, 0.1), [346, 39]),
        (90, (7, 3), [62, 28]),
        (100, None, [90, 10]),
        (10, np.array([3, 7]), [3, 7]),
        (1, (0.5, 0.5), [0, 1]),
        (0, (1, 1), [0, 0]),
    ],
)
def test_sizes(size, lengths, expected):
    assert sizes(split(size, lengths)) == expected


def test_a_thousand_classes_of_five():
    parts = split(5000, (0.8, 0.1, 0.1), stratify=np.arange(5000) // 5)
    assert sizes(parts) == [4000, 500, 500]
    assert set(np.bincount(np.array(parts[0]) // 5)) == {4}


@given(labels, ratios, st.integers(0, 9))
def test_stratified_parts_keep_their_sizes_and_each_classs_ratios(classes, lengths, seed):
    parts = split(len(classes), lengths, seed, stratify=classes)
    assert sizes(parts) == sizes(split(len(classes), lengths))
    for part in parts:
        counts = np.bincount([classes[i] for i in part], minlength=10)
        assert abs(counts - np.bincount(classes, minlength=10) * len(part) / len(classes)).max() < 2


@given(labels, ratios, st.booleans())
def test_no_group_is_in_two_parts(groups, lengths, stratified):
    classes = [i % 3 for i in range(len(groups))] if stratified else None
    parts = split(len(groups), lengths, groups=groups, stratify=classes)
    assert sum(len({groups[i] for i in part}) for part in parts) == len(set(groups))
    wanted = sizes(split(len(groups), lengths))
    if len(set(groups)) >= len(lengths):
        assert [bool(part) for part in parts] == [bool(size) for size in wanted]


def test_groups_keep_the_ratios_and_follow_the_seed():
    groups, classes = [f"patient {i // 5}" for i in range(1000)], np.arange(1000) < 100
    parts = split(1000, (8, 1, 1), groups=groups, stratify=classes)
    assert sizes(parts) == [800, 100, 100]
    assert [classes[part].sum() for part in parts] == [80, 10, 10]
    assert set(split(1000, (8, 1, 1), 1, groups=groups, stratify=classes)[1]) != set(parts[1])


class Images:
    def __init__(self):
        self.samples, self.transform, self.target_transform = list(range(10)), abs, None
        self.read = self._read

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.read(index)

    def _read(self, index):
        return self.transform(self.samples[index]), (self.target_transform or int)(index)


@pytest.mark.parametrize(
    "wrap", [lambda d: d, lambda d: us.Subset(d, range(10)), lambda d: us.Concat([d])]
)
def test_each_part_has_its_own_transforms(wrap):
    images = Images()
    configs = [{"transform": str}, {"transform": None, "target_transform": float}, {}]
    parts = us.split_dataset(wrap(images), (4, 3, 3), 0, configs)
    assert [tuple(map(type, part[0])) for part in parts] == [(str, int), (int, float), (int, int)]
    assert (images.transform, images.target_transform) == (abs, None)
    assert configs[0] == {"transform": str}
    images.samples[:] = [7] * 10
    assert parts[0][0][0] == "7"


def test_a_dataset_that_reads_only_its_joined_transforms():
    class VisionDataset(list):
        transform = target_transform = transforms = None

        def __getitem__(self, index):
            return (self.transforms or (lambda *pair: pair))(index, index)

    first, second = us.split_dataset(VisionDataset([0, 1]), (1, 1), 0, [{"transform": str}, {}])
    assert (type(first[0][0]), type(second[0][0])) == (str, int)


def test_a_transform_that_copies_would_share_is_refused():
    class Shared(list):
        settings = {"transform": abs}  # noqa: RUF012
        transform = property(
            lambda self: self.settings["transform"],
            lambda self, value: self.settings.update(transform=value),
        )

    with pytest.raises(us.UnisampleError, match="one part alone"):
        us.split_dataset(Shared([0, 1]), (1, 1), 0, [{"transform": str}, {}])
    assert Shared().transform is abs


def test_without_a_seed_every_run_and_rank_has_the_same_parts(monkeypatch, caplog):
    states = random.getstate(), np.random.get_state()[1].tolist()
    with caplog.at_level(logging.INFO, "unisample"):
        part = us.split_dataset(range(100), dataset_id="digits")[1]
    assert "'digits'" in caplog.text
    assert list(part) == split(100, None, 0)[1]
    assert states == (random.getstate(), np.random.get_state()[1].tolist())
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert list(us.split_dataset(range(100))[1]) == list(part)


def test_an_empty_part_warns():
    with pytest.warns(us.UnisampleWarning, match="Part 0 of dataset 'tiny' is empty"):
        us.split_dataset(range(3), (1, 9), 0, dataset_id="tiny")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": (11, -1)}, r"lengths\[1\]=-1"),
        ({"lengths": (0, 0)}, "no part a sample"),
        ({"lengths": ()}, "no part a sample"),
        ({"lengths": 0.9}, "not a list"),
        ({"lengths": (1, float("nan"))}, r"lengths\[1\]"),
        ({"generator_seed": "1"}, "generator_seed='1'"),
        ({"sub_splits_configs": [{}]}, "1 dicts for 2 parts"),
        ({"sub_splits_configs": [{}, {"transfrom": str}]}, r"\[1\].transfrom .*'transform'"),
        ({"sub_splits_configs": [{}, {"transforms": str}]}, r"\[1\].transforms has no place"),
        ({"sub_splits_configs": [{}, {"transform": "flip"}]}, "not callable"),
        ({"stratify": [0, 1]}, "stratify has 2 values for 10"),
        ({"groups": [0, 1]}, "groups has 2 values for 10"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.split_dataset(Images(), **arguments)


def test_rounding_in_floats_gets_a_warning_and_both_ways_out_work():
    with pytest.warns(us.UnisampleWarning, match=r"lengths=\[63, 27\].*lengths=\[62, 28\]"):
        parts = us.split_dataset(range(90), (7, 3), 0)
    assert list(map(list, parts)) == list(map(list, us.split_dataset(range(90), [62, 28], 0)))
    assert list(map(len, us.split_dataset(range(90), [63, 27], 0))) == [63, 27]


class ConvertingCollate:
    """It pickles as Hugging Face's streaming datasets do, so a plain copy shares its attributes."""

    transform = None

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(index) if self.transform else index

    def __getstate__(self):
        return self.__dict__

    def __setstate__(self, state):
        self.__dict__ = state


def test_a_transform_does_not_reach_the_original_through_its_state():
    dataset = ConvertingCollate()
    dataset.transform = None
    first, second = us.split_dataset(dataset, (2, 2), 0, [{"transform": str}, {}])
    assert (type(first[0]), type(second[0]), dataset.transform) == (str, int, None)
