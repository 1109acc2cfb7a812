"""Batches that each come from one group, and groups of images with about the same shape."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.compat.ordered import Order, OrderPlan
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.ranks import sampler_backend
from unisample.compat.torch.batch_sampler import batches_over
from unisample.data.labels import number_labels
from unisample.errors import InvalidValueError
from unisample.order.indexing import spans, stable_order, starts_of
from unisample.plans.chunk import Chunk
from unisample.protocols import Dataset


class Grouped(OrderPlan):
    """Each rank's part of an order, in batches that go out as their group fills them.

    Then the largest leftovers are topped up with their group's first samples, until the rank has
    as many batches as its samples would fill.
    """

    _stored_name = "Grouped"
    batch_size: int

    def __init__(self, order: Order, group_ids: Iterable[Hashable], batch_size: int) -> None:
        self.order, self._groups = order, number_labels("group_ids", group_ids).numbers
        if not order.fits(len(self._groups)):
            raise InvalidValueError(
                f"group_ids has {len(self._groups)} values for {order.size} samples. "
                "Give one for each sample of the dataset."
            )
        super().__init__(len(self._groups), checks.integer("batch_size", batch_size, 1), order.seed)

    def num_batches(self, epoch: int = 0) -> int:
        return self.order.total // self.order.replicas // self.batch_size * self.order.replicas

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        steps, ranks = np.divmod(numbers, self.order.replicas)
        rows = np.empty((len(numbers), self.batch_size), dtype=np.int64)
        for rank in set(ranks.tolist()):
            rows[ranks == rank] = self._table(rank, epoch)[steps[ranks == rank]]
        return Chunk(rows.ravel(), np.full(len(numbers), self.batch_size, dtype=np.int64))

    def settings(self) -> dict[str, object]:
        return {**self.order.settings(), "group_ids": self._groups}

    def _table(self, rank: int, epoch: int) -> Ints:
        def build() -> Ints:
            return self._batches(self.order.indices(epoch)[rank :: self.order.replicas])

        return self.cached(f"rank {rank}", build, epoch)

    def _batches(self, indices: Ints) -> Ints:
        groups, width = self._groups[indices], np.arange(self.batch_size)
        arrivals, sizes = stable_order(groups), np.bincount(groups).astype(np.int64)
        starts, (filled, left) = starts_of(sizes), np.divmod(sizes, self.batch_size)
        whole = arrivals[spans(starts, sizes - left)].reshape(-1, self.batch_size)
        whole = whole[np.argsort(whole[:, -1])]
        # Of equal leftovers, the one that has been open the longest goes first. A full batch
        # opens its group's next one.
        short = np.flatnonzero(left)
        opened = arrivals[starts[short] + np.maximum(filled[short] * self.batch_size - 1, 0)]
        missing = len(indices) // self.batch_size - len(whole)
        short = short[np.lexsort((opened, -left[short]))][:missing, None]
        places = starts[short] + (filled[short] * self.batch_size + width) % sizes[short]
        table: Ints = indices[np.concatenate([whole, arrivals[places]])]
        return table


class GroupedBatchSampler(PortedBatchSampler):
    """`len(sampler) // batch_size` full batches, each from one group, near the sampler's order.

    Args:
        sampler: gives the indices, as for `unisample.compat.torch.BatchSampler`.
        group_ids: each sample's group.
        batch_size: samples in a batch.
        backend: whose kind of batch sampler this is; by default torch's, if it is installed.

    >>> list(GroupedBatchSampler(range(6), [0, 1, 1, 0, 0, 1], 2, backend="numpy"))
    [[1, 2], [0, 3], [5, 1]]
    """

    def __init__(
        self,
        sampler: Iterable[int],
        group_ids: Iterable[Hashable],
        batch_size: int,
        *,
        backend: str | None = None,
    ) -> None:
        groups = number_labels("group_ids", group_ids).numbers
        plan_of = functools.partial(Grouped, group_ids=groups, batch_size=batch_size)
        batches = batches_over(sampler, len(groups), plan_of)
        self._follow(
            batches, sampler_backend(backend, "torch"), sampler=sampler, group_ids=group_ids
        )


def create_aspect_ratio_groups(
    dataset: Dataset[object], aspect_ratio_group_factor: int = 0
) -> list[int]:
    """Each image's group, by its width over its height.

    With a factor k, the groups' 2k + 1 bounds go from 1/2 to 2 in equal ratios; with 0 the one
    bound is 1. Sizes come from `dataset.get_height_and_width(i)` or COCO's annotations. Failing
    those, every sample is loaded once, and its image is a PIL image or has channels first.

    >>> images = [(np.zeros((3, 4, 9)), "wide"), (np.zeros((3, 9, 4)), "tall")]
    >>> create_aspect_ratio_groups(images)
    [1, 0]
    """
    factor = checks.integer("aspect_ratio_group_factor", aspect_ratio_group_factor)
    bounds = 2 ** (np.arange(-factor, factor + 1) / max(factor, 1))
    ratios = []
    for index in range(checks.length(checks.dataset("dataset", dataset))):
        height, width = _sides(dataset, index)
        if not height:
            raise InvalidValueError(f"Image {index} has the height 0. Remove it from the dataset.")
        ratios.append(float(width) / float(height))
    groups: list[int] = np.searchsorted(bounds, ratios, side="right").tolist()
    return groups


def _sides(dataset: Any, index: int) -> Sequence[float]:
    """An image's height and width, from the first of several interfaces that a dataset has."""
    if hasattr(dataset, "get_height_and_width"):
        return tuple(dataset.get_height_and_width(index))
    wrapped = getattr(dataset, "org_dataset", None)
    if wrapped is not None and checks.length(wrapped) == checks.length(dataset):
        return _sides(wrapped, index)
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        return _sides(dataset.dataset, int(dataset.indices[index]))
    if hasattr(dataset, "coco") and hasattr(dataset, "ids"):
        entry = dataset.coco.imgs[dataset.ids[index]]
        return entry["height"], entry["width"]
    sample = dataset[index]
    image = sample[0] if isinstance(sample, (tuple, list)) else sample
    if hasattr(image, "height") and hasattr(image, "width"):
        return image.height, image.width
    if len(getattr(image, "shape", ())) < 2:
        raise InvalidValueError(
            f"Sample {index} begins with {checks.show(image)}, which has no height and width. "
            "Give the dataset get_height_and_width(index), or pass group_ids."
        )
    return tuple(image.shape)[-2:]
