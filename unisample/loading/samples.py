"""Getting one batch's samples from a dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from unisample import checks
from unisample.loading.failure import add_note
from unisample.loading.rows import AsArray, Rows, would_stow


def read_samples(dataset: Any, keys: Sequence[Any], as_array: AsArray | None = None) -> list[Any]:
    """The samples at `keys`, through `__getitems__` where there is one.

    With `as_array`, large arrays go straight into their batch, and only the collate function
    that it belongs to can read the result.
    """
    if not getattr(dataset, "__getitems__", None):
        return read_each(dataset, keys, as_array)
    try:
        samples: list[Any] = dataset.__getitems__(keys)
    except Exception as error:
        note_batch(error, keys)
        raise
    return samples


def read_each(dataset: Any, keys: Sequence[Any], as_array: AsArray | None = None) -> list[Any]:
    """The samples one by one. An exception is told which one it came from."""
    samples = []
    try:
        for key in keys[:1]:
            samples.append(dataset[key])
        if as_array and samples and would_stow(samples[0], as_array):
            rows = Rows(len(keys), as_array)
            samples[0] = rows.stow(samples[0], 0)
            for key in keys[1:]:
                samples.append(rows.stow(dataset[key], len(samples)))
        else:
            for key in keys[1:]:
                samples.append(dataset[key])
    except Exception as error:
        add_note(error, f"Raised while loading the sample at index {checks.show(key)}.")
        raise
    return samples


def note_batch(error: Exception, keys: Sequence[Any]) -> None:
    """Tell an exception which batch it came from."""
    listed = ", ".join(map(checks.show, keys[:256])) + ", ..." * (len(keys) > 256)
    add_note(error, f"Raised while making a batch of the samples [{listed}].")
