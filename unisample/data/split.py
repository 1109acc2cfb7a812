"""A dataset cut into random parts."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.labels import number_labels
from unisample.data.split_balance import parts_by_class, parts_by_group
from unisample.data.split_transforms import with_transforms
from unisample.data.subset import Subset
from unisample.data.torch_draws import TorchDraws, torch_seed, torch_size
from unisample.errors import InvalidValueError, warn
from unisample.order.weights import whole_weights
from unisample.world import Locator, World, look_around
from unisample.world.groups import torch_processes
from unisample.world.launchers import sign_of_others


def split_dataset(
    dataset: Any,
    lengths: Iterable[float] | None = None,
    generator_seed: int | None = None,
    sub_splits_configs: Sequence[Mapping[str, Any] | None] | None = None,
    dataset_id: str | None = None,
    *,
    stratify: Iterable[Hashable] | None = None,
    groups: Iterable[Hashable] | None = None,
) -> list[Subset]:
    """Random parts that hold each sample once. No sample is copied.

    Without `stratify` and `groups`, they are index for index those of torch's `random_split`,
    given the same counts and a generator with the same seed.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        lengths: counts if they sum to the dataset's size, else ratios; `(9, 1)` by default. Each
            ratio is rounded down, and the last part takes the rest. Where floats
            would round otherwise than exact numbers, a warning gives both counts.
        generator_seed: picks the split. None picks a new one each time and logs its seed, which
            is refused under several ranks.
        sub_splits_configs: for each part, a dict with any of `transform`, `target_transform` and
            `transforms`. That part's shallow copy of the dataset gets them as attributes.
        dataset_id: names the dataset in the log.
        stratify: each sample's class. Every class is split in the same ratios.
        groups: each sample's group. No group is in two parts, so sizes are only near `lengths`.

    >>> [list(part) for part in split_dataset(list("abcde"), (4, 1), generator_seed=0)]
    [['e', 'a', 'b', 'd'], ['c']]
    """
    size = torch_size("dataset", checks.length(checks.dataset("dataset", dataset)))
    counts = _counts(check_lengths((9, 1) if lengths is None else lengths), size)
    datasets = _datasets(dataset, sub_splits_configs, len(counts))
    seed = split_seed("generator_seed", generator_seed)
    order = TorchDraws(seed).permutation(size)
    classes = None if stratify is None else _numbers("stratify", stratify, order)
    if groups is not None:
        parts = parts_by_group(_numbers("groups", groups, order), classes, counts)
    elif classes is not None:
        parts = parts_by_class(classes, counts)
    else:
        parts = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    subsets = [Subset(data, order[parts == number]) for number, data in enumerate(datasets)]
    _report(subsets, "the dataset" if dataset_id is None else f"dataset {dataset_id!r}", seed)
    return subsets


def check_lengths(lengths: Any) -> list[Any]:
    """Numbers of at least 0, some of them above it."""
    listed = checks.items("lengths", lengths)
    numbers = [checks.weight(f"lengths[{at}]", length) for at, length in enumerate(listed)]
    if not any(numbers):
        raise InvalidValueError(
            f"lengths={checks.show(listed)} gives no part a sample. "
            "Pass counts or ratios, with at least one above 0."
        )
    return [int(number) if checks.is_integer(number) else number for number in numbers]


def split_seed(
    name: str, seed: Any, process_group: Callable[[], World | None] | None = None
) -> int:
    """The given seed, or a new one where no other rank has to agree on it."""
    if seed is not None:
        return torch_seed(name, seed)
    # Every process must agree, also those that share their batches.
    world = torch_processes() or Locator(process_group=process_group).guess()
    if world.size > 1 or (look_around(process_group) is None and sign_of_others()):
        count = f"{world.size} " if world.size > 1 else ""
        raise InvalidValueError(
            f"{name}=None would give each of the {count}ranks another split, so that some "
            f"train on what others validate on. Pass the same {name} on every rank."
        )
    return int.from_bytes(os.urandom(4), "big")


def _counts(lengths: list[Any], size: int) -> list[int]:
    total = sum(lengths)
    if total == size and all(length == int(length) for length in lengths):
        return [int(length) for length in lengths]
    # In floats and in this order, as torchdistill computes it: 90 at 7:3 is 62 and 28.
    counts = [int(length / total * size) for length in lengths[:-1]]
    counts.append(size - sum(counts))
    whole = whole_weights(lengths)
    exact = [weight * size // sum(whole) for weight in whole[:-1]]
    exact.append(size - sum(exact))
    if counts != exact:
        warn(
            f"lengths={lengths} gives parts of {counts} samples, by rounding in floats as "
            f"torchdistill does. Pass lengths={exact} for the exact ratios, or lengths={counts} "
            "to keep these parts."
        )
    return counts


def _datasets(dataset: Any, configs: Any, count: int) -> list[Any]:
    if configs is None:
        return [dataset] * count
    listed = checks.items("sub_splits_configs", configs)
    if len(listed) != count:
        raise InvalidValueError(
            f"sub_splits_configs has {len(listed)} dicts for {count} parts. "
            "Give one for each part, in order; {} changes nothing."
        )
    return [
        with_transforms(f"sub_splits_configs[{at}]", dataset, config)
        for at, config in enumerate(listed)
    ]


def _numbers(name: str, labels: Iterable[Hashable], order: Ints) -> Ints:
    """The shuffled samples' labels, numbered as they first appear there, so in a random order."""
    numbers = number_labels(name, labels).numbers
    if len(numbers) != len(order):
        raise InvalidValueError(
            f"{name} has {len(numbers)} values for {len(order)} samples. Give one for each sample."
        )
    return number_labels(name, numbers[order]).numbers


def _report(subsets: list[Subset], name: str, seed: int) -> None:
    import logging

    sizes = [len(subset) for subset in subsets]
    logging.getLogger(__name__).info(
        "Split %s (%d samples) into %s with seed %d.", name, sum(sizes), sizes, seed
    )
    if 0 in sizes:
        warn(
            f"Part {sizes.index(0)} of {name} is empty: the parts have {sizes} samples. "
            "Give it a larger share in lengths, or leave it out."
        )
