"""`split_dataset`, with the `backend=` that every ported interface takes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from unisample.compat.placement import backend_group
from unisample.data import split
from unisample.data.subset import Subset


def split_dataset(
    dataset: Any,
    lengths: Iterable[float] | None = None,
    generator_seed: int | None = None,
    sub_splits_configs: Sequence[Mapping[str, Any] | None] | None = None,
    dataset_id: str | None = None,
    *,
    stratify: Iterable[Hashable] | None = None,
    groups: Iterable[Hashable] | None = None,
    backend: str | None = None,
) -> list[Subset]:
    """What `unisample.split_dataset` gives. The parts are the same on every backend.

    Without a seed, `backend`'s process group says whether there are ranks that would disagree.
    """
    seed = split.split_seed("generator_seed", generator_seed, backend_group(backend))
    return split.split_dataset(
        dataset, lengths, seed, sub_splits_configs, dataset_id, stratify=stratify, groups=groups
    )
