"""The names that a config may use. Nothing else is ever looked up or imported for it."""

from __future__ import annotations

from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest


class Registry:
    """Things by name. `decorator` is the public function that adds one, for errors."""

    def __init__(self, decorator: str) -> None:
        self._decorator = decorator
        self.entries: dict[str, Any] = {}

    def register(self, entry: Any = None, key: str | None = None) -> Any:
        """Serves `@register`, `@register(key="name")`, `@register("name")` and plain calls.

        A name that is taken is given to the new entry, so that a notebook's cell can run twice.
        """
        if isinstance(entry, str) and key is None:
            entry, key = None, entry
        if entry is None:
            return lambda later: self.register(later, key)
        name = getattr(entry, "__name__", None) if key is None else key
        if not isinstance(name, str):
            raise InvalidTypeError(
                f"{self._decorator} has no name for {checks.show(entry)}. Pass a string as key."
            )
        self.entries[name] = entry
        return entry

    def find(self, path: str, name: Any) -> Any:
        """The entry that the config names at `path`."""
        if not isinstance(name, str) or name not in self.entries:
            raise InvalidValueError(
                f"{path}={name if isinstance(name, str) else checks.show(name)!r} is not "
                f"registered. {suggest(name, self.entries)} Add your own with @{self._decorator}."
            )
        return self.entries[name]
