"""A registry that also reads torchdistill's own, where the program has imported that."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from unisample.compat.registry import Registry
from unisample.errors import warn

_MODULE = "torchdistill.datasets.registry"


class LinkedRegistry(Registry):
    """What was registered here, then `built_in`, then torchdistill's `table`, then `defaults`.

    Attributes:
        built_in: entries that do more than their namesakes, such as resuming. To hide one that
            the program has registered with torchdistill is worth a warning.
        defaults: entries that only stand in for the program's own.
    """

    def __init__(self, decorator: str, table: str, hints: Mapping[str, str] | None = None) -> None:
        super().__init__(decorator, hints)
        self._table = table
        self.built_in: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}

    def known(self) -> Mapping[str, Any]:
        return {**self.defaults, **self._theirs(), **self.built_in, **self.entries}

    def find(self, path: str, name: Any) -> Any:
        found = super().find(path, name)
        hidden = self._theirs().get(name, found)
        if name not in self.entries and hidden is not found and not _is_stock(hidden):
            warn(
                f"{path}={name!r} gets unisample's own, not the one from {_module_of(hidden)} that "
                f"is registered with torchdistill. Pass the one that you mean to "
                f"unisample.compat.torchdistill.{self._decorator}, with key={name!r}."
            )
        return found

    def _theirs(self) -> dict[str, Any]:
        table = getattr(sys.modules.get(_MODULE), self._table, {})
        return {
            name: entry
            for name, entry in table.items()
            if isinstance(name, str) and not _is_swept_in(name, entry)
        }


def _module_of(entry: object) -> str:
    return str(getattr(entry, "__module__", type(entry).__module__))


def _is_swept_in(name: str, entry: object) -> bool:
    """torchdistill lists every class in torch's module of samplers as a batch sampler."""
    return getattr(sys.modules.get("torch.utils.data.sampler"), name, None) is entry


def _is_stock(entry: object) -> bool:
    return _module_of(entry).startswith("torchdistill.")
