"""What a callable source is asked to produce."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from unisample import checks
from unisample.order import hashing
from unisample.order.permutation import shuffled
from unisample.streams.ending import checked
from unisample.streams.reading import shared_items

_File = TypeVar("_File")
_Item = TypeVar("_Item")


class Shard(NamedTuple):
    """What a callable source is asked to produce.

    Attributes:
        number: which part of the source, from 0.
        total: how many parts there are: ranks times workers.
        epoch: the epoch; always 0 for a source that carries on from epoch to epoch.
        pass_number: how many passes came before in that epoch, or in the run if it carries on.
        seed: for shuffling. It differs from pass to pass, and is the same for all parts.
    """

    number: int
    total: int
    epoch: int
    pass_number: int
    seed: int

    def split(
        self, files: Iterable[_File], read: Callable[[_File], Iterable[_Item]]
    ) -> Iterator[_Item]:
        """This part's items of some files, which come in a new order on each pass.

        Every part gets the same number of files' worth. The files that are left over are each read
        by several parts, which take turns at their items.

        Args:
            files: their names, or anything else that `read` takes. What can't be sorted must
                come in one order in all processes.
            read: gives a file's items, in an order that does not depend on the part.

        >>> files = ["ab", "cd", "ef"]
        >>> [len(list(Shard(number, 2, 0, 0, 7).split(files, iter))) for number in (0, 1)]
        [3, 3]
        """
        listed = checks.items("files", files)
        # A folder or a set lists its names in another order in each process.
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            listed = sorted(listed)
        left = len(listed) % self.total
        groups = math.gcd(left, self.total)
        turn, group = divmod(self.number, groups)
        order = shuffled(len(listed), hashing.key(self.seed, "files")).tolist()
        pieces = [(number, 0, 1) for number in order[left + self.number :: self.total]]
        sharing = self.total // groups
        # The first turn moves on from file to file, or one part would get every odd item out.
        shared = enumerate(order[group:left:groups])
        pieces += [(number, (turn + at) % sharing, sharing) for at, number in shared]
        own_order = shuffled(len(pieces), hashing.key(self.seed, "part", self.number)).tolist()
        return _items([pieces[at] for at in own_order], listed, read, self.seed)


def _items(
    pieces: list[tuple[int, int, int]],
    files: list[_File],
    read: Callable[[_File], Iterable[_Item]],
    seed: int,
) -> Iterator[_Item]:
    for number, first, step in pieces:
        make = functools.partial(read, files[number])
        if step == 1:
            yield from checked(make())
        else:
            yield from shared_items(make, number, hashing.key(seed, "file", number), first, step)
