"""Making an object of a ported class a backend's own kind as well.

A constructor learns its backend last, and from a subclass only through `super().__init__`. So the
object then changes its class, to one that inherits from the caller's and from the backend's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def plain_class(thing: object) -> type:
    """The class that the caller named."""
    kind: type = vars(type(thing)).get("_plain", type(thing))
    return kind


def joined(plain: type, native: type, **members: Any) -> type:
    """A subclass of both that goes by the first's name."""
    names = {name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")}
    bases = (plain,) if issubclass(plain, native) else (plain, native)
    return type(plain.__name__, bases, {**names, "_plain": plain, **members})


def has_own_iter(thing: object) -> bool:
    """Whether the `__iter__` in force is a subclass's from outside unisample."""
    owner = next(kind for kind in type(thing).__mro__ if "__iter__" in vars(kind))
    return not owner.__module__.startswith("unisample.")


def state_of(thing: object) -> Any:
    """What to pickle. A subclass may have a `__getstate__`, and before Python 3.11 may not."""
    return getattr(thing, "__getstate__", lambda: vars(thing))()


class derived:
    """A property that a subclass may overwrite, as it may the original's plain attribute."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, thing: Any, _kind: type | None = None) -> Any:
        return self if thing is None else self._compute(thing)


def set_epoch(thing: Any, *args: Any, **kwargs: Any) -> None:
    """A joined class's method, so that loaders hear of a subclass's own `set_epoch` too."""
    before = thing._link.latest()
    super(type(thing), thing).set_epoch(*args, **kwargs)
    epoch = args[0] if args else kwargs.get("epoch", 0)
    if thing._link.latest() == before and has_own_iter(thing):
        thing._link.name(epoch)
