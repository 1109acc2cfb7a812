"""A part of a config, which knows its path for errors and never changes the caller's dict."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest


class Section:
    """Reads the keys of a mapping. A key whose value is null counts as missing."""

    def __init__(self, path: str, config: Any) -> None:
        if config is not None and not isinstance(config, Mapping):
            raise InvalidTypeError(
                f"{path}={checks.show(config)} is not a mapping. Pass keys and their values."
            )
        self.path, self.values = path, dict(config or {})

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def name(self, key: object) -> str:
        """The path of a key. An empty path is for a function's own arguments."""
        return f"{self.path}.{key}" if self.path else str(key)

    def only(self, keys: Collection[str]) -> Section:
        """Refuse any other key, except those with a leading "_", which hold YAML anchors."""
        for key in self.values:
            if key not in keys and not str(key).startswith("_"):
                raise InvalidValueError(f"{self.name(key)} is unknown. {suggest(key, keys)}")
        return self

    def get(self, key: str, default: Any = None) -> Any:
        """A value, or the default."""
        return self.values[key] if key in self else default

    def need(self, key: str, default: Any = None) -> Any:
        """A value that must be there, unless it has a default."""
        value = self.get(key, default)
        if value is None:
            raise InvalidValueError(f"{self.name(key)} is missing. Give it a value.")
        return value

    def integer(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        """An integer, which must be there unless it has a default."""
        return checks.integer(self.name(key), self.need(key, default), minimum)

    def flag(self, key: str, default: bool = False) -> bool:
        """A bool."""
        return checks.flag(self.name(key), self.get(key, default))

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """One of a few names."""
        return checks.choice(self.name(key), self.need(key, default), choices)

    def items(self, key: str) -> list[Any]:
        """A list, empty if the key is missing."""
        return checks.items(self.name(key), self.get(key, []))

    def section(self, key: str) -> Section:
        """A mapping inside this one, empty if the key is missing."""
        return Section(self.name(key), self.get(key))


@contextlib.contextmanager
def located(path: str) -> Iterator[None]:
    """Put a config's path before the errors of code that knows only its own arguments."""
    try:
        yield
    except (InvalidValueError, InvalidTypeError) as error:
        if path and not str(error).startswith(path):
            error.args = (f"{path}: {error}",)
        raise
