"""Groups of images with about the same shape, for `GroupedBatchSampler`."""

from __future__ import annotations

from typing import Any

import numpy as np

from unisample import checks
from unisample.errors import InvalidValueError


def create_aspect_ratio_groups(dataset: Any, aspect_ratio_group_factor: int = 0) -> list[int]:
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


def _sides(dataset: Any, index: int) -> Any:
    if hasattr(dataset, "get_height_and_width"):
        return dataset.get_height_and_width(index)
    if hasattr(dataset, "org_dataset") and checks.length(dataset.org_dataset) == checks.length(
        dataset
    ):
        return _sides(dataset.org_dataset, index)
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
