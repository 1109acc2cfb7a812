"""How `set_epoch` on a sampler reaches the loaders that were made from its plan or its order."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

from unisample import checks
from unisample.errors import warn


class EpochLink:
    """The epoch that was last named on a sampler. Those who follow it look at each use.

    Attributes:
        is_followed: whether a sampler or a loader follows it.
        is_in_mix: whether its plan draws a source of a mix, whose passes no caller can name.
        is_quiet: whether a follower is reading the sampler.
    """

    is_followed = is_in_mix = is_quiet = _is_put_back = False
    _is_as_named = True
    _named = (0, 0)

    def latest(self) -> tuple[int, int]:
        """A number that changes when an epoch is named, and that epoch."""
        return self._named

    def name(self, epoch: int) -> None:
        """Tell the followers."""
        if self.is_quiet:
            return
        self._named, self._is_as_named = (self._named[0] + 1, epoch), True
        if self.is_in_mix and not self.is_followed:
            self.is_in_mix = False
            warn(
                f"set_epoch({epoch}) on a sampler does not reach the Mix that draws by its plan. "
                "Call set_epoch on the loader."
            )

    @contextlib.contextmanager
    def reading(self, epoch: int, set_epoch: Callable[[int], None]) -> Iterator[None]:
        """While a follower reads an epoch from the sampler.

        The caller's own call is not repeated: it may have had further arguments, and a subclass
        may work out another epoch from the one that it is told.
        """
        is_there = self.latest()[1] == epoch and self._is_as_named
        before, self.is_quiet = self.is_quiet, True
        try:
            if not is_there:
                set_epoch(epoch)
            yield
        finally:
            self.is_quiet, self._is_as_named = before, is_there and self._is_put_back


class _Seen(int):
    """An epoch that a link has seen. `set_epoch` replaces it, even with the same number."""

    serials = itertools.count(1)
    serial: int

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)


class AttributeLink(EpochLink):
    """For someone else's sampler, which keeps what `set_epoch` was told in an attribute."""

    _is_put_back = True

    def __init__(self, sampler: object, attribute: str) -> None:
        self._sampler, self._attribute = sampler, attribute
        self._seen: int | None = None

    @classmethod
    def of(cls, sampler: object) -> AttributeLink | None:
        """None if it has no such attribute."""
        for attribute in ("epoch", "_epoch"):
            if checks.is_integer(getattr(sampler, attribute, None)):
                return cls(sampler, attribute)
        return None

    def latest(self) -> tuple[int, int]:
        epoch = getattr(self._sampler, self._attribute)
        if self.is_quiet or epoch is self._seen:
            return self._named
        if type(epoch) is not _Seen:
            marked = _Seen(epoch)
            marked.serial = next(_Seen.serials)
            self._put(marked)
        self._seen = seen = getattr(self._sampler, self._attribute)
        named = (getattr(seen, "serial", 0), int(seen))  # without a mark, only changes show
        self._named, self._is_as_named = named, self._is_as_named or named != self._named
        return named

    @contextlib.contextmanager
    def reading(self, epoch: int, set_epoch: Callable[[int], None]) -> Iterator[None]:
        try:
            with super().reading(epoch, set_epoch):
                yield
        finally:
            self._put(self._seen)  # or our own call would pass for the caller's

    def _put(self, epoch: int | None) -> None:
        with contextlib.suppress(AttributeError):  # a property that can't be set
            setattr(self._sampler, self._attribute, epoch)


def link_of(sampler: object) -> EpochLink | None:
    """What tells of a call of any sampler's `set_epoch`, if something can."""
    if isinstance(own := getattr(sampler, "_link", None), EpochLink):
        return own
    return AttributeLink.of(sampler) if hasattr(sampler, "set_epoch") else None
