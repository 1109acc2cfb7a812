"""The one way to make an object of a ported class a backend's own kind as well.

A constructor learns its backend last, and from a subclass only through `super().__init__`. So the
object then changes its class, to one that inherits from the caller's and from the backend's.
"""

from __future__ import annotations

import functools
from typing import Any

from unisample.plans.links import EpochLink


def become(thing: object, native: type, **members: object) -> None:
    """Make it a `native` too. With `members` it gets a class of its own, which has those."""
    make = _joined if members else _shared_joined
    thing.__class__ = make(plain_class(thing), native, **members)


def plain_class(thing: object) -> type:
    """The class that the caller named."""
    kind = type(thing)
    return kind.__bases__[0] if "_native_class" in vars(kind) else kind


def native_class(thing: object) -> type:
    """What it has become."""
    native: type = getattr(type(thing), "_native_class", object)
    return native


def has_own_iter(thing: object) -> bool:
    """Whether the `__iter__` in force is a subclass's from outside unisample."""
    owner = next(kind for kind in type(thing).__mro__ if "__iter__" in vars(kind))
    return not owner.__module__.startswith("unisample.")


def state_of(thing: object) -> object:
    """What to pickle. A subclass may have a `__getstate__`, and before Python 3.11 may not."""
    return getattr(thing, "__getstate__", lambda: vars(thing))()


def _joined(plain: type, native: type, **members: object) -> type:
    """A subclass of both that goes by the first's name."""
    names = {name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")}
    if hasattr(plain, "set_epoch"):
        members["set_epoch"] = _set_epoch
    bases = (plain,) if issubclass(plain, native) else (plain, native)
    return type(plain.__name__, bases, {**names, "_native_class": native, **members})


_shared_joined = functools.cache(_joined)


def _set_epoch(thing: Any, *args: Any, **kwargs: Any) -> None:
    """Loaders hear of a subclass's own `set_epoch` too, which need not call ours."""
    link: EpochLink = thing._link
    before = link.latest()
    super(type(thing), thing).set_epoch(*args, **kwargs)
    if link.latest() == before and has_own_iter(thing):
        link.name(args[0] if args else kwargs.get("epoch", 0))
