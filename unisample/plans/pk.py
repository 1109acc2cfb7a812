"""Batches of p labels with k samples each, for metric learning."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.labels import Labels, label_values, number_labels
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.order.indexing import spans, stable_order, starts_of
from unisample.order.permutation import permute, shuffled
from unisample.plans.chunk import Chunk
from unisample.plans.plan import MOST_SUBSTITUTES, Plan


class PK(Plan):
    """Every batch has `p` different labels, with `k` samples of each side by side.

    In an epoch, a label's samples are used up before any repeats, and its `k` in a batch differ
    if it has that many. A label comes up within one turn of its share, but at most once a batch.

    Args:
        labels: one hashable value for each sample. None counts as one more label, with a warning.
        p: labels in a batch.
        k: samples of each.
        label_weights: how often labels come up: evenly if None, by their number of samples if
            "size", or by a mapping from every label to its weight.
        num_batches: batches in an epoch, over all ranks; `len(labels) // (p * k)` by default.
        seed: picks the labels and the samples.

    >>> labels = ["cat", "cat", "dog", "dog", "owl", "owl", "fox", "fox"]
    >>> batch = PK(labels, p=2, k=2).batch(0)
    >>> labels[batch[0]] == labels[batch[1]] != labels[batch[2]] == labels[batch[3]]
    True
    """

    _stored_name = "PK"

    def __init__(
        self,
        labels: Iterable[Hashable],
        p: int,
        k: int,
        *,
        label_weights: Mapping[Any, float] | str | None = None,
        num_batches: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.p, self.k = checks.integer("p", p, 1), checks.integer("k", k, 1)
        numbered = number_labels("labels", labels)
        super().__init__(len(numbered.numbers), self.p * self.k, seed)
        self._labels, sizes = numbered.numbers, numbered.sizes()
        self._weights = _weigh(numbered, label_weights)
        usable = np.count_nonzero(self._weights)
        if usable < self.p:
            which = "labels" if usable == len(sizes) else "labels of positive weight"
            raise InvalidValueError(
                f"p={self.p} needs {self.p} different labels in each batch, but there are only "
                f"{usable} {which}. Lower p, or add labels."
            )
        if num_batches is None and self.size < self.p * self.k:
            raise InvalidValueError(
                f"{self.size} samples make no batch of p * k = {self.p * self.k}. "
                "Lower k, or pass num_batches to draw samples more than once."
            )
        self._batches = checks.count(
            "num_batches", self.size // (self.p * self.k) if num_batches is None else num_batches, 1
        )
        # Narrow integers, since batches reach into these at random and wait for the memory.
        narrow = np.int32 if self.size < 2**31 else np.int64
        self._members = stable_order(self._labels).astype(narrow)
        self._bounds = np.append(starts_of(sizes), self.size).astype(narrow)

    def num_batches(self, epoch: int = 0) -> int:
        return self._batches

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        table = self.cached("table", lambda: self._table(epoch), epoch)
        labels, turns = (np.take(column, numbers, axis=0).ravel() for column in table)
        firsts, stops = (self._bounds.take(at).astype(np.int64) for at in (labels, labels + 1))
        sizes = stops - firsts
        # A label goes round one order until a pass and a turn end together. A new order in
        # mid-turn could put one sample into a batch twice.
        orders = turns // (sizes // np.gcd(sizes, self.k))
        keys = hashing.extend_all(hashing.extend_all(self.key("members", epoch), labels), orders)
        positions = (turns[:, None] * self.k + np.arange(self.k)) % sizes[:, None]
        places = permute(positions.ravel(), np.repeat(sizes, self.k), np.repeat(keys, self.k))
        indices = self._members.take(places + np.repeat(firsts, self.k)).astype(np.int64)
        return Chunk(indices, np.full(len(numbers), self.p * self.k, dtype=np.int64))

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        own, taken = int(self._labels[index]), set(self._labels[list(batch)].tolist())
        # If none of its label can be read, another label takes that one's place in the batch.
        others = self._picks(len(self._weights), own).tolist()
        for label in [own, *(n for n in others if n not in taken and self._weights[n])]:
            members = self._members[self._bounds[label] : self._bounds[label + 1]]
            yield from members[self._picks(len(members), index)[: MOST_SUBSTITUTES // 2]].tolist()
        yield from super().substitutes(index, batch, epoch)

    def settings(self) -> dict[str, object]:
        return {
            "labels": self._labels,
            "p": self.p,
            "k": self.k,
            "label_weights": None if self._weights.min() == 1 else self._weights,
            "num_batches": self._batches,
        }

    def _table(self, epoch: int) -> tuple[Ints, Ints]:
        """For each batch, its labels, and how many turns each has had before.

        Giving a label's turns to rows one after another puts them in different batches. That
        alone would keep the same labels together, so the rows are taken in blocks that hold about
        one turn of each label, and each block is filled again in a random order of its own.
        """
        rows, order = self._batches, shuffled(len(self._weights), self.key("labels", epoch))
        turns = self._turns(order, epoch)
        labels = np.repeat(order, turns)
        slots = np.arange(len(labels), dtype=np.int64)
        count = min(rows, -(-len(labels) // int(np.count_nonzero(turns))))
        blocks = slots % rows % count
        block_keys = hashing.extend_all(self.key("blocks", epoch), blocks)
        by_block = stable_order(blocks * len(order) + permute(labels, len(order), block_keys))
        # Slots are now sorted by block; each block fills its rows column by column.
        labels, blocks = labels[by_block], blocks[by_block]
        heights = (rows - np.arange(count, dtype=np.int64) + count - 1) // count
        tops = starts_of(heights)
        columns, depths = np.divmod(slots - tops[blocks] * self.p, heights[blocks])
        row_keys = hashing.extend_all(self.key("rows", epoch), np.arange(count, dtype=np.int64))
        row_order = np.repeat(tops, heights) + permute(
            spans(np.zeros_like(heights), heights),
            np.repeat(heights, heights),
            np.repeat(row_keys, heights),
        )
        table = np.empty_like(labels)
        table[row_order[tops[blocks] + depths] * self.p + columns] = labels
        earlier, by_label = np.empty_like(labels), np.empty_like(turns)
        by_label[order] = turns
        earlier[stable_order(table)] = spans(np.zeros_like(turns), by_label)
        return table.reshape(rows, self.p), earlier.reshape(rows, self.p)

    def _turns(self, order: Ints, epoch: int) -> Ints:
        """Each label's turns in an epoch: its share rounded up or down, at random and unbiased."""
        rows, weights = self._batches, self._weights[order]
        turns = np.zeros(len(order), dtype=np.int64)
        left = rows * self.p
        while left:
            ends = np.cumsum(weights)
            full = weights / ends[-1] * left >= rows
            if not full.any():
                break
            turns[full], weights[full] = rows, 0
            left -= rows * int(np.count_nonzero(full))
        if left:
            offset = hashing.uniform(self.key("offset"), np.array([epoch]))
            marks = np.minimum((ends / ends[-1] * left + offset).astype(np.int64), left)
            turns += np.diff(marks, prepend=0)
        return turns


def _weigh(labels: Labels, weights: Mapping[Any, float] | str | None) -> checks.Floats:
    """Each label's weight, with the largest at 1."""
    if weights is None:
        return np.ones(len(labels.names))
    if isinstance(weights, Mapping):
        values = label_values("label_weights", weights, labels)
    else:
        checks.choice("label_weights", weights, ["size"])
        values = labels.sizes().astype(np.float64)
    scaled: checks.Floats = values / (values.max(initial=0) or 1)
    return scaled
