"""Weights in a plan file: of sources, of a schedule, and of labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from unisample import checks, per_sample
from unisample.data.labels import number_labels
from unisample.errors import suggest, warn
from unisample.files import scalars
from unisample.files.entry import Entry
from unisample.plans.multi_label import label_names


def check_percentages(parent: Entry, weights: Sequence[Entry]) -> None:
    """Weights are proportions, so a slip among percentages would silently change them all."""
    plain = [weight for weight in weights if not scalars.is_percentage(weight.text())]
    if len(plain) == len(weights):
        return
    for weight in plain:
        if weight.number() >= 1:
            raise weight.error(
                f"{weight.text()} stands among percentages, and would count as "
                f"{100 * float(weight.number()):g}%. Give all these weights a % sign, or none."
            )
    total = sum(float(weight.number()) for weight in weights)
    if abs(total - 1) > 0.0101:
        warn(
            f"{parent.place}: the percentages add up to {100 * total:g}%, "
            "so each is scaled to make 100%."
        )


def read_schedule(entry: Entry, names: Sequence[str | None]) -> dict[int, list[Any]]:
    """`{samples_so_far: weights}`, with the weights in the sources' order or by their names."""
    schedule: dict[int, list[Any]] = {}
    for key, weights in entry.pairs():
        if key.whole() in schedule:
            raise key.error(f"the point {key.whole()} is given twice. Keep one.")
        if not isinstance(weights.value, dict):
            listed = weights.items()
        elif None in names:
            raise weights.error("weights by name need a name on every source. Add them.")
        else:
            known = [str(name) for name in names]
            listed = list(map(weights.fields(known, known).__getitem__, known))
        check_percentages(weights, listed)
        schedule[key.whole()] = [weight.number() for weight in listed]
    return schedule


def read_label_weights(entry: Entry, labels: Any) -> dict[Any, float]:
    """`{label: weight}`. Keys are text, and are matched to labels of whatever type."""
    values = per_sample.column_or_rows("labels", labels)
    is_multi_hot = False
    if isinstance(values, np.ndarray) and values.ndim == 2:
        is_multi_hot = True
        known = {"none" if label is None else str(label): label for label in label_names(values)}
    else:
        known = {_spelling(label): label for label in number_labels("labels", values).names}
    weights = {}
    for key, weight in entry.pairs():
        is_none = is_multi_hot and (key.value is None or key.text().lower() in ("none", "null"))
        text = "none" if is_none else key.text()
        if text not in known:
            hint = suggest(text, known)
            raise key.error(
                f"no sample has the label {checks.show(text)}. "
                + (hint if len(known) <= 20 else hint.partition("Choose from:")[0])
            )
        if is_none and None in weights:
            raise key.error("the rows of zeros have a weight already. Keep one.")
        weights[known[text]] = float(weight.number())
    check_percentages(entry, [weight for _, weight in entry.pairs()])
    return weights


def _spelling(label: Any) -> str:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    elif isinstance(label, bool):
        label = str(label).lower()
    elif isinstance(label, float) and label.is_integer():
        label = int(label)
    return scalars.name(str(label))
