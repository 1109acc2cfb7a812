"""Hearing of a module as soon as it has been imported."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType

Around = Callable[[str], contextlib.AbstractContextManager[object]]


def around_import(names: Collection[str], around: Around) -> None:
    """From now on, hold `around(name)` while one of these top-level modules is first imported."""
    sys.meta_path.insert(0, _Finder(names, around))


class _Finder:
    """Lets the other finders find a module, and wraps the step that runs it."""

    def __init__(self, names: Collection[str], around: Around) -> None:
        self._names, self._around = set(names), around

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        self._names.remove(name)  # so that the other finders are asked
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._names.add(name)  # since finding a module is not yet importing it
        if spec is not None and (execute := getattr(spec.loader, "exec_module", None)):

            def exec_module(module: ModuleType) -> None:
                is_awaited = module.__name__ == name  # a zip file has one loader for all
                with self._around(name) if is_awaited else contextlib.nullcontext():
                    execute(module)

            spec.loader.exec_module = exec_module  # type: ignore[union-attr, method-assign]
        return spec
