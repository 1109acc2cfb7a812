"""Batches that each have one image size."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence, Sized

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.indexing import spans, starts_of
from unisample.order.permutation import permute, shuffled
from unisample.plans.chunk import Chunk
from unisample.plans.plan import Plan


class MultiScale(Plan):
    """Each batch has one image size, and as many samples as keep its pixels the same.

    It yields `(width, height, index)`, which the dataset's `__getitem__` unpacks; `batch` gives
    those as rows. Each sample comes once an epoch, and each size within one run as often as any
    other. Which get that run is random, so the number of batches varies a little between epochs.

    Args:
        data: a size, or anything with `__len__`.
        scales: the sizes, each a side or `(width, height)`.
        batch_size: samples in a batch of the first size, on each rank.
        multiple_of: sides are rounded down to a multiple of this.
        run_length: how many batches in a row share a size. Set it to the world size, and all
            ranks have the same size at each step.
        seed: picks the orders.

    Attributes:
        scales: each size as `(width, height)`, after rounding.
        batch_sizes: the samples in a batch of each.

    >>> MultiScale(1000, scales=[128, 256, (256, 130)], batch_size=16).batch_sizes
    (16, 4, 8)
    """

    _stored_name = "MultiScale"

    def __init__(
        self,
        data: int | Sized,
        scales: Iterable[int | Sequence[int]],
        batch_size: int,
        *,
        multiple_of: int = 32,
        run_length: int = 1,
        seed: int | None = None,
    ) -> None:
        size = checks.integer("the size of data", checks.size_of("data", data), 1)
        self.multiple_of = checks.integer("multiple_of", multiple_of, 1)
        self.run_length = checks.integer("run_length", run_length, 1)
        self.scales = tuple(
            self._round(f"scales[{at}]", scale)
            for at, scale in enumerate(checks.items("scales", scales))
        )
        if not self.scales:
            raise InvalidValueError("scales=[] is empty. Pass at least one image size.")
        pixels = checks.integer("batch_size", batch_size, 1) * self.scales[0][0] * self.scales[0][1]
        self.batch_sizes = tuple(max(1, pixels // (w * h)) for w, h in self.scales)
        same = len(set(self.batch_sizes)) == 1 and not size % (
            self.batch_sizes[0] * self.run_length
        )
        super().__init__(size, self.batch_sizes[0] if same else None, seed)

    def num_batches(self, epoch: int = 0) -> int:
        cycles, extras, rest = self._turns(epoch)
        runs = cycles * len(self.scales) + len(extras) - 1
        return runs * self.run_length + min(rest, self.run_length)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        scales, starts = self._table(epoch)
        runs, within = np.divmod(numbers, self.run_length)
        each, extra = divmod(self._turns(epoch)[2], self.run_length)
        is_last = runs == len(scales) - 1
        counts = np.where(is_last, each, np.array(self.batch_sizes, dtype=np.int64)[scales[runs]])
        firsts = starts[runs] + within * counts + is_last * np.minimum(within, extra)
        counts += is_last & (within < extra)
        indices = permute(spans(firsts, counts), self.size, self.key("shuffle", epoch))
        sides = np.repeat(np.array(self.scales, dtype=np.int64)[scales[runs]], counts, axis=0)
        return Chunk(np.column_stack([sides, indices]), counts)

    def spare_batches(self, count: int, epoch: int) -> Ints:
        # The epoch's first batches of the size that the other ranks have.
        scales = self._table(epoch)[0]
        last = scales[(self.num_batches(epoch) - 1) // self.run_length]
        firsts = np.flatnonzero(scales == last)[:count] * self.run_length
        numbers = spans(firsts, np.full_like(firsts, self.run_length))
        return np.resize(numbers[numbers < self.num_batches(epoch)], count)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        return map(int, self._picks(self.size, index))

    def settings(self) -> dict[str, object]:
        return {
            "scales": self.scales,
            "batch_sizes": self.batch_sizes,
            "run_length": self.run_length,
        }

    def _turns(self, epoch: int) -> tuple[int, Ints, int]:
        """How often every size has a run, the sizes with one more, and the samples in the last.

        The sizes take turns until a whole run no longer fits, and the rest makes one short run.
        Their order is new in each epoch, so that none is always the one left out.
        """

        def build() -> tuple[int, Ints, int]:
            order = shuffled(len(self.scales), self.key("turns", epoch))
            ends = [0, *itertools.accumulate(self.batch_sizes[n] * self.run_length for n in order)]
            cycles, rest = divmod(self.size, ends[-1])
            count = bisect.bisect_right(ends, rest)
            return cycles, order[:count], rest - ends[count - 1]

        return self.cached("turns", build, epoch)

    def _table(self, epoch: int) -> tuple[Ints, Ints]:
        """The number of each run's size, and the position of its first sample."""

        def build() -> tuple[Ints, Ints]:
            cycles, extras, _ = self._turns(epoch)
            whole = np.append(np.tile(np.arange(len(self.scales)), cycles), extras[:-1])
            scales = np.append(whole[shuffled(len(whole), self.key("scales", epoch))], extras[-1])
            sizes = np.array(self.batch_sizes, dtype=np.int64)
            return scales, starts_of(sizes[scales] * self.run_length)

        return self.cached("table", build, epoch)

    def _round(self, name: str, scale: object) -> tuple[int, int]:
        sides = checks.items(name, scale) if isinstance(scale, Iterable) else [scale, scale]
        if len(sides) != 2:
            raise InvalidValueError(
                f"{name}={checks.show(scale)} is not a size. Pass a side, or (width, height)."
            )
        width, height = (checks.integer(name, side, 1) for side in sides)
        if min(width, height) < self.multiple_of:
            raise InvalidValueError(
                f"{name}={checks.show(scale)} rounds down to 0 with "
                f"multiple_of={self.multiple_of}. Pass a larger size, or a smaller multiple_of."
            )
        return width - width % self.multiple_of, height - height % self.multiple_of
