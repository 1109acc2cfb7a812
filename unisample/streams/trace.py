"""A digest of the order of a pass, by which two readings of it are compared."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from unisample.data.digest import digest, fields

# More fields than these share the columns.
_COLUMNS = 6
# All of a pass's first items are looked at, and then one in so many.
_HEAD, _STRIDE = 64, 8
_FACTOR, _PRIME = 1_000_003, 2**32 - 5

Likeness = Literal["same", "partly", "different"]


class Trace(NamedTuple):
    """One column for each field of the items, so that a random field does not hide an order.

    Attributes:
        firsts: the digest of each field of the first item.
        sums: of how the later items differ from that, in their order. 0 where none does.
    """

    firsts: tuple[int, ...] = ()
    sums: tuple[int, ...] = ()

    def after(self, item: Any, position: int) -> Trace:
        """With the item that stands at `position`, counted from 0."""
        if position >= _HEAD and position % _STRIDE:
            return self
        parts = fields(item) if not isinstance(item, tuple) or len(item) <= 4 * _COLUMNS else None
        parts = parts or [item]
        count = len(self.firsts) or min(len(parts), _COLUMNS)
        values = [0] * count
        for number, part in enumerate(parts):
            values[number % count] = (values[number % count] * _FACTOR + digest(part)) % _PRIME
        if not self.firsts:
            return Trace(tuple(values), (0,) * count)
        columns = zip(self.sums, values, self.firsts, strict=True)
        sums = tuple((total * _FACTOR + value - first) % _PRIME for total, value, first in columns)
        return Trace(self.firsts, sums)

    @property
    def varies(self) -> bool:
        """Whether it has told any two items apart."""
        return any(self.sums)

    def likeness(self, other: Trace) -> Likeness:
        """How two readings compare. A field that never changes says nothing of the order."""
        if len(self.firsts) != len(other.firsts):
            return "different"
        pairs = list(zip(zip(*self, strict=True), zip(*other, strict=True), strict=True))
        telling = [(own, theirs) for own, theirs in pairs if own[1] or theirs[1]] or pairs
        agreeing = sum(own == theirs for own, theirs in telling)
        return "same" if agreeing == len(telling) else "partly" if agreeing else "different"

    def text(self) -> str:
        """Its form in a saved state."""
        return "".join(f"{number:08x}" for number in (*self.firsts, *self.sums))

    @staticmethod
    def from_text(text: str) -> Trace:
        """The reverse of `text`. Anything else is a `ValueError`."""
        if len(text) % 16:
            raise ValueError(text)
        numbers = tuple(int(text[at : at + 8], 16) for at in range(0, len(text), 8))
        return Trace(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :])
