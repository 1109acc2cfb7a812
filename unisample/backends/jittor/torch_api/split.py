"""torch's `random_split`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from unisample import checks
from unisample.backends.jittor.torch_api.generator import check_generator, torch_permutation
from unisample.backends.jittor.torch_api.views import Subset
from unisample.data.split import refuse_scripts_seed
from unisample.data.torch_draws import torch_counts, torch_size
from unisample.errors import warn
from unisample.world.groups import jittor_group


def random_split(
    dataset: Any, lengths: Iterable[float], generator: Any = None
) -> list[Subset[Any]]:
    """Random parts that hold each sample once. For a seed, they are those that torch gives.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        lengths: counts that sum to its size, or fractions that sum to 1. Fractions are rounded
            down, and what is left goes to the parts in turn, from the first.
        generator: a seed or a generator. None follows Jittor's seed, and is refused under several
            ranks, where that differs.

    >>> [list(part) for part in random_split("abcde", [4, 1], generator=0)]
    [['e', 'a', 'b', 'd'], ['c']]
    """
    size = torch_size("dataset", checks.length(checks.dataset("dataset", dataset)))
    listed = checks.items("lengths", lengths)
    numbers = [checks.weight(f"lengths[{at}]", length) for at, length in enumerate(listed)]
    counts = torch_counts(numbers, size)
    if generator is None:
        refuse_scripts_seed("generator", jittor_group)
    if 0 in counts and counts != numbers:
        warn(
            f"lengths={checks.show(numbers)} leaves part {counts.index(0)} empty: the parts have "
            f"{counts} samples. Give it a larger share, or leave it out."
        )
    order = torch_permutation(check_generator(generator), size)
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:end].tolist()) for start, end in bounds]
