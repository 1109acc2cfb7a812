"""Where two recordings first differ, and in what way."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unisample import checks
from unisample.errors import escaped
from unisample.protocols import Array
from unisample.recordings.file import Steps, read_recording
from unisample.recordings.summary import TEXT, Field

Kind = Literal["order", "values", "shape", "type", "fields", "steps"]
_Step = dict[str, Field]
# What the sums themselves may round away, as a share of a sample's norm.
_ROUNDING, _FLOAT32_ROUNDING = 1e-13, 5e-7
# Rounding errors have no relation to the weights, so their sum stays within a few times their norm.
_DEVIATIONS = 6
# Two norms this close are taken for those of the same values, in float32.
_SAME_NORM = 1e-7


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. `print` it for the same in words. It is true if the two are the same.

    Attributes:
        same: whether the recordings hold the same batches.
        message: the finding in a sentence.
        kind: that of the first difference: another "order" of the samples, other "values", another
            "shape" or layout, another "type" of value, other "fields", or more "steps".
        step: the step that it is in, from 0.
        field: where it is in that batch, such as "batch[0]".
        sample: its sample's place in that batch, from 0.
        overlooked: what differs as a port must, and does not count.
    """

    same: bool
    message: str
    kind: Kind | None = None
    step: int | None = None
    field: str | None = None
    sample: int | None = None
    overlooked: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.same

    def __str__(self) -> str:
        lines = [self.message, *(f"Overlooked: {note}." for note in self.overlooked)]
        return "\n".join(map(escaped, lines))


def compare(
    first: str | os.PathLike[str], second: str | os.PathLike[str], rtol: float = 1e-5
) -> Comparison:
    """Whether two files of `record` hold the same batches, and if not, their first difference.

    It overlooks the classes of tensors and containers, and the widths of numbers. A field's first
    axis is taken for that of the samples.

    Args:
        first: one recording.
        second: the other.
        rtol: how far a sample's floats may differ, as a share of their norm. Integers and text must
            be equal. 0 leaves only the rounding of float32, and shows a small change in one value
            of a large sample.
    """
    tolerance = float(checks.weight("rtol", rtol))
    one, other = read_recording(first), read_recording(second)
    overlooked: dict[str, None] = {}
    for step, pair in enumerate(zip(one, other, strict=False)):
        if (found := _other_form(step, *pair)) is None:
            overlooked |= dict.fromkeys(_overlooked(*pair))
            found = _other_samples(step, one, other, tolerance)
        if found is not None:
            return replace(found, overlooked=tuple(overlooked))
    steps, notes = min(len(one), len(other)), tuple(overlooked)
    if len(one) == len(other):
        return Comparison(True, f"The same: all {steps:,} steps agree.", overlooked=notes)
    message = (
        f"Another number of steps: the first has {len(one):,}, and the second {len(other):,}. "
        f"They agree until step {steps}."
    )
    return Comparison(False, message, "steps", steps, overlooked=notes)


def _other_form(step: int, one: _Step, other: _Step) -> Comparison | None:
    def found(kind: Kind, path: str, what: str) -> Comparison:
        return Comparison(False, f"Step {step}, {path}: {what}.", kind, step, path)

    for path in {**one, **other}:
        if path not in one or path not in other:
            return found("fields", path, f"only the {'first' if path in one else 'second'} has it")
        a, b = one[path], other[path]
        if a.shape != b.shape:
            what = "another layout" if sorted(a.shape) == sorted(b.shape) else "another shape"
            return found("shape", path, f"{what}, {tuple(a.shape)} against {tuple(b.shape)}")
        if _family(a) != _family(b):
            return found("type", path, f"another type of value, {a.dtype} against {b.dtype}")
    return None


def _family(field: Field) -> str:
    return field.dtype.removeprefix("u").rstrip("0123456789")


def _overlooked(one: _Step, other: _Step) -> list[str]:
    forms = ((*field.form, field.dtype) for pair in _pairs(one, other) for field in pair)
    names = (pair for a in forms for pair in zip(a, next(forms), strict=False))
    return [f"{a} against {b}" for a, b in names if a != b]


def _pairs(one: _Step, other: _Step) -> list[tuple[Field, Field]]:
    return [(field, other[path]) for path, field in one.items()]


def _other_samples(step: int, one: Steps, other: Steps, rtol: float) -> Comparison | None:
    tables = [(a, _table([a], rtol), _table([b], rtol)) for a, b in _pairs(one[step], other[step])]
    differing = [
        (a, ours, theirs, int(wrong[0]))
        for a, (ours, slack), (theirs, _) in tables
        if (wrong := np.flatnonzero(~_agree(ours, theirs, slack))).size
    ]
    if not differing:
        return None
    (a, ours, theirs, sample), *rest = differing
    kind, what = _explain(step, sample, one, other, rtol)
    is_moved = abs(ours[sample, 0] - theirs[sample, 0]) <= _SAME_NORM * ours[sample, 0]
    if kind == "values" and is_moved and a.dtype != TEXT and math.prod(a.shape[1:]) > 1:
        what += ", of the same norm, as after a flip or in another order of channels"
    elif kind == "values" and a.dtype != TEXT:
        what += f", with a norm of {ours[sample, 0]:.6g} against {theirs[sample, 0]:.6g}"
    message = f"Step {step}, {a.path}, sample {sample}: {what}."
    if kind == "values" and len(tables) > 1:  # which tells other samples from other augmentations
        message += f" {rest[0][0].path} differs too." if rest else " The other fields agree."
    return Comparison(False, message, kind, step, a.path, sample)


def _explain(step: int, sample: int, one: Steps, other: Steps, rtol: float) -> tuple[Kind, str]:
    """Whether the same samples stand elsewhere. A sample is a row of all the fields together."""
    ours, theirs = (_whole_samples(steps, one[step], rtol) for steps in (one, other))
    if step not in ours or step not in theirs:
        return "values", "other values"
    row, slack = (part[sample] for part in ours[step])
    places = (
        f"step {at}, sample {found[0]}"
        for at in (step, *theirs)
        if (found := np.flatnonzero(_agree(row, theirs[at][0], slack))).size
    )
    if (place := next(places, None)) is None:
        return "values", "other values"
    for a, b in (([ours[step]], [theirs[step]]), (ours.values(), theirs.values())):
        (x, slacks), (y, _) = (_sorted(list(tables)) for tables in (a, b))
        if x.shape == y.shape and _agree(x, y, slacks).all():
            return "order", f"another order of the same samples. The second has this one at {place}"
    # Many samples have the same label, but few the same floats or the same long row.
    is_telling = any(_family(f) in ("float", TEXT) or f.shape[1:] for f in one[step].values())
    if is_telling and sum(_agree(row, table, slack).sum() for table, _ in ours.values()) == 1:
        return "order", f"another order of samples. The second has this one at {place}"
    return "values", "other values"


def _whole_samples(steps: Steps, like: _Step, rtol: float) -> dict[int, tuple[Array, Array]]:
    """The table of each step whose fields are those of `like`, and all have as many samples."""
    return {
        at: _table([step[path] for path in like], rtol)
        for at, step in enumerate(steps)
        if step.keys() == like.keys() and len({len(f.samples) for f in step.values()}) == 1
    }


def _table(fields: list[Field], rtol: float) -> tuple[Array, Array]:
    """A row of numbers for each sample, and how far each of them may be off."""
    tables, slacks = [], []
    for field in fields:
        table = np.array(field.samples, dtype=np.float64).reshape(-1, 4)
        is_float = _family(field) in ("float", "complex")
        share = rtol + _FLOAT32_ROUNDING if is_float else _ROUNDING
        spread = min(math.sqrt(math.prod(field.shape[1:])), _DEVIATIONS)
        tables.append(table)
        slacks.append(table[:, :1] * share * np.array([1, spread, spread, 0]))
    return np.hstack(tables), np.hstack(slacks)


def _agree(ours: Array, theirs: Array, slack: Array) -> Array:
    return np.asarray((np.abs(ours - theirs) <= slack).all(axis=-1))


def _sorted(tables: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    table, slack = (np.vstack(parts) for parts in zip(*tables, strict=True))
    order = np.lexsort(table.T[::-1])
    return table[order], slack[order]
