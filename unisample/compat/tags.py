"""Reading other projects' YAML files, without importing or calling what their tags name."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.files.yaml import read_yaml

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


def read_config(path: str | os.PathLike[str]) -> dict[Any, Any]:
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


def apply_tag(name: str, value: Any) -> Any:
    """A tag's result, if that is plain data made of plain data."""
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
