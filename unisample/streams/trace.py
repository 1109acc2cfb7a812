"""A digest of the order of a pass, and the reports by which workers and ranks compare theirs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple

from unisample.data.digest import WITHOUT_FIELDS, digest, fields

# How many of the first item's fields are followed.
_MOST_FIELDS = 12
# All of a pass's first items are looked at, and then one in so many.
HEAD, STRIDE = 64, 8
_FACTOR, _PRIME = 1_000_003, 2**32 - 5

_name_digest = functools.lru_cache(256)(digest)
# The names of the fields of an item that has none.
_WHOLE = (digest(""),)

Likeness = Literal["same", "partly", "different"]

TO_REPEAT = (
    "Make its order follow only the global generators, set_epoch, a Shard's seed, or a generator "
    "that it keeps, and not a count of its own; and shuffle a copy of any list."
)
TO_NAME_A_FIELD = (
    "Some fields of its items agree. If only the others are random, name a field that tells items "
    'apart, as in Source(..., check_order="id").'
)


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

    def after(self, item: object, position: int, field: str | None = None) -> OrderTrace:
        """With the item that stands at `position`, counted from 0.

        Only `field` is followed, if the items have one of that name.
        """
        if position >= HEAD and position % STRIDE:
            return self
        if type(item) in WITHOUT_FIELDS and self.names == _WHOLE and not field:  # a short cut
            total = (self.sums[0] * _FACTOR + digest(item) - self.firsts[0]) % _PRIME
            return OrderTrace(_WHOLE, self.firsts, (total,))
        followed = (field and named_field(item, field)) or fields(item)
        named = {_name_digest(name): value for name, value in followed.items()}
        if not self.names:
            names = tuple(sorted(named)[:_MOST_FIELDS])
            firsts = tuple([digest(named[name]) % _PRIME for name in names])
            return OrderTrace(names, firsts, (0,) * len(names))
        sums = [
            (total * _FACTOR + digest(named.get(name)) - first) % _PRIME
            for name, first, total in zip(*self, strict=False)
        ]
        return OrderTrace(self.names, self.firsts, tuple(sums))

    def only(self, field: str) -> OrderTrace | None:
        """The trace of one field, or None if this one has not followed it."""
        if (name := digest(field)) not in self.names:
            return None
        at = self.names.index(name)
        return OrderTrace((name,), (self.firsts[at],), (self.sums[at],))

    @property
    def varies(self) -> bool:
        """Whether it has told any two items apart."""
        return any(self.sums)

    def likeness(self, other: OrderTrace) -> Likeness:
        """How two readings compare. A field that never changes says nothing of the order."""
        own, theirs = self._by_name(), other._by_name()
        shared = own.keys() & theirs.keys()
        if not shared:
            return "same" if self == other else "different"
        telling = [name for name in shared if own[name][1] or theirs[name][1]] or list(shared)
        agreeing = sum(own[name] == theirs[name] for name in telling)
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

    def _by_name(self) -> dict[int, tuple[int, int]]:
        return {name: (first, total) for name, first, total in zip(*self, strict=True)}


def named_field(item: object, name: str) -> dict[str, object]:
    """An item's key, attribute or position of this name, in a dict that is empty if it has none."""
    if isinstance(item, Mapping) and name in item:
        return {name: item[name]}
    if isinstance(item, (tuple, list)) and name.isdecimal():
        return {name: item[int(name)]} if int(name) < len(item) else {}
    is_attribute = hasattr(item, name) and not callable(getattr(item, name))
    return {name: getattr(item, name)} if is_attribute else {}


class PassId(NamedTuple):
    """Which pass over which source, and which part of it. None is the whole, which all read."""

    label: str
    epoch: int
    number: int
    part: int | None


class Milestone(NamedTuple):
    """The trace of the first `position` items of a pass, or of a `file` that parts of it share."""

    position: int
    trace: OrderTrace
    is_end: bool = False
    file: int | None = None


class PartSize(NamedTuple):
    """The items in a pass over one part of a callable source, which now starts again."""

    size: int


class ShuffleSeed(NamedTuple):
    """What the shuffle of a callable's Hugging Face stream follows."""

    digest: int
    must_agree: bool


class SharedFiles(NamedTuple):
    """`shard.split` has `left_over` of its `files` that are each read by several parts."""

    files: int
    left_over: int
    readers: int


# Text is a warning, which would not be seen if a worker gave it.
Fact = Milestone | PartSize | ShuffleSeed | SharedFiles | str


class Report(NamedTuple):
    """What a worker has found as it read a pass, and sends along with its next batch."""

    of: PassId
    fact: Fact
