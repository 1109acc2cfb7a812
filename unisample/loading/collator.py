"""Which function makes a loader's batches, and what becomes of its result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Literal, NamedTuple

import numpy as np

from unisample.data.rows import is_row
from unisample.data.views import passes_samples_on, sources_of
from unisample.errors import InvalidValueError
from unisample.loading.structure import NUMERIC_KINDS, map_leaves
from unisample.protocols import Array, Collate
from unisample.tensors import tensor_as_array, tensor_types

Sources = Literal["ids", "parts"]


class Tensors(NamedTuple):
    """Whose tensors a backend's batches hold, and what it makes of an array inside a worker.

    `from_own_array` may take the array's memory over.
    """

    framework: str
    from_array: Callable[[Array], object] = np.asarray
    from_own_array: Callable[[Array], object] = np.asarray


# Those of the loader whose `collate_fn` is running.
loaders_tensors: ContextVar[Tensors | None] = ContextVar("loaders_tensors", default=None)
_ARRAYS = Tensors("numpy")


class Gathered(NamedTuple):
    """Stands for a task's samples where they are a batch already."""

    batch: object


class ConvertingCollate:
    """A function of the caller's, whose other frameworks' tensors become the backend's."""

    def __init__(
        self, collate_fn: Collate, tensors: Tensors | None, arrays_too: bool = False
    ) -> None:
        self._collate_fn, self._tensors, self._converts = collate_fn, tensors or _ARRAYS, tensors
        self._arrays = (np.ndarray,) if arrays_too else ()

    def __call__(self, samples: list[object]) -> object:
        token = loaders_tensors.set(self._tensors)
        try:
            batch = self._collate_fn(samples)
        finally:
            loaders_tensors.reset(token)
        kinds = (*tensor_types(but=self._tensors.framework), *self._arrays)
        return map_leaves(batch, kinds, self._convert) if kinds and self._converts else batch

    def _convert(self, value: object) -> object:
        array = value if isinstance(value, np.ndarray) else tensor_as_array(value)
        return self._tensors.from_array(array) if array.dtype.kind in NUMERIC_KINDS else value


class Collator:
    """How samples become a batch. `sources` is the loader's argument of that name.

    Attributes:
        collate_fn: the caller's function, else the dataset's own, else the backend's `default`.
    """

    def __init__(
        self,
        collate_fn: Collate | None,
        dataset: object,
        default: Collate,
        tensors: Tensors | None,
        sources: Sources | None,
        source_count: int,
    ) -> None:
        def finished(function: Collate) -> Collate:
            if function is default:
                return function
            # Jittor's habit is to return arrays from `collate_batch`, and to get tensors.
            converting = ConvertingCollate(function, tensors, arrays_too=function is not collate_fn)
            return functools.partial(_unless_it_leaks, converting)

        self._default, self._sources = default, sources
        datasets: Sequence[object] = [dataset] * (source_count if sources == "parts" else 1)
        if sources == "parts" and passes_samples_on(dataset):
            datasets = inner if len(inner := sources_of(dataset)) == source_count else datasets
        chosen = [collate_fn or own_collate(each) or default for each in datasets]
        self.collate_fn, self._functions = chosen[0], list(map(finished, chosen))

    def __call__(self, samples: list[object] | Gathered, sources: Sequence[int] | None) -> object:
        if isinstance(samples, Gathered):
            batch = samples.batch
        elif self._sources == "parts" and sources is not None:
            return self._parts(samples, sources)
        else:
            batch = self._functions[0](samples)
        is_alone = self._sources is None or sources is None
        return batch if is_alone else [batch, self._default(list(sources or ()))]

    def _parts(self, samples: list[object], sources: Sequence[int]) -> list[object]:
        parts: list[list[object]] = [[] for _ in self._functions]
        for source, sample in zip(sources, samples, strict=True):
            parts[source].append(sample)
        pairs = zip(self._functions, parts, strict=True)
        return [function(part) if part else None for function, part in pairs]


def _unless_it_leaks(collate_fn: Collate, samples: list[object]) -> object:
    """A model that gets a 2-D mask uses it in place of `position_ids`."""
    listed = samples if isinstance(samples, list) else ()  # a bulk read may give anything
    has_rows = any(is_row(each) for each in listed if type(each) is dict and "segment_ids" in each)
    batch = collate_fn(samples)
    mask = batch.get("attention_mask") if has_rows and isinstance(batch, Mapping) else None
    if mask is not None and (mask.ndim if hasattr(mask, "ndim") else np.ndim(mask)) == 2:
        raise InvalidValueError(
            "collate_fn has given packed rows a 2-D attention_mask, under which a row's samples "
            "attend to each other. Pass collate_fn=us.collate_masked, or us.collate_flat for flash "
            "attention. If your model keeps them apart by segment_ids, leave that mask out."
        )
    return batch


def own_collate(dataset: object) -> Collate | None:
    """A dataset's own `collate_batch`, also through a `Subset`, or a `Concat` of its like."""
    method = getattr(dataset, "collate_batch", None)
    if callable(method):
        # Every one of Jittor's datasets inherits one, which is only Jittor's default.
        return None if getattr(method, "__module__", None) == "jittor.dataset.dataset" else method
    methods = list(map(own_collate, sources_of(dataset)))
    if not any(methods):
        return None
    functions = [getattr(method, "__func__", method) for method in methods]
    if not passes_samples_on(dataset):
        raise InvalidValueError(
            f"A dataset has a collate_batch, and the {type(dataset).__name__} around it changes "
            "its samples. Pass that method, or another function, as collate_fn."
        )
    if any(function is not functions[0] for function in functions):
        raise InvalidValueError(
            "The sources do not all have the same collate_batch. Pass a collate_fn for whole "
            'batches; or for a Mix sources="parts", which collates each by its own.'
        )
    return methods[0]
