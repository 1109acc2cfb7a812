"""A digest of the order of a pass, by which two readings of it are compared."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from unisample.data.digest import digest, fields

# How many of the first item's fields are followed.
_MOST_FIELDS = 12
# All of a pass's first items are looked at, and then one in so many.
HEAD, _STRIDE = 64, 8
_FACTOR, _PRIME = 1_000_003, 2**32 - 5

Likeness = Literal["same", "partly", "different"]


class OrderTrace(NamedTuple):
    """It follows each field of the items by itself, so that a random one does not hide an order.

    Attributes:
        names: the digest of each field's name.
        firsts: the digest of each field of the first item.
        sums: of how the later items differ from that, in their order. 0 where none does.
    """

    names: tuple[int, ...] = ()
    firsts: tuple[int, ...] = ()
    sums: tuple[int, ...] = ()

    def after(self, item: Any, position: int) -> OrderTrace:
        """With the item that stands at `position`, counted from 0."""
        if position >= HEAD and position % _STRIDE:
            return self
        named = {digest(name): value for name, value in fields(item).items()}
        names = self.names or tuple(sorted(named)[:_MOST_FIELDS])
        values = tuple(digest(named.get(name)) % _PRIME for name in names)
        if not self.names:
            return OrderTrace(names, values, (0,) * len(names))
        columns = zip(self.sums, values, self.firsts, strict=True)
        sums = tuple((total * _FACTOR + value - first) % _PRIME for total, value, first in columns)
        return OrderTrace(names, self.firsts, sums)

    @property
    def varies(self) -> bool:
        """Whether it has told any two items apart."""
        return any(self.sums)

    def likeness(self, other: OrderTrace) -> Likeness:
        """How two readings compare. A field that never changes says nothing of the order."""
        own, theirs = ({name: rest for name, *rest in zip(*t, strict=True)} for t in (self, other))
        pairs = [(own[name], theirs[name]) for name in own.keys() & theirs.keys()]
        if not pairs:
            return "same" if self == other else "different"
        telling = [pair for pair in pairs if pair[0][1] or pair[1][1]] or pairs
        agreeing = sum(one == another for one, another in telling)
        return "same" if agreeing == len(telling) else "partly" if agreeing else "different"

    def text(self) -> str:
        """Its form in a saved state."""
        return "".join(f"{number:08x}" for column in zip(*self, strict=True) for number in column)

    @staticmethod
    def from_text(text: str) -> OrderTrace:
        """The reverse of `text`. Anything else is a `ValueError`."""
        if len(text) % 24:
            raise ValueError(text)
        numbers = tuple(int(text[at : at + 8], 16) for at in range(0, len(text), 8))
        return OrderTrace(numbers[0::3], numbers[1::3], numbers[2::3])
