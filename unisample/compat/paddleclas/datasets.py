"""What PaddleClas's samplers read from a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from unisample import checks
from unisample.backends.discovery import load_backend
from unisample.data.concat import Concat
from unisample.data.labels import Labels, number_labels
from unisample.data.subset import Subset
from unisample.errors import InvalidTypeError, InvalidValueError


class MixDataset(Concat):
    """Datasets laid end to end, for `MixSampler`.

    `backend` is only checked: this is a dataset on every backend.

    >>> MixDataset([["a", "b"], ["c"]]).get_dataset_list()
    [[2, 0, ['a', 'b']], [3, 2, ['c']]]
    """

    def __init__(self, datasets: Iterable[Any], *, backend: str | None = None) -> None:
        if backend is not None:
            load_backend(backend)
        super().__init__(datasets)
        for at, dataset in enumerate(self.datasets):
            if isinstance(dataset, Mapping) and "name" in dataset:
                raise InvalidTypeError(
                    f"datasets[{at}]={checks.show(dataset)} is a config. "
                    "Build that dataset, and pass it."
                )

    def get_dataset_list(self) -> list[list[Any]]:
        """`[end, start, dataset]` for each dataset."""
        pairs = zip(self.starts, self.datasets, strict=True)
        return [[start + checks.length(dataset), start, dataset] for start, dataset in pairs]


def mixed_datasets(dataset: Any) -> list[Any]:
    """The sources of a `MixDataset`, ours or PaddleClas's."""
    if not hasattr(dataset, "get_dataset_list"):
        raise InvalidTypeError(
            f"MixSampler got a {type(dataset).__name__}, which has no get_dataset_list(). "
            "Pass a MixDataset."
        )
    datasets, reached = [], 0
    for at, entry in enumerate(checks.items("get_dataset_list()", dataset.get_dataset_list())):
        name = f"get_dataset_list()[{at}]"
        if not isinstance(entry, (list, tuple)) or len(entry) != 3:
            raise InvalidTypeError(
                f"{name}={checks.show(entry)} can't be used. Give [end, start, dataset] for each."
            )
        end, start, source = entry
        size = checks.size_of(f"{name}[2]", source)
        if (start, end) != (reached, reached + size):
            raise InvalidValueError(
                f"{name} runs from {start} to {end}, but its {size} "
                f"samples come after {reached} others. Lay the datasets end to end."
            )
        datasets.append(source)
        reached = end
    return datasets


def column(dataset: Any, attribute: str) -> Labels:
    """An attribute with one value for each sample, such as `labels`, numbered."""
    numbered = number_labels(f"dataset.{attribute}", _values(dataset, attribute))
    if len(numbered.numbers) != checks.length(dataset):
        raise InvalidValueError(
            f"dataset.{attribute} has {len(numbered.numbers)} values for "
            f"{checks.length(dataset)} samples. "
            "Give it one for each sample."
        )
    return numbered


def _values(dataset: Any, attribute: str) -> Any:
    if getattr(dataset, attribute, None) is not None:
        return getattr(dataset, attribute)
    if isinstance(dataset, Subset):
        numbers, names = column(dataset.dataset, attribute)
        return [names[number] for number in numbers[dataset.indices].tolist()]
    if isinstance(dataset, Concat):
        columns = (column(part, attribute) for part in dataset.datasets)
        return [names[number] for numbers, names in columns for number in numbers.tolist()]
    raise InvalidTypeError(
        f"This sampler reads dataset.{attribute}, and a {type(dataset).__name__} has none. "
        "Give it that attribute, with one value for each sample."
    )
