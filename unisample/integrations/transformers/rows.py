"""Collating packed rows for a trainer, whatever tokenizer or collator it was given."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers

from unisample.collators import collate_flat, collate_masked
from unisample.data.rows import NO_LABEL, OWN_FIELDS, is_row
from unisample.data.views import packing_of
from unisample.errors import InvalidValueError
from unisample.loading import token_batches
from unisample.loading.structure import map_arrays
from unisample.protocols import Collate
from unisample.streams.mix import StreamMix
from unisample.streams.packed import PackedStream

# These only pad, which rows do not need, and would add a mask that lets samples see each other.
_PADDING = ("DefaultDataCollator", "DataCollatorWithPadding", "DataCollatorForSeq2Seq")
# These also take labels from the tokens.
_LABELLING = ("DataCollatorForLanguageModeling", "DataCollatorWithFlattening")


class Rows(dict[str, Any]):
    """A batch with `position_ids` and no mask, whose samples the model has yet to keep apart."""


class RowCollator:
    """Gives `Rows` for a batch that holds packed rows, and leaves any other to the trainer's own.

    Args:
        given: the caller's collator.
        filtered: the same, behind the trainer's removal of unused columns.
        keep: that removal alone.

    Attributes:
        is_flat: whether the rows are laid end to end, without their padding.
        expects_rows: whether the dataset has rows, so that a batch which happens to hold only
            plain samples is collated as the others are.
    """

    def __init__(
        self, given: object, filtered: Collate, keep: Callable[[list[Any]], Any], model: Any
    ) -> None:
        self._filtered, self._keep = filtered, keep
        self.is_flat = self.expects_rows = False
        kinds = [getattr(transformers, name) for name in (*_PADDING, *_LABELLING)]
        name = type(given).__name__ if type(given) in kinds and not getattr(given, "mlm", 0) else ""
        self._labels = name in _LABELLING or given in (collate_flat, collate_masked)
        self._is_replaced = (
            bool(name) or self._labels or given is transformers.default_data_collator
        )
        self._has_segments = takes_segments(model)
        self._has_cache = hasattr(getattr(model, "config", None), "use_cache")

    def __call__(self, samples: list[Any]) -> object:
        if not (self.expects_rows and self._is_replaced) and not any(map(is_row, samples)):
            return self._filtered(samples)
        own = [{name: s[name] for name in OWN_FIELDS} if is_row(s) else {} for s in samples]
        rest: dict[str, object] = {}
        if self._is_replaced:
            samples = self._keep(samples)
        elif _keeps_apart(batch := self._filtered(samples), self._has_segments):
            return batch
        else:
            samples, rest = _taken_apart(batch, own)
        samples = [
            {**sample, **ids} if ids else sample for sample, ids in zip(samples, own, strict=True)
        ]
        collate = token_batches.flat if self.is_flat else token_batches.stacked
        fields = map_arrays(collate(samples, labels=self._labels), torch.from_numpy)
        if self._has_segments:
            return {**rest, **self._keep([fields])[0]}
        fields.pop("segment_ids", None)
        # Hugging Face's models look for a row's samples only where they have no cache.
        without_cache = {"use_cache": False} if self._has_cache and not self.is_flat else {}
        return Rows(**rest, **fields, **without_cache)


def has_rows(dataset: object) -> bool:
    """Whether some source of a dataset or a `StreamMix` is known to give packed rows."""
    if isinstance(dataset, StreamMix):
        return any(isinstance(source.data, PackedStream) for source in dataset.sources)
    return bool(packing_of(dataset))


def count_targets(batch: Mapping[str, object]) -> int | None:
    """The tokens that a causal model's loss is the mean over, if the labels are of tokens."""
    labels = batch.get("labels")
    if not isinstance(labels, torch.Tensor) or labels.ndim != 2:
        return None
    return int((labels[:, 1:] != NO_LABEL).sum())


def takes_segments(model: Any) -> bool:
    """Whether it is the caller's own model, which keeps a row's samples apart by itself."""
    return "segment_ids" in inspect.signature(model.forward).parameters


def _keeps_apart(batch: object, has_segments: bool) -> bool:
    """Whether the caller's collator was written for packed rows."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    return (mask is None and has_segments) or getattr(mask, "ndim", 0) > 2


def _taken_apart(batch: Any, own: list[dict[str, Any]]) -> tuple[list[Any], dict[str, object]]:
    """What the caller's collator has made of each row, and the fields that are not of tokens."""
    shapes = {(len(own), len(ids.get("position_ids", ()))) for ids in own}
    tokens = batch.get("input_ids") if isinstance(batch, Mapping) else None
    if shapes != {tuple(getattr(tokens, "shape", ()))}:
        raise InvalidValueError(
            "The collator does not give packed rows their own shape in input_ids, so their samples "
            "can't be told apart. Leave data_collator out, and PlanTrainer collates them as the "
            "model needs."
        )
    fields = {n: v for n, v in batch.items() if n not in (*OWN_FIELDS, "attention_mask")}
    names = [n for n, v in fields.items() if tuple(getattr(v, "shape", ()))[:2] in shapes]
    samples = [{name: fields[name][at] for name in names} for at in range(len(own))]
    return samples, {name: value for name, value in fields.items() if name not in names}
