"""Batches of tokens in which samples are kept apart, as arrays: by a mask, or by their bounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from unisample.checks import Ints
from unisample.data import rows
from unisample.data.rows import NO_LABEL, OWN_FIELDS, Fields, Piece
from unisample.errors import InvalidValueError
from unisample.loading.stacking import empty_batch
from unisample.protocols import Array


def stacked(samples: Sequence[object], *, labels: bool = True) -> Fields:
    """Rows and plain samples as rows of one length. `labels` makes sure of that field."""
    parts = _as_rows(samples, labels)
    shape = len(parts), max(len(part["position_ids"]) for part in parts)
    batch = {name: rows.blank(name, [part[name] for part in parts], shape, 0) for name in parts[0]}
    for at, part in enumerate(parts):
        for name, values in part.items():
            batch[name][at, : len(values)] = values
    return batch


def flat(samples: Sequence[object], *, labels: bool = True) -> dict[str, object]:
    """All real tokens in one row, and where each sample starts."""
    parts = _as_rows(samples, labels)
    batch = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if not (is_real := batch.pop("segment_ids") != 0).all():
        batch = {name: values[is_real] for name, values in batch.items()}
    return {
        **{name: values[None] for name, values in batch.items()},
        **bounds(batch["position_ids"]),
    }


def bounds(positions: Ints) -> dict[str, object]:
    """The arguments of variable-length attention, for the positions of a flat row."""
    edges = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
    longest = int(np.diff(edges).max(initial=0))
    return {
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges.copy(),
        "max_length_q": longest,
        "max_length_k": longest,
    }


def mask(positions: Ints) -> Array:
    """What to add to the attention scores of rows: 0 for a token's own sample up to itself.

    Padding attends to itself, since a token that attends to nothing would give NaN.
    """
    count, width = positions.shape
    least = np.finfo(np.float32).min
    masks = empty_batch(np.broadcast_to(least, (1, width, width)), count)
    masks[...] = least
    longest = int(positions.max()) + 1
    causal = np.triu(np.full((longest, longest), least), 1)
    for (own,), row in zip(masks, positions, strict=True):
        np.fill_diagonal(own, 0)
        starts = np.flatnonzero(row == 0)
        lengths = np.diff(starts, append=width)
        for start, length in zip(starts[lengths > 1], lengths[lengths > 1], strict=True):
            own[start : start + length, start : start + length] = causal[:length, :length]
    return masks


def _as_rows(samples: Sequence[object], labels: bool) -> list[Fields]:
    found = {at: _as_row(sample, at, labels) for at, sample in enumerate(samples)}
    if not any(len(row["position_ids"]) for row in found.values()):
        raise InvalidValueError("The batch has no tokens. Leave empty samples out of the dataset.")
    rows.check_alike(list(found.values()), list(found), "batch")
    return list(found.values())


def _as_row(sample: object, number: int, labels: bool) -> Fields:
    """`Trainer` removes a row's `segment_ids`, so its `position_ids` alone must do."""
    own: Fields = {}
    if isinstance(sample, Mapping) and "position_ids" in sample:
        names = OWN_FIELDS if rows.is_row(sample) else OWN_FIELDS[:1]
        own = {name: np.asarray(sample[name], np.int64) for name in names}
        sample = {name: value for name, value in sample.items() if name not in names}
    length = rows.length_of(sample)
    fields = rows.fields_of(sample, Piece(number, length, 0, length), labels=labels)
    positions = own.get("position_ids", np.arange(length, dtype=np.int64))
    is_start = positions == 0
    if positions.shape != (length,) or (np.diff(positions, prepend=-1) != 1)[~is_start].any():
        raise InvalidValueError(
            f"Sample {number} of the batch has position_ids that do not count from 0 in each of "
            "its samples. Remove that field."
        )
    if "labels" in fields:
        rows.check_unshifted(fields)
        fields["labels"] = fields["labels"].copy()
        fields["labels"][is_start] = NO_LABEL
    segments = own["segment_ids"] if "segment_ids" in own else np.cumsum(is_start, dtype=np.int64)
    return {**fields, "position_ids": positions, "segment_ids": segments}
