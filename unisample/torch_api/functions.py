"""The functions of `torch.utils.data`. Each `..._on` does the work of one, for any framework."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from unisample import checks
from unisample.data.torch_draws import torch_counts
from unisample.errors import warn
from unisample.loading.collator import ConvertingCollate
from unisample.loading.structure import convert
from unisample.protocols import Collate
from unisample.torch_api.error_types import CollateAsTorch
from unisample.torch_api.framework import Framework, OnFramework
from unisample.torch_api.generator import check_generator, default_generator, draws_of
from unisample.torch_api.views import Subset
from unisample.workers import job
from unisample.workers.job import WorkerInfo


def default_collate(samples: Sequence[Any]) -> Any:
    """The batch that a `DataLoader` makes of these samples when it has no `collate_fn`."""
    return collate_on(OnFramework._framework, samples)


def default_convert(sample: Any) -> Any:
    """What a `DataLoader` with `batch_size=None` and no `collate_fn` makes of a sample."""
    return convert_on(OnFramework._framework, sample)


def random_split(
    dataset: Any, lengths: Iterable[float], generator: Any = None
) -> list[Subset[Any]]:
    """Random parts that hold each sample once: those that torch gives.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        lengths: counts that sum to its size, or fractions that sum to 1. Fractions are rounded
            down, and what is left goes to the parts in turn, from the first.
        generator: a seed or a generator. None follows the script's seed. Under MPI on Jittor that
            differs between ranks, and is refused.

    >>> [list(part) for part in random_split("abcde", [4, 1], generator=0)]
    [['e', 'a', 'b', 'd'], ['c']]
    """
    return split_on(OnFramework._framework, dataset, lengths, generator)


def get_worker_info() -> WorkerInfo | None:
    """The worker that this code runs in, or None in the training process."""
    # accelerate replaces a loader with one of torch's, whose workers then run the dataset.
    torchs = sys.modules.get("torch.utils.data")
    return job.get_worker_info() or (None if torchs is None else torchs.get_worker_info())


def collate_on(framework: Framework, samples: Sequence[Any]) -> object:
    return framework.finish(CollateAsTorch(framework.collate)(samples), is_ours=True)


def convert_on(framework: Framework, sample: Any) -> object:
    return framework.finish(converter(framework)(sample))


def converter(framework: Framework) -> Collate:
    """The part of `default_convert` that a worker does."""
    return ConvertingCollate(convert, framework.tensors, arrays_too=True)


def split_on(
    framework: Framework, dataset: Any, lengths: Iterable[float], generator: Any = None
) -> list[Subset[Any]]:
    size = checks.length(checks.dataset("dataset", dataset))
    listed = checks.items("lengths", lengths)
    numbers = [checks.weight(f"lengths[{at}]", length) for at, length in enumerate(listed)]
    counts = torch_counts(numbers, size)
    if (source := check_generator(generator, framework)) is None:
        framework.check_unseeded_split()
        source = default_generator(framework)
    if 0 in counts and counts != numbers:
        warn(
            f"lengths={checks.show(numbers)} leaves part {counts.index(0)} empty: the parts have "
            f"{counts} samples. Give it a larger share, or leave it out."
        )
    order = draws_of(source).permutation(size).tolist()
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [framework.names["Subset"](dataset, order[start:end]) for start, end in bounds]
