"""How `set_epoch` on a sampler reaches the loaders that were made from its plan or its order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from unisample import checks
from unisample.errors import warn


class EpochLink:
    """The epoch that was last named on a sampler. Those who follow it look at each use.

    Attributes:
        is_followed: whether a sampler or a loader follows it.
        is_in_mix: whether its plan draws a source of a mix, whose passes no caller can name.
        is_quiet: whether a follower is reading the sampler.
    """

    is_followed = is_in_mix = is_quiet = False
    _named = (0, 0)

    def latest(self) -> tuple[int, int]:
        """A number that changes when an epoch is named, and that epoch."""
        return self._named

    def name(self, epoch: int) -> None:
        """Tell the followers."""
        if self.is_quiet:
            return
        self._named = (self._named[0] + 1, epoch)
        if self.is_in_mix and not self.is_followed:
            self.is_in_mix = False
            warn(
                f"set_epoch({epoch}) on a sampler does not reach the Mix that draws by its plan. "
                "Call set_epoch on the loader."
            )

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        """While a follower reads the sampler, and sets its epoch for that."""
        before, self.is_quiet = self.is_quiet, True
        try:
            yield
        finally:
            self.is_quiet = before


class AttributeLink(EpochLink):
    """For someone else's sampler, which keeps what `set_epoch` was told in an attribute."""

    def __init__(self, sampler: object, attribute: str) -> None:
        self._sampler, self._attribute = sampler, attribute

    @classmethod
    def of(cls, sampler: object) -> AttributeLink | None:
        """None if it has no such attribute."""
        for attribute in ("epoch", "_epoch"):
            if checks.is_integer(getattr(sampler, attribute, None)):
                return cls(sampler, attribute)
        return None

    def latest(self) -> tuple[int, int]:
        if not self.is_quiet:
            epoch = int(getattr(self._sampler, self._attribute))
            self._named = (epoch, epoch)
        return self._named

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        # Only if the caller's value is put back does the caller's next one show as a change.
        epoch = self.latest()[1]
        try:
            with super().quiet():
                yield
        finally:
            with contextlib.suppress(AttributeError):  # a property that can't be set
                setattr(self._sampler, self._attribute, epoch)
