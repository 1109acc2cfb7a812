"""Finding backends through entry points, without importing a framework before it is wanted.

An entry point names in brackets the modules that its backend needs:
`torch = "unisample.backends.torch:backend [torch]"`.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from unisample import checks
from unisample.backends.protocol import Backend
from unisample.errors import InvalidValueError, MissingDependencyError
from unisample.world import World, look_around

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "unisample.backends"


def registered_backends() -> dict[str, EntryPoint]:
    """Each backend's entry point, whether or not its framework is installed."""
    return dict(_scan(tuple(sys.path)))


def available_backends() -> list[str]:
    """The names of the backends whose framework is installed. It imports none of them.

    >>> "numpy" in available_backends()
    True
    """
    return [name for name, entry in registered_backends().items() if not _missing(entry)]


def load_backend(name: str | None = None) -> Backend:
    """The backend of that name.

    None means `UNISAMPLE_BACKEND`, else the one framework that is already imported, else "numpy".
    """
    entries = registered_backends()
    if not entries:
        raise MissingDependencyError(
            "No backend is registered, so unisample was imported without being installed. "
            "Run `pip install -e .` in its folder."
        )
    if name is not None:
        checks.choice("backend", name, entries)
    elif os.environ.get("UNISAMPLE_BACKEND"):
        name = checks.choice("UNISAMPLE_BACKEND", os.environ["UNISAMPLE_BACKEND"], entries)
    else:
        name = _imported(entries)
    return _load(name, entries[name])


def lookup_of(backend: Backend) -> Callable[[], World | None]:
    """What finds the rank on a backend, with its own process group and launcher first."""
    tensors = getattr(backend, "tensors", None)
    return functools.partial(look_around, backend.process_group, tensors and tensors.framework)


@functools.lru_cache(maxsize=1)
def _scan(_path: tuple[str, ...]) -> list[tuple[str, EntryPoint]]:
    """Reading every package's metadata is slow, so it is repeated only when `sys.path` changes."""
    from importlib.metadata import entry_points

    return sorted({entry.name: entry for entry in entry_points(group=GROUP)}.items())


def _missing(entry: EntryPoint) -> list[str]:
    from importlib.util import find_spec

    return [m for m in entry.extras if not (sys.modules[m] if m in sys.modules else find_spec(m))]


def _imported(entries: dict[str, EntryPoint]) -> str:
    names = [
        name
        for name, entry in entries.items()
        if entry.extras and all(sys.modules.get(module) for module in entry.extras)
    ]
    if len(names) > 1:
        raise InvalidValueError(
            f"backend=None can't choose: {' and '.join(names)} are imported. "
            f'Pass backend="{names[0]}" or another, or set UNISAMPLE_BACKEND.'
        )
    return names[0] if names else "numpy"


def _package(entry: EntryPoint) -> str:
    """Only for errors, since the name is parsed from the package's metadata at each call."""
    return entry.dist.name if entry.dist else entry.module


def _load(name: str, entry: EntryPoint) -> Backend:
    missing = _missing(entry)
    if missing:
        raise MissingDependencyError(
            f'backend="{name}" needs {" and ".join(missing)}, which is not installed. Install it, '
            f"for example through the extra [{','.join(missing)}] of {_package(entry)}, "
            f"or use one of: {', '.join(available_backends())}."
        )
    try:
        backend = entry.load()
    except Exception as error:
        raise MissingDependencyError(
            f'backend="{name}" failed to load from {entry.module}: {type(error).__name__}: '
            f"{error}. Repair or reinstall {_package(entry)}, or use another backend."
        ) from error
    if isinstance(backend, type) or not isinstance(backend, Backend):
        raise MissingDependencyError(
            f'backend="{name}" is {checks.show(backend)}, which does not follow '
            f"unisample.backends.Backend. Its entry point in {_package(entry)} must name an "
            "instance."
        )
    return backend
