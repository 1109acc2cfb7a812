"""A plan's settings, cut down to what fits in a saved state."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from unisample.errors import InvalidTypeError
from unisample.protocols import State

# These keep a state under 1 KB.
_LONGEST_VALUE, _MOST_SETTINGS = 40, 12


def stored_name(thing: object) -> str:
    """What saved states call a plan, an order or a sampler.

    Our classes pin it as `_stored_name`, so they can be renamed. Any other, a subclass of ours
    too, goes by its own name.
    """
    kind = type(thing)
    return str(vars(kind).get("_stored_name", kind.__name__))


def summarise(settings: Mapping[str, object]) -> State:
    """The settings as JSON. Short ones stay readable, for errors; long ones become digests."""
    entries = list(settings.items())
    if len(entries) > _MOST_SETTINGS:
        entries[_MOST_SETTINGS - 1 :] = [("others", dict(entries[_MOST_SETTINGS - 1 :]))]
    return {name: shorten(value) for name, value in entries}


def shorten(value: object) -> object:
    """The value as JSON would give it back, or "#" and a digest if that is long."""
    import json

    text = json.dumps(value, default=_plain, separators=(",", ":"))
    return json.loads(text) if len(text) <= _LONGEST_VALUE else digest(text.encode())


def digest_of(value: object) -> str:
    """A digest of numbers, strings, arrays, and lists of those."""
    import json

    return digest(json.dumps(value, default=_plain).encode())


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        fixed = np.ascontiguousarray(value, dtype="<f8" if value.dtype.kind == "f" else "<i8")
        return f"{digest(fixed.data)}/{len(fixed)}"
    if isinstance(value, np.ndarray):
        return value.tolist()
    raise InvalidTypeError(
        f"A plan's settings() has a {type(value).__name__}. "
        "Return numbers, strings, None, arrays, and lists or dicts of those."
    )


def digest(data: bytes | memoryview) -> str:
    """A "#" and 16 hex digits of its SHA-256."""
    import hashlib

    return "#" + hashlib.sha256(data).hexdigest()[:16]
