"""Which part each sample goes to, when classes must be spread out or groups kept together.

The samples come shuffled, and their classes and groups are numbered from 0 in a random order.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from unisample.checks import Ints
from unisample.order.sorting import stable_order


def parts_by_class(classes: Ints, counts: Sequence[int]) -> Ints:
    """Parts of exactly `counts`, with each class in the same ratios, give or take a sample."""
    if not len(classes):
        return classes
    size = len(classes)
    # Shares are counted in 1/size of a sample, so that all of this is exact.
    shares = np.outer(np.bincount(classes), counts)
    table, remainders = np.divmod(shares, size)
    owed = [0] * len(counts)
    for number, row in enumerate(remainders.tolist()):
        owed = [before + remainder for before, remainder in zip(owed, row, strict=True)]
        waiting = sorted((part for part, r in enumerate(row) if r), key=lambda part: -owed[part])
        for part in waiting[: sum(row) // size]:
            table[number, part] += 1
            owed[part] -= size
    # The last classes may have had no remainder for the part that was owed the most.
    while any(owed):
        giver, taker = owed.index(min(owed)), owed.index(max(owed))
        excess = table * size - shares
        gain = np.where(table[:, giver] > 0, excess[:, giver] - excess[:, taker], -(2**62))
        table[gain.argmax(), [giver, taker]] += (-1, 1)
        owed[giver] += size
        owed[taker] -= size
    parts = np.empty_like(classes)
    numbers = np.tile(np.arange(len(counts)), len(table))
    parts[stable_order(classes)] = np.repeat(numbers, table.ravel())
    return parts


def parts_by_group(groups: Ints, classes: Ints | None, counts: Sequence[int]) -> Ints:
    """Parts of about `counts` that keep each group whole, and spread `classes` if they can.

    Each group goes to the part that is furthest behind in its classes, of those it still fits in.
    """
    if not len(groups):
        return groups
    classes = np.zeros_like(groups) if classes is None else classes
    sizes, class_sizes = np.bincount(groups).tolist(), np.bincount(classes).tolist()
    cells, cell_sizes = np.unique(groups * len(class_sizes) + classes, return_counts=True)
    members: list[list[tuple[int, int]]] = [[] for _ in sizes]
    for cell, count in zip(cells.tolist(), cell_sizes.tolist(), strict=True):
        members[cell // len(class_sizes)].append((cell % len(class_sizes), count))
    wanted = [part for part, count in enumerate(counts) if count]
    room, held = list(counts), [[0] * len(class_sizes) for _ in counts]

    def fullness(part: int, group: int) -> float:
        total = 0.0  # not sum(), whose rounding differs between versions of Python
        for number, count in members[group]:
            total += count * (held[part][number] + count / 2) / class_sizes[number]
        return total / counts[part]

    # Groups too large for some part come first, while the parts that can take them have room.
    smallest = min(counts[part] for part in wanted)
    large = sorted((g for g, n in enumerate(sizes) if n > smallest), key=lambda g: -sizes[g])
    small = (group for group, size in enumerate(sizes) if size <= smallest)
    parts = np.empty(len(sizes), dtype=np.int64)
    for placed, group in enumerate(itertools.chain(large, small)):
        empty = [part for part in wanted if room[part] == counts[part]]
        open_parts = empty if len(sizes) - placed <= len(empty) else wanted
        fitting = [(fullness(p, group), p) for p in open_parts if room[p] >= sizes[group]]
        parts[group] = part = min(fitting)[1] if fitting else max(open_parts, key=room.__getitem__)
        room[part] -= sizes[group]
        for number, count in members[group]:
            held[part][number] += count
    result: Ints = parts[groups]
    return result
