"""A dataset cut into random parts, which may keep classes even, groups whole and own transforms."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MethodType
from typing import NamedTuple, Protocol, TypeGuard, TypeVar

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.labels import number_labels
from unisample.data.torch_draws import TorchDraws, torch_seed, torch_size
from unisample.data.views import Subset, shallow_copy
from unisample.errors import InvalidTypeError, InvalidValueError, suggest, warn
from unisample.order.indexing import stable_order
from unisample.order.weights import whole_weights
from unisample.protocols import Dataset
from unisample.world import Locator, World, has_other_ranks

_T = TypeVar("_T")
_Transform = Callable[[object], object]

_TRANSFORMS = ("transform", "target_transform", "transforms")
# Where subsets and wrappers keep the dataset that they read from.
_INNER_DATASETS = ("dataset", "org_dataset")


def split_dataset(
    dataset: Dataset[object],
    lengths: Iterable[float] | None = None,
    generator_seed: int | None = None,
    sub_splits_configs: Sequence[Mapping[str, object] | None] | None = None,
    dataset_id: str | None = None,
    *,
    stratify: Iterable[Hashable] | None = None,
    groups: Iterable[Hashable] | None = None,
) -> list[Subset]:
    """Random parts that hold each sample once. No sample is copied.

    Without `stratify` and `groups`, they are index for index those of torch's `random_split`,
    given the same counts and a generator with the same seed.

    It takes fewer than 214,748,364 samples. A state that was saved over one part is refused by
    another.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        lengths: counts if they sum to the dataset's size, else ratios; `(9, 1)` by default. Each
            ratio is rounded down, and the last part takes the rest. Where floats would round
            otherwise than exact numbers, a warning gives both counts. Whole numbers, such as `(7,
            2, 1)`, give the same parts on every Python; the sum of floats changed in 3.12.
        generator_seed: picks the split. None is 0.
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
    seed = 0 if generator_seed is None else torch_seed("generator_seed", generator_seed)
    order = TorchDraws(seed).permutation(size)
    classes = None if stratify is None else _shuffled_labels("stratify", stratify, order)
    if groups is not None:
        parts = _parts_by_group(_shuffled_labels("groups", groups, order), classes, counts)
    elif classes is not None:
        parts = _parts_by_class(classes, counts)
    else:
        parts = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    subsets = [Subset(data, order[parts == number]) for number, data in enumerate(datasets)]
    _report(subsets, "the dataset" if dataset_id is None else f"dataset {dataset_id!r}", seed)
    return subsets


def check_lengths(lengths: object) -> list[float]:
    """Numbers of at least 0, some of them above it."""
    listed = checks.items("lengths", lengths)
    numbers = [checks.weight(f"lengths[{at}]", length) for at, length in enumerate(listed)]
    if not any(numbers):
        raise InvalidValueError(
            f"lengths={checks.show(listed)} gives no part a sample. "
            "Pass counts or ratios, with at least one above 0."
        )
    return [int(number) if checks.is_integer(number) else number for number in numbers]


def refuse_scripts_seed(name: str, process_group: Callable[[], World | None] | None) -> None:
    """For a ported split without a seed. Processes that share their batches must agree too."""
    if has_other_ranks() or Locator(process_group=process_group).guess().size > 1:
        raise InvalidValueError(
            f"{name}=None follows the script's seed, and may give each of the ranks another split, "
            f"so that some train on what others validate on. Pass the same {name} on every rank."
        )


def _counts(lengths: list[float], size: int) -> list[int]:
    """The samples in each part."""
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


def _shuffled_labels(name: str, labels: Iterable[Hashable], order: Ints) -> Ints:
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


def _parts_by_class(classes: Ints, counts: Sequence[int]) -> Ints:
    """Each sample's part. Parts have exactly `counts`, and each class in nearly the same ratios.

    The samples come shuffled, and their classes are numbered from 0 in a random order.
    """
    if not len(classes):
        return classes
    size = len(classes)
    # Shares are counted in 1/size of a sample, so that all of this is exact.
    shares = np.outer(np.bincount(classes), counts)
    table, remainders = np.divmod(shares, size)
    owed = [0] * len(counts)
    for number, row in enumerate(remainders.tolist()):
        owed = [before + remainder for before, remainder in zip(owed, row, strict=True)]
        waiting = sorted((part for part, r in enumerate(row) if r), key=lambda part: -owed[part])
        for part in waiting[: sum(row) // size]:
            table[number, part] += 1
            owed[part] -= size
    # The last classes may have had no remainder for the part that was owed the most.
    while any(owed):
        giver, taker = owed.index(min(owed)), owed.index(max(owed))
        excess = table * size - shares
        gain = np.where(table[:, giver] > 0, excess[:, giver] - excess[:, taker], -(2**62))
        table[gain.argmax(), [giver, taker]] += (-1, 1)
        owed[giver] += size
        owed[taker] -= size
    parts = np.empty_like(classes)
    numbers = np.tile(np.arange(len(counts)), len(table))
    parts[stable_order(classes)] = np.repeat(numbers, table.ravel())
    return parts


def _parts_by_group(groups: Ints, classes: Ints | None, counts: Sequence[int]) -> Ints:
    """Each sample's part. Parts have about `counts`, keep each group whole, and spread `classes`.

    Each group goes to the part that is furthest behind in its classes, of those it still fits in.
    The groups are numbered from 0 in a random order.
    """
    if not len(groups):
        return groups
    classes = np.zeros_like(groups) if classes is None else classes
    sizes, class_sizes = np.bincount(groups).tolist(), np.bincount(classes).tolist()
    cells, cell_sizes = np.unique(groups * len(class_sizes) + classes, return_counts=True)
    members: list[list[tuple[int, int]]] = [[] for _ in sizes]
    for cell, count in zip(cells.tolist(), cell_sizes.tolist(), strict=True):
        members[cell // len(class_sizes)].append((cell % len(class_sizes), count))
    wanted = [part for part, count in enumerate(counts) if count]
    room, held = list(counts), [[0] * len(class_sizes) for _ in counts]

    def fullness(part: int, group: int) -> float:
        total = 0.0  # not sum(), whose rounding differs between versions of Python
        for number, count in members[group]:
            total += count * (held[part][number] + count / 2) / class_sizes[number]
        return total / counts[part]

    # Groups too large for some part come first, while the parts that can take them have room.
    smallest = min(counts[part] for part in wanted)
    large = sorted((g for g, n in enumerate(sizes) if n > smallest), key=lambda g: -sizes[g])
    small = (group for group, size in enumerate(sizes) if size <= smallest)
    parts = np.empty(len(sizes), dtype=np.int64)
    for placed, group in enumerate(itertools.chain(large, small)):
        empty = [part for part in wanted if room[part] == counts[part]]
        open_parts = empty if len(sizes) - placed <= len(empty) else wanted
        fitting = [(fullness(p, group), p) for p in open_parts if room[p] >= sizes[group]]
        parts[group] = part = min(fitting)[1] if fitting else max(open_parts, key=room.__getitem__)
        room[part] -= sizes[group]
        for number, count in members[group]:
            held[part][number] += count
    result: Ints = parts[groups]
    return result


def _datasets(dataset: Dataset[object], configs: object, count: int) -> list[Dataset[object]]:
    """What each part reads from."""
    if configs is None:
        return [dataset] * count
    listed = checks.items("sub_splits_configs", configs)
    if len(listed) != count:
        raise InvalidValueError(
            f"sub_splits_configs has {len(listed)} dicts for {count} parts. "
            "Give one for each part, in order; {} changes nothing."
        )
    return [
        _with_transforms(f"sub_splits_configs[{at}]", dataset, config)
        for at, config in enumerate(listed)
    ]


def _with_transforms(name: str, dataset: Dataset[object], config: object) -> Dataset[object]:
    """A shallow copy of `dataset` with the transforms of `config`. None leaves one as it is."""
    if config is None:
        return dataset
    if not isinstance(config, Mapping):
        raise InvalidTypeError(
            f"{name}={checks.show(config)} is not a dict. "
            f"Pass one with any of {', '.join(_TRANSFORMS)}."
        )
    for key in config:
        if key not in _TRANSFORMS:
            raise InvalidValueError(f"{name}.{key} is unknown. {suggest(key, _TRANSFORMS)}")
    for key in _TRANSFORMS:
        transform = config.get(key)
        if transform is None:
            continue
        if not (callable(transform) or isinstance(transform, (list, tuple))):
            raise InvalidTypeError(
                f"{name}.{key}={checks.show(transform)} is not callable. Pass the transform itself."
            )
        dataset = _with_transform(f"{name}.{key}", dataset, key, transform)
    return dataset


def _with_transform(
    name: str, dataset: Dataset[object], key: str, transform: object
) -> Dataset[object]:
    """A copy with one transform set, on the dataset itself or on those that it reads from."""
    own, declared = getattr(dataset, "__dict__", {}), getattr(type(dataset), key, None)
    is_plain = key in own or (hasattr(type(dataset), key) and not isinstance(declared, property))
    if not is_plain:
        for attribute in _INNER_DATASETS:
            if hasattr(own.get(attribute), "__getitem__"):
                inner = _with_transform(name, own[attribute], key, transform)
                return _with_attribute(name, dataset, attribute, inner)
        if isinstance(own.get("datasets"), (list, tuple)):
            inners = [_with_transform(name, inner, key, transform) for inner in own["datasets"]]
            return _with_attribute(name, dataset, "datasets", type(own["datasets"])(inners))
        if declared is None:
            raise InvalidValueError(
                f"{name} has no place: a {type(dataset).__name__} has no attribute {key!r}. "
                "Give the dataset one that its __getitem__ applies, or leave the key out."
            )
    clone = _with_attribute(name, dataset, key, transform)
    if key != "transforms" and _joins_transforms(clone):
        clone.transforms = _JoinedTransforms(clone.transform, clone.target_transform)
    return clone


def _with_attribute(name: str, dataset: _T, key: str, value: object) -> _T:
    """A copy with one attribute set, which the original must not feel."""
    problem = InvalidValueError(
        f"{name} can't be set for one part alone: {type(dataset).__name__}.{key} is read-only, or "
        "shared between copies. Make it a plain attribute."
    )
    clone, before = shallow_copy(dataset), getattr(dataset, key, None)
    if clone is dataset:
        raise problem
    # A method that the dataset keeps in an attribute would go on reading the original.
    for attribute, method in list(getattr(clone, "__dict__", {}).items()):
        if isinstance(method, MethodType) and method.__self__ is dataset:
            vars(clone)[attribute] = MethodType(method.__func__, clone)
    try:
        setattr(clone, key, value)
    except AttributeError as error:
        raise problem from error
    if before is not value and getattr(dataset, key, None) is value:
        setattr(clone, key, before)
        raise problem
    return clone


class _VisionDataset(Dataset[object], Protocol):
    transform: _Transform | None
    target_transform: _Transform | None
    transforms: object


def _joins_transforms(dataset: object) -> TypeGuard[_VisionDataset]:
    """torchvision joins the two transforms when a dataset is made, and some read only the join."""
    if not any(base.__name__ == "VisionDataset" for base in type(dataset).__mro__):
        return False
    joined = getattr(dataset, "transforms", False)
    return joined is None or hasattr(joined, "target_transform")


class _JoinedTransforms(NamedTuple):
    transform: _Transform | None
    target_transform: _Transform | None

    def __call__(self, sample: object, target: object) -> tuple[object, object]:
        return (
            sample if self.transform is None else self.transform(sample),
            target if self.target_transform is None else self.target_transform(target),
        )
