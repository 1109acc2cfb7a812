"""The names that a config may use. Nothing else is ever looked up or imported for it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest


class Registry:
    """Things by name. `decorator` is the public function that adds one, for errors.

    `hints` has the way out for names that configs often use, and that can't be built in.
    """

    def __init__(self, decorator: str, hints: Mapping[str, str] | None = None) -> None:
        self._decorator, self._hints = decorator, hints or {}
        self.entries: dict[str, Any] = {}

    def register(self, entry: Any = None, key: str | None = None) -> Any:
        """Serves `@register`, `@register(key="name")`, `@register("name")` and plain calls.

        A name that is taken is given to the new entry, so that a notebook's cell can run twice.
        A callable object without a name goes by its class's.
        """
        if isinstance(entry, str) and key is None:
            entry, key = None, entry
        if entry is None:
            return lambda later: self.register(later, key)
        name = _own_name(entry) if key is None else key
        if not isinstance(name, str):
            raise InvalidTypeError(
                f"{self._decorator} has no name for {checks.show(entry)}. Pass a string as key."
            )
        self.entries[name] = entry
        return entry

    def known(self) -> Mapping[str, Any]:
        """All that a config may name."""
        return self.entries

    def find(self, path: str, name: Any) -> Any:
        """The entry that the config names at `path`."""
        known = self.known()
        if isinstance(name, str) and name not in known and name in self._hints:
            raise InvalidValueError(f"{path}={name!r} is not registered. {self._hints[name]}")
        if not isinstance(name, str) or name not in known:
            raise InvalidValueError(
                f"{path}={name if isinstance(name, str) else checks.show(name)!r} is not "
                f"registered. {suggest(name, known)} Add your own with @{self._decorator}."
            )
        return known[name]


def _own_name(entry: object) -> object:
    is_named_by_class = callable(entry) and not isinstance(entry, functools.partial)
    return getattr(entry, "__name__", type(entry).__name__ if is_named_by_class else None)
