"""Keeping a sampler's epoch and its loader's in step.

There is one rule. An epoch that the caller names on the sampler is the loader's next. Any other
epoch is the loader's own count, and the loader calls the sampler's `set_epoch` before reading it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from unisample import checks
from unisample.errors import InvalidValueError, warn
from unisample.protocols import has_epochs


class NamedEpoch(NamedTuple):
    """The epoch that the caller last named, and how many they have named in all."""

    epoch: int = 0
    calls: int = 0


class EpochLink:
    """Tells loaders of `set_epoch` on a sampler of ours, which reports each call with `name`.

    Attributes:
        is_followed: whether a loader or another sampler follows it.
        is_in_mix: whether its plan draws a source of a mix, whose passes no caller can name.
        is_being_read: whether a follower is reading the sampler. Its calls are not the caller's.
    """

    is_followed = is_in_mix = is_being_read = False
    _named = NamedEpoch()
    # Whether the sampler still stands as the caller's latest call left it.
    _is_as_named = True

    def latest(self) -> NamedEpoch:
        """What followers look at, at each use."""
        return self._named

    def name(self, epoch: int) -> None:
        """The sampler's `set_epoch` has been called."""
        if self.is_being_read:
            return
        self._named, self._is_as_named = NamedEpoch(epoch, self._named.calls + 1), True
        if self.is_in_mix and not self.is_followed:
            self.is_in_mix = False
            warn(
                f"set_epoch({epoch}) on a sampler does not reach the Mix that draws by its plan. "
                "Call set_epoch on the loader."
            )

    def note_finished(self, epoch: int) -> None:
        """A follower has loaded a state from this epoch's end."""

    def check_not_behind(self, counted: range) -> None:
        """A follower that has run these epochs by its own count hears of the latest call."""

    @contextlib.contextmanager
    def _reading(self, epoch: int) -> Iterator[bool]:
        """While a follower reads an epoch. It gives whether the caller has named that one."""
        is_named = self.latest().epoch == epoch and self._is_as_named
        before, self.is_being_read = self.is_being_read, True
        try:
            yield is_named
        finally:
            self.is_being_read = before
            self._is_as_named = self._restore() and is_named

    def _restore(self) -> bool:
        """Undo what a reading did to the sampler's epoch, and say whether that was possible."""
        return False


class AttributeLink(EpochLink):
    """For someone else's sampler, which keeps its epoch in an attribute.

    A call of its `set_epoch` shows only as a new value there.
    """

    def __init__(self, sampler: object, attribute: str) -> None:
        self._sampler, self._attribute = sampler, attribute
        self._seen = self._seen_before = 0

    def latest(self) -> NamedEpoch:
        if not self.is_being_read and (epoch := self._value()) != self._seen:
            self._seen_before, self._seen, self._is_as_named = self._seen, epoch, True
            self._named = NamedEpoch(int(epoch), self._named.calls + 1)
        return self._named

    def note_finished(self, epoch: int) -> None:
        # A resumed script may name the finished epoch once more, which must show as a change.
        if self._seen == epoch:
            self._seen, self._is_as_named = epoch + 1, False
            self._restore()

    def check_not_behind(self, counted: range) -> None:
        # A call that named the epoch which the sampler had already has gone unseen.
        if self._seen == self._seen_before + 1 and self._seen in counted:
            raise InvalidValueError(
                f"set_epoch({self._seen}) on the {type(self._sampler).__name__} names an epoch "
                "that its loader has just given, and would repeat it. The loader counts each loop, "
                f"a warm-up too, and can't see a set_epoch({self._seen_before}) that leaves the "
                "sampler as it is. Call loader.set_epoch(epoch) in its place, in every epoch."
            )

    def _restore(self) -> bool:
        wanted = self._seen
        with contextlib.suppress(AttributeError):  # a property that can't be set
            setattr(self._sampler, self._attribute, wanted)
        self._seen = self._value()
        return self._seen == wanted

    def _value(self) -> int:
        epoch: int = getattr(self._sampler, self._attribute)
        return epoch


def link_of(sampler: object) -> EpochLink | None:
    """What tells of a call of any sampler's `set_epoch`, if something can."""
    if isinstance(own := getattr(sampler, "_link", None), EpochLink):
        return own
    for attribute in ("epoch", "_epoch") if has_epochs(sampler) else ():
        if checks.is_integer(getattr(sampler, attribute, None)):
            return AttributeLink(sampler, attribute)
    return None


@contextlib.contextmanager
def at_epoch(sampler: object, epoch: int, link: EpochLink | None = None) -> Iterator[None]:
    """Have a sampler at an epoch, while it is read.

    A call of the caller's is not repeated: it may have had further arguments, and a subclass may
    work out another epoch from the one that it is told. Without a link no such call is known.
    """
    with contextlib.nullcontext(False) if link is None else link._reading(epoch) as is_named:
        if not is_named and has_epochs(sampler):
            sampler.set_epoch(epoch)
        yield
