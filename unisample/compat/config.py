"""Other projects' configs: their YAML files, their sections, and the names that they may use.

Nothing is ever imported for a config. It can name only what is in a `Registry`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, suggest
from unisample.files.documents import read_yaml

_SCALARS = (str, int, float, type(None))


@dataclass(frozen=True)
class Deferred:
    """A YAML node such as `!import_call {...}`, kept as data.

    Attributes:
        tag: the tag's name, without its "!".
        value: what stood after it.
    """

    tag: str
    value: Any

    def __hash__(self) -> int:
        return hash(self.tag)

    def __repr__(self) -> str:
        named = self.value.get("key") if isinstance(self.value, dict) else None
        return f"!{self.tag} {named or checks.show(self.value)}"


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A PaddleClas or torchdistill config file, as plain dicts and lists. It needs PyYAML.

    The tags that only put text together or look up data are worked out: `!join`, `!pathjoin`,
    `!expanduser`, `!abspath` and `!access_by_index_or_key`. Any other becomes a `Deferred`.
    """
    config = read_yaml(path, tag=apply_tag)
    if not isinstance(config, dict):
        raise InvalidValueError(
            f"{os.fspath(path)} holds {'nothing' if config is None else checks.show(config)}, "
            "not a config. Pass a YAML file of keys and values."
        )
    return config


def apply_tag(name: str, value: object) -> object:
    """A tag's result, if that is plain data made of plain data. Otherwise a `Deferred`."""
    tag = name.lstrip("!")
    if isinstance(value, list) and value and all(isinstance(v, _SCALARS) for v in value):
        if tag == "join":
            return "".join(map(str, value))
        if tag == "pathjoin":
            return os.path.expanduser(os.path.join(*map(str, value)))
    if isinstance(value, str) and tag in ("expanduser", "abspath"):
        return os.path.expanduser(value) if tag == "expanduser" else os.path.abspath(value)
    if tag == "access_by_index_or_key" and isinstance(value, dict):
        data, key = value.get("data"), value.get("index_or_key")
        if isinstance(data, dict) and isinstance(key, _SCALARS) and key in data:
            return data[key]
        if isinstance(data, list) and isinstance(key, int) and -len(data) <= key < len(data):
            return data[key]
    return Deferred(tag, value)


class Section:
    """A mapping in a config, which knows its path for errors and never changes the caller's dict.

    A key whose value is null counts as missing.
    """

    def __init__(self, path: str, config: object) -> None:
        if config is not None and not isinstance(config, Mapping):
            raise InvalidTypeError(
                f"{path}={checks.show(config)} is not a mapping. Pass keys and their values."
            )
        self.path = path
        self.values: dict[str, object] = dict(config or {})

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def name(self, key: str) -> str:
        """The path of a key."""
        return f"{self.path}.{key}"

    def only(self, keys: Collection[str]) -> Section:
        """Refuse any other key, except those that only hold a YAML anchor."""
        for key in self.values:
            if key not in keys and not holds_anchor(key):
                raise InvalidValueError(f"{self.name(key)} is unknown. {suggest(key, keys)}")
        return self

    def get(self, key: str, default: object = None) -> object:
        """A value, or the default."""
        return self.values[key] if key in self else default

    def need(self, key: str, default: object = None) -> object:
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

    def items(self, key: str) -> list[object]:
        """A list, empty if the key is missing."""
        return checks.items(self.name(key), self.get(key, []))

    def section(self, key: str) -> Section:
        """A mapping inside this one, empty if the key is missing."""
        return Section(self.name(key), self.get(key))


def holds_anchor(key: object) -> bool:
    """Whether a key begins with "_", as configs mark those that are there for a YAML anchor."""
    return str(key).startswith("_")


@contextlib.contextmanager
def located(path: str, keys: Collection[str] = ()) -> Iterator[None]:
    """Put a section's path before the errors of code that knows only its own arguments.

    An error that begins with one of `keys` then begins with that key's path.
    """
    try:
        yield
    except (InvalidValueError, InvalidTypeError) as error:
        message = str(error)
        if not message.startswith(path):
            first_word = re.split(r"\W", message, maxsplit=1)[0]
            error.args = (f"{path}.{message}" if first_word in keys else f"{path}: {message}",)
        raise


class Registry:
    """What a config may name.

    Args:
        decorator: the public function that adds an entry, for errors.
        hints: the way out for names that configs often use, and that can't be built in.
    """

    def __init__(self, decorator: str, hints: Mapping[str, str] | None = None) -> None:
        self._decorator, self._hints = decorator, hints or {}
        self.entries: dict[str, object] = {}

    def register(self, entry: object = None, key: str | None = None) -> object:
        """Serves `@register`, `@register(key="name")`, `@register("name")` and plain calls.

        A name that is taken is given to the new entry, so that a notebook's cell can run twice.
        A callable object without a name goes by its class's.
        """
        if isinstance(entry, str) and key is None:
            entry, key = None, entry
        if entry is None:
            return functools.partial(self.register, key=key)
        name = _own_name(entry) if key is None else key
        if not isinstance(name, str):
            raise InvalidTypeError(
                f"{self._decorator} has no name for {checks.show(entry)}. Pass a string as key."
            )
        self.entries[name] = entry
        return entry

    def known(self) -> Mapping[str, object]:
        """All that a config may name."""
        return self.entries

    def find(self, path: str, name: object) -> object:
        """The entry that the config names at `path`."""
        known = self.known()
        if isinstance(name, str) and name in known:
            return known[name]
        shown = name if isinstance(name, str) else checks.show(name)
        usual = f"{suggest(name, known)} Add your own with @{self._decorator}."
        way_out = self._hints.get(shown, usual)
        raise InvalidValueError(f"{path}={shown!r} is not registered. {way_out}")


def _own_name(entry: object) -> object:
    is_named_by_class = callable(entry) and not isinstance(entry, functools.partial)
    return getattr(entry, "__name__", type(entry).__name__ if is_named_by_class else None)
