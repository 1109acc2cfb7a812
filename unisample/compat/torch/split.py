"""`random_split`, with torch's rounding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from unisample import checks
from unisample.compat.ranks import backend_group, scripts_seed
from unisample.compat.torch.generator import given_seed
from unisample.data.split import check_lengths, refuse_scripts_seed, split_dataset
from unisample.data.torch_draws import torch_counts
from unisample.data.views import Subset


def random_split(
    dataset: Any,
    lengths: Iterable[float],
    generator: Any = None,
    *,
    seed: int | None = None,
    backend: str | None = None,
) -> list[Subset]:
    """The parts that torch's gives with a generator of this seed.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        lengths: counts that sum to its size, or fractions that sum to 1. Fractions are rounded
            down, and what is left goes to the parts in turn, from the first.
        generator: a freshly seeded `torch.Generator`, which is left as it is, or its seed.
        seed: in place of `generator`. With neither it is the script's, and several ranks are
            refused.
        backend: without a seed, whose framework has the script's seed and the ranks.

    >>> [len(part) for part in random_split(range(385), [0.9, 0.1], seed=0)]
    [347, 38]
    """
    size, numbers = checks.length(checks.dataset("dataset", dataset)), check_lengths(lengths)
    counts = torch_counts(numbers, size)
    if (chosen := given_seed(seed, generator)) is None:
        refuse_scripts_seed("seed", backend_group(backend))
        chosen = scripts_seed(backend)
    return split_dataset(dataset, counts if size else numbers, chosen)
